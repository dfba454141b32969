//! What leaves the agent: OTLP over gRPC and in a file, and pprof.

use profiler_tests::agent::{Counts, FAST, agent, start};
use profiler_tests::assert_share;
use profiler_tests::collector::{self, Ports};
use profiler_tests::otlp::{self, Request, Sample, all_samples};
use profiler_tests::process::{Running, Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::{Cgroup, Workshop};
use std::collections::HashSet;

fn of_service<'a>(samples: &'a [Sample], name: &str) -> Vec<&'a Sample> {
    samples.iter().filter(|sample| sample.resource["service.name"] == name).collect()
}

/// Starts and ends, in nanoseconds.
fn windows(requests: &[Request]) -> Vec<(u64, u64)> {
    let first = requests.iter().map(|request| otlp::profiles(request).next().unwrap());
    first
        .map(|profile| (profile.time_unix_nano, profile.time_unix_nano + profile.duration_nano))
        .collect()
}

#[test]
fn a_collector_accepts_the_export_and_passes_on_the_stacks() {
    let workshop = Workshop::compile("split");
    let receiver = Receiver::start(0);
    let ports = Ports::free();
    let _collector = collector::start(&receiver, ports, None);
    let url = format!("http://127.0.0.1:{}", ports.grpc);
    // At this frequency, a slow machine would pass the default limit.
    let options = ["run", "--interval=1s", "--cpu-limit=100", "--otlp-endpoint", &url];
    let agent = start(agent(&options).args(FAST));
    let used: f64 = run(&mut workshop.command("exec ./split 2500")).trim().parse().unwrap();
    let agent = agent.stop(Signal::TERM);
    assert!(agent.status.success() && !agent.stderr.contains("warn"), "{}", agent.stderr);

    let samples = all_samples(&receiver.requests());
    let split = of_service(&samples, "split");
    let under = |function| otlp::count(split.iter().copied().filter(|sample| sample.has(function)));
    assert!((under("main") as f64 / 0.499 / used - 1.0).abs() < 0.1);
    assert_share(under("heavy"), under("main"), 0.7);
    let sorting = split.iter().find(|sample| sample.has("compare")).unwrap().functions().join(";");
    assert!(sorting.starts_with("_start;") && sorting.contains(";main;heavy;sort;"), "{sorting}");
    let reading =
        split.iter().find(|sample| sample.has("light") && sample.has("vfs_read")).unwrap();
    assert_eq!(reading.locations.first().unwrap().frame_type, "kernel");
    assert_eq!(reading.attributes["thread.name"], "split");
    assert_eq!(
        reading.resource["process.executable.path"],
        workshop.path("split").to_str().unwrap()
    );

    let root = reading.locations.last().unwrap();
    let hash = r"(head -c 4096 split; tail -c 4096 split; printf %016x $(stat -c %s split) | tr a-f A-F | basenc -d --base16) | sha256sum";
    assert_eq!(root.frame_type, "native");
    assert_eq!(
        root.build_ids["process.executable.build_id.htlhash"],
        run(&mut workshop.command(hash))[..32]
    );
    let notes = run(&mut workshop.command("readelf -n split"));
    assert!(
        notes.contains(&format!(
            "Build ID: {}\n",
            root.build_ids["process.executable.build_id.gnu"]
        ))
    );
}

#[test]
fn requests_conform_and_windows_join_with_each_sample_once() {
    let workshop = Workshop::compile("split");
    let receiver = Receiver::start(0);
    let _steady = Running::start(&mut workshop.command("exec ./split"));
    let options =
        ["run", "--interval", "300ms", "--log-level", "debug", "--otlp-endpoint", &receiver.url()];
    let agent = start(agent(&options).args(FAST));
    run(&mut workshop.command("g++ $SRC/templates.cc; /usr/bin/python3 $SRC/mixed.py 0.5"));
    let agent = agent.stop(Signal::INT);

    let requests = receiver.requests();
    requests.iter().for_each(otlp::assert_conforms);
    let windows = windows(&requests);
    assert!(
        windows.len() >= 4 && windows.windows(2).all(|pair| pair[0].1 == pair[1].0),
        "{windows:?}"
    );
    let profiles: Vec<_> = requests.iter().flat_map(otlp::profiles).collect();
    assert_eq!(
        profiles.iter().map(|profile| &profile.profile_id).collect::<HashSet<_>>().len(),
        profiles.len()
    );
    assert!(profiles.iter().all(|profile| profile.period == 1_000_000_000 / 499));

    let samples = all_samples(&requests);
    let taken: u64 = Counts::all_in(&agent.stderr).iter().map(|counts| counts.samples).sum();
    assert_eq!(otlp::count(&samples), taken);
    let times: Vec<_> =
        of_service(&samples, "split").iter().flat_map(|sample| &sample.times).collect();
    assert_eq!(times.iter().collect::<HashSet<_>>().len(), times.len());
    assert!(samples.iter().all(|sample| sample.attributes.len() == 1));

    let headers = receiver.calls().remove(0).headers;
    assert_eq!(headers.get("grpc-encoding").unwrap(), "gzip");
    assert_eq!(headers.get("otlp-profiles-development-version").unwrap(), "1");
    assert!(headers.get("user-agent").unwrap().to_str().unwrap().starts_with("profiler-agent/"));
}

