//! Short captures at a higher frequency, beside the continuous profile.

use crate::assert_near;
use crate::links::spans_in_one_file;
use profiler_tests::agent::{agent, start};
use profiler_tests::otlp::{self, Sample};
use profiler_tests::process::{Finished, Running, Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::status::{LISTEN, Status};
use profiler_tests::wait_for;
use profiler_tests::workload::{CC, Cgroup, Workshop};

struct Daemon {
    agent: Running,
    receiver: Receiver,
    workshop: Workshop,
}

impl Daemon {
    fn start() -> Self {
        let workshop = Workshop::build(&format!(
            "{}; {CC} $SRC/split.c -o split; cp split other",
            spans_in_one_file()
        ));
        let receiver = Receiver::start(0);
        let mut command = agent(&[
            "run",
            LISTEN,
            "--frequency=199",
            "--interval=500ms",
            "--otlp-endpoint",
            &receiver.url(),
        ]);
        Self {
            agent: start(command.arg("--token-file").arg(workshop.path("token"))),
            receiver,
            workshop,
        }
    }

    fn ask(&self, arguments: &str) -> Running {
        let mut command = self.workshop.command(&format!("exec $TEST_AGENT snapshot {arguments}"));
        // As in the agent's own container.
        command
            .env("PROFILER_LISTEN", Status::of(&self.agent).0)
            .env("PROFILER_TOKEN_FILE", "token");
        Running::start(command.env("PROFILER_FREQUENCY", "1"))
    }

    /// Returns the number of samples that it is said to have.
    #[track_caller]
    fn take(&self, arguments: &str) -> u64 {
        let Finished { status, stderr, .. } = self.ask(arguments).finish();
        assert!(status.success(), "{stderr}");
        stderr.split_once("snapshot has ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    }

    /// Those of snapshots, and the others.
    fn stop(self) -> (Vec<Sample>, Vec<Sample>) {
        assert!(self.agent.stop(Signal::TERM).status.success());
        self.receiver.requests().iter().for_each(otlp::assert_conforms);
        otlp::all_samples(&self.receiver.requests()).into_iter().partition(|s| s.kind == "snapshot")
    }
}

#[test]
fn a_snapshot_of_a_process_is_exported_apart_and_leaves_the_totals_alone() {
    let daemon = Daemon::start();
    let [chosen, other] = ["split", "other"]
        .map(|name| Running::start(&mut daemon.workshop.command(&format!("exec ./{name}"))));
    let before = chosen.cpu_time();
    let count =
        daemon.take(&format!("--pid {} --frequency 999 --duration 2s -o a.pb.gz", chosen.pid()));
    assert_near("the snapshot", count as f64, (chosen.cpu_time() - before) * 999.0, 0.2);
    let top =
        run(&mut daemon.workshop.command("$GO tool pprof -top -sample_index=samples a.pb.gz"));
    assert!(top.contains(&format!("of {count} total")) && top.contains(" heavy"), "{top}");
    chosen.let_run(0.3);
    chosen.signal(Signal::STOP);
    let used = chosen.cpu_time();
    drop((chosen, other));

    let (snapshot, continuous) = daemon.stop();
    assert!(snapshot.iter().all(|sample| sample.resource["service.name"] == "split"));
    // The clocks run until the agent's next turn.
    assert!((count..count + 100).contains(&otlp::count(&snapshot)), "{}", otlp::count(&snapshot));
    let continuous =
        otlp::count(continuous.iter().filter(|s| s.resource["service.name"] == "split"));
    assert_near("the continuous profile", continuous as f64, used * 199.0, 0.2);
}

#[test]
fn a_snapshot_keeps_to_its_container_or_trace() {
    let daemon = Daemon::start();
    let container = Cgroup::create(&format!("docker-{}.scope", "c0ffee00".repeat(8)));
    let inside = Running::start(
        &mut daemon.workshop.command(&format!("{}; exec ./split", container.enter())),
    );
    let traced = Running::start(&mut daemon.workshop.command("exec ./spans"));
    let is_linked = |sample: &Sample| sample.link.is_some();
    wait_for("a link", || {
        otlp::all_samples(&daemon.receiver.requests()).into_iter().find(is_linked)
    });
    let of_container = daemon.take("--container c0ffee00c0ff --duration 700ms --frequency 999");
    let of_trace = daemon.take(&format!(
        "--trace 00-{}-0303030303030303-01 --duration 1 --frequency 1999",
        "03".repeat(16)
    ));
    drop((inside, traced));

    let (in_container, in_trace): (Vec<_>, Vec<_>) =
        daemon.stop().0.into_iter().partition(|s| s.resource.contains_key("container.id"));
    assert!(of_container > 30 && otlp::count(&in_container) >= of_container, "{of_container}");
    assert!(of_trace > 30 && otlp::count(&in_trace) >= of_trace, "{of_trace}");
    assert!(in_trace.iter().all(|s| s.link.as_ref().unwrap().0 == [3; 16] && !s.has("span_4")));
}

#[test]
fn snapshots_need_the_token_and_keep_to_their_limits() {
    let daemon = Daemon::start();
    std::fs::write(daemon.workshop.path("wrong"), "guess").unwrap();
    let refused = |arguments: &str, reason: &str| {
        let Finished { status, stderr, .. } = daemon.ask(arguments).finish();
        assert!(!status.success() && stderr.contains(reason), "{arguments}: {stderr}");
    };
    refused("--pid 1 --token-file wrong", "wants its token");
    refused("--pid 1 --frequency 2000", "at most 1999");
    refused("--pid 1 --duration 61s", "at most 60 s");
    refused("--pid 4000000", "no process has PID");
    refused("--trace 1234", "32 hexadecimal digits");
    refused("--pid 1 --container a", "cannot be used with");
    refused("--pid 1 -o a.html", ".pb.gz");
    refused("", "required");

    let (status, token) = (
        Status::of(&daemon.agent),
        std::fs::read_to_string(daemon.workshop.path("token")).unwrap(),
    );
    let ask = |method, query| {
        status
            .ask(
                &format!("{method} /api/snapshot?token={}&{query}", token.trim()),
                "Host: localhost",
            )
            .0
    };
    assert_eq!(
        [ask("GET", "pid=1"), ask("POST", ""), ask("POST", "service=shop")],
        [405, 400, 400]
    );
    assert!(!daemon.agent.stderr().contains("taking a snapshot"));
    let _first = daemon.ask("--pid 1 --duration 60s");
    daemon.agent.wait_for("taking a snapshot");
    assert_eq!(ask("POST", "pid=1&seconds=1"), 429);
    daemon.stop();
}
