//! The frames of Python.

use profiler_tests::agent::{Counts, FAST, Stack, agent, record, record_script, start};
use profiler_tests::assert_share;
use profiler_tests::guest::record_in_guest;
use profiler_tests::marks::{assert_same_hottest, lines_of, marked_line};
use profiler_tests::otlp::{self, Sample, all_samples};
use profiler_tests::process::{Running, Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::status::{LISTEN, Status};
use profiler_tests::usage::most_heap;
use profiler_tests::workload::{CC, Workshop, cpython, runtime};
use std::collections::HashMap;

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";

fn python(version: &str) -> String {
    runtime(&format!("python-{version}/bin/python3")).display().to_string()
}

fn profile(workshop: &Workshop, frequency: u32, script: &str) -> (Vec<Sample>, Counts) {
    let (samples, stderr) = record_script(workshop, frequency, script);
    println!("{}", stderr.lines().last().unwrap());
    (samples, Counts::all_in(&stderr)[0])
}

fn is_in_openssl(sample: &Sample) -> bool {
    sample.locations.iter().any(|location| location.file.contains("libcrypto"))
}

/// Before 3.11, a name lacks its class.
fn plain(function: &str) -> &str {
    function.rsplit('.').next().unwrap()
}

/// The samples in a function. In each, the frames of `calls.py` must start with these functions and marks.
#[track_caller]
fn samples_in<'a>(samples: &'a [Sample], leaf: &str, calls: &[(&str, &str)]) -> Vec<&'a Sample> {
    let line = |(function, mark): &(&str, &str)| {
        (function.to_string(), marked_line("cpython/calls.py", mark))
    };
    let expected: Vec<_> = calls.iter().map(line).collect();
    let own = |sample: &Sample| {
        let lines = lines_of(sample, "cpython")
            .into_iter()
            .filter(|(_, file, _)| file.ends_with("/calls.py"));
        lines.map(|(function, _, line)| (plain(function).to_owned(), *line)).collect::<Vec<_>>()
    };
    // On its way to the marked line, a function is at others.
    let is_at_work = |sample: &&Sample| {
        let own = own(sample);
        own.iter().any(|(function, _)| function == leaf)
            && (own.last() == expected.last()
                || own.last().is_some_and(|(function, _)| function == "spin"))
    };
    let found: Vec<_> = samples.iter().filter(is_at_work).collect();
    for sample in &found {
        let own = own(sample);
        assert!(
            own.windows(expected.len()).any(|part| part == expected) && !sample.has("[cut]"),
            "{own:?} lacks {expected:?}, or is cut: {:?}",
            sample.functions()
        );
    }
    assert!(otlp::count(found.iter().copied()) >= 10, "too few samples in {leaf}");
    found
}

/// Asserts that the functions that hold these words come in this order.
#[track_caller]
fn assert_order(samples: &[&Sample], words: &[&str]) {
    for functions in samples.iter().map(|sample| sample.functions()) {
        let mut rest = functions.iter();
        assert!(words.iter().all(|word| rest.any(|function| function == word)), "{functions:?}");
    }
}

fn assert_calls(workshop: &Workshop, python: &str) {
    let (samples, counts) =
        &profile(workshop, 999, &format!("exec {python} $SRC/cpython/calls.py"));
    let root = [("<module>", "module"), ("main", "main-split")];
    let split = |leaf| {
        let mark = format!("split-{leaf}");
        let found =
            samples_in(samples, leaf, &[&root[..], &[("split", &mark), (leaf, leaf)]].concat());
        for sample in &found {
            assert_eq!(lines_of(sample, "cpython")[0].0, "<module>");
            assert_eq!(sample.functions()[0], "_start");
        }
        otlp::count(found)
    };
    let (heavy, light) = (split("heavy"), split("light"));
    assert_share(heavy, heavy + light, 0.7);
    let spinning = samples_in(samples, "heavy", &root).into_iter().filter(|sample| {
        lines_of(sample, "cpython").last().unwrap().2 == marked_line("cpython/calls.py", "spin")
    });
    assert!(otlp::count(spinning) > heavy * 8 / 10);

    samples_in(
        samples,
        "numbers",
        &[("main", "main-relay"), ("relay", "relay"), ("numbers", "numbers")],
    );
    samples_in(samples, "inner", &[("outer", "outer"), ("inner", "inner")]);
    samples_in(samples, "worker", &[("main", "main-worker"), ("worker", "worker")]);
    samples_in(samples, "größe_測定", &[("main", "main-unicode"), ("größe_測定", "unicode")]);
    samples_in(samples, "rival", &[("rival", "rival")]);
    let mut deep = vec![("descend", "descend"); 99];
    deep.extend([("descend", "descend-end"), ("bottom", "bottom")]);
    samples_in(samples, "bottom", &deep);
    let made = samples_in(samples, "__init__", &[("main", "main-init"), ("__init__", "init")]);
    assert!(made.iter().all(|sample| lines_of(sample, "cpython").len() <= 4));

    let called_back = samples_in(samples, "key", &[("main", "main-key"), ("key", "key")]);
    let called_back = Vec::from_iter(called_back.into_iter().filter(|sample| sample.has("spin")));
    assert_order(&called_back, &["Py_RunMain", INTERPRETER, "main", INTERPRETER, "key", "spin"]);
    let hashing = samples_in(samples, "digest", &[("digest", "digest")]);
    let hashing: Vec<_> = hashing.into_iter().filter(|sample| is_in_openssl(sample)).collect();
    assert!(otlp::count(hashing.iter().copied()) >= 30);
    assert_order(&hashing, &["start_thread", INTERPRETER, "digest"]);

    // The first samples come before the agent knows the interpreter, and so are counted as cut.
    let early =
        otlp::count(samples.iter().filter(|s| s.has("[cut]") && lines_of(s, "cpython").is_empty()));
    assert!(counts.cut - early <= counts.samples / 100 && early < counts.samples / 5, "{counts:?}");
}

