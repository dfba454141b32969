//! The work that all guests do, and what must hold of it.

use profiler_tests::agent::{Recording, Stack};
use profiler_tests::guest::record_whole_guest;
use profiler_tests::workload::Workshop;

const VERIFIER_LIMIT: u32 = 1_000_000;

/// Kernel threads that write pages back, a module, a BPF program, packets for an idle CPU, and idle time.
const KERNEL_WORK: &str = "insmod /modules/brd.ko rd_size=200000; echo 1000000 >/proc/sys/vm/dirty_background_bytes
    timeout 2 sh -c 'while dd if=/dev/zero of=/dev/ram0 bs=1M count=50 2>&-; do :; done' || true
    ulimit -l unlimited; ./busy_bpf; ip link set lo up; echo 2 >/sys/class/net/lo/queues/rx-0/rps_cpus
    confine() { for task in $(tasks); do taskset -p $1 $task >/dev/null || true; done; }
    confine 1; taskset 1 ./packets; confine 3; sleep 1";

/// Goes on with the kernel's types in a file, once the agent has refused to do with less.
pub const HIDE_TYPES: &str =
    "cp /sys/kernel/btf/vmlinux own.btf; mount -t tmpfs none /sys/kernel/btf
    head -c 100000 own.btf >short.btf
    for option in '' --btf=other.btf --btf=short.btf; do
        profiler-agent record $option -o refused.folded -- true 2>&1 && exit 1
    done
    export PROFILER_BTF=own.btf";

/// Commands that build what `record` runs.
pub fn build(compiler: &str) -> String {
    format!("for name in split busy_bpf packets; do {compiler} $SRC/$name.c -o $name; done")
}

pub fn record(kernel: &str, files: &Workshop, before: &str, work: &str) -> Recording {
    // The helper programs that the agent runs itself are of another type.
    let verified =
        "grep -l 'prog_type:.7' /proc/$agent/fdinfo/* | xargs grep -h verified_insns || true";
    let work = format!(
        "{verified}; cp split warm_up; ./warm_up 1500 >/dev/null; settle
        ./split 5000 >/dev/null; {KERNEL_WORK}; settle; {work}"
    );
    let mut recording = record_whole_guest(kernel, files, before, &work);
    recording.stacks.retain(|stack| stack.process != "warm_up");
    assert_eq!(recording.counts.lost, 0, "{recording}");
    assert_verifier_has_room(kernel, &recording);
    assert_kernel_work_is_named(&recording);
    recording
}

fn assert_verifier_has_room(kernel: &str, recording: &Recording) {
    let counts = recording.stdout.lines().filter_map(|line| {
        line.rsplit_once("verified_insns")?.1.trim_start_matches([':', '=', '\t']).parse().ok()
    });
    let count: u32 = counts.max().unwrap_or_else(|| panic!("no count in:\n{}", recording.stdout));
    println!("\n{kernel}: the verifier took {count} of {VERIFIER_LIMIT} instructions");
    assert!((1000..VERIFIER_LIMIT / 4).contains(&count));
}

fn assert_kernel_work_is_named(recording: &Recording) {
    let in_kernel =
        |name: &str| recording.count(|stack| stack.kernel.iter().any(|frame| frame.contains(name)));
    let (module, program) = (in_kernel("brd_"), in_kernel("_multiply"));
    assert!(module > 5 && program > 50, "{module} and {program}\n{recording}");
    recording.assert_all(3, |stack| stack.has("kthread"), |stack| stack.user.is_empty());
    let is_interrupt =
        |frame: &String| ["irq", "sysvec", "interrupt"].iter().any(|word| frame.contains(word));
    recording.assert_all(
        1,
        |stack| stack.has("do_idle"),
        |stack| stack.kernel.iter().any(is_interrupt),
    );
}

/// Reports how many user stacks of a process reach their root, and asserts a share.
#[track_caller]
pub fn assert_complete(recording: &Recording, process: &str, share: f64) {
    let is_own = |stack: &Stack| stack.process == process && !stack.user.is_empty();
    let (all, complete) = (recording.count(is_own), recording.count(|s| is_own(s) && !s.is_cut()));
    let cut: Vec<_> =
        recording.stacks.iter().filter(|s| is_own(s) && s.is_cut()).map(|s| &s.user).collect();
    println!("  {process}: {complete} of {all} stacks complete, and cut: {cut:?}");
    assert!(all > 0 && complete as f64 >= share * all as f64, "{}", recording.stderr);
}

#[track_caller]
pub fn assert_unwinds_in_the_kernel(recording: &Recording) {
    assert!(recording.stderr.contains("unwinding in the kernel"), "{recording}");
    let counts = recording.counts;
    assert!(counts.complete + counts.cut > counts.copied + 50, "{recording}");
}

/// Checks what `HIDE_TYPES` printed.
#[track_caller]
pub fn assert_wrong_types_are_refused(recording: &Recording) {
    for reason in [
        "or --btf FILE",
        "other.btf does not describe the running kernel\n",
        "short.btf is not raw BTF",
    ] {
        assert!(recording.stdout.contains(reason), "{}", recording.stdout);
    }
}
