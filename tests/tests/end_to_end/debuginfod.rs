//! Debug files from elfutils' debuginfod server, on loopback.

use profiler_tests::agent::{agent, record, start};
use profiler_tests::process::{Running, Signal, free_port, run};
use profiler_tests::wait_for;
use profiler_tests::workload::Workshop;

/// Stripped programs `1` to `COUNT`, each with a debug file of 400 kB that the server knows.
fn served(count: usize) -> (Workshop, Running, String) {
    let workshop = Workshop::build(&format!(
        "mkdir served; head -c 400000 /dev/zero >filler; for i in $(seq {count}); do
        gcc -O2 -g -Wl,--build-id=0xabcdef0$i $SRC/inlined.c -o $i
        objcopy --only-keep-debug --add-section .debug_filler=filler $i served/$i.debug; strip $i; done"
    ));
    let port = free_port();
    // It listens on all addresses, so the whole test has a network of its own. It scans each second, so
    // that a file which its first scan misses is not lost for five minutes.
    let server = Running::start(
        workshop
            .command(&format!("exec debuginfod -d :memory: -t 1 -p {port} -F served"))
            .env_remove("DEBUGINFOD_URLS"),
    );
    let url = format!("http://127.0.0.1:{port}");
    let fetch = format!(
        "for i in $(seq {count}); do busybox wget -qO /dev/null {url}/buildid/abcdef0$i/debuginfo; done"
    );
    wait_for("the server's scan", || {
        workshop.command(&fetch).output().unwrap().status.success().then_some(())
    });
    (workshop, server, url)
}

/// Gives this thread, and all that it starts, nothing but loopback.
fn isolate_network() {
    // SAFETY: a new network namespace changes nothing that Rust relies on.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
    run(std::process::Command::new("busybox").args(["ip", "link", "set", "lo", "up"]));
}

fn in_own_network(test: fn()) {
    let thread = std::thread::spawn(move || {
        isolate_network();
        test();
    });
    assert!(thread.join().is_ok());
}

#[test]
fn record_waits_for_downloads_and_the_cache_stays_bounded() {
    in_own_network(|| {
        let (workshop, _server, url) = served(4);
        let options = ["--debuginfod-cache", "cache", "--debuginfod-cache-size", "1"];
        let urls = format!("http://127.0.0.1:{} {url}/", free_port());
        for program in ["./1", "./2", "./3", "./4"] {
            record(&options, workshop.command(program).env("DEBUGINFOD_URLS", &urls))
                .assert_calls("main;outer;middle;innermost");
        }
        assert_eq!(run(&mut workshop.command("find cache -type f | wc -l")), "2\n");
    });
}

#[test]
fn run_goes_on_while_a_server_hangs_and_uses_what_arrives_later() {
    in_own_network(|| {
        let (workshop, server, url) = served(1);
        server.signal(Signal::STOP);
        let mut command =
            agent(&["run", "--interval", "200ms", "--frequency", "99", "--debuginfod-cache"]);
        let agent = start(command.arg(workshop.path("cache")).env("DEBUGINFOD_URLS", url));
        let _workload = Running::start(&mut workshop.command("while :; do ./1; done"));
        wait_for("windows without names", || {
            (agent.stdout().matches(" 1+0x").count() >= 5).then_some(())
        });
        server.signal(Signal::CONT);
        agent.wait_for(" innermost\n");
    });
}
