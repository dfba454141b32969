//! Health, metrics and the log.

use profiler_tests::agent::{agent, start};
use profiler_tests::exporter::{Exporter, busy};
use profiler_tests::process::{Running, Signal, free_port, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::status::hold_thread;
use profiler_tests::usage::family_cpu_time;
use profiler_tests::wait_for;
use std::net::{TcpListener, TcpStream};
use std::time::UNIX_EPOCH;

#[test]
fn metrics_tell_what_happened_and_what_it_cost() {
    let ((_workload, folder), receiver) = (busy(), Receiver::start(0));
    let exporter = Exporter::start(&format!("--otlp-endpoint {}", receiver.url()));
    // They must not keep a scraper out.
    let _idlers: Vec<_> =
        (0..100).map(|_| TcpStream::connect(&exporter.status.0).unwrap()).collect();
    exporter.let_export(1000.0);
    let metrics = exporter.status.metrics();
    assert!(metrics.sum("frames_named_ratio") > 0.5 && metrics.sum("frames_total") > 5000.0);
    assert!(metrics.sum("samples_complete") > 0.8 * metrics.sum("samples_taken"), "{metrics:?}");
    assert_eq!([metrics.dropped(""), metrics.sum("frequency_hertz")], [0.0, 499.0]);
    let age = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - metrics.sum("last_export_timestamp");
    assert!((0.0..60.0).contains(&age) && (5e6..2e8).contains(&metrics.sum("memory_bytes")));
    let own = metrics.sum("cpu_seconds_total{part=\"processes");
    assert!((own - family_cpu_time(exporter.agent.pid())).abs() < 0.1, "{metrics:?}");
    assert!(metrics.sum("cpu_seconds_total{part=\"ebpf") > 1000.0 * 50e-9);

    let page = exporter.status.get("/metrics").1;
    assert!(!page.contains("split"));
    std::fs::write(folder.path("metrics"), page).unwrap();
    let parse = "from prometheus_client.parser import text_fd_to_metric_families as parse
print({family.type for family in parse(open('metrics'))} == {'counter', 'gauge'})";
    assert_eq!(run(&mut folder.command(&format!("/usr/bin/python3 -c \"{parse}\""))), "True\n");
    assert_eq!(exporter.status.get("/other").0, 404);
}

#[test]
fn liveness_follows_the_sampling_and_not_the_receiver() {
    let _busy = busy();
    let exporter = Exporter::start(&format!("--otlp-endpoint 127.0.0.1:{}", free_port()));
    exporter.agent.wait_for("cannot export");
    let health = || ["/healthz", "/readyz"].map(|path| exporter.status.get(path).0);
    assert_eq!(health(), [200; 2]);

    hold_thread(exporter.agent.pid(), "sampling", || {
        wait_for("liveness to fail", || (health() == [503; 2]).then_some(()));
    });
    wait_for("liveness to return", || (health() == [200; 2]).then_some(()));
}

#[test]
fn only_a_port_that_was_asked_for_has_to_be_free() {
    // If this fails, it is taken too.
    let _taken = TcpListener::bind("127.0.0.1:7878");
    for (history, warning) in [("off", "going on without health"), ("1h", "taking another port")] {
        let default = start(&mut agent(&["run", "--interval", "100ms", "--history", history]));
        default.wait_for("samples:");
        assert!(default.stop(Signal::TERM).stderr.contains(&format!("warn: {warning}")));
    }
    let asked = Running::start(&mut agent(&["run", "--listen", "localhost:7878"])).finish();
    assert!(!asked.status.success() && asked.stderr.contains("cannot listen on 127.0.0.1:7878"));
}

#[test]
fn the_log_can_be_json() {
    let _busy = busy();
    let exporter =
        Exporter::start(&format!("--log-format json --otlp-endpoint 127.0.0.1:{}", free_port()));
    exporter.status.wait_for("retries", |metrics| metrics.sum("export_retries") >= 3.0);
    let log = exporter.stop().1;
    let lines: Vec<serde_json::Value> =
        log.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    let text = |line: &serde_json::Value, key| line[key].as_str().unwrap().to_owned();
    assert!(lines.iter().all(|line| humantime::parse_rfc3339(&text(line, "time")).is_ok()));
    let refused = lines.iter().filter(|line| text(line, "message").contains("Connection refused"));
    assert_eq!(refused.map(|line| text(line, "level")).collect::<Vec<_>>(), ["warn"]);
}