macro_rules! versions {
    ($($name:ident $version:literal)+) => {$(
        #[test]
        fn $name() {
            assert_calls(&Workshop::build("true"), &python($version));
        }
    )+};
}

versions! {
    calls_in_3_9 "3.9"
    calls_in_3_10 "3.10"
    calls_in_3_11 "3.11"
    calls_in_3_12 "3.12"
    calls_in_3_13 "3.13"
    calls_in_3_13_free_threaded "3.13t"
    calls_in_3_14 "3.14"
    calls_in_3_14_free_threaded "3.14t"
    calls_in_3_15 "3.15"
}

#[test]
fn calls_in_a_stripped_shared_library() {
    let prefix = runtime("python-3.10").display().to_string();
    let workshop = Workshop::build(&format!(
        "strip -o libpython3.10.so.1.0 {prefix}/lib/libpython3.10.so.1.0
        {CC} $SRC/cpython/embedded.c libpython3.10.so.1.0 -Wl,-rpath,$PWD -o python"
    ));
    assert_calls(&workshop, &format!("env PYTHONHOME={prefix} ./python"));
}

#[test]
fn calls_in_debians_build_inside_a_container() {
    let workshop = Workshop::build(
        "echo 'mount -t tmpfs none /mnt; cp /usr/bin/python3 \"$1\" /mnt
        exec setpriv --reuid 4242 --regid 4242 --clear-groups /mnt/python3 /mnt/calls.py' >enter",
    );
    assert_calls(&workshop, "unshare --mount --pid --fork --mount-proc sh -e enter");
}

#[test]
fn later_runs_of_a_program_have_frames_from_their_first_sample() {
    let workshop = Workshop::build("cp /usr/bin/python3 first; ln first later");
    let spin = "import time\nwhile time.process_time() <";
    let script = format!(
        "./first -c '{spin} 0.5: pass'; for _ in $(seq 10); do ./later -c '{spin} 0.1: pass'; done"
    );
    let recording = record(&["--frequency", "99"], &workshop.command(&script));
    let is_later = |stack: &Stack| stack.process == "later" && stack.has(INTERPRETER);
    recording.assert_all(50, is_later, |stack| !stack.is_cut());
}

#[test]
fn a_process_that_is_known_from_its_loader_soon_has_frames() {
    let workshop = Workshop::build(&format!("{CC} -shared -fPIC $SRC/slow_start.c -o slow.so"));
    let script = "LD_PRELOAD=./slow.so exec /usr/bin/python3 $SRC/mixed.py 0.5";
    let (samples, counts) = profile(&workshop, 499, script);
    assert!(otlp::count(samples.iter().filter(|sample| sample.has("linger"))) > 10);
    assert!(counts.complete_share() > 0.9, "{counts:?}");
}

#[test]
fn frames_are_found_while_the_interpreters_constants_are_not_mapped() {
    for version in ["3.10", "3.15"] {
        let script = format!("exec {} $SRC/cpython/paged_out.py", python(version));
        let recording = record(FAST, &Workshop::build("true").command(&script));
        assert!(recording.count(|stack| stack.has("spin") && !stack.is_cut()) > 100, "{recording}");
    }
}

