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
        ip link set lo up; profiler-agent run --no-token --frequency 49 --interval 500ms --cpu-limit 100 & agent=$!
        ./spans & spans=$!
        functions() { wget -qO- 127.0.0.1:7878/api/profile.pb.gz?trace=$(printf 0$1%.0s $(seq 16)) | zcat | grep -ao 'span_[1-4]'; }
        for id in 1 2 3 4; do
            until found=$(functions $id 2>/dev/null); do kill -0 $agent $spans; usleep 500000; done
            echo trace $id: $(echo \"$found\" | sort -u).
        done";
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
    let is_linked = |id| stdout.contains(&format!("trace {id}: span_{id}."));
    assert!((1..=4).all(is_linked), "{stdout}{stderr}");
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
