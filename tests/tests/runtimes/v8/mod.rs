//! The frames of Node.

mod calls;
mod guests;
mod real;
mod untrusted;

use profiler_tests::agent::{Counts, record_script};
use profiler_tests::marks::{lines_of, marked_line};
use profiler_tests::otlp::{self, Line, Sample};
use profiler_tests::workload::{Workshop, sources};

const RELEASES: [u32; 4] = [20, 22, 24, 26];
/// What takes the place of a function that has no name.
const STAND_IN: &str = "[v8js]";

/// Flags that keep all code in one tier. Node is built with Maglev since 24.
const INTERPRETER: &str = "--max-lazy --no-sparkplug --no-maglev --no-turbofan";
const BASELINE: &str = "--always-sparkplug --no-maglev --no-turbofan";
const MAGLEV: &str = "--no-turbofan";
const TURBOFAN: &str = "--no-maglev";

fn tiers(release: u32) -> impl Iterator<Item = &'static str> {
    [INTERPRETER, BASELINE, TURBOFAN].into_iter().chain((release >= 24).then_some(MAGLEV))
}

/// Has `node` and, in `lib`, its libraries, of which its own is stripped.
fn stripped_node(release: u32) -> Workshop {
    Workshop::build(&format!(
        "from=$TEST_RUNTIMES/nodejs-{release}; mkdir lib; cp $from/bin/node .; ln -s $from/lib/*.so* lib
        own=$(echo lib/libnode.so.*); rm $own; strip $from/$own -o $own"
    ))
}

struct Profile {
    samples: Vec<Sample>,
    counts: Counts,
    /// The script and the agent's log.
    story: String,
}

impl Profile {
    #[track_caller]
    fn record(script: &str) -> Self {
        Self::record_in(&Workshop::build(""), script)
    }

    #[track_caller]
    fn record_in(workshop: &Workshop, script: &str) -> Self {
        // With such certificates, Node takes much longer to start.
        let script = format!("unset NODE_EXTRA_CA_CERTS; {script}");
        let (samples, stderr) = record_script(workshop, 999, &script);
        Self { samples, counts: Counts::all_in(&stderr)[0], story: format!("{script}\n{stderr}") }
    }

    fn count(&self, wanted: impl Fn(&Sample) -> bool) -> u64 {
        otlp::count(self.samples.iter().filter(|sample| wanted(sample)))
    }

    /// Asserts that there are so many wanted samples, and that this share of them is right.
    #[track_caller]
    fn assert_most(
        &self,
        least: u64,
        share: f64,
        wanted: impl Fn(&Sample) -> bool,
        right: impl Fn(&Sample) -> bool,
    ) {
        let is_wrong = |sample: &Sample| wanted(sample) && !right(sample);
        let (all, wrong) = (self.count(&wanted), self.count(is_wrong));
        let examples =
            self.samples.iter().filter(|sample| is_wrong(sample)).take(4).map(|sample| {
                let lines = sample.locations.iter().flat_map(|location| &location.lines).take(12);
                lines
                    .map(|(function, _, line)| format!("{function:.40}:{line} < "))
                    .collect::<String>()
                    + "\n"
            });
        assert!(
            all >= least && wrong as f64 <= (1.0 - share) * all as f64,
            "{wrong} of {all} are wrong:\n{}{}",
            examples.collect::<String>(),
            self.story
        );
    }

    #[track_caller]
    fn assert_complete(&self) {
        assert!(self.counts.complete_share() >= 0.99 && self.counts.lost == 0, "{}", self.story);
    }
}

/// The frames of JavaScript, from the root to the leaf.
fn javascript(sample: &Sample) -> Vec<&Line> {
    lines_of(sample, "v8js")
}

/// Whether a stack has these functions, joined by `;`, one right after the other.
fn has_calls(sample: &Sample, calls: &str) -> bool {
    format!(";{};", sample.functions().join(";")).contains(&format!(";{calls};"))
}

/// A workload, by its name.
struct Script(&'static str);

impl Script {
    fn path(&self) -> String {
        sources().join("v8").join(self.0).to_str().unwrap().into()
    }

    fn at(&self, function: &str, mark: &str) -> Line {
        (function.into(), self.path(), marked_line(&self.path(), mark))
    }

    fn frames<'a>(&self, sample: &'a Sample) -> Vec<&'a Line> {
        let path = self.path();
        javascript(sample).into_iter().filter(|(_, file, _)| *file == path).collect()
    }
}
