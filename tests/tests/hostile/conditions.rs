//! On each host the agent works, or says what is wrong.

use crate::programs;
use profiler_tests::agent::Recording;
use profiler_tests::guest::{run_in_guest, steady};
use rustix::thread::CapabilitySet;

enum Outcome {
    Works,
    Warns(&'static str),
    Refuses(&'static str),
}
use Outcome::*;

/// Each case has shell commands that end in the start of the agent's command line. Their settings
/// last into the later cases. The workload only runs once the agent samples, or it would double the
/// time of each start.
fn assert_outcomes(kernel: &str, cases: &[(String, Outcome)]) {
    let mut script = "! grep tracefs /proc/mounts
        mount -t securityfs none /sys/kernel/security; cd /proc/sys/kernel; chmod 755 / /work
        cp /work/split /tmp; chown 1000 /tmp/split; chmod 700 /tmp/split; chmod 755 /tmp
        /work/hinder as 1000 /tmp/split & split=$!; PATH=$PATH:/work
        wake() { while read -r line; do echo \"$line\"; case $line in *sampling*) kill -CONT $split; esac; done; }
        until [ /proc/$split/exe -ef /tmp/split ]; do usleep 10000; done\n"
        .to_owned();
    for (start, _) in cases {
        script += &format!(
            "rm -f /tmp/a.folded; kill -STOP $split; {{ ({start} profiler-agent record --log-level debug \
                --pid $split --duration 1 -o /tmp/a.folded) 2>&1 && status=0 || status=$?
            echo =status=$status=status=; }} | wake; cat /tmp/a.folded 2>&- || true; echo =case=\n"
        );
    }
    let [_, output, errors] = run_in_guest(steady(kernel), &programs(), &script);
    let results: Vec<_> = output.split_terminator("=case=\n").collect();
    assert_eq!(results.len(), cases.len(), "{output}{errors}");
    for ((start, outcome), result) in cases.iter().zip(results) {
        let [log, status, folded] = result.split("=status=").collect::<Vec<_>>()[..] else {
            panic!()
        };
        let says = |level, text| log.lines().any(|l| l.contains(level) && l.contains(text));
        match outcome {
            Refuses(cause) => assert!(status == "1" && says("error: ", cause), "{start}\n{log}"),
            Warns(cause) => assert!(status == "0" && says("warn: ", cause), "{start}\n{log}"),
            Works => {
                assert_eq!(status, "0", "{start}\n{log}");
                let recording =
                    Recording::parse(folded.trim(), String::new(), format!("{start}\n{log}"));
                recording.assert_calls("main;heavy");
                recording.assert_complete(0.95);
                let verdict = if kernel == "6.1" { "has the fix for" } else { "never had" };
                assert!(start.contains("TRUST") || log.contains(verdict), "{log}");
            }
        }
    }
}

fn without(capabilities: CapabilitySet) -> String {
    let numbers = capabilities.iter().map(|one| one.bits().trailing_zeros().to_string());
    format!("hinder without {}", numbers.collect::<Vec<_>>().join(","))
}

#[test]
fn each_capability_missing_in_turn() {
    let alone = |capability| without(CapabilitySet::SYS_ADMIN | capability);
    let cases = [
        (
            format!(
                "echo 4 >perf_event_paranoid; {}",
                without(CapabilitySet::BPF | CapabilitySet::PERFMON)
            ),
            Works,
        ),
        (
            without(CapabilitySet::SYS_ADMIN),
            Refuses("perf_event_paranoid is 4, which takes CAP_SYS_ADMIN"),
        ),
        (format!("echo 2 >perf_event_paranoid; {}", without(CapabilitySet::SYS_ADMIN)), Works),
        (alone(CapabilitySet::BPF), Refuses("missing CAP_BPF")),
        (alone(CapabilitySet::PERFMON), Refuses("missing CAP_PERFMON")),
        (alone(CapabilitySet::SETUID), Refuses("missing CAP_SETUID")),
        (alone(CapabilitySet::SETGID), Refuses("missing CAP_SETGID")),
        (alone(CapabilitySet::KILL), Refuses("missing CAP_KILL")),
        (alone(CapabilitySet::SYSLOG), Refuses("CAP_SYSLOG")),
        (alone(CapabilitySet::SYS_PTRACE), Warns("missing CAP_SYS_PTRACE")),
        (alone(CapabilitySet::DAC_READ_SEARCH), Warns("missing CAP_DAC_READ_SEARCH")),
        (alone(CapabilitySet::CHECKPOINT_RESTORE), Works),
        (
            format!(
                "ulimit -l 0; {}",
                alone(CapabilitySet::SYS_RESOURCE | CapabilitySet::IPC_LOCK)
            ),
            Works,
        ),
    ];
    assert_outcomes("6.1", &cases);
}

fn lockdown(level: &str) -> String {
    format!("echo {level} >/sys/kernel/security/lockdown;")
}

#[test]
fn hidden_addresses_and_lockdown() {
    let cases = [
        ("echo 2 >kptr_restrict;".into(), Refuses("cannot be checked for the fix")),
        ("echo 2 >kptr_restrict; PROFILER_TRUST_KERNEL=yes".into(), Works),
        (format!("echo 1 >kptr_restrict; {}", lockdown("integrity")), Works),
        (lockdown("confidentiality"), Refuses("lockdown=confidentiality")),
    ];
    assert_outcomes("6.1", &cases);
}

#[test]
fn a_low_memlock_limit_and_lockdown_on_linux_5_10() {
    let cases = [
        ("ulimit -l 64;".into(), Works),
        (
            format!("ulimit -l 64; {}", without(CapabilitySet::SYS_RESOURCE)),
            Refuses("memlock limit is 64 KiB"),
        ),
        ("hinder old -".into(), Refuses("Linux 2.6 is too old")),
        (lockdown("integrity"), Works),
        (lockdown("confidentiality"), Refuses("lockdown=confidentiality")),
    ];
    assert_outcomes("5.10", &cases);
}

#[test]
fn two_agents_at_once() {
    let script = "./split & for agent in first second; do
            profiler-agent run --interval 1 --duration 4 >$agent 2>&1 & agents=\"$agents $!\"
        done; for agent in $agents; do wait $agent; done; cat first; cat second >&2";
    let [_, first, second] = run_in_guest(steady("6.1"), &programs(), script);
    assert!(first.contains("compare") && second.contains("compare"), "{first}{second}");
    assert_eq!([first, second].concat().matches("cannot listen on 127.0.0.1:7878").count(), 1);
}
