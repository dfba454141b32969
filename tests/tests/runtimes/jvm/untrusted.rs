//! Memory that is damaged, or used again for other classes.

use super::{OFTEN, VERSIONS, launch, record_java, workshop};
use profiler_tests::agent::{Recorder, Recording, Stack, agent, record, start};
use profiler_tests::otlp::{Sample, all_samples};
use profiler_tests::process::{Running, Signal, family, send_signal};
use profiler_tests::receiver::Receiver;
use profiler_tests::usage::most_heap;
use profiler_tests::workload::jvm::java;
use std::collections::HashSet;

#[test]
fn damage_cuts_a_stack_and_gives_no_false_name() {
    let workshop = workshop();
    let script = format!("exec {} -Xint -XX:+UseSerialGC shop.Damaged $PWD/natives.so", java(25));
    let recording = record(OFTEN, &workshop.command(&script));
    recording.assert_calls(
        "shop.Damaged.main;shop.Damaged.intact;shop.Damaged.damage;Java_shop_Damaged_damage;while_intact",
    );
    for (stage, callers) in [
        ("while_cycle", "shop.Damaged.cycle;shop.Damaged.damage;"),
        ("while_wild_method", "shop.Damaged.damage;"),
        ("while_wild_bytecode", "shop.Damaged.damage;"),
        ("while_long_name", ""),
    ] {
        let expected = format!("[cut];{callers}Java_shop_Damaged_damage;{stage}");
        let is_right = |stack: &Stack| stack.has_calls(&expected);
        recording.assert_all(50, |stack| stack.has(stage), is_right);
    }
    let is_true = |function: &String| {
        let own = function.strip_prefix("shop.Damaged.");
        own.map_or(!function.contains('.') || function.contains(".so"), |own| {
            ["main", "noise", "damage"].contains(&own)
        })
    };
    recording.assert_all(100, |s| s.has("while_noise"), |s| s.user.iter().all(is_true));
}

const CHURN: &str = "-XX:+UseSerialGC -Xmx32m -XX:CompileCommand=dontinline,*::run shop.Churn";

/// Each class of `Churn` is called by the function that its number tells.
#[track_caller]
fn assert_true_callers(recording: &Recording, least: u64) {
    let caller = |stack: &Stack| {
        let number =
            stack.user.iter().find_map(|f| f.strip_prefix("shop.Made")?.strip_suffix(".run"))?;
        Some(["even", "odd"][number.parse::<usize>().unwrap() % 2])
    };
    recording.assert_all(
        least,
        |stack| caller(stack).is_some() && !stack.is_cut(),
        |stack| stack.has(&format!("shop.Churn.{}", caller(stack).unwrap())),
    );
}

#[test]
fn a_class_never_gets_the_name_of_one_that_had_its_address() {
    let workshop = workshop();
    for (version, tier) in VERSIONS.into_iter().zip(["-XX:ReservedCodeCacheSize=3m", "-Xint", ""]) {
        let recording = record_java(&workshop, version, &format!("{tier} {CHURN} 400"), 1.5);
        assert_true_callers(&recording, 200);
        recording.assert_complete(0.99);
    }
}

#[test]
fn a_stack_copy_that_outwaits_its_classes_is_cut() {
    for (version, options) in VERSIONS.into_iter().zip(["", "", "-XX:-UsePerfData"]) {
        let workshop = workshop();
        let recorder = Recorder::start(&[OFTEN, &["--log-level=debug"]].concat());
        let java = launch(&workshop, version, &format!("{options} {CHURN} 400"));
        recorder.agent.wait_for("runs HotSpot");
        java.let_run(0.2);
        let readers = &family(recorder.agent.pid())[1..];
        for reader in readers {
            send_signal(*reader, Signal::STOP).unwrap();
        }
        // Samples in the new library wait for its rules.
        std::fs::rename(workshop.path("natives.so"), workshop.path("late.so")).unwrap();
        java.wait_for("collections since: 3");
        for reader in readers {
            send_signal(*reader, Signal::CONT).ok();
        }
        java.let_run(0.3);
        let recording = recorder.stop();
        assert_true_callers(&recording, 50);
        assert!(recording.stderr.contains("code replaced"), "{}", recording.stderr);
    }
}

#[test]
#[ignore = "slow: it takes tens of thousands of classes"]
fn classes_without_end_do_not_grow_the_agent() {
    let (workshop, receiver) = (workshop(), Receiver::start(0));
    let options = ["--frequency=1999", "--interval=1s", "--cpu-limit=100"];
    let agent = start(agent(&["run", "--otlp-endpoint", &receiver.url()]).args(options));
    let java = launch(&workshop, 21, &format!("-Xint {CHURN} 30"));
    // The names that are kept reach their limit within the first half.
    let held = [12; 4].map(|seconds| most_heap(&agent, &java, seconds));
    let samples = all_samples(&receiver.requests());
    let functions = samples.iter().flat_map(Sample::functions);
    let made: HashSet<_> = functions.filter(|name| name.starts_with("shop.Made")).collect();
    eprintln!("{} classes were named, in {held:.1?} MiB", made.len());
    assert!(made.len() > 20_000 && held[3] < held[1] + 1.5);
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_says_so() {
    let workshop = workshop();
    let java = launch(&workshop, 21, "-Xint shop.Damaged $PWD/natives.so future");
    let recorder = Recorder::start(OFTEN);
    java.let_run(0.2);
    let recording = recorder.stop();
    recording.assert_all(
        50,
        |s| s.has("while_future"),
        |s| s.has("Java_shop_Damaged_damage") && !s.user.iter().any(|f| f.starts_with("shop.")),
    );
    let doctor = Running::start(&mut agent(&["doctor", "--pid", &java.pid().to_string()])).finish();
    for text in [recording.stderr, doctor.stdout] {
        assert!(text.contains("HotSpot 99 is not supported"), "{text}");
    }
}
