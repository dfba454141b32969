//! Says whether a process's own functions will have frames, where they are not native code.

use super::Finding;
use super::Grade::{Good, Warning};
use super::process::PATIENCE;
use crate::binary::{Facts, Root};
use crate::expendable::Expendable;
use crate::process::Region;
use crate::runtime::{Refusal, Worker};
use crate::symbolize::PerfMapPlace;
use std::sync::Arc;

/// By the start of a file's name: what makes its runtime write a perf map, and whether it mostly
/// interprets.
const RUNTIMES: [(&[&str], &str, bool); 6] = [
    (&["python", "libpython"], "Use CPython 3.9 to 3.15, or run a later one with -X perf", true),
    (&["ruby", "libruby"], "Run Ruby 3.3 or later with --yjit-perf", true),
    (
        &["node", "libnode"],
        "Run node with --perf-basic-prof --interpreted-frames-native-stack",
        false,
    ),
    (
        &["libjvm"],
        "Run java with -XX:+PreserveFramePointer, then: jcmd PID Compiler.perfmap",
        false,
    ),
    (&["libcoreclr"], "Run .NET with DOTNET_PerfMapEnabled=1", false),
    (&["beam"], "Run erl with +JPperf true", false),
];

/// Reads the runtime in a file as the profiler would. `None` if the file holds none.
pub fn attach(
    task: u32,
    facts: Facts,
    region: &Region,
    expendable: &Expendable,
) -> Option<Finding> {
    const SUBJECT: &str = "runtime";
    let bias = facts.bias(&region.addresses, region.offset)?;
    let recognition = facts.runtime?;
    let attach = move || {
        Some(Worker::attach(&recognition, 0, &[task], bias, None).map(|w| w.session.version()))
    };
    Some(match expendable.run(PATIENCE, attach) {
        Some(Ok(version)) => {
            Finding::new(Good, SUBJECT, format!("{version}, whose functions have frames"))
        }
        Some(Err(Refusal::Unsupported(why))) => {
            Finding::new(Warning, SUBJECT, format!("{why}, so it shows native frames only"))
        }
        Some(Err(Refusal::NotYet)) => Finding::new(Warning, SUBJECT, "it has not started yet"),
        None => Finding::new(Warning, SUBJECT, "the memory of the process does not answer"),
    })
}

/// `files` are the names of those that the process maps.
pub fn check_perf_map(
    pid: u32,
    files: &[&str],
    has_generated_code: bool,
    expendable: &Expendable,
) -> Option<Finding> {
    const SUBJECT: &str = "generated code";
    let is_mapped = |start: &&str| files.iter().any(|file| file.starts_with(start));
    let runtime = RUNTIMES.into_iter().find(|(starts, ..)| starts.iter().any(is_mapped));
    let (_, remedy, interprets) =
        runtime.unwrap_or((&[], "Have the runtime write /tmp/perf-PID.map", false));
    let find_map = move || {
        let root = Arc::new(Root::at(&format!("/proc/{pid}/root"))?);
        PerfMapPlace::of(pid, root)?.open().map(drop)
    };
    let (subject, state) = match has_generated_code {
        true if expendable.run(PATIENCE, find_map).is_some() => {
            return Some(Finding::new(Good, SUBJECT, "its perf map names it"));
        }
        true => (SUBJECT, "shows as [generated], as the process has no perf map of its own"),
        false if interprets => ("interpreted code", "shows as the interpreter's native frames"),
        false => return None,
    };
    Some(Finding::new(Warning, subject, state).remedy(remedy))
}
