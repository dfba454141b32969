//! Debian's own builds, on other kernels and architectures.

use super::{AWKWARD, VERSIONS, assert_virtual, has_right_callers, is_in_awkward, workshop};
use profiler_tests::agent::{Recording, Stack};
use profiler_tests::guest::record_in_guest;
use profiler_tests::process::run;
use profiler_tests::workload::jvm::NATIVES;
use profiler_tests::{assert_share, tool};

/// Runs each of these command lines for so many seconds of CPU time after it is ready.
fn record(kernel: &str, version: u32, runs: &[(&str, u32)]) -> Recording {
    let (workshop, is_arm64) = (workshop(), kernel.contains("arm64"));
    let (architecture, compiler) =
        if is_arm64 { ("arm64", tool("TEST_ARM64_CC")) } else { ("amd64", "gcc".into()) };
    let home = format!("usr/lib/jvm/java-{version}-openjdk-{architecture}");
    let pack = format!(
        "CC={compiler:?}; {NATIVES}; rm all.tar; root=$PWD; cd $TEST_RUNTIMES/openjdk-{version}-{architecture}
        cp -a --parents {home} etc/java* $root; mkdir $root/lib $root/proc $root/tmp; ln -s lib $root/lib64
        for name in ld-linux* libc.so.6 libm.so.6 libgcc_s.so.1 libstdc++.so.6 libz.so.1; do
            cp -L $(find . -path \"*-linux-gnu/$name\") $root/lib
        done",
    );
    run(&mut workshop.command(&pack));
    let each = runs.iter().map(|(arguments, seconds)| {
        format!(
            "chroot . /{home}/bin/java -cp classes -XX:CompileCommand=quiet {} >out 2>&1 &
            until grep -q ready out; do kill -0 $!; sleep 0.5; done
            ticks() {{ cut -d' ' -f14 /proc/$!/stat; }}; until=$(($(ticks) + {seconds}00))
            while [ $(ticks) -lt $until ]; do sleep 0.5; done; kill -STOP $!; sleep 1; kill -KILL $!; rm out\n",
            arguments.replace("$PWD", "")
        )
    });
    std::fs::write(workshop.path("runs"), each.collect::<String>()).unwrap();
    let script = "mount -t proc proc proc
        profiler-agent record --frequency 99 -o profile.folded -- sh -e runs";
    let recording = record_in_guest(kernel, &workshop, script);
    eprintln!("{kernel} {version}: {recording}");
    recording
}

fn assert_frames(kernel: &str, version: u32) {
    let [g1, z, c1, interpreted] = ["-XX:+UseG1GC", "-XX:+UseZGC", super::C1, super::INTERPRETER]
        .map(|option| format!("{option} {AWKWARD}"));
    let split = ("-XX:CompileCommand=dontinline,*::spin shop.Split", 4);
    let mut runs = vec![(&*interpreted, 3), split, (&g1, 12), (&z, 10), (&c1, 4)];
    runs.extend((version > 17).then_some(("shop.Virtual", 4)));
    let recording = record(kernel, version, &runs);
    recording.assert_all(300, is_in_awkward, has_right_callers);
    // An emulated agent falls behind, which cuts some stacks in the launcher's native code.
    let stubs = ["vtable chunks", "I2C/C2I adapters"];
    let is_java = |stack: &Stack| is_in_awkward(stack) || stubs.iter().any(|stub| stack.has(stub));
    let all = recording.count(is_java);
    let cut = recording.count(|s| is_java(s) && s.is_cut() && !s.has("shop.Awkward.main"));
    eprintln!("{cut} of {all} stacks are cut below main");
    assert!(cut * 100 <= all);
    assert!(recording.count(|stack| stack.has("[generated]")) * 100 <= all, "a JVM went unread");
    if version > 17 {
        assert_virtual(&recording);
    }
    let count = |calls| recording.count(|stack| stack.has_calls(calls));
    let heavy = count("shop.Split.main;shop.Split.heavy;shop.Split$Shelf.inlined;shop.Split.spin");
    let light = count("shop.Split.main;shop.Split.light;shop.Split.spin");
    recording.assert_all(200, |stack| stack.has("shop.Split.spin"), |_| true);
    assert!((heavy + light) * 100 >= recording.count(|stack| stack.has("shop.Split.spin")) * 99);
    assert_share(heavy, heavy + light, 0.7);
}

#[test]
#[ignore = "slow: a guest"]
fn linux_5_10_has_java_frames_from_copies() {
    assert_frames("5.10", 17);
}

#[test]
#[ignore = "slow: three guests"]
fn arm64_has_java_frames() {
    VERSIONS.into_iter().for_each(|version| assert_frames("6.12-arm64", version));
}
