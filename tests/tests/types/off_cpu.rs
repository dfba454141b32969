//! Where threads wait, and for how long.

use crate::{assert_near, figure, record, total};
use profiler_tests::agent::{agent, start};
use profiler_tests::exporter::Exporter;
use profiler_tests::otlp::{self, Sample};
use profiler_tests::process::{Running, Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::wait_for;
use profiler_tests::workload::Workshop;
use std::collections::BTreeSet;

fn waited(samples: &[Sample], functions: &[&str]) -> f64 {
    total(samples, "off_cpu", functions)
}

#[test]
fn a_sleep_a_lock_and_a_pipe_have_their_times_under_their_stacks() {
    let (samples, printed) =
        record(&Workshop::compile("waits"), "--profile off-cpu -- ./waits known");
    assert!(samples.iter().all(|sample| sample.kind == "off_cpu"));
    for (function, call) in
        [("sleeps", "nanosleep"), ("takes_lock", "futex"), ("reads_pipe", "pipe_read")]
    {
        assert_near(
            function,
            waited(&samples, &["main", function]),
            figure(&printed, function),
            0.1,
        );
        for stack in
            samples.iter().filter(|s| s.has(function) && s.has("[blocked]")).map(Sample::functions)
        {
            assert!(
                stack[0] == "_start" && stack.iter().any(|name| name.contains(call)),
                "{stack:?}"
            );
            assert!(stack.ends_with(&["__schedule", "[blocked]"]), "{stack:?}");
        }
    }
    assert_near("asleep", waited(&samples, &["sleeps", "[blocked]"]), 500e6, 0.1);
}

#[test]
fn frequent_waits_are_sampled_and_rare_long_ones_are_still_seen() {
    let arguments = "--profile off-cpu --frequency 499 -- ./waits busy";
    let (samples, printed) = record(&Workshop::compile("waits"), arguments);
    assert_near("hibernates", waited(&samples, &["hibernates", "[blocked]"]), 200e6, 0.1);
    // What outlasts its limit may lack a stack, but never its time.
    let unknown = waited(&samples, &["[stack not taken]"]);
    let found = waited(&samples, &["naps"]) + waited(&samples, &["sleeps"]) + unknown;
    assert_near("all others", found, figure(&printed, "naps") + figure(&printed, "sleeps"), 0.1);
    assert!(waited(&samples, &["sleeps"]) + unknown > 590e6);
    assert!(waited(&samples, &["naps"]) > figure(&printed, "naps") / 2.0);
    let taken = otlp::count(samples.iter().filter(|s| s.has("naps") && s.has("[blocked]")));
    assert!(taken < 3 * 499 * 12 / 10, "{taken} samples");
}

#[test]
fn threads_in_a_hurry_keep_their_totals() {
    let pair = "taskset -c 0 sh -c 'timeout 1 ./restless switch || true'";
    let arguments = format!("--profile cpu,off-cpu --frequency 499 -- {pair}");
    let (mut samples, _) = record(&Workshop::compile("restless"), &arguments);
    samples.retain(|sample| sample.resource["service.name"] == "restless");
    let running = otlp::count(samples.iter().filter(|s| s.kind == "samples")) as f64 / 499.0;
    assert_near("two lives", waited(&samples, &[]) + 1e9 * running, 2e9, 0.2);
}

#[test]
fn many_threads_share_a_bounded_number_of_samples() {
    let (samples, printed) =
        record(&Workshop::compile("waits"), "--profile off-cpu --frequency 49 -- ./waits crowd");
    let seconds = figure(&printed, "crowd") / 1e9;
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    let taken = otlp::count(samples.iter().filter(|s| s.has("dozer") && s.has("[blocked]")));
    // Of 20,000 waits. The first of each thread make a burst.
    assert!((taken as f64) < cpus * (4.0 * 49.0 * seconds + 700.0), "{taken} in {seconds} s");
    assert_near("dozing", waited(&samples, &["dozer", "[blocked]"]), 200.0 * 2e9, 0.15);
}

#[test]
fn waiting_for_a_cpu_is_told_from_blocking() {
    let rivals = "taskset -c 0 sh -c './waits computes 400 >/dev/null & ./waits computes 400 >/dev/null; wait'";
    let (samples, _) = record(
        &Workshop::compile("waits"),
        &format!("--profile cpu,off-cpu --frequency 499 -- {rivals}"),
    );
    let runnable = waited(&samples, &["computes", "[waiting for a CPU]"]);
    assert!(runnable > 600e6 && runnable > 0.95 * waited(&samples, &["computes"]), "{runnable}");
    let running = otlp::count(samples.iter().filter(|s| s.kind == "samples" && s.has("computes")));
    assert_near("on the CPU", running as f64, 0.8 * 499.0, 0.25);
}

#[test]
fn a_woken_thread_that_has_to_queue_is_no_longer_blocked() {
    // It sleeps for half a second in all, and only gets a CPU that its rival does not want.
    let script = "./waits computes 5000 >/dev/null & chrt --idle 0 ./waits known; kill $!";
    let (workshop, arguments) =
        (Workshop::compile("waits"), format!("--profile off-cpu -- taskset -c 0 sh -c '{script}'"));
    // Now and then the scheduler owes it so much time that it never queues.
    let (samples, queued) = wait_for("a run in which it queues", || {
        let (samples, printed) = record(&workshop, &arguments);
        Some((samples, figure(&printed, "sleeps") - 500e6)).filter(|(_, queued)| *queued > 5e6)
    });
    assert_near("asleep", waited(&samples, &["sleeps", "[blocked]"]), 500e6, 0.02);
    assert_near("queued", waited(&samples, &["sleeps", "[waiting for a CPU]"]), queued, 0.3);
}

#[test]
fn a_thread_that_has_used_up_its_quota_is_throttled() {
    // Below the test's own cgroup, in whichever tree has the controller.
    let workshop = Workshop::compile("waits");
    let script = r#"
        if [ -d /sys/fs/cgroup/cpu ]; then
            folder=$(mktemp -d -p /sys/fs/cgroup/cpu$(grep -E ':cpu[,:]' /proc/self/cgroup | cut -d: -f3))
            quota=cpu.cfs_quota_us
        else
            folder=$(mktemp -d -p /sys/fs/cgroup) quota=cpu.max
        fi
        trap 'rmdir $folder' EXIT; echo 10000 >$folder/$quota
        sh -c "echo 0 >$folder/cgroup.procs; exec ./waits computes 120""#;
    std::fs::write(workshop.path("limited"), script).unwrap();
    let (samples, printed) =
        record(&workshop, "--profile off-cpu --frequency 499 -- sh -e limited");
    let (all, throttled) =
        (figure(&printed, "computes"), waited(&samples, &["computes", "[throttled]"]));
    assert!(throttled > 0.6 * all && all > 700e6, "{throttled} of {all}");
    assert_near("off the CPU", waited(&samples, &["computes"]), all, 0.1);
}

#[test]
fn a_wait_is_in_each_window_that_it_spans_unless_it_began_before_the_agent() {
    let workshop = Workshop::build(&format!(
        "{} $SRC/waits.c -o waits; cp waits early",
        profiler_tests::workload::CC
    ));
    let early = Running::start(&mut workshop.command("exec ./early long 600000"));
    let is_asleep = || {
        std::fs::read_to_string(format!("/proc/{}/stack", early.pid()))
            .unwrap()
            .contains("nanosleep")
    };
    wait_for("the early sleep", || is_asleep().then_some(()));
    let receiver = Receiver::start(0);
    let exporter =
        Exporter::start(&format!("--profile off-cpu --otlp-endpoint {}", receiver.url()));
    let _endless =
        Running::start(&mut workshop.command("OTEL_SERVICE_NAME=endless exec ./waits long 600000"));
    let printed = run(&mut workshop.command("exec ./waits long 1000"));
    exporter.status.metrics();
    exporter.stop();

    let requests = receiver.requests();
    requests.iter().for_each(otlp::assert_conforms);
    let of_service = |request, service: &str| {
        let mut samples = otlp::samples(request);
        samples.retain(|sample| sample.resource["service.name"] == service);
        waited(&samples, &["_start", "main", "hibernates"])
    };
    assert!(otlp::all_samples(&requests).iter().all(|s| s.resource["service.name"] != "early"));
    let parts =
        |service| Vec::from_iter(requests.iter().map(|request| of_service(request, service)));
    assert_near("in all", parts("waits").iter().sum(), figure(&printed, "hibernates"), 0.02);
    for service in ["waits", "endless"] {
        let parts = parts(service);
        let whole = parts.iter().filter(|part| **part == 200e6).count();
        assert!(whole >= 3 && parts.iter().all(|part| *part <= 200e6), "{service}: {parts:?}");
    }
    assert!(parts("endless").last() > Some(&0.0));
}

#[test]
fn a_type_that_is_off_has_no_program_on_a_tracepoint() {
    for (types, expected) in [("cpu", ""), ("memory", "rss_stat"), ("off-cpu,cpu", "sched_switch")]
    {
        let agent = start(&mut agent(&["run", "--listen=off", "--profile", types]));
        let files = std::fs::read_dir(format!("/proc/{}/fdinfo", agent.pid())).unwrap().flatten();
        let all: String =
            files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
        let values = |key| all.lines().filter_map(move |line| Some(line.strip_prefix(key)?.trim()));
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(values("tp_name:"))).join(" "), expected);
        // The clock's, the one that names addresses, and those above.
        assert_eq!(
            BTreeSet::from_iter(values("prog_id:")).len(),
            2 + expected.split_whitespace().count()
        );
        assert!(agent.stop(Signal::TERM).status.success());
    }
}
