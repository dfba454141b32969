//! Whether the samples are right, complete and as many as they should be.

use profiler_tests::agent::{Counts, FAST, Recorder, agent, record, start};
use profiler_tests::process::{Running, Signal, family, run};
use profiler_tests::wait_for;
use profiler_tests::workload::{CC, Workshop, assert_split};

const PYTHON: &str = "exec /usr/bin/python3 $SRC/mixed.py";
const GZIP: &str = "exec gzip -9 </dev/urandom >/dev/null";

#[test]
fn a_known_split_has_its_shares_and_exactly_its_frames() {
    let recording = record(FAST, &Workshop::compile("split").command("exec ./split 3000"));
    assert_split(&recording);
    recording.assert_complete(1.0);
}

#[test]
fn samples_times_period_is_the_cpu_time() {
    let workshop = Workshop::compile("split");
    let recording =
        record(&[], &workshop.command("./split 3000 & ./split 3000 & ./split 2000; wait"));
    let used: f64 = recording.stdout.lines().map(|line| line.parse::<f64>().unwrap()).sum();
    let sampled = recording.counts.samples as f64 * 1000.0 / 99.0;
    eprintln!("{sampled:.0} ms sampled, {used} ms used");
    assert!((sampled / used - 1.0).abs() < 0.05, "{sampled} ms sampled, {used} ms used");
}

#[test]
fn debian_programs_have_complete_stacks_from_their_first_sample() {
    let workshop = Workshop::build("head -c 30M /dev/urandom >noise");
    let compile =
        format!("for i in $(seq 20); do {CC} $SRC/split.c; done; g++ -O2 $SRC/templates.cc");
    for script in [&format!("{PYTHON} 2"), "gzip -9 <noise | gzip -d >/dev/null", &compile] {
        let recording = record(FAST, &workshop.command(script));
        eprint!("{script}: {}", recording.stderr.lines().last().unwrap().to_owned() + "\n");
        assert!(recording.counts.complete > 200, "{recording}");
        recording.assert_complete(0.99);
    }
}

#[test]
fn warm_programs_are_unwound_in_the_kernel() {
    const WARM_UP: usize = 4;
    let workshop = Workshop::build("true");
    for script in [PYTHON, GZIP] {
        let workload = Running::start(&mut workshop.command(script));
        let pid = workload.pid().to_string();
        let agent =
            start(&mut agent(&["run", "--frequency", "99", "--interval", "1s", "--pid", &pid]));
        let (samples, copied) = wait_for("samples", || {
            let windows = Counts::all_in(&agent.stdout()).into_iter().skip(WARM_UP);
            let sums = windows
                .fold((0, 0), |sums, window| (sums.0 + window.samples, sums.1 + window.copied));
            (sums.0 >= 350).then_some(sums)
        });
        eprintln!("{script}: {copied} of {samples} samples copied");
        assert!(copied * 20 < samples, "{}", agent.stdout());
    }
}

#[test]
fn a_process_older_than_the_agent_is_as_complete() {
    let workshop = Workshop::compile("split");
    let workload = Running::start(&mut workshop.command("exec ./split"));
    workload.let_run(0.05);
    let recorder = Recorder::start(FAST);
    workload.let_run(1.5);
    let recording = recorder.stop();
    assert_split(&recording);
    recording.assert_all(300, |stack| stack.process == "split", |stack| !stack.is_cut());
}

#[test]
fn only_chosen_processes_are_sampled() {
    let workshop =
        Workshop::build(&format!("{CC} $SRC/split.c -o chosen; cp chosen other; cp chosen orphan"));
    let other = Running::start(&mut workshop.command("exec ./other"));
    let chosen = Running::start(&mut workshop.command("exec ./chosen 1500"));
    chosen.let_run(0.05);
    // Ends by itself when the process does.
    let by_pid = Recorder::start(&["--pid", &chosen.pid().to_string()]).finish();
    by_pid.assert_all(30, |_| true, |stack| stack.process == "chosen");

    let command = record(&[], &workshop.command("(./orphan 500 &) | cat"));
    assert!(command.count(|stack| stack.process == "orphan") >= 25, "{command}");
    command.assert_all(
        25,
        |_| true,
        |stack| ["orphan", "sh", "cat"].contains(&&*stack.process) || stack.user.len() < 2,
    );
    assert_eq!(command.count(|stack| stack.process == "other"), 0);
    assert!(other.cpu_time() > 0.5);
}

#[test]
fn only_chosen_cgroups_are_sampled() {
    let workshop = Workshop::build(&format!("{CC} $SRC/split.c -o inside; cp inside outside"));
    let cgroup = profiler_tests::workload::Cgroup::create("inner");
    let _outside = Running::start(&mut workshop.command("exec ./outside"));
    let recorder = Recorder::start(&["--cgroup", cgroup.parent().to_str().unwrap()]);
    run(&mut workshop.command(&format!("{}; exec ./inside 500", cgroup.enter())));
    let recording = recorder.stop();
    recording.assert_all(25, |_| true, |stack| ["inside", "sh"].contains(&&*stack.process));
}

#[test]
fn a_pid_namespace_hides_all_outside_it_and_shows_those_below() {
    let workshop = Workshop::build(&format!("{CC} $SRC/split.c -o outer; cp outer nested"));
    let _outer = Running::start(&mut workshop.command("exec ./outer"));
    let inner = "unshare -pf --mount-proc sh -ec '
        mkfifo log; $TEST_AGENT record -o profile.folded 2>log & exec 3<log; read started <&3
        unshare -pf ./nested 600; kill $!; cat <&3'";
    let log = run(&mut workshop.command(inner));
    let folded = std::fs::read_to_string(workshop.path("profile.folded")).unwrap();
    let recording = profiler_tests::agent::Recording::parse(&folded, String::new(), log);
    recording.assert_all(
        30,
        |stack| stack.has("main") && stack.has("heavy"),
        |stack| stack.process == "nested",
    );
    assert_eq!(recording.count(|stack| stack.process == "outer"), 0);
}

#[test]
fn the_readers_have_no_privileges() {
    let workshop = Workshop::build(&format!(
        "{CC} $SRC/split.c -o split; chown 1234:1234 split; chmod 750 split"
    ));
    let _workload = Running::start(&mut workshop.command("exec ./split"));
    let agent = start(&mut agent(&["run", "--interval", "200ms", "--frequency", "99"]));
    // They name a file that they could not open.
    agent.wait_for(" compare\n");
    let readers = &family(agent.pid())[1..];
    assert_eq!(readers.len(), 2);
    for reader in readers {
        let reader = procfs::process::Process::new(*reader as i32).unwrap();
        let status = reader.status().unwrap();
        assert!(status.ruid != 0 && status.euid != 0 && status.suid != 0 && status.egid != 0);
        assert_eq!((status.capprm, status.nonewprivs, status.seccomp), (0, Some(1), Some(2)));
        assert!(matches!(
            reader.limits().unwrap().max_data_size.hard_limit,
            procfs::process::LimitValue::Value(_)
        ));
    }
    assert!(agent.stop(Signal::TERM).status.success());
}
