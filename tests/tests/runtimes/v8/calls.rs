//! Programs whose calls are known.

use super::*;
use profiler_tests::assert_share;
use profiler_tests::process::{Running, run};
use profiler_tests::workload::v8::node;

#[track_caller]
fn assert_split(profile: &Profile) {
    profile.assert_complete();
    let (heavy, light) = (profile.count(|s| s.has("heavy")), profile.count(|s| s.has("light")));
    assert!(heavy + light >= 200, "{}", profile.story);
    assert_share(heavy, heavy + light, 0.7);

    let script = Script("split.js");
    for branch in ["heavy", "light"] {
        let expected = [
            script.at("<anonymous>", "top"),
            script.at("main", &format!("main-{branch}")),
            script.at(branch, branch),
            script.at("spin", "spin"),
            script.at("mix", "mix"),
        ];
        let wanted =
            |sample: &Sample| sample.has(branch) && sample.has("mix") && !sample.has(STAND_IN);
        let is_in_mix = |line: &Line| {
            let (function, file, hot) = &expected[4];
            (&line.0, &line.1) == (function, file) && (hot - 1..=hot + 1).contains(&line.2)
        };
        profile.assert_most(10, 1.0, wanted, |sample| {
            let frames = script.frames(sample);
            frames.len() == 5
                && frames[..4].iter().copied().eq(&expected[..4])
                && is_in_mix(frames[4])
        });
        profile.assert_most(10, 0.3, wanted, |sample| script.frames(sample)[4] == &expected[4]);
    }
    profile.assert_most(200, 0.9, |sample| sample.has("spin"), |sample| !sample.has(STAND_IN));
}

fn is_inlined(sample: &Sample, function: &str) -> bool {
    let inner = |lines: &[Line]| lines.iter().rev().skip(1).any(|line| line.0 == function);
    sample.locations.iter().any(|location| inner(&location.lines))
}

#[test]
fn each_tier_has_exact_functions_files_and_lines() {
    for release in RELEASES {
        for tier in tiers(release) {
            let profile =
                Profile::record(&format!("{} {tier} $SRC/v8/split.js 500", node(release)));
            assert_split(&profile);
            let inlined = profile.count(|sample| is_inlined(sample, "mix"));
            assert_eq!(inlined > 0, [MAGLEV, TURBOFAN].contains(&tier), "{}", profile.story);
        }
    }
}

#[test]
fn the_node_of_the_system_is_read_too() {
    let version =
        run(std::process::Command::new("node").args(["-p", "parseInt(process.versions.node)"]));
    let profile = Profile::record("node $SRC/v8/split.js 500");
    if RELEASES.contains(&version.trim().parse().unwrap()) {
        assert_split(&profile);
    } else {
        assert!(profile.story.contains("is not supported"), "{}", profile.story);
        assert_eq!(profile.count(|sample| !javascript(sample).is_empty()), 0);
    }
}

/// Without `/proc`, V8 cannot find its file to map it again. That is also so on many overlay mounts.
#[test]
fn a_stripped_node_in_a_container_has_its_builtins_copied() {
    let workshop = stripped_node(20);
    for tier in [INTERPRETER, TURBOFAN] {
        let node = format!("LD_LIBRARY_PATH=/mnt/lib /mnt/node --max-old-space-size=4096 {tier}");
        let script = format!(
            r#"unshare --mount --pid --fork sh -ec 'mount --bind . /mnt; mkdir -p proc; mount -t proc proc proc
            mount -t tmpfs none /proc; {node} -p "fs.readFileSync(\"proc/self/maps\") + 0" >maps
            {node} $SRC/v8/split.js 500'"#
        );
        assert_split(&Profile::record_in(&workshop, &script));
        run(&mut workshop.command("grep ' r-xp 00000000 00:00 0 *$' maps"));
    }
}

#[test]
fn frames_that_are_half_built_give_no_wrong_call() {
    let script = Script("ladder.js");
    let calls: Vec<_> =
        (0..6).map(|n| script.at(&format!("rung{n}"), &format!("rung{n}"))).collect();
    let rungs = |sample: &Sample| -> Vec<Line> {
        javascript(sample).into_iter().filter(|line| line.0.starts_with("rung")).cloned().collect()
    };
    for release in RELEASES {
        for tier in tiers(release) {
            let flags = format!("{tier} --no-turbo-inlining --max-maglev-inlined-bytecode-size=0");
            let flags = if release < 24 { flags.rsplit_once(' ').unwrap().0 } else { &flags };
            let profile =
                Profile::record(&format!("{} {flags} $SRC/v8/ladder.js 400", node(release)));
            profile.assert_complete();
            let wanted = |sample: &Sample| !rungs(sample).is_empty() && !sample.has(STAND_IN);
            profile.assert_most(250, 1.0, wanted, |sample| {
                let rungs = rungs(sample);
                let in_order =
                    rungs.iter().enumerate().all(|(n, line)| line.0 == format!("rung{n}"));
                in_order && rungs[..rungs.len() - 1] == calls[..rungs.len() - 1]
            });
        }
    }
}

