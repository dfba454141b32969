//! The frames of Java.

mod guests;
mod javac;
mod untrusted;

use profiler_tests::agent::{Recorder, Recording, Stack, agent, start};
use profiler_tests::marks::{lines_of, marked_line};
use profiler_tests::otlp::{self, Line, Sample};
use profiler_tests::process::{Running, Signal};
use profiler_tests::workload::Workshop;
use profiler_tests::workload::jvm::{NATIVES, PREPARE, java};
use profiler_tests::{assert_share, wait_for};
use std::sync::LazyLock;

const VERSIONS: [u32; 3] = [17, 21, 25];
const OFTEN: &[&str] = &["--frequency", "999"];
const INTERPRETER: &str = "-Xint";
const C1: &str = "-XX:TieredStopAtLevel=1";
const C2: &str = "-XX:-TieredCompilation";

/// A workshop with the workloads, which are compiled only once.
fn workshop() -> Workshop {
    static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let workshop =
            Workshop::build(&format!("{PREPARE}; {NATIVES}; tar -cf all.tar classes natives.so"));
        std::fs::read(workshop.path("all.tar")).unwrap()
    });
    let workshop = Workshop::build("chmod 755 .");
    std::fs::write(workshop.path("all.tar"), &*ARCHIVE).unwrap();
    profiler_tests::process::run(&mut workshop.command("tar -xf all.tar"));
    workshop
}

fn launch(workshop: &Workshop, version: u32, arguments: &str) -> Running {
    let script = format!("exec {} -XX:CompileCommand=quiet {arguments}", java(version));
    let java = Running::start(&mut workshop.command(&script));
    java.wait_for("ready");
    java
}

/// Records a program from its start, for so many seconds of CPU time after it is ready.
fn record_java(workshop: &Workshop, version: u32, arguments: &str, seconds: f64) -> Recording {
    let recorder = Recorder::start(OFTEN);
    let java = launch(workshop, version, arguments);
    java.let_run(seconds);
    recorder.stop()
}

/// Profiles a program that is running already.
fn samples_of(workshop: &Workshop, java: &Running, seconds: f64) -> Vec<Sample> {
    let output = workshop.path("java.otlp");
    let agent = start(agent(&["record", "-o"]).arg(&output).args(OFTEN));
    java.let_run(seconds);
    assert!(agent.stop(Signal::INT).status.success());
    otlp::read_samples(&output)
}

/// A function of a workload, at a marked line.
fn line(function: &str, mark: &str) -> Line {
    let file = format!("{}.java", function.split(['.', '$']).next().unwrap());
    let number = marked_line(&format!("jvm/{file}"), mark);
    (format!("shop.{function}"), file, number)
}

fn java_lines(sample: &Sample) -> Vec<Line> {
    lines_of(sample, "jvm").into_iter().cloned().collect()
}

fn is_inlined(sample: &Sample, function: &str) -> bool {
    let mut inner =
        sample.locations.iter().flat_map(|location| location.lines.iter().rev().skip(1));
    inner.any(|(name, ..)| name == function)
}

