//! Off-CPU time, memory, trace links and snapshots.

mod formats;
mod kernels;
mod links;
mod memory;
mod off_cpu;
mod runtimes;
mod snapshots;

use profiler_tests::otlp::{self, Sample};
use profiler_tests::process::run;
use profiler_tests::workload::{CC, Workshop};

/// Commands that build `spans`, `waits` and `grows`.
fn workloads() -> String {
    let spans = links::spans_in_one_file();
    format!("{spans}; for name in waits grows; do {CC} $SRC/$name.c -o $name; done")
}

/// Runs `record` with these arguments. Returns its samples, and what the command printed.
#[track_caller]
fn record(workshop: &Workshop, arguments: &str) -> (Vec<Sample>, String) {
    let printed = run(&mut workshop.command(&format!("$TEST_AGENT record -o a.otlp {arguments}")));
    (otlp::read_samples(&workshop.path("a.otlp")), printed)
}

/// The sum of the values of one type, under all of these functions.
fn total(samples: &[Sample], kind: &str, functions: &[&str]) -> f64 {
    let wanted = samples.iter().filter(|s| s.kind == kind && functions.iter().all(|f| s.has(f)));
    wanted.map(|sample| sample.total as f64).sum()
}

/// The number behind a name at the start of a line.
#[track_caller]
fn figure(printed: &str, name: &str) -> f64 {
    let found = printed.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    found.unwrap_or_else(|| panic!("no {name} in:\n{printed}"))
}

#[track_caller]
fn assert_near(what: &str, found: f64, expected: f64, tolerance: f64) {
    println!("{what}: {found:.0} of {expected:.0}, {:+.1}%", 100.0 * (found / expected - 1.0));
    assert!((found / expected - 1.0).abs() <= tolerance, "{what}: {found} is not {expected}");
}
