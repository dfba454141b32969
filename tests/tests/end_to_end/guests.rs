//! Other kernels, the whole of a host, and settings that only a guest may change.

use profiler_tests::agent::Recording;
use profiler_tests::guest::record_in_guest;
use profiler_tests::workload::{Workshop, assert_split};

fn split_in_guest(kernel: &str) -> Recording {
    let script = "profiler-agent record -o profile.folded -- ./split 6000";
    let recording = record_in_guest(kernel, &Workshop::compile("split"), script);
    assert_split(&recording);
    recording.assert_complete(0.99);
    recording
}

#[test]
fn linux_6_1_unwinds_in_the_kernel() {
    let recording = split_in_guest("6.1");
    assert!(recording.counts.copied < recording.counts.samples / 2, "{recording}");
}

#[test]
fn linux_5_10_unwinds_from_copies_alone() {
    let counts = split_in_guest("5.10").counts;
    assert_eq!(counts.copied, counts.complete + counts.cut);
}
