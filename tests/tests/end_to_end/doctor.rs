//! `doctor`: what it finds, and the remedies that it gives.

use profiler_tests::process::{Running, free_port};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::{CC, CC_32, Workshop, plugin};

/// Asserts the exit status, and that a finding has all these texts.
#[track_caller]
fn assert_finds(workshop: &Workshop, script: &str, status: i32, findings: &[&[&str]]) {
    let doctor = Running::start(&mut workshop.command(script)).finish();
    let report = doctor.stdout.replace("\n      -> ", " -> ");
    assert_eq!(doctor.status.code(), Some(status), "{report}{}", doctor.stderr);
    for texts in findings {
        let matches = |line: &str| texts.iter().all(|text| line.contains(text));
        assert!(report.lines().any(matches), "{texts:?} are not in:\n{report}");
    }
}

#[test]
fn each_failure_of_the_host_comes_with_its_remedy() {
    let (workshop, receiver) = (Workshop::build("true"), Receiver::start(0));
    let check = |script: &str, status, texts| assert_finds(&workshop, script, status, &[texts]);
    let healthy = format!("$TEST_AGENT doctor --otlp-endpoint {}", receiver.url());
    let passed: [&[_]; 4] =
        [&["ok", "eBPF: ready"], &["ok", "readers"], &["ok", "accepts profiles"], &["0 failures"]];
    assert_finds(&workshop, &healthy, 0, &passed);
    check(&format!("{healthy} --otlp-protocol http/protobuf"), 0, &["ok", "accepts profiles"]);

    let without =
        |capabilities| format!("setpriv --bounding-set {capabilities} $TEST_AGENT doctor");
    check(&without("-sys_admin,-bpf"), 1, &["FAIL", "missing CAP_BPF", "-> Run it with sudo"]);
    check(&without("-sys_ptrace"), 0, &["warn", "CAP_SYS_PTRACE", "--cap-add"]);
    check("ulimit -n 500; $TEST_AGENT doctor", 0, &["warn", "limit is 500", "LimitNOFILE"]);
    check("$TEST_AGENT doctor --memory-limit 20", 1, &["FAIL", "at least", "-> Raise"]);
    check("$TEST_AGENT doctor --frequency 99999999", 1, &["FAIL", "-> Lower --frequency"]);
    check("unshare -pf $TEST_AGENT doctor", 1, &["FAIL", "/proc does not", "-> Mount"]);
    let hidden = "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; $TEST_AGENT doctor'";
    check(hidden, 1, &["FAIL", "BTF", "CONFIG_DEBUG_INFO_BTF"]);
    let closed = format!("$TEST_AGENT doctor --otlp-endpoint 127.0.0.1:{}", free_port());
    check(&closed, 1, &["FAIL", "Connection refused", "-> Start the receiver"]);
    check("$TEST_AGENT doctor --pid 4000000", 1, &["FAIL", "there is none"]);
}

#[test]
fn each_file_of_a_process_says_what_it_lacks() {
    let libraries = ["full", "plain", "stripped", "apart", "deleted"].map(|name| plugin(name, 64));
    let workshop = Workshop::build(&format!(
        "{} -g; {}; {} -s; {} -g; {}
        mkdir debug; objcopy --only-keep-debug apart.so debug/apart.debug
        objcopy --strip-all --add-gnu-debuglink=debug/apart.debug apart.so
        {CC_32} $SRC/split.c -o narrow; {CC} $SRC/split.c -o bare
        objcopy -R .eh_frame -R .eh_frame_hdr bare",
        libraries[0], libraries[1], libraries[2], libraries[3], libraries[4]
    ));
    let python = "import ctypes, glob, os, time
for path in glob.glob('./*.so'): ctypes.CDLL(path)
os.remove('deleted.so'); print('loaded', flush=True); time.sleep(999)";
    let scripts = [&format!("/usr/bin/python3 -c \"{python}\""), "./narrow", "./bare"];
    let processes =
        scripts.map(|script| Running::start(&mut workshop.command(&format!("exec {script}"))));
    processes[0].wait_for("loaded");
    processes[1..].iter().for_each(|process| process.let_run(0.05));
    let pids = processes.each_ref().map(|process| process.pid().to_string()).join(",");
    let findings: [&[_]; 10] = [
        &["ok", "/full.so: whole stacks; names, lines and inlined calls"],
        &["ok", "/plain.so", "no lines", "build it with -g"],
        &["ok", "/deleted.so", "no lines"],
        &["warn", "/stripped.so", "only exported functions", "--debug-dir"],
        &["ok", "/apart.so", "lines and inlined calls, from", "/debug/apart.debug"],
        &["ok", "x86_64-linux-gnu/libc.so.6", "from /usr/lib/debug/.build-id/"],
        &["warn", "/libz.so", "-> apt install zlib1g-dbgsym"],
        &["ok", "runtime: CPython 3.11"],
        &["warn", "/narrow", "32-bit", "-> Build it as 64-bit code"],
        &["warn", "/bare", "no unwind tables", "-fasynchronous-unwind-tables"],
    ];
    assert_finds(
        &workshop,
        &format!("$TEST_AGENT doctor --debug-dir debug --pid {pids}"),
        0,
        &findings,
    );
}
