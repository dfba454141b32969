//! Child processes that end with their test, and whose output can be waited for.

use crate::{PATIENCE, poll, wait_for};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_for_port(port: u16) {
    wait_for("a server to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
}

struct Capture {
    text: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn new(pipe: impl Read + Send + 'static) -> Self {
        let text = Arc::<Mutex<String>>::default();
        let shared = text.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                *shared.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&line));
            }
        });
        Self { text, reader }
    }

    fn text(&self) -> String {
        self.text.lock().unwrap().clone()
    }
}

pub struct Running {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stdout = Capture::new(child.stdout.take().unwrap());
        Self { stdout, stderr: Capture::new(child.stderr.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a text on either stream.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_for(text, || {
            let closed = self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
            let output = self.stdout() + &self.stderr();
            assert!(!closed || output.contains(text), "{text:?} is not in:\n{output}");
            output.contains(text).then_some(())
        });
    }

    /// The CPU time of the process itself, in seconds.
    pub fn cpu_time(&self) -> f64 {
        cpu_time(self.pid()).unwrap()
    }

    /// Lets the process use this many more seconds of CPU time.
    pub fn let_run(&self, seconds: f64) {
        let until = self.cpu_time() + seconds;
        wait_for("the workload's CPU time", || (self.cpu_time() >= until).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal).unwrap();
    }

    pub fn stop(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.finish()
    }

    pub fn finish(self) -> Finished {
        self.finish_within(PATIENCE)
    }

    pub fn finish_within(mut self, patience: Duration) -> Finished {
        let Some(status) = poll(patience, || self.child.try_wait().unwrap()) else {
            panic!("gave up waiting for a process to end:\n{}{}", self.stdout(), self.stderr());
        };
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        let closed = || self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        wait_for("its output to end", || closed().then_some(()));
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.wait().ok();
        }
    }
}

pub fn send_signal(pid: u32, signal: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal)
}

/// In seconds, of all threads, to the nanosecond.
pub fn cpu_time(pid: u32) -> Option<f64> {
    profiler_agent::limits::usage::cpu_time_of(pid).map(|time| time as f64 / 1e9)
}

/// A process and all that descends from it.
pub fn family(pid: u32) -> Vec<u32> {
    let tasks = procfs::process::Process::new(pid as i32).and_then(|process| process.tasks());
    let children =
        tasks.into_iter().flatten().flatten().flat_map(|task| task.children().unwrap_or_default());
    [pid].into_iter().chain(children.flat_map(family)).collect()
}
