//! The programs and the offsets that they need, on other kernels.

use crate::memory::MIB;
use crate::{assert_near, figure, workloads};
use profiler_tests::guest::run_in_guest;
use profiler_tests::workload::Workshop;

fn check(kernel: &str, compiler: &str) {
    let files = Workshop::build(&workloads().replace("gcc", compiler));
    let script = "mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control
        mkdir slow; echo 10000 >slow/cpu.max; cd /work
        profiler-agent record --profile off-cpu,memory -o a.folded -- sh -c './waits known; ./grows small
            echo 0 >/sys/fs/cgroup/slow/cgroup.procs; exec ./waits computes 100 >/dev/null'
        cat a.folded a.memory.folded >profile.folded
        profiler-agent record -o a.pb.gz -- timeout 5 ./spans || true; zcat <a.pb.gz | strings | grep -o '0[1-4]0[1-4]0[0-9]*'";
    let [folded, stdout, stderr] = run_in_guest(kernel, &files, script);
    let total = |function: &str, leaf: &str| -> f64 {
        let lines = folded.lines().filter_map(|line| line.rsplit_once(' '));
        let own = lines.filter(|(stack, _)| {
            stack.contains(&format!(";main;{function};")) && stack.ends_with(leaf)
        });
        own.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
    };
    assert!(!folded.is_empty() && !folded.contains("bpf_"), "{folded}{stderr}");
    for function in ["sleeps", "takes_lock", "reads_pipe"] {
        let found = total(function, "[blocked]") + total(function, "CPU]");
        assert_near(function, found, figure(&stdout, function), 0.1);
    }
    assert!(total("takes_lock", "CPU]") + total("reads_pipe", "CPU]") > 0.0, "{folded}");
    assert_near("large", total("large", "_[k]"), 96.0 * MIB, 0.1);
    assert_near("small", total("small", "_[k]"), 32.0 * MIB, 0.1);
    assert!(total("computes", "[throttled]") > 400e6, "{folded}");
    assert!((1..=4).all(|id| stdout.contains(&format!("0{id}").repeat(16))), "{stdout}{stderr}");
}

#[test]
fn linux_5_10() {
    check("5.10", "gcc");
}

#[test]
#[ignore = "slow: two more guests"]
fn linux_6_1_and_6_12() {
    ["6.1", "6.12"].into_iter().for_each(|kernel| check(kernel, "gcc"));
}

#[test]
#[ignore = "slow: needs the agent for arm64"]
fn arm64() {
    check("6.12-arm64", "$TEST_ARM64_CC");
}
