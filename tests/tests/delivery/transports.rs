//! Both protocols, TLS, and the settings that lead to a receiver.

use profiler_tests::collector::{self, Ports};
use profiler_tests::exporter::{Exporter, PROTOCOLS, busy};
use profiler_tests::otlp::{self, all_samples};
use profiler_tests::process::{Signal, run};
use profiler_tests::receiver::{Answer, Receiver};
use profiler_tests::wait_for;
use profiler_tests::workload::Workshop;
use serde_json::{Value, json};

/// `server` and `client` are signed by `ca`, and `stranger` by itself.
fn certificates() -> Workshop {
    Workshop::build(
        r#"issue() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
            -subj /CN=$name -keyout $name.key -out $name.pem "$@"; }
        leaf="-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        issue ca; issue stranger $leaf
        for name in server client; do issue $name $leaf -CA ca.pem -CAkey ca.key; done"#,
    )
}

fn server_tls(files: &Workshop, mutual: bool) -> Option<Value> {
    let mut tls =
        json!({"cert_file": files.path("server.pem"), "key_file": files.path("server.key")});
    if mutual {
        tls["client_ca_file"] = json!(files.path("ca.pem"));
    }
    Some(tls)
}

fn both(scheme: &str, ports: Ports) -> [String; 2] {
    let [grpc, http] =
        [ports.grpc, ports.http].map(|p| format!("--otlp-endpoint {scheme}127.0.0.1:{p}"));
    [grpc, format!("{http} --otlp-protocol http/protobuf")]
}

#[test]
fn a_collector_gets_every_sample_over_each_transport() {
    let (_busy, files) = (busy(), certificates());
    let identity = "--otlp-client-certificate client.pem --otlp-client-key client.key";
    for (scheme, tls, options) in [
        ("", None, String::new()),
        ("https://", server_tls(&files, false), String::new()),
        ("", server_tls(&files, true), format!("--otlp-certificate ca.pem {identity}")),
    ] {
        let (receiver, ports) = (Receiver::start(0), Ports::free());
        let _collector = collector::start(&receiver, ports, tls);
        let mut taken = 0;
        for endpoint in both(scheme, ports) {
            let exporter = Exporter::start_with(&format!("{endpoint} {options}"), |agent| {
                let system_roots = if options.is_empty() { "ca.pem" } else { "stranger.pem" };
                agent.current_dir(files.path("")).env("SSL_CERT_FILE", system_roots)
            });
            exporter.let_export(100.0);
            let (samples, log) = exporter.stop();
            taken += samples;
            assert!(!log.contains("warn"), "{log}");
            assert_eq!(otlp::count(&all_samples(&receiver.requests())), taken);
        }
    }
}

#[test]
fn certificates_rotate() {
    let (_busy, files) = (busy(), certificates());
    let (receiver, ports) = (Receiver::start(0), Ports::free());
    let _collector = collector::start(&receiver, ports, server_tls(&files, true));
    let mut taken = 0;
    for endpoint in both("https://", ports) {
        run(&mut files.command("cp stranger.pem own.pem; cp stranger.key own.key"));
        let options =
            "--otlp-certificate ca.pem --otlp-client-certificate own.pem --otlp-client-key own.key";
        let exporter = Exporter::start_with(&format!("{endpoint} {options}"), |a| {
            a.current_dir(files.path(""))
        });
        exporter.agent.wait_for("cannot export");
        run(&mut files.command("cp client.pem own.pem"));
        exporter.agent.wait_for("keeping the old certificates");
        // As an editor on Windows saves it.
        run(&mut files.command(r"(printf '\357\273\277'; sed 's/$/\r/' client.key) >own.key"));
        exporter.let_export(100.0);
        taken += exporter.stop().0;
        assert_eq!(otlp::count_once(&receiver.requests()), taken);
    }
}