#[test]
fn a_known_tree_has_its_shares_files_and_lines_in_each_version_and_tier() {
    let workshop = workshop();
    let spin = line("Split.spin", "spin");
    let heavy = [
        line("Split.main", "calls_heavy"),
        line("Split.heavy", "heavy"),
        line("Split$Shelf.inlined", "inlined"),
    ];
    let light = [line("Split.main", "calls_light"), line("Split.light", "light")];
    for version in VERSIONS {
        for tier in [INTERPRETER, C1, C2] {
            eprintln!("{version} {tier}");
            let options = "-XX:CompileCommand=dontinline,*::spin -XX:CompileThresholdScaling=0.05";
            let java = launch(&workshop, version, &format!("{tier} {options} shop.Split"));
            let samples = samples_of(&workshop, &java, 0.5);
            let spinning = Vec::from_iter(samples.iter().filter(|sample| sample.has(&spin.0)));
            for sample in &spinning {
                let mut lines = java_lines(sample);
                // No line is known while a method is being entered or left.
                let leaf = lines.pop().unwrap();
                assert!(leaf == spin || leaf == (spin.0.clone(), spin.1.clone(), 0), "{leaf:?}");
                assert!(lines == heavy || lines == light, "{lines:?}");
                let functions = sample.functions();
                assert!(
                    functions.contains(&"JavaMain") && functions[0].contains("clone"),
                    "{functions:?}"
                );
            }
            let count = |wanted: &dyn Fn(&Sample) -> bool| {
                otlp::count(spinning.iter().copied().filter(|sample| wanted(sample)))
            };
            let all = count(&|_| true);
            assert!(all >= 250, "only {all} samples");
            assert_share(count(&|sample| sample.has(&heavy[1].0)), all, 0.7);
            let with_line = count(&|sample| java_lines(sample).last() == Some(&spin));
            eprintln!("{with_line} of {all} leaves have their line");
            assert!(with_line > all * 8 / 10);
            let inlined = count(&|sample| is_inlined(sample, &heavy[2].0));
            assert_eq!(inlined > 0, tier != INTERPRETER);
        }
    }
}

const AWKWARD: &str = "-Xmx128m -XX:CompileCommand=exclude,*::*slow \
    -XX:CompileCommand=dontinline,*::run_* -XX:CompileThresholdScaling=0.2 shop.Awkward $PWD/natives.so";

/// Whether each function of `Awkward` stands below its only caller.
fn has_right_callers(stack: &Stack) -> bool {
    let own =
        stack.user.iter().filter(|f| f.starts_with("shop.Awkward") && !f.contains("$$Lambda"));
    let names = Vec::from_iter(own.filter_map(|function| function.rsplit('.').next()));
    let is_caller =
        |pair: &[&str]| pair[1].rsplit_once('_').map_or("main", |(rest, _)| rest) == pair[0];
    names.windows(2).all(is_caller) && (names[0] == "main" || stack.is_cut())
}

fn is_in_awkward(stack: &Stack) -> bool {
    stack
        .user
        .iter()
        .any(|function| function.starts_with("shop.Awkward") && function.contains(".run"))
}

#[track_caller]
fn assert_awkward(recording: &Recording) {
    recording.assert_complete(0.99);
    recording.assert_all(300, is_in_awkward, has_right_callers);
}

#[test]
fn stacks_are_right_in_half_built_frames_stubs_and_jni() {
    let workshop = workshop();
    for (version, collector) in [(17, "Parallel"), (21, "G1"), (25, "Z")] {
        eprintln!("{version} {collector}");
        let recording =
            record_java(&workshop, version, &format!("-XX:+Use{collector}GC {AWKWARD}"), 2.0);
        assert_awkward(&recording);
        for calls in [
            "shop.Awkward.run_interfaces;vtable chunks",
            "shop.Awkward.run_adapters;I2C/C2I adapters",
            "shop.Awkward.run_natives_down;Java_shop_Awkward_run_1natives_1down",
            "JavaCalls::call_helper;shop.Awkward.run_natives_down_up",
            "shop.Awkward$$Lambda.applyAsLong;shop.Awkward.run_handles_target",
        ] {
            assert!(
                recording.count(|stack| stack.has_calls(calls)) > 0,
                "no {calls}:\n{recording}"
            );
        }
        let stubs = ["libmSin", "dsin", "libmPow", "dpow", "updateBytesCRC32", "jbyte_arraycopy"];
        let is_intrinsic = |stack: &Stack| stubs.iter().any(|stub| stack.has(stub));
        assert!(recording.count(is_intrinsic) > 0, "{recording}");
    }
}

