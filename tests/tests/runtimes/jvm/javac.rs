//! A real program, and the JDK's own profiler.

use super::{VERSIONS, workshop};
use profiler_tests::agent::{Counts, FAST};
use profiler_tests::marks::assert_same_hottest;
use profiler_tests::otlp::{self, Sample};
use profiler_tests::process::{Finished, Running, run};
use profiler_tests::workload::Workshop;
use profiler_tests::workload::jvm::javac;
use std::collections::HashMap;

fn is_compiling(sample: &Sample) -> bool {
    sample.functions().iter().any(|function| function.starts_with("com.sun.tools.javac."))
}

/// Records javac, and asserts that its stacks are complete.
#[track_caller]
fn record_complete(workshop: &Workshop, options: &[&str], script: &str) -> Vec<Sample> {
    let record =
        format!(r#"$TEST_AGENT record {} -o run.otlp -- sh -ec "$JAVAC""#, options.join(" "));
    let Finished { status, stderr, .. } =
        Running::start(workshop.command(&record).env("JAVAC", script)).finish();
    assert!(status.success(), "{stderr}");
    let found = Counts::all_in(&stderr)[0];
    assert!(found.complete_share() >= 0.99 && found.lost == 0, "{stderr}");

    let samples = otlp::samples(&otlp::read_file(&workshop.path("run.otlp")));
    let count = |wanted: fn(&Sample) -> bool| otlp::count(samples.iter().filter(|s| wanted(s)));
    let whole = count(|sample| is_compiling(sample) && sample.has("shop.Compile.main"));
    let (all, unknown) = (count(is_compiling), count(|sample| sample.has("[jvm]")));
    eprintln!("{found:?}; in javac {whole} of {all} are whole, and {unknown} lack a name");
    assert!(all >= 300 && whole * 100 >= all * 99, "{stderr}");
    // The names of a process's last moments go with it, whichever of its threads ran then.
    assert!(unknown * 100 <= found.samples, "{stderr}");
    samples
}

#[test]
fn stacks_are_complete() {
    record_complete(&workshop(), FAST, &javac(21, "", 1));
}

fn counts<'a>(leaves: impl Iterator<Item = (&'a str, u64)>) -> HashMap<String, u64> {
    let mut counts = HashMap::new();
    leaves.for_each(|(function, count)| *counts.entry(function.into()).or_default() += count);
    counts
}

/// JFR drops the samples in stubs, in the JVM's own code, and in a frame that is half built, which has
/// no line.
fn leaf_for_recorder(sample: &Sample) -> Option<&str> {
    let leaf = sample.locations.first().filter(|leaf| leaf.frame_type == "jvm")?;
    leaf.lines.first().filter(|(_, _, line)| *line != 0).map(|(function, ..)| function.as_str())
}

#[test]
#[ignore = "slow: each profiler needs thousands of samples"]
fn the_hottest_functions_are_those_of_the_flight_recorder() {
    let workshop = workshop();
    for version in VERSIONS {
        let options = "-XX:+UseSerialGC -Xmn256m -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints \
            -XX:StartFlightRecording:filename=run.jfr,settings=none,+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=1ms";
        let samples = record_complete(&workshop, super::OFTEN, &javac(version, options, 30));
        let print = format!(
            "$TEST_RUNTIMES/openjdk-{version}/lib/jvm/bin/jfr print --stack-depth 1 run.jfr"
        );
        let printed = run(&mut workshop.command(&print));
        let events = printed.split("stackTrace = [").skip(1);
        let theirs = counts(events.filter_map(|event| Some((event.split_once('(')?.0.trim(), 1))));

        let ours = counts(
            samples.iter().filter_map(|s| Some((leaf_for_recorder(s)?, s.times.len() as u64))),
        );
        if version < 25 {
            assert_same_hottest(&ours, &theirs);
            continue;
        }
        // Since Java 25 it moves many samples to the next safepoint, which favours the smallest functions.
        let mut ranked = [ours, theirs].map(Vec::from_iter);
        ranked.iter_mut().for_each(|list| list.sort_by_key(|(_, count)| std::cmp::Reverse(*count)));
        let [ours, theirs] =
            ranked.map(|list| Vec::from_iter(list.into_iter().take(10).map(|(f, _)| f)));
        eprintln!("{ours:#?} {theirs:#?}");
        assert!(ours[..5].iter().all(|function| theirs.contains(function)));
    }
}
