//! Units and containers, with no set-up.

use crate::cgroups::Cgroups;
use crate::daemon::{Daemon, count, has};
use profiler_tests::guest::{run_in_guest, steady};
use profiler_tests::otlp::{self, Request};
use profiler_tests::process::{Running, run};
use profiler_tests::workload::Workshop;
use prost::Message;

#[test]
fn the_service_is_the_environment_s_the_unit_s_or_the_executable_s() {
    let (workshop, cgroups, daemon) =
        (Workshop::compile("split"), Cgroups::new(), Daemon::start(""));
    let (unit, scope) = (cgroups.enter("shop@eu.service/web"), cgroups.enter("session-4.scope"));
    run(&mut workshop.command(&format!(
        "{unit}; ./split 100; OTEL_SERVICE_NAME=cart ./split 100; {scope}; ./split 100"
    )));
    for (service, unit) in
        [("shop", "shop@eu.service"), ("cart", "shop@eu.service"), ("split", "session-4.scope")]
    {
        daemon.wait_for(&[("service.name", service), ("systemd.unit.name", unit)]);
    }
}

#[test]
fn a_process_that_is_moved_takes_the_new_labels() {
    let (workshop, cgroups, daemon) =
        (Workshop::compile("split"), Cgroups::new(), Daemon::start(""));
    let before = format!("{}; exec ./split", cgroups.enter("before.service"));
    let workload = Running::start(&mut workshop.command(&before));
    daemon.wait_for(&[("service.name", "before")]);
    let after =
        cgroups.enter("after.service").replace("echo 0", &format!("echo {}", workload.pid()));
    run(&mut workshop.command(&after));
    daemon.wait_for(&[("service.name", "after")]);
}

#[test]
fn containers_of_a_few_milliseconds_are_told_apart_from_inside_a_cgroup_namespace() {
    let (workshop, cgroups) = (Workshop::compile("split"), Cgroups::new());
    let id = |number: u32| format!("{number:064x}");
    let containers = (0..40).map(|number| {
        let enter = cgroups.enter(&format!("docker-{}.scope", id(number)));
        format!("ln split {number}; ({enter}; exec ./{number} 1)")
    });
    let script = containers.collect::<Vec<_>>().join("\n");
    let daemon = Daemon::start_with("", |agent| {
        let enter = cgroups.enter(&format!("docker-{}.scope", id(99)));
        let mut inside = workshop.command(&format!("{enter}; exec unshare --cgroup \"$@\""));
        inside.arg("sh").arg(agent.get_program()).args(agent.get_args()).arg("--interval=1s");
        *agent = inside;
        agent
    });
    run(&mut workshop.command(&script));
    let samples = daemon.stop();
    for number in 0..40 {
        let (name, id) = (number.to_string(), id(number));
        let own = [("process.executable.name", name.as_str()), ("container.id", id.as_str())];
        assert!(count(&samples, &own) > 0 && count(&samples, &own) == count(&samples, &own[..1]));
    }
    let mut own =
        samples.iter().filter(|s| has(s, &[("process.executable.name", "profiler-agent")]));
    assert!(own.clone().count() > 0 && own.all(|sample| has(sample, &[("container.id", &id(99))])));
}

#[test]
fn hosts_with_cgroup_v1_v2_and_both() {
    let id = "c0ffee00".repeat(8);
    let (v1, v2) = ("mount -t cgroup -o pids none v1", "mount -t cgroup2 none v2");
    // The last runtime knows of v1 alone, and leaves the container in its own unit in v2.
    for (kernel, mounts, tree) in [
        ("5.10", v1.into(), "v1"),
        ("6.1", v2.into(), "v2"),
        ("6.1", format!("{v1}; {v2}; mkdir v2/docker.service; enter v2/docker.service"), "v1"),
    ] {
        let script = format!(
            "enter() {{ mkdir -p $1; echo 0 >$1/cgroup.procs; }}; mkdir v1 v2; {mounts}
            profiler-agent record -o all.otlp -- sh -ec '
                mkdir -p {tree}/docker/{id} {tree}/system.slice/cron.service
                echo 0 >{tree}/docker/{id}/cgroup.procs; ./split 400
                echo 0 >{tree}/system.slice/cron.service/cgroup.procs; ./split 400' >&2
            od -An -v -tu1 all.otlp"
        );
        let [_, bytes, log] = run_in_guest(steady(kernel), &Workshop::compile("split"), &script);
        let bytes: Vec<u8> = bytes.split_whitespace().map(|byte| byte.parse().unwrap()).collect();
        let mut samples = otlp::samples(&Request::decode(&bytes[..]).unwrap());
        samples.retain(|sample| has(sample, &[("process.executable.name", "split")]));
        let contained = count(&samples, &[("container.id", &id), ("service.name", "split")]);
        let in_unit = count(&samples, &[("service.name", "cron")]);
        assert!(contained > 10 && in_unit > 10, "{mounts}: {contained} and {in_unit}\n{log}");
        assert_eq!(contained + in_unit, otlp::count(&samples));
    }
}
