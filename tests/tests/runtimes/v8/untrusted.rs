//! Memory that changes under the agent, or makes no sense.

use super::*;
use profiler_tests::agent::{FAST, Recorder, Stack, agent, start};
use profiler_tests::process::{Running, Signal};
use profiler_tests::receiver::Receiver;
use profiler_tests::usage::most_heap;
use profiler_tests::workload::CC;
use profiler_tests::workload::v8::node;

/// Each collection moves all that it can.
pub const MOVING: &str = "--expose-gc --stress-compaction --max-semi-space-size=1";

/// Whether the names in a stack of `churn.js` all tell of the same number.
pub fn is_one_function(functions: &[&str]) -> bool {
    let numbers = |prefixes: &'static [&str]| {
        let number =
            |function: &&str| prefixes.iter().find_map(|p| function.strip_prefix(p)?.parse().ok());
        functions.iter().filter_map(number).collect::<Vec<u32>>()
    };
    let (gates, made) = (numbers(&["gate"]), numbers(&["outer", "inner"]));
    gates.len() <= 1
        && made.len() <= 2
        && made.iter().all(|n| *n == made[0] && gates.iter().all(|gate| *gate == n % 4))
}

#[test]
fn code_that_is_freed_and_moved_never_takes_another_name() {
    for release in RELEASES {
        let profile = Profile::record(&format!("{} {MOVING} $SRC/v8/churn.js 2000", node(release)));
        profile.assert_complete();
        let is_made = |line: &&Line| line.0.starts_with("outer") || line.0.starts_with("inner");
        let is_in_place = |(function, file, line): &Line| {
            let first = function[5..].parse::<i64>().unwrap() % 50 + 1;
            *file == format!("{}.js", &function[5..])
                && (*line == 0 || (first..first + 3).contains(line))
        };
        profile.assert_most(
            20,
            1.0,
            |s| javascript(s).iter().any(is_made),
            |sample| {
                is_one_function(&sample.functions())
                    && javascript(sample).into_iter().filter(is_made).all(is_in_place)
            },
        );
    }
}

#[test]
#[ignore = "slow: compiles for a minute"]
fn endless_new_code_does_not_grow_the_agent() {
    let receiver = Receiver::start(0);
    let options = [
        "run",
        "--frequency=2999",
        "--cpu-limit=100",
        "--interval=1s",
        "--otlp-endpoint",
        &receiver.url(),
    ];
    let agent = start(&mut agent(&options));
    // With its symbols, the names of Node's own code would grow for a long time.
    let workshop = stripped_node(24);
    let churn = Running::start(
        &mut workshop.command("LD_LIBRARY_PATH=lib exec ./node $SRC/v8/churn.js 1e9"),
    );
    // The first part is long enough to fill the cache of names.
    let [early, late] = [30; 2].map(|seconds| most_heap(&agent, &churn, seconds));
    agent.stop(Signal::TERM);
    let samples = otlp::all_samples(&receiver.requests());
    let names = samples.iter().flat_map(Sample::functions).filter(|name| name.starts_with("outer"));
    let names = names.collect::<std::collections::HashSet<_>>().len();
    eprintln!("{early:.1} MiB, then {late:.1} MiB, for {names} functions");
    assert!(names > 5000 && late < early + 1.5);
}

#[test]
fn damaged_frames_and_objects_give_no_false_name() {
    let workshop = Workshop::build(&format!(
        "{CC} -shared -fPIC -I$TEST_RUNTIMES/nodejs-20/include/node $SRC/v8/vandal.c -o vandal.node"
    ));
    let spinning = |release, tier: &str, kind, seed| {
        let flags = format!("--single-threaded --no-turbo-inlining {tier}");
        let script = format!(
            "exec {} {flags} $SRC/v8/damaged.js ./vandal.node {kind} {seed}",
            node(release)
        );
        let victim = Running::start(&mut workshop.command(&script));
        victim.wait_for("damaged");
        let recorder = Recorder::start(&[FAST, &["--pid", &victim.pid().to_string()]].concat());
        victim.let_run(0.2);
        recorder.stop()
    };
    // A function's place from the leaf tells its number, since `next` stands between each two.
    let victims = |stack: &Stack| -> Vec<String> {
        let frames = stack.user.iter().rev().filter(|frame| !frame.starts_with("Builtins_"));
        let frames = frames.skip_while(|frame| *frame != "next").skip(1).step_by(2);
        frames
            .take(200)
            .filter(|frame| !["[cut]", "[generated]"].contains(&frame.as_str()))
            .cloned()
            .collect()
    };
    let is_true = |stack: &Stack| {
        let is_right = |(name, number): (&String, i32)| {
            *name == format!("victim{number}") || name == STAND_IN || name == "<anonymous>"
        };
        victims(stack).iter().zip((0..200).rev()).all(is_right)
    };
    for (release, seed) in RELEASES.into_iter().zip(0..) {
        for tier in [INTERPRETER, BASELINE, TURBOFAN] {
            let recording = spinning(release, tier, 0, seed);
            recording.assert_all(20, |s| s.has("spin"), is_true);
            recording.assert_all(
                20,
                |s| s.has("spin"),
                |s| s.has(STAND_IN) && victims(s).len() >= 180,
            );
        }
    }
    for kind in [1, 2] {
        let recording = spinning(24, INTERPRETER, kind, 0);
        recording.assert_all(
            20,
            |s| s.has("spin"),
            |s| s.is_cut() && is_true(s) && s.has("victim100"),
        );
    }
}
