//! Processes, libraries and containers that come and go.

use profiler_agent::binary::elf::Elf;
use profiler_tests::agent::{FAST, Recorder, Stack, record};
use profiler_tests::otlp;
use profiler_tests::process::{Running, Signal, run};
use profiler_tests::usage::family_cpu_time;
use profiler_tests::workload::{CC, Workshop, plugin, real};

#[test]
fn a_parallel_build_of_short_processes() {
    let recording = record(&[], &Workshop::build("true").command(real::CPP_BUILD));
    recording.assert_complete(0.995);
    assert!(
        ["cc1", "cc1plus", "as", "ld"]
            .iter()
            .all(|name| recording.count(|s| s.process == *name) > 0)
    );
}

#[test]
fn a_program_that_is_over_before_the_agent_wakes_has_its_stacks_and_its_own_service() {
    let workshop = Workshop::build("head -c 1000000 /dev/urandom >noise");
    let job = "while :; do OTEL_SERVICE_NAME=packer gzip <noise >/dev/null; done";
    let record = "$TEST_AGENT record --frequency 49 --duration 5s -o a.otlp";
    run(&mut workshop
        .command(&format!("OTEL_SERVICE_NAME=shell sh -c '{job}' & {record}; kill $!")));
    let mut samples = otlp::samples(&otlp::read_file(&workshop.path("a.otlp")));
    samples
        .retain(|sample| sample.locations.first().is_some_and(|leaf| leaf.file.ends_with("/gzip")));
    assert!(otlp::count(&samples) > 100);
    // Its `_start` has no name.
    let program = std::fs::read("/usr/bin/gzip").unwrap();
    let entry = Elf::parse(&program).unwrap().entry_point().unwrap();
    let in_start = |frame: &otlp::Location| {
        frame.file.ends_with("/gzip") && (entry..entry + 48).contains(&frame.address)
    };
    for sample in samples {
        let frames = &sample.locations;
        assert!(frames.len() > 3 || in_start(&frames[0]), "{sample:?}");
        assert!(in_start(frames.last().unwrap()) && !sample.has("[cut]"), "{sample:?}");
        assert_eq!(sample.resource["service.name"], "packer");
    }
}

#[test]
fn children_of_a_server_that_is_older_than_the_agent() {
    let workshop = Workshop::compile("awkward");
    let server = Running::start(&mut workshop.command("exec ./awkward forking"));
    server.wait_for("serving");
    // A child that is older than the agent too could end before it is read.
    server.signal(Signal::STOP);
    let recorder = Recorder::start(&["--frequency", "199"]);
    server.signal(Signal::CONT);
    let until = family_cpu_time(server.pid()) + 1.0;
    profiler_tests::wait_for("their work", || {
        (family_cpu_time(server.pid()) >= until).then_some(())
    });
    let recording = recorder.stop();
    recording.assert_calls("main;forking;serve;leaf");
    recording.assert_all(100, |stack| stack.process == "awkward", |stack| !stack.is_cut());
}

/// Two programs whose different code lies at the same addresses.
fn twins() -> Workshop {
    Workshop::build(&format!(
        "{CC} -no-pie $SRC/awkward.c -o first; {CC} -no-pie -O1 -Dleaf=other_leaf $SRC/awkward.c -o second"
    ))
}

fn is_in_a_leaf(stack: &Stack) -> bool {
    stack.has("leaf") || stack.has("other_leaf")
}

fn in_own_program(stack: &Stack) -> bool {
    !stack.is_cut() && stack.has("leaf") == (stack.process == "first")
}

#[test]
fn exec_in_a_running_process() {
    let recording = record(FAST, &twins().command("exec ./first before_exec"));
    recording.assert_calls("main;before_exec;leaf");
    recording.assert_calls("main;frames;aligned;big_frame;other_leaf");
    recording.assert_all(150, is_in_a_leaf, in_own_program);
}

