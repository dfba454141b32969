//! Who gets profiles over HTTP, `/debug/pprof/profile`, and clients that misbehave.

use profiler_tests::agent::{agent, start};
use profiler_tests::exporter::{Exporter, busy};
use profiler_tests::process::{Running, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::status::{LISTEN, Status, hold_thread, thread_named};
use profiler_tests::wait_for;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

const PATHS: [&str; 6] = [
    "/?",
    "/api/overview?",
    "/api/graph?",
    "/api/profile.svg?",
    "/api/profile.pb.gz?",
    "/debug/pprof/profile?seconds=0.1&",
];

#[test]
fn profiles_need_the_token_and_refuse_foreign_pages() {
    let _busy = busy();
    let Exporter { agent, status } = Exporter::start("--allowed-hosts http://Profiler.example:80/");
    let (token, own) = (Status::token(&agent), &status.0);
    assert!(token.len() == 32 && token != Status::token(&Exporter::start("").agent));
    let wrong = format!("token={}", &token[1..]);
    for path in PATHS {
        let cases = [
            ("", format!("Host: {own}"), 401),
            ("token=", format!("Host: {own}"), 401),
            (&wrong, format!("Host: {own}\r\nAuthorization: Bearer {token}0"), 401),
            ("", format!("Host: {own}\r\nAuthorization: Bearer {token}"), 200),
        ];
        for (query, headers, expected) in cases {
            let (code, text) = status.ask(&format!("GET {path}{query}"), &headers);
            assert!(
                code == expected && (code == 200 || !text.contains("split")),
                "{path} {headers}"
            );
        }
        let cases = [
            (format!("Host: {own}\r\nOrigin: http://{own}"), 200),
            ("Host: localhost:9000".into(), 200),
            ("Host: profiler.example\r\nOrigin: https://profiler.example".into(), 200),
            ("Host: foreign.example".into(), 403),
            ("Host: localhost.foreign.example".into(), 403),
            ("Host: 192.0.2.1".into(), 403),
            ("Accept: */*".into(), 403),
            (format!("Host: {own}\r\nOrigin: http://foreign.example"), 403),
            (format!("Host: {own}\r\nOrigin: http://127.0.0.1:1"), 403),
            (format!("Host: {own}\r\nOrigin: null"), 403),
        ];
        for (headers, expected) in cases {
            let code = status.ask(&format!("GET {path}token={token}"), &headers).0;
            assert_eq!(code, expected, "{path} {headers}");
        }
    }
    wait_for("samples", || {
        status.json(&agent, "graph", "").to_string().contains("split").then_some(())
    });
    for path in ["/healthz", "/readyz", "/metrics"] {
        let (code, text) = status.ask(&format!("GET {path}"), "Host: agent.monitoring.svc");
        assert!(code == 200 && !text.contains("split") && !text.contains(&token));
    }
    for (query, fault) in [
        ("/api/graph?servce=a", "\"servce\" is none of from, to, last, type, service"),
        ("/api/graph?from=soon", "from: expected"),
        ("/api/graph?from=2&to=1", "later than"),
        ("/debug/pprof/profile?seconds=601", "at most 600"),
        ("/debug/pprof/profile?seconds=-1", "seconds: expected"),
    ] {
        let (code, text) = status.get(&format!("{query}&token={token}"));
        assert!(code == 400 && text.contains(fault), "{text}");
    }
    let far = status.json(&agent, "overview", &format!("from={0}&to={0}&last=9y", u64::MAX));
    assert_eq!(far["choices"][0], serde_json::json!([]));
}

#[test]
fn with_an_endpoint_profiles_are_only_served_on_request() {
    let ((_workload, folder), receiver) = (busy(), Receiver::start(0));
    let path = folder.path("token");
    let start =
        |options: &str| Exporter::start(&format!("--otlp-endpoint {} {options}", receiver.url()));
    let plain = start("");
    assert!(thread_named(plain.agent.pid(), "history").is_none());
    assert!(PATHS.iter().all(|path| plain.status.get(path).0 == 404));
    assert!(!plain.stop().1.contains("token"));

    let scraped = start(&format!("--token-file {}", path.display()));
    let token = std::fs::read_to_string(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let codes = |exporter: &Exporter| {
        [PATHS[0], PATHS[5]]
            .map(|path| exporter.status.get(&format!("{path}token={}", token.trim())).0)
    };
    assert_eq!(codes(&scraped), [404, 200]);
    assert!(!scraped.stop().1.contains(token.trim()));

    let both = start(&format!("--history 1m --token-file {}", path.display()));
    both.let_export(100.0);
    assert_eq!((codes(&both), both.status.get("/").0), ([200, 200], 401));
    assert!(both.status.get(&format!("/api/graph?token={}", token.trim())).1.contains("heavy"));
    assert_eq!(start("--history 1m --no-token").status.get("/").0, 200);
}

#[test]
fn go_tool_pprof_takes_the_seconds_that_it_asks_for() {
    let (workload, workshop) = busy();
    let _other =
        Running::start(&mut workshop.command("OTEL_SERVICE_NAME=other exec nice -19 ./split"));
    run(&mut workshop.command("$GO tool pprof -h 2>&1"));
    let agent =
        start(&mut agent(&["run", "--frequency=500", "--cpu-limit=100", "--interval=1h", LISTEN]));
    workload.let_run(1.0);
    let (address, token) = (Status::of(&agent).0, Status::token(&agent));
    let url = format!("http://{address}/debug/pprof/profile?seconds=2&service=split&token={token}");
    let before = workload.cpu_time();
    run(&mut workshop
        .command(&format!("PPROF_TMPDIR=. $GO tool pprof -proto -output a.pb.gz '{url}'")));
    let used = workload.cpu_time() - before;
    let report = |options| run(&mut workshop.command(&format!("$GO tool pprof {options} a.pb.gz")));
    let top = report("-top -unit=s");
    let total = top.split_once("Duration: 2s, Total samples = ").expect(&top).1;
    let total = humantime::parse_duration(total.split(' ').next().unwrap()).unwrap().as_secs_f64();
    assert!((0.5 * used.min(2.0)..2.05).contains(&total) && top.contains(" compare"), "{top}");
    assert!(report("-tags").contains(": split") && !report("-tags").contains("other"));
    assert!(
        report("-top -lines").contains("msort.c:") || report("-top -lines").contains("qsort.c:")
    );
}

#[test]
fn a_query_that_hangs_stalls_nothing_else() {
    let _busy = busy();
    let exporter = Exporter::start("");
    let request = format!(
        "GET /api/graph?token={} HTTP/1.0\r\nHost: localhost\r\n\r\n",
        Status::token(&exporter.agent)
    );
    let mut query = TcpStream::connect(&exporter.status.0).unwrap();
    hold_thread(exporter.agent.pid(), "history", || {
        query.write_all(request.as_bytes()).unwrap();
        exporter.let_export(300.0);
        // More than the server keeps, and they must not push the query out.
        let _idlers: Vec<_> =
            (0..50).map(|_| TcpStream::connect(&exporter.status.0).unwrap()).collect();
        assert_eq!(
            (exporter.status.get("/readyz").0, exporter.status.metrics().dropped("")),
            (200, 0.0)
        );
    });
    let mut answer = String::new();
    query.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
}

#[test]
fn oversized_and_slow_requests_are_cut_off() {
    let Exporter { agent, status } = Exporter::start("");
    let token = Status::token(&agent);
    let send = |start: &str| {
        let mut stream = TcpStream::connect(&status.0).unwrap();
        stream.write_all(start.as_bytes()).ok();
        stream
    };
    let mut slow = send("GET / HTTP/1.1\r\nAccept: ");
    let mut answer = Vec::new();
    send(&format!("GET / HTTP/1.1\r\nAccept: {}", "a".repeat(17 << 10)))
        .read_to_end(&mut answer)
        .ok();
    assert!(answer.starts_with(b"HTTP/1.1 431"));
    let upload = "Host: localhost\r\nContent-Length: 1000000000";
    assert_eq!(status.ask(&format!("POST /?token={token}"), upload).0, 405);

    let capture = |seconds| format!("/debug/pprof/profile?seconds={seconds}&token={token}");
    let long = || send(&format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", capture(600.0)));
    let mut captures = Vec::new();
    wait_for("captures to be refused", || {
        captures.push(long());
        (status.get(&capture(0.01)).0 == 429).then_some(())
    });
    drop(captures);
    wait_for("abandoned captures to end", || (status.get(&capture(0.01)).0 == 200).then_some(()));
    // A byte every 10 ms stays below the size limit for longer than a test waits.
    let mut sent = 0;
    wait_for("a slow request to be cut off", || slow.write_all(b"a").inspect(|()| sent += 1).err());
    assert!(sent < 2000);
}
