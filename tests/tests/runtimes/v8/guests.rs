//! Debian's build, on another kernel and another architecture.

use super::untrusted::{MOVING, is_one_function};
use super::*;
use profiler_tests::agent::{Recording, Stack};
use profiler_tests::assert_share;
use profiler_tests::guest::record_in_guest;

/// Runs each command line of Node in a root of its own.
fn record(kernel: &str, architecture: &str, commands: &[String]) -> Recording {
    let workshop = Workshop::build(&format!(
        "cp -a $TEST_RUNTIMES/nodejs-debian-{architecture} root; cp $SRC/v8/*.js root
        cd root; mkdir proc; ln -s usr/lib usr/lib64 ."
    ));
    let commands: String =
        commands.iter().map(|line| format!("chroot root /usr/bin/node {line}; ")).collect();
    let script = format!(
        "mount -t proc proc root/proc; profiler-agent record --frequency 49 -o profile.folded -- sh -ec '{commands}'"
    );
    let recording = record_in_guest(kernel, &workshop, &script);
    eprintln!("{}{} with a stand-in", recording.stderr, recording.count(|s| s.has(STAND_IN)));
    recording
}

/// Those of the stripped library have no names.
fn functions(stack: &Stack) -> Vec<&str> {
    stack.user.iter().map(String::as_str).filter(|frame| !frame.contains("+0x")).collect()
}

fn assert_calls_in(kernel: &str, architecture: &str) {
    let each_tier = |tier| {
        [format!("{tier} split.js 4000"), format!("{tier} --no-turbo-inlining ladder.js 6000")]
    };
    let mut commands: Vec<_> = tiers(20).flat_map(each_tier).collect();
    commands.extend(["crossings.js 1000".into(), format!("{MOVING} churn.js 10000")]);
    let recording = record(kernel, architecture, &commands);
    recording.assert_complete(0.99);

    let (heavy, light) = (recording.count(|s| s.has("heavy")), recording.count(|s| s.has("light")));
    assert_share(heavy, heavy + light, 0.7);
    let with = |function| {
        move |stack: &Stack| stack.has(function) && !stack.has(STAND_IN) && !stack.is_cut()
    };
    recording.assert_all(50, with("mix"), |s| {
        s.has_calls("main;heavy;spin;mix") || s.has_calls("main;light;spin;mix")
    });
    recording.assert_all(300, with("rung1"), |stack| {
        let rungs = functions(stack).into_iter().filter(|function| function.starts_with("rung"));
        rungs.enumerate().all(|(n, function)| function == format!("rung{n}"))
    });
    recording.assert_all(5, with("revive"), |s| s.has("throughCpp") && s.has("node::Start"));
    recording.assert_all(5, with("fromWebAssembly"), |s| s.has("[WebAssembly]") && s.has("repeat"));
    recording.assert_all(5, with("[RegExp]"), |s| s.has("node::Start") || s.has("start_thread"));
    recording.assert_all(5, with("inRegExpOfRuntime"), |s| s.has("node::Start"));
    assert!(recording.count(|s| s.has("[RegExp]") && s.is_cut()) <= 2, "{recording}");
    recording.assert_all(5, with("inWorker"), |s| s.has("node::worker::Worker::Run"));
    let is_gate = |function: &&str| function.starts_with("gate");
    recording.assert_all(
        10,
        |s| functions(s).iter().any(is_gate),
        |s| is_one_function(&functions(s)),
    );
}

#[test]
#[ignore = "slow: a guest"]
fn arm64_has_javascript_frames() {
    assert_calls_in("6.12-arm64", "arm64");
}

/// Each sample is a copy of the stack, whose pointers are old by the time that they are followed.
#[test]
#[ignore = "slow: a guest"]
fn a_kernel_without_bpf_loop_has_javascript_frames() {
    assert_calls_in("5.10", "amd64");
}