#[test]
#[ignore = "slow: every collector and tier in every version"]
fn stacks_are_right_with_any_options() {
    let workshop = workshop();
    let collectors =
        ["Serial", "Parallel", "G1", "Z", "Shenandoah"].map(|gc| format!("-XX:+Use{gc}GC"));
    let others =
        [INTERPRETER, C1, C2, "-XX:+PreserveFramePointer -Xshare:off -XX:-UseCompressedOops"];
    for version in VERSIONS {
        for options in collectors.iter().map(String::as_str).chain(others) {
            let recording = record_java(&workshop, version, &format!("{options} {AWKWARD}"), 2.0);
            eprintln!("{version} {options}: {:?}", recording.counts);
            assert_awkward(&recording);
        }
    }
}

#[test]
fn a_deoptimised_frame_keeps_its_place() {
    let workshop = workshop();
    let expected = [
        line("Deoptimised.main", "main"),
        line("Deoptimised.hopeful", "hopeful"),
        line("Deoptimised.inlined", "inlined"),
        line("Deoptimised.stay", "stay"),
    ];
    let options = "-Xbatch -XX:CompileCommand=dontinline,*::stay -XX:CompileCommand=dontinline,*::hopeful \
        -XX:+PrintCompilation";
    for (version, tier) in [(17, C2), (21, C1), (25, C2)] {
        let java = launch(&workshop, version, &format!("{tier} {options} shop.Deoptimised"));
        let is_dropped =
            |line: &str| line.contains("::hopeful") && line.contains("made not entrant");
        wait_for("the code to be dropped", || java.stdout().lines().any(is_dropped).then_some(()));
        let samples = samples_of(&workshop, &java, 0.1);
        let spinning = Vec::from_iter(samples.iter().filter(|s| s.has("shop.Deoptimised.spin")));
        assert!(!spinning.is_empty());
        for sample in spinning {
            assert_eq!(java_lines(sample)[..4], expected);
            assert!(is_inlined(sample, &expected[2].0));
        }
    }
}

#[track_caller]
fn assert_virtual(recording: &Recording) {
    let spins_in =
        |function| move |s: &Stack| s.has_calls(&format!("{function};shop.Virtual.spin"));
    let is_carried = |s: &Stack| s.has("java.lang.VirtualThread.runContinuation") && !s.is_cut();
    recording.assert_all(50, spins_in("shop.Virtual.shallow"), |stack| {
        is_carried(stack) && stack.has("java.lang.VirtualThread.run")
    });
    recording.assert_all(50, spins_in("shop.Virtual.descend"), |stack| {
        is_carried(stack)
            && (stack.has("shop.Virtual.deep")
                || stack.has_calls(
                    "jdk.internal.vm.Continuation.run;[frames in the heap];shop.Virtual.descend",
                ))
    });
}

#[test]
fn virtual_threads_stand_on_their_carriers() {
    let workshop = workshop();
    for version in [21, 25] {
        let options = "-Djdk.virtualThreadScheduler.parallelism=2 shop.Virtual";
        let recording = record_java(&workshop, version, options, 1.0);
        recording.assert_complete(0.98);
        assert_virtual(&recording);
    }
}

#[test]
fn a_container_has_its_frames() {
    let workshop = workshop();
    let contained =
        "mkdir root; mount -t tmpfs none root; cp -r classes root; cd root; mkdir jdk proc usr tmp
        mount --bind $TEST_RUNTIMES/openjdk-21 jdk; mount --rbind /usr usr; mount -t proc none proc
        ln -s usr/lib usr/lib64 .
        exec chroot --userspec=1234:1234 . /jdk/lib/jvm/bin/java -Xint -cp classes shop.Split";
    let recorder = Recorder::start(OFTEN);
    let script = format!("exec unshare --pid --mount --fork --kill-child sh -ec '{contained}'");
    let container = Running::start(&mut workshop.command(&script));
    container.wait_for("ready");
    let java = profiler_tests::process::family(container.pid())[1];
    let cpu_time = || profiler_tests::process::cpu_time(java).unwrap();
    let until = cpu_time() + 0.3;
    wait_for("its CPU time", || (cpu_time() > until).then_some(()));
    recorder.stop().assert_calls("shop.Split.main;shop.Split.heavy;shop.Split$Shelf.inlined");
}