#[test]
fn damaged_frames_cut_the_stack_and_give_no_false_name() {
    let script = format!("exec {} $SRC/cpython/damaged.py", python("3.13"));
    let (samples, _) = profile(&Workshop::build("true"), 999, &script);
    let mut seen = HashMap::<_, u64>::new();
    for sample in samples.iter().filter(|sample| is_in_openssl(sample)) {
        let mut names: Vec<_> =
            lines_of(sample, "cpython").iter().map(|line| line.0.as_str()).collect();
        names.dedup();
        if !names.contains(&"with_value") {
            continue;
        }
        *seen.entry((sample.has("[cut]"), names.join(" "))).or_default() +=
            sample.times.len() as u64;
    }
    for (is_cut, names) in [
        (true, "cycle with_value"),
        (true, "with_value"),
        (true, "noise with_value"),
        (false, "<module> [cpython] with_value"),
        (false, "<module> with_value"),
    ] {
        let count = seen.remove(&(is_cut, names.into()));
        assert!(count.is_some_and(|count| count >= 10), "{names}: {count:?}, besides {seen:?}");
    }
    assert!(seen.is_empty(), "{seen:?}");
}

/// Runs `restless.py` in two releases while `watch` lasts. Checks each name, and counts them.
fn count_restless_names(watch: impl FnOnce(&Running, &Running)) -> usize {
    let receiver = Receiver::start(0);
    let options =
        ["run", "--frequency=3999", "--cpu-limit=100", "--interval=1s", "--otlp-endpoint"];
    let agent = start(agent(&options).arg(receiver.url()));
    // With their DWARF, the names of their own code would grow for a long time.
    let programs = ["3.10", "3.14"].map(|version| {
        let workshop = Workshop::build(&format!("strip {} -o python", python(version)));
        let mut command = workshop.command("exec ./python $SRC/cpython/restless.py");
        (Running::start(command.env("PYTHONHOME", runtime(&format!("python-{version}")))), workshop)
    });
    watch(&agent, &programs[1].0);
    agent.stop(Signal::TERM);

    let mut named = 0;
    for sample in all_samples(&receiver.requests()) {
        let lines = lines_of(&sample, "cpython");
        for (function, file, line) in lines.iter().filter(|(name, ..)| name.starts_with("made_")) {
            let number: i64 = function["made_".len()..].parse().unwrap();
            assert_eq!(
                (file, *line),
                (&format!("<source {number:07}{:900}>", ""), number % 50 + 1)
            );
            assert!(
                lines.iter().all(|(_, other, _)| !other.starts_with("<source") || other == file)
            );
            named += 1;
        }
    }
    named
}

#[test]
fn new_code_gets_no_false_name() {
    let named = count_restless_names(|_, program| program.let_run(3.0));
    assert!(named > 200, "{named}");
}