#[test]
#[ignore = "slow: waits for a minute"]
fn a_collector_that_stops_for_a_minute_misses_nothing() {
    let (workload, _files) = busy();
    let (receivers, ports) =
        (PROTOCOLS.map(|_| Receiver::start(0)), PROTOCOLS.map(|_| Ports::free()));
    let start = || [0, 1].map(|index| collector::start(&receivers[index], ports[index], None));
    let collectors = start();
    let exporters = [0, 1].map(|index| Exporter::start(&both("http://", ports[index])[index]));
    exporters.iter().for_each(|exporter| exporter.let_export(100.0));
    collectors.into_iter().for_each(|collector| drop(collector.stop(Signal::KILL)));
    workload.let_run(60.0);
    for exporter in &exporters {
        assert_eq!(exporter.status.get("/healthz").0, 200);
        assert!(exporter.status.metrics().sum("samples_queued") > 0.9 * 60.0 * 499.0);
    }
    let _collectors = start();
    for (exporter, receiver) in exporters.into_iter().zip(&receivers) {
        let metrics =
            exporter.status.wait_for("an empty queue", |m| m.sum("queue_requests") == 0.0);
        // Without backoff, each of the 300 windows would have had a try.
        assert!((5.0..20.0).contains(&metrics.sum("export_retries")), "{metrics:?}");
        let (taken, log) = exporter.stop();
        assert_eq!(otlp::count_once(&receiver.requests()), taken);
        assert!(
            log.matches("Connection refused").count() <= 2 && log.contains("works again"),
            "{log}"
        );
    }
}

#[test]
fn a_wrong_endpoint_gets_a_message_that_names_the_cause() {
    let (_busy, files) = (busy(), certificates());
    let (receiver, plain, secure) = (Receiver::start(0), Ports::free(), Ports::free());
    let _plain = collector::start(&receiver, plain, None);
    let mutual = Ports::free();
    let _secure = collector::start(&receiver, secure, server_tls(&files, false));
    let _mutual = collector::start(&receiver, mutual, server_tls(&files, true));
    let (http, trusting) = ("--otlp-protocol http/protobuf", "--otlp-certificate ca.pem");
    for (endpoint, port, options, cause) in [
        ("127.0.0.1", plain.http, "", "use --otlp-protocol http/protobuf"),
        ("127.0.0.1", plain.grpc, http, "--otlp-protocol"),
        ("127.0.0.1", secure.grpc, "", "TLS (https://)"),
        ("127.0.0.1", secure.http, http, "TLS (https://)"),
        ("https://127.0.0.1", plain.grpc, trusting, "does not speak TLS"),
        ("https://127.0.0.1", secure.grpc, "--otlp-certificate stranger.pem", "--otlp-certificate"),
        ("https://localhost", secure.grpc, trusting, "not valid for name"),
        ("https://127.0.0.1", mutual.grpc, trusting, "ertificate"),
    ] {
        let options = format!("--otlp-endpoint {endpoint}:{port} {options}");
        let exporter = Exporter::start_with(&options, |agent| agent.current_dir(files.path("")));
        exporter.agent.wait_for(cause);
    }
    assert_eq!(receiver.count(), 0);
}