#[test]
fn one_pid_for_one_process_after_another() {
    let script = "for name in first second first second; do
        echo 20000 >/proc/sys/kernel/ns_last_pid; ./$name frames & wait; echo $!; done";
    let recording = record(FAST, &twins().command(script));
    // A new thread of the agent can take the first PID, and keep it.
    let pids = Vec::from_iter(recording.stdout.lines());
    assert!(pids.array_windows().any(|[one, next]| one == next), "{pids:?}");
    recording.assert_all(300, is_in_a_leaf, in_own_program);
    recording.assert_complete(1.0);
}

#[test]
fn a_thousand_libraries_loaded_late() {
    let copies = "for i in $(seq 1000); do cp work.so $i.so; done";
    let workshop =
        Workshop::build(&format!("{CC} $SRC/host.c -o host; {}; {copies}", plugin("work", 64)));
    let recording = record(FAST, &workshop.command("exec ./host keep 2 ./[0-9]*.so"));
    recording.assert_complete(0.995);
    recording.assert_all(800, |stack| stack.has("work"), |stack| stack.has_calls("main;run;work"));
}

#[test]
fn another_library_at_the_same_address_is_cut_at_worst() {
    let workshop = Workshop::build(&format!(
        "{CC} $SRC/host.c -o host; {}; {}",
        plugin("small", 64),
        plugin("large", 4096)
    ));
    let turns = "./small.so ./large.so ".repeat(4);
    let recording = record(FAST, &workshop.command(&format!("exec ./host close 300 {turns}")));
    let pages = recording.stdout.lines().map(|address| &address[..address.len() - 3]);
    assert_eq!(pages.collect::<std::collections::HashSet<_>>().len(), 1);
    for name in ["small", "large"] {
        let calls = format!("main;run;{name}");
        recording.assert_all(
            550,
            |stack| stack.has(name),
            |stack| stack.has_calls(&calls) || stack.user == ["[cut]", name],
        );
        assert!(recording.count(|stack| stack.has_calls(&calls)) > 50, "{recording}");
    }
}

#[test]
fn workers_outlive_their_main_thread() {
    let workshop = Workshop::compile("awkward");
    let workload = Running::start(&mut workshop.command("exec ./awkward main_leaves"));
    let process = procfs::process::Process::new(workload.pid() as i32).unwrap();
    profiler_tests::wait_for("the main thread to leave", || {
        (process.stat().unwrap().state == 'Z').then_some(())
    });
    run(&mut workshop.command("rm awkward"));
    let recorder = Recorder::start(FAST);
    workload.let_run(0.3);
    recorder.stop().assert_calls("start_thread;survivor;leaf");
}

#[test]
fn containers_that_live_for_one_command_with_different_files_at_one_path() {
    let workshop = Workshop::build(&format!(
        "for name in one two; do mkdir -p $name/bin; {CC} -static -Dheavy=heavy_$name $SRC/split.c -o $name/bin/app
        mkdir $name/dev; mknod $name/dev/zero c 1 5; done; mkdir scratch root"
    ));
    let container = "mount -t tmpfs scratch scratch; mkdir scratch/upper scratch/work
        mount -t overlay root -o lowerdir=$0,upperdir=scratch/upper,workdir=scratch/work root
        cd root; /sbin/pivot_root . .; exec /bin/app 1";
    let script = format!(
        "for i in $(seq 20); do for name in one two; do unshare -pfm sh -ec '{container}' $name; done; done"
    );
    let recording = record(&[], &workshop.command(&script));
    let (one, two) =
        (recording.count(|s| s.has("heavy_one")), recording.count(|s| s.has("heavy_two")));
    profiler_tests::assert_share(one, one + two, 0.5);
    recording.assert_all(
        60,
        |stack| stack.process == "app",
        |stack| !stack.is_cut() && stack.user.iter().all(|f| !f.contains("app+0x")),
    );
}