#[test]
#[ignore = "slow: compiles for a minute"]
fn new_code_for_ever_does_not_grow_the_agent() {
    let named = count_restless_names(|agent, program| {
        // The first part is long enough to fill the cache of names.
        let [early, late] = [30; 2].map(|seconds| most_heap(agent, program, seconds));
        println!("it held {early:.1} MiB, and then {late:.1}");
        assert!(late < early + 3.0);
    });
    assert!(named > 20_000, "{named}");
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_is_reported() {
    let agent = start(&mut agent(&["run", "--frequency=499", LISTEN]));
    let workshop = Workshop::build("true");
    let start = |version| {
        Running::start(
            &mut workshop.command(&format!("exec {} -c 'while True: pass'", python(version))),
        )
    };
    let (old, new) = (start("3.8"), start("3.13t"));
    Status::of(&agent)
        .wait_for("the count", |metrics| metrics.sum("runtimes_unsupported_total") == 1.0);
    agent.wait_for("show native frames only: CPython before 3.9 is not supported");
    new.let_run(0.1);
    let report = run(&mut workshop.command(&format!(
        "$TEST_AGENT doctor --pid {},{}",
        old.pid(),
        new.pid()
    )));
    assert!(report.contains("warn  runtime: CPython before 3.9 is not supported"), "{report}");
    assert!(report.contains("ok    runtime: CPython 3.13, free-threaded"), "{report}");

    let options = ["--frequency=499", "--duration=300ms", "--pid", &old.pid().to_string()];
    let recording = profiler_tests::agent::Recorder::start(&options).finish();
    recording.assert_all(10, |_| true, |stack| !stack.is_cut() && stack.has(INTERPRETER));
}

/// The innermost Python function of each sample that has one, by both profilers in one run. py-spy
/// counts a thread that waits for a CPU as running, so a server is only compared where it holds the GIL.
fn compare_with_py_spy(only_with_gil: bool, script: impl Fn(&str) -> String) {
    let workshop = Workshop::build("true");
    let spy = runtime("py-spy/bin/py-spy").display().to_string();
    let gil = if only_with_gil { "--gil" } else { "" };
    let launcher = format!(
        "{spy} record --subprocesses --nonblocking --function {gil} --rate 199 --format raw -o spied --"
    );
    let (samples, _) = profile(&workshop, 199, &script(&launcher));
    let samples: Vec<_> = samples.iter().filter(|sample| sample.has(INTERPRETER)).collect();
    let cut = otlp::count(samples.iter().copied().filter(|s| s.has("[cut]") || s.has("[cpython]")));
    let all = otlp::count(samples.iter().copied());
    println!("{cut} of {all} stacks are cut or lack a name");
    assert!(all > 1000 && cut * 100 <= all);

    let name = |function: &str, file: &str| {
        format!("{} {}", plain(function), file.rsplit('/').next().unwrap())
    };
    let (mut ours, mut theirs) = (HashMap::new(), HashMap::new());
    for sample in samples.iter().filter(|s| !only_with_gil || s.locations[0].frame_type != "kernel")
    {
        if let Some((function, file, _)) = lines_of(sample, "cpython").last() {
            *ours.entry(name(function, file)).or_default() += sample.times.len() as u64;
        }
    }
    for line in std::fs::read_to_string(workshop.path("spied")).unwrap().lines() {
        let (stack, count) = line.rsplit_once(' ').unwrap();
        let leaf = stack.rsplit(';').next().unwrap().split_once(" (");
        if let Some((function, (file, _))) =
            leaf.and_then(|(f, place)| Some((f, place.rsplit_once(':')?)))
        {
            *theirs.entry(name(function, file)).or_default() += count.parse::<u64>().unwrap();
        }
    }
    assert_same_hottest(&ours, &theirs);
}

#[test]
#[ignore = "slow: a real program under two profilers"]
fn flask_under_gunicorn_agrees_with_py_spy() {
    // py-spy only writes its profile when the program ends, or at an interrupt.
    compare_with_py_spy(true, |launcher| {
        cpython::flask(launcher, 20).replace("kill $!", "kill $(cat /proc/$!/task/*/children)")
    });
}

#[test]
#[ignore = "slow: a real program under two profilers"]
fn numpy_agrees_with_py_spy() {
    compare_with_py_spy(false, |launcher| cpython::numpy(launcher, 20) + " || true");
}

/// `build` puts an interpreter into the workshop, as `./python`, with what it needs.
fn assert_split_in_guest(kernel: &str, build: &str) {
    let workshop = Workshop::build(build);
    let program = "import time
def spin(end):
    while time.process_time() < end: sum(range(9999))
def key(_): spin(time.process_time() + 2)
spin(8); sorted([1], key=key)";
    let script = format!(
        "cp -r lib/* /lib; export PYTHONHOME=$PWD/home
        profiler-agent record --frequency 49 -o profile.folded -- ./python -S -c '{program}'"
    );
    let recording = record_in_guest(kernel, &workshop, &script);
    recording.assert_all(
        40,
        |stack| stack.has("key") && stack.has("spin"),
        |stack| {
            !stack.is_cut()
                && stack.has_calls(&format!("{INTERPRETER};key;spin"))
                && stack.has("<module>")
        },
    );
}

#[test]
#[ignore = "slow: a guest"]
fn a_kernel_without_bpf_loop_has_python_frames() {
    assert_split_in_guest(
        "5.10",
        "cp /usr/bin/python3 python; mkdir -p lib home/lib/python3.11
        cp -r /usr/lib/python3.11/encodings home/lib/python3.11
        mkdir lib/x86_64-linux-gnu; cp -L $(ldd python | grep -o '/lib/[^ ]*' | grep -v libc.so) lib/x86_64-linux-gnu",
    );
}

#[test]
#[ignore = "slow: a guest"]
fn arm64_has_python_frames() {
    for version in ["3.11", "3.15"] {
        let prefix = runtime(&format!("python-{version}-arm64")).display().to_string();
        assert_split_in_guest(
            "6.12-arm64",
            &format!(
                "aarch64-linux-gnu-strip {prefix}/bin/python{version} -o python; mkdir -p lib home/lib/python{version}
                cp -r {prefix}/lib/python{version}/encodings {prefix}/lib/python{version}/linecache.py home/lib/python{version}
                for name in m.so.6 pthread.so.0 dl.so.2 util.so.1; do cp -L /usr/aarch64-linux-gnu/lib/lib$name lib; done"
            ),
        );
    }
}