#[test]
fn stacks_cross_builtins_cpp_webassembly_and_threads() {
    for release in RELEASES {
        let profile = Profile::record(&format!("{} $SRC/v8/crossings.js 100", node(release)));
        profile.assert_complete();
        let assert_in_order = |functions: &[&str]| {
            // A generator, or a function that awaits, is first called from elsewhere.
            let last = functions[functions.len() - 1];
            let wanted = |s: &Sample| s.has(last) && s.has("burn") && !s.has(STAND_IN);
            profile.assert_most(3, 1.0, wanted, |sample| {
                let mut frames = sample.functions().into_iter();
                functions.iter().all(|function| frames.any(|frame| frame.contains(function)))
            });
        };
        assert_in_order(&[
            "_start",
            "repeat",
            "throughBuiltin",
            "Builtins_ArrayTimSort",
            "compare",
        ]);
        assert_in_order(&["_start", "throughCpp", "JsonParse", "Builtins_JSEntry", "revive"]);
        assert_in_order(&["_start", "throughWebAssembly", "[WebAssembly]", "fromWebAssembly"]);
        assert_in_order(&["_start", "resume", "Builtins_GeneratorPrototypeNext", "generate"]);
        assert_in_order(&["_start", "Builtins_RunMicrotasks", "afterAwait"]);
        assert_in_order(&["Worker::Run", "Module._compile", "inWorker"]);
        for function in ["inRegExp", "inRegExpOfRuntime"] {
            profile.assert_most(3, 0.5, |s| s.has(function), |s| s.has("[RegExp]"));
        }
        let wide = ("größe世界".to_owned(), "wide.js".to_owned(), 100 + 4 * 600 + 1);
        profile.assert_most(3, 1.0, |s| s.has(&wide.0), |s| javascript(s).contains(&&wide));
    }
}

#[test]
fn a_deoptimized_caller_keeps_its_inlined_calls() {
    let script = Script("deoptimized.js");
    let expected = [script.at("outer", "outer"), script.at("first", "first")];
    let turbofan = RELEASES.map(|release| (release, "OptimizeFunctionOnNextCall"));
    let maglev = [24, 26].map(|release| (release, "OptimizeMaglevOnNextCall"));
    for (release, call) in turbofan.into_iter().chain(maglev) {
        let node = node(release);
        let profile = Profile::record(&format!(
            "{node} --allow-natives-syntax $SRC/v8/deoptimized.js 200 {call}"
        ));
        profile.assert_most(
            50,
            1.0,
            |s| has_calls(s, "below;hasTime") && !s.has(STAND_IN),
            |s| script.frames(s)[1..3].iter().copied().eq(&expected) && is_inlined(s, "first"),
        );
    }
}

#[test]
fn much_code_is_still_walked_in_the_kernel() {
    let profile = Profile::record(&format!("{} {BASELINE} $SRC/v8/sprawl.js 2500", node(20)));
    assert!(profile.counts.copied < profile.counts.samples / 3, "{}", profile.story);
    let in_part = |sample: &Sample| sample.functions().iter().any(|name| name.starts_with("part"));
    profile.assert_most(500, 0.95, in_part, |sample| sample.has("Builtins_ArrayReduce"));
}

#[test]
fn an_unknown_release_keeps_its_native_stack_and_is_reported() {
    let refusal = "V8 10.2 is not supported";
    let profile = Profile::record(&format!("{} $SRC/v8/split.js 200", node(18)));
    assert!(profile.story.contains(refusal), "{}", profile.story);
    profile.assert_most(
        100,
        0.9,
        |_| true,
        |sample| javascript(sample).is_empty() && sample.functions().len() > 2,
    );

    let workshop = Workshop::build("");
    for (release, expected) in [(18, refusal), (24, "runtime: Node 24 (V8 13.6)")] {
        let script =
            format!("exec {} -e 'console.log(`ready`); setInterval(Date, 1e6)'", node(release));
        let idle = Running::start(&mut workshop.command(&script));
        idle.wait_for("ready");
        let report =
            run(&mut workshop.command(&format!("$TEST_AGENT doctor --pid {}", idle.pid())));
        assert!(report.contains(expected), "{report}");
    }
}