#[test]
fn a_resource_stands_for_a_service_container_and_executable() {
    let workshop = Workshop::compile("split");
    let id = "c0ffee00".repeat(8);
    let cgroup = Cgroup::create(&format!("docker-{id}.scope"));
    let script = format!(
        "./split 200 hush-hush; ./split 200; SECRET=hush-hush OTEL_SERVICE_NAME=cart ./split 200; ({}; exec ./split 200)",
        cgroup.enter()
    );
    let record = "$TEST_AGENT record --frequency 499 --sample-attributes pid,tid,cpu -o all.otlp -- sh -ec \"$SCRIPT\"";
    run(workshop.command(record).env("SCRIPT", script));
    assert!(
        !String::from_utf8_lossy(&std::fs::read(workshop.path("all.otlp")).unwrap())
            .contains("hush-hush")
    );
    let request = otlp::read_file(&workshop.path("all.otlp"));
    otlp::assert_conforms(&request);

    let samples = otlp::samples(&request);
    let working = || samples.iter().filter(|sample| sample.has("heavy"));
    let pids = |service: &str, in_container: bool| {
        let own = working().filter(|sample| sample.resource["service.name"] == service);
        let own =
            own.filter(|sample| (sample.resource.get("container.id") == Some(&id)) == in_container);
        own.map(|sample| &sample.attributes["process.pid"]).collect::<HashSet<_>>().len()
    };
    assert_eq!([pids("split", false), pids("cart", false), pids("split", true)], [2, 1, 1]);
    for sample in working() {
        assert_eq!(sample.resource["process.executable.name"], "split");
        assert_eq!(sample.attributes["thread.id"], sample.attributes["process.pid"]);
        assert!(sample.attributes["cpu.logical_number"].parse::<u16>().is_ok());
    }
}

#[test]
fn go_tool_pprof_reads_the_same_totals() {
    let workshop = Workshop::compile("split");
    let log = run(&mut workshop
        .command("$TEST_AGENT record --frequency 500 -o cpu.pb.gz -- ./split 1500 2>&1"));
    let samples = Counts::all_in(&log)[0].samples;
    let top = |options| {
        run(&mut workshop
            .command(&format!("$GO tool pprof -top -nodefraction=0 {options} cpu.pb.gz")))
    };
    let counts = top("-sample_index=samples");
    assert!(counts.contains(&format!("of {samples} total")), "{counts}");
    assert!(top("-unit=ms").contains(&format!("of {}ms total", samples * 2)));
    let cumulative = |function: &str| -> u64 {
        let row = counts.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
        row.split_whitespace().nth(3).unwrap().parse().unwrap()
    };
    assert_share(cumulative("heavy"), cumulative("heavy") + cumulative("light"), 0.7);
}

#[test]
fn a_window_too_large_for_one_request_is_split() {
    let workshop = Workshop::compile("maze");
    let receiver = Receiver::start(0);
    let options = [
        "run",
        "--frequency=2000",
        "--interval=1h",
        "--log-level=debug",
        "--memory-limit=4G",
        "--otlp-endpoint",
    ];
    let agent = start(agent(&options).arg(receiver.url()));
    run(&mut workshop.command("./maze 900 2000 & ./maze 900 2000; wait"));
    let agent = agent.stop(Signal::TERM);
    let requests = receiver.requests();
    assert!(requests.len() > 1, "{}", agent.stderr);
    requests.iter().for_each(otlp::assert_conforms);
    assert_eq!(otlp::count(&all_samples(&requests)), Counts::all_in(&agent.stderr)[0].samples);
}
