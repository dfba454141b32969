//! Settings that only a guest may change.

use profiler_tests::guest::{record_whole_guest, run_in_guest, steady};
use profiler_tests::otlp;
use profiler_tests::process::run;
use profiler_tests::workload::Workshop;
use std::collections::BTreeSet;

#[test]
fn hidden_kernel_addresses_cost_at_most_the_kernel_names() {
    let files = Workshop::compile("split");
    let hidden = |kernel| {
        record_whole_guest(
            steady(kernel),
            &files,
            "echo 2 >/proc/sys/kernel/kptr_restrict",
            "./split 2000",
        )
    };
    let old = hidden("5.10");
    assert_eq!(old.stderr.matches("warn: kernel frames will have no names").count(), 1);
    old.assert_all(
        10,
        |s| s.has("fetch") && !s.kernel.is_empty(),
        |s| s.kernel.iter().all(|frame| frame == "[kernel]"),
    );
    old.assert_calls("main;heavy;sort");
    // Newer kernels name their addresses without showing them.
    assert!(hidden("6.12").count(|stack| stack.has("vfs_read")) >= 10);
}

#[test]
#[ignore = "slow: another guest"]
fn a_process_with_130_000_mappings() {
    let start = |name| {
        format!("mkfifo {name}.out; ./{name} many_mappings >{name}.out & read ready <{name}.out")
    };
    let before =
        format!("echo 200000 >/proc/sys/vm/max_map_count; cp awkward older; {}", start("older"));
    let run = "used() { cut -d ' ' -f 14 /proc/$(pidof $1)/stat; }
        run() { end=$(($(used $1) + 100)); while [ $(used $1) -lt $end ]; do usleep 200000; done; }
        for process in older awkward; do run $process; settle; run $process; run $process; done";
    let commands = format!("{}; {run}", start("awkward"));
    let recording = record_whole_guest("6.1", &Workshop::compile("awkward"), &before, &commands);
    for process in ["older", "awkward"] {
        let whole = recording
            .count(|stack| stack.process == process && stack.has_calls("main;many_mappings;leaf"));
        assert!(whole > 100, "{recording}");
    }
}

#[test]
fn timestamps_follow_a_clock_step_and_a_suspend() {
    let files = Workshop::compile("split");
    let script = "start() { mkfifo $1; profiler-agent $@ --frequency 99 2>$1 & agents=\"$agents $!\"; }
        start record -o all.otlp; exec 3<record; grep -qm1 sampling <&3
        start run --interval 1h --otlp-endpoint 127.0.0.1:1 --spool-dir .; exec 4<run; grep -qm1 sampling <&4
        work() { echo $1 $(date +%s) $(OTEL_SERVICE_NAME=$1 taskset -c 1 ./split 1000 >/dev/null; date +%s) >&2; }
        work first; date -s @$(($(date +%s) + 86400)) >/dev/null
        work later; date -s @$(($(date +%s) - 200000)) >/dev/null
        work earlier; echo +8 >/sys/class/rtc/rtc0/wakealarm; echo mem >/sys/power/state
        work woken; kill $agents; wait; cat <&3 >&2; cat <&4 >&2
        gzip all.otlp; tar c all.otlp.gz otlp-v1 | base64";
    let [_, archive, log] = run_in_guest("6.1", &files, script);
    std::fs::write(files.path("archive"), archive).unwrap();
    let unpack = "base64 -d archive | tar xm; gunzip all.otlp.gz otlp-v1/*; ls all.otlp otlp-v1/*";
    assert!(log.contains("woken"), "{log}");
    let names = run(&mut files.command(unpack));
    let requests: Vec<_> = names.lines().map(|name| otlp::read_file(&files.path(name))).collect();
    requests.iter().for_each(otlp::assert_conforms);
    let spans: Vec<(&str, Vec<u64>)> = (log.lines().filter_map(|line| line.split_once(' ')))
        .filter_map(|(name, times)| {
            Some((name, times.split(' ').map(|t| t.parse().ok()).collect::<Option<_>>()?))
        })
        .collect();
    assert!(spans.len() == 4 && spans[3].1[0] >= spans[2].1[1] + 5, "{log}");
    for requests in [&requests[..1], &requests[1..]] {
        let samples = otlp::all_samples(requests);
        for (name, span) in &spans {
            let own = samples.iter().filter(|s| s.resource["service.name"] == *name);
            let seconds: Vec<_> =
                own.flat_map(|s| &s.times).map(|time| time / 1_000_000_000).collect();
            let right = seconds.iter().all(|second| (span[0]..=span[1] + 1).contains(second));
            let services = BTreeSet::from_iter(samples.iter().map(|s| &s.resource["service.name"]));
            assert!(right && seconds.len() > 10, "{name}: {seconds:?} of {services:?}\n{log}");
        }
    }
}
