//! Runs the agent as a user would, and reads what it writes.

use crate::otlp::{self, Sample};
use crate::process::{Finished, Running, Signal};
use crate::tool;
use crate::workload::Workshop;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// Sampling often gives small errors in little time.
pub const FAST: &[&str] = &["--frequency", "499"];

pub fn agent(arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("TEST_AGENT"));
    command.args(arguments).env_remove("DEBUGINFOD_URLS");
    command
}

/// Returns once samples are being taken.
#[track_caller]
pub fn start(command: &mut Command) -> Running {
    let agent = Running::start(command);
    agent.wait_for(" CPUs at ");
    agent
}

/// The agent's line about what became of the samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub samples: u64,
    pub complete: u64,
    pub kernel_only: u64,
    pub cut: u64,
    pub copied: u64,
    pub lost: u64,
}

impl Counts {
    pub fn all_in(text: &str) -> Vec<Self> {
        let parse = |line: &str| {
            let before = |word| line.rsplit_once(word)?.0.rsplit(' ').next()?.parse().ok();
            Some(Self {
                samples: before(" samples:")?,
                complete: before(" complete")?,
                kernel_only: before(" kernel-only")?,
                cut: before(" cut")?,
                copied: before(" copied")?,
                lost: before(" lost")?,
            })
        };
        text.lines().filter_map(parse).collect()
    }

    /// Of the samples that have a user stack.
    pub fn complete_share(&self) -> f64 {
        self.complete as f64 / (self.complete + self.cut) as f64
    }
}

/// A line of folded output.
#[derive(Clone, Debug)]
pub struct Stack {
    pub process: String,
    /// From the root to the leaf.
    pub user: Vec<String>,
    /// Without their suffix.
    pub kernel: Vec<String>,
    pub count: u64,
}

impl Stack {
    pub fn is_cut(&self) -> bool {
        self.user.first().is_some_and(|root| root == "[cut]")
    }

    pub fn has(&self, function: &str) -> bool {
        self.user.iter().chain(&self.kernel).any(|frame| frame == function)
    }

    /// Whether the user frames hold these, joined by `;`, one right after the other.
    pub fn has_calls(&self, calls: &str) -> bool {
        format!(";{};", self.user.join(";")).contains(&format!(";{calls};"))
    }
}

/// Whether a frame shows a function, and not a file and offset.
pub fn is_named(frame: &str) -> bool {
    !frame.contains("+0x") && !frame.starts_with('[')
}

pub struct Recording {
    pub stacks: Vec<Stack>,
    pub counts: Counts,
    pub stdout: String,
    pub stderr: String,
}

impl Recording {
    #[track_caller]
    pub fn parse(folded: &str, stdout: String, stderr: String) -> Self {
        let parse = |line: &str| {
            let (frames, count) = line.rsplit_once(' ').unwrap();
            let mut frames = frames.split(';').map(str::to_owned);
            let process = frames.next().unwrap();
            let (kernel, user): (Vec<_>, _) = frames.partition(|frame| frame.ends_with("_[k]"));
            let kernel = kernel.iter().map(|frame| frame.replace("_[k]", "")).collect();
            Stack { process, user, kernel, count: count.parse().unwrap() }
        };
        let counts =
            *Counts::all_in(&stderr).first().unwrap_or_else(|| panic!("no counts in:\n{stderr}"));
        let recording =
            Self { stacks: folded.lines().map(parse).collect(), counts, stdout, stderr };
        assert_eq!(recording.count(|_| true), counts.samples);
        assert_eq!(recording.count(Stack::is_cut), counts.cut);
        recording
    }

    pub fn count(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.stacks.iter().filter(|stack| wanted(stack)).map(|stack| stack.count).sum()
    }

    /// Asserts that there are at least so many wanted samples, and that all of them are right.
    #[track_caller]
    pub fn assert_all(
        &self,
        least: u64,
        wanted: impl Fn(&Stack) -> bool,
        right: impl Fn(&Stack) -> bool,
    ) {
        let wrong: Vec<_> =
            self.stacks.iter().filter(|stack| wanted(stack) && !right(stack)).collect();
        assert!(
            wrong.is_empty(),
            "wrong stacks: {:?}\n{}",
            &wrong[..wrong.len().min(5)],
            self.stderr
        );
        let count = self.count(wanted);
        assert!(count >= least, "only {count} such samples:\n{self}");
    }

    /// Asserts that each sample in the last of these calls has them all, and reaches its root.
    #[track_caller]
    pub fn assert_calls(&self, calls: &str) {
        let leaf = calls.rsplit(';').next().unwrap();
        self.assert_all(
            10,
            |stack| stack.has(leaf),
            |stack| stack.has_calls(calls) && !stack.is_cut(),
        );
    }

    #[track_caller]
    pub fn assert_complete(&self, share: f64) {
        assert!(self.counts.complete_share() >= share && self.counts.lost == 0, "{self}");
    }
}

/// The log, and the stacks that are cut or hottest.
impl std::fmt::Display for Recording {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.sort_by_key(|stack| (!stack.is_cut(), std::cmp::Reverse(stack.count)));
        f.write_str(&self.stderr)?;
        stacks.iter().take(12).try_for_each(|stack| {
            let frames = [stack.user.join(";"), stack.kernel.join(";")].join(" | ");
            writeln!(f, "{} {}: {frames:.600}", stack.count, stack.process)
        })
    }
}

/// A `record` into a folded file that is under way.
pub struct Recorder {
    pub agent: Running,
    output: PathBuf,
    _folder: TempDir,
}

impl Recorder {
    #[track_caller]
    pub fn start(options: &[&str]) -> Self {
        Self::start_with(|agent| agent.args(options))
    }

    #[track_caller]
    pub fn start_with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("profile.folded");
        Self {
            agent: start(configure(agent(&["record", "-o"]).arg(&output))),
            output,
            _folder: folder,
        }
    }

    #[track_caller]
    pub fn stop(self) -> Recording {
        self.agent.signal(Signal::INT);
        self.finish()
    }

    #[track_caller]
    pub fn finish(self) -> Recording {
        let Finished { status, stdout, stderr } = self.agent.finish();
        assert!(status.success(), "{status}:\n{stderr}");
        Recording::parse(&std::fs::read_to_string(self.output).unwrap(), stdout, stderr)
    }
}

/// Records a command, in its folder and with its variables.
#[track_caller]
pub fn record(options: &[&str], command: &Command) -> Recording {
    let recorder = Recorder::start_with(|agent| {
        agent.args(options).arg("--").arg(command.get_program()).args(command.get_args());
        agent.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        agent.current_dir(command.get_current_dir().unwrap_or(".".as_ref()))
    });
    recorder.finish()
}

/// Records a script as OTLP. Returns its samples, and all that it and the agent wrote to standard error.
#[track_caller]
pub fn record_script(workshop: &Workshop, frequency: u32, script: &str) -> (Vec<Sample>, String) {
    let record =
        format!(r#"exec $TEST_AGENT record --frequency {frequency} -o a.otlp -- sh -ec "$SCRIPT""#);
    let finished = Running::start(workshop.command(&record).env("SCRIPT", script)).finish();
    assert!(finished.status.success(), "{script}\n{}", finished.stderr);
    (otlp::read_samples(&workshop.path("a.otlp")), finished.stderr)
}
