//! Which stacks make a process grow.

use crate::{assert_near, record, total, workloads};
use profiler_tests::workload::Workshop;

pub const MIB: f64 = (1 << 20) as f64;

#[test]
fn two_functions_have_their_bytes_however_the_pages_come() {
    let workshop = Workshop::compile("grows");
    for mode in ["small", "huge", "populate", "shared"] {
        let (samples, faults) = record(&workshop, &format!("--profile memory -- ./grows {mode}"));
        let faults: u32 = faults.trim().parse().unwrap();
        assert!(mode != "huge" || faults < 1000, "the kernel gave no huge pages: {faults} faults");
        let grown = |function| total(&samples, "memory_growth", &["_start", "main", function]);
        assert_near(mode, grown("large"), 96.0 * MIB, 0.1);
        assert_near(mode, grown("small"), 32.0 * MIB, 0.1);
        assert_eq!(grown("reserves"), 0.0);
        assert!(samples.iter().all(|s| s.functions().iter().all(|name| !name.contains("bpf_"))));
        assert!(profiler_tests::otlp::count(&samples) < 400);
    }
}

#[test]
fn a_fork_does_not_count_the_pages_that_it_shares() {
    let script = "import os; held = bytearray(64 << 20); [os.wait() if os.fork() else os._exit(0) for _ in range(5)]";
    let (samples, _) = record(
        &Workshop::build("true"),
        &format!("--profile memory -- /usr/bin/python3 -c '{script}'"),
    );
    let grown = total(&samples, "memory_growth", &[]) / MIB;
    assert!((60.0..100.0).contains(&grown), "{grown} MiB");
}

#[test]
fn a_burst_of_stack_copies_leaves_room_for_those_of_other_programs() {
    let workshop = Workshop::build(&workloads());
    // An agent that is stopped stands for one that gets no CPU.
    let script = "kill -STOP $PPID; ./grows deep; ./waits long 100; kill -CONT $PPID";
    let (samples, _) = record(&workshop, &format!("--profile off-cpu,memory -- sh -c '{script}'"));
    assert!(total(&samples, "off_cpu", &["_start", "main", "hibernates"]) > 90e6);
    assert_near("deep", total(&samples, "memory_growth", &["_start", "deep"]), 16.0 * MIB, 0.4);
}