#[test]
fn the_standard_variables_work_and_flags_win() {
    let (_busy, receiver) = (busy(), Receiver::start(0));
    let url = receiver.url();
    let grpc = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
    let bare = url.replace("http://", "");
    for (variables, flags, path, tenant) in [
        (format!("ENDPOINT={url}/ HEADERS=tenant=a%20b"), "", grpc, "a b"),
        (
            format!("ENDPOINT={bare} INSECURE=True HEADERS=tenant=a PROFILES_HEADERS=tenant=b"),
            "",
            grpc,
            "b",
        ),
        (
            format!("ENDPOINT={url}/base HEADERS=tenant=a"),
            "--otlp-headers tenant=c",
            "/base/v1development/profiles",
            "c",
        ),
        (
            format!("ENDPOINT={url}/base PROFILES_ENDPOINT={url}/own COMPRESSION=none"),
            "",
            "/own",
            "",
        ),
        (format!("PROFILES_ENDPOINT={url} PROTOCOL=http/protobuf TIMEOUT=0"), "", "/", ""),
        (
            format!("ENDPOINT={url}/base PROTOCOL=http/protobuf COMPRESSION=none"),
            &format!("--otlp-endpoint {bare} --otlp-protocol grpc"),
            grpc,
            "",
        ),
    ] {
        let flags = format!("{flags} --resource-attributes team=b");
        let exporter = Exporter::start_with(&flags, |agent| {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            agent.envs(pairs.map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
            agent.env(
                "OTEL_RESOURCE_ATTRIBUTES",
                "team=a, zone=x%2Cy,host.name=n,service.name=agent",
            )
        });
        exporter.let_export(50.0);
        exporter.stop();
        let call = receiver.calls().pop().unwrap();
        assert_eq!((&*call.path, call.header("tenant").unwrap_or_default()), (path, tenant));
        assert_eq!(call.header("otlp-profiles-development-version"), Some("1"));
        let gzip = call.header("grpc-encoding").or(call.header("content-encoding"));
        assert_eq!(gzip.is_none(), variables.contains("none"));
        let samples = all_samples(&receiver.requests());
        let resource = &samples.iter().rfind(|sample| sample.has("heavy")).unwrap().resource;
        let values = ["team", "zone", "host.name", "service.name"].map(|key| &resource[key]);
        assert_eq!(values, ["b", "x,y", "n", "split"]);
    }
}

#[test]
fn a_token_is_read_again_and_no_secret_shows() {
    let (_workload, files) = busy();
    for protocol in PROTOCOLS {
        let receiver = Receiver::answering(0, |call| match call.header("authorization") {
            Some("Bearer hush-new") => Answer::Accept,
            _ => Answer::Partly(0, format!("who is {:?}?", call.headers)),
        });
        run(&mut files.command(r"printf 'hush-old\r\n' >token"));
        let options = format!(
            "--otlp-endpoint {} --otlp-protocol {protocol} --otlp-token-file token",
            receiver.url()
        );
        let exporter = Exporter::start_with(&options, |agent| {
            agent.current_dir(files.path("")).env("PROFILER_OTLP_HEADERS", "x-key=hush-key")
        });
        exporter.agent.wait_for("who is");
        run(&mut files.command("echo hush-new >new; mv new token"));
        let is_new =
            || receiver.calls().pop()?.header("authorization").map(|t| t == "Bearer hush-new");
        wait_for("the new token", || is_new().filter(|is_new| *is_new));
        assert_eq!(receiver.calls()[0].header("x-key"), Some("hush-key"));
        let shown = exporter.status.get("/metrics").1 + &exporter.stop().1;
        assert!(!shown.contains("hush") && shown.contains("[hidden]"), "{shown}");
    }
    let mistakes = "export PROFILER_OTLP_HEADERS=key=hush PROFILER_OTLP_ENDPOINT=me:hush@127.0.0.1
        $TEST_AGENT run --help; $TEST_AGENT run || unset PROFILER_OTLP_HEADERS PROFILER_OTLP_ENDPOINT
        $TEST_AGENT run --otlp-headers 'Authorization: Bearer hush' || true
        OTEL_EXPORTER_OTLP_HEADERS=hush $TEST_AGENT run --otlp-endpoint 127.0.0.1:1 || true";
    let shown = run(&mut files.command(&format!("exec 2>&1; {mistakes}")));
    assert!(!shown.contains("hush") && shown.matches("error: ").count() == 3, "{shown}");
}

#[test]
fn ipv6_and_a_thread_name_cut_inside_a_character() {
    let workshop = Workshop::compile("split");
    let (receiver, ports) = (Receiver::start(0), Ports::free());
    let _collector = collector::start(&receiver, ports, None);
    let exporter = Exporter::start(&format!("--otlp-endpoint [::ffff:127.0.0.1]:{}/", ports.grpc));
    run(&mut workshop.command("cp split éééééééé; ./éééééééé 300"));
    let (taken, log) = exporter.stop();
    let samples = all_samples(&receiver.requests());
    assert_eq!(otlp::count(&samples), taken, "{log}");
    assert!(samples.iter().any(|sample| sample.attributes["thread.name"] == "ééééééé\u{fffd}"));
}
