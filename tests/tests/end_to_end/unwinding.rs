//! Code that is hard to unwind.

use profiler_tests::agent::{FAST, Recording, Stack, agent, record, start};
use profiler_tests::otlp;
use profiler_tests::process::{Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::{CC, CC_32, Workshop, real};

fn awkward(script: &str) -> Recording {
    let workshop =
        Workshop::build(&format!("{CC} -fno-builtin -Wl,-z,lazy $SRC/awkward.c -o awkward"));
    record(FAST, &workshop.command(script))
}

fn leaf_of(stack: &Stack) -> &str {
    stack.user.last().map_or("", String::as_str)
}

#[test]
fn plt_stubs() {
    let recording = awkward("exec ./awkward stubs");
    recording.assert_complete(1.0);
    // The stubs have no symbol, and must not get that of `_init` before them.
    let in_stub = |stack: &Stack| stack.has("stubs") && leaf_of(stack).starts_with("awkward+0x");
    recording.assert_all(5, in_stub, |stack| {
        let callers = stack.user[..stack.user.len() - 1].join(";");
        callers.ends_with(";main;stubs") || callers.ends_with(";main;stubs;cpu_milliseconds")
    });
}

#[test]
fn the_dynamic_loader() {
    let recording =
        awkward("LD_BIND_NOT=1 ./awkward stubs; for i in $(seq 500); do /bin/true; done");
    recording.assert_complete(0.995);
    let binding = |stack: &Stack| {
        stack.user.iter().any(|frame| frame.starts_with("_dl_runtime_resolve"))
            && stack.has("stubs")
    };
    recording.assert_all(100, binding, |stack| {
        stack.has_calls("main;stubs") && stack.user[0] == "_start"
    });
    recording.assert_all(
        5,
        |stack| stack.has("dl_main"),
        |stack| stack.has("_dl_start") && !stack.is_cut(),
    );
}

#[test]
fn prologues_and_epilogues() {
    awkward("exec ./awkward edges").assert_calls("main;edges;tiny");
}

#[test]
fn calls_that_never_return() {
    awkward("exec ./awkward ends_in_call").assert_calls("main;ends_in_call;never_returns;leaf");
}

fn through_signal(stack: &Stack, caller: &str) -> bool {
    stack.has_calls(&format!("main;{caller};interrupted")) && stack.has_calls("handler;leaf")
}

#[test]
fn signal_handlers() {
    let recording = awkward("exec ./awkward signals");
    recording.assert_all(
        50,
        |s| s.has("leaf"),
        |s| through_signal(s, "signals") && s.has("__restore_rt"),
    );
}

#[test]
fn signal_handlers_on_their_own_stack() {
    let recording = awkward("exec ./awkward on_other_stack");
    recording.assert_all(
        300,
        |s| s.has("leaf"),
        |s| through_signal(s, "on_other_stack") || s.is_cut(),
    );
    recording.assert_complete(0.97);
}

#[test]
fn the_vdso() {
    let recording = awkward("exec ./awkward vdso");
    recording.assert_complete(1.0);
    recording.assert_all(
        50,
        |stack| stack.kernel.is_empty() && stack.has("vdso") && stack.user.len() > 6,
        |stack| {
            ["main;vdso;__clock_gettime", "main;vdso;cpu_milliseconds;__clock_gettime"]
                .iter()
                .any(|calls| stack.has_calls(calls))
        },
    );
}

#[test]
fn alloca_realignment_and_large_frames() {
    awkward("exec ./awkward frames").assert_calls("main;frames;aligned;big_frame;leaf");
}

#[test]
fn threads_from_their_creation() {
    let recording = awkward("exec ./awkward threads");
    recording.assert_calls("start_thread;worker;leaf");
    recording.assert_complete(0.99);
}

#[test]
fn assembly_with_cfa_expressions() {
    record(FAST, &Workshop::build("true").command(real::OPENSSL)).assert_complete(0.995);
}

#[test]
fn deep_recursion_is_complete_and_deeper_keeps_its_leaf_frames() {
    let workshop = Workshop::compile("maze");
    let turns = |stack: &Stack| {
        stack.user.iter().filter(|frame| ["left", "right"].contains(&frame.as_str())).count()
    };
    let at_bottom = |stack: &Stack| stack.has("bottom");
    record(FAST, &workshop.command("exec ./maze 1000 400"))
        .assert_all(100, at_bottom, |stack| turns(stack) == 1000 && stack.user[0] == "_start");
    record(FAST, &workshop.command("exec ./maze 3000 400"))
        .assert_all(100, at_bottom, |stack| turns(stack) == 1023 && stack.is_cut());
}

#[test]
fn ways_to_compile_and_link() {
    for compiler in [
        "gcc -pie",
        "gcc -no-pie -fno-pie",
        "gcc -static",
        "gcc -static-pie",
        "gcc -fuse-ld=lld",
        "gcc -fuse-ld=lld -no-pie",
        "gcc -Wl,-z,noseparate-code",
        "gcc -Wl,--no-eh-frame-hdr",
        "gcc -g -fno-asynchronous-unwind-tables",
        "gcc -g -gz -fno-asynchronous-unwind-tables",
        "musl-gcc",
        "musl-gcc -static",
    ] {
        eprintln!("{compiler}");
        let flags = "-O2 -fomit-frame-pointer -fno-builtin";
        let workshop = Workshop::build(&format!(
            "{compiler} {flags} $SRC/awkward.c -o awkward; {compiler} {flags} $SRC/split.c -o split"
        ));
        let recording = record(
            FAST,
            &workshop.command(
                "./split 200; for kind in frames signals threads; do ./awkward $kind; done",
            ),
        );
        recording.assert_complete(0.99);
        recording.assert_calls("main;frames;aligned;big_frame");
        recording.assert_all(
            10,
            |stack| stack.has("compare"),
            |stack| stack.has_calls("main;heavy;sort"),
        );
        recording.assert_all(
            10,
            |stack| stack.has("handler"),
            |stack| stack.has_calls("main;signals;interrupted"),
        );
        recording.assert_all(
            10,
            |stack| stack.has("worker"),
            |stack| !stack.is_cut() && !stack.has("main"),
        );
    }
}

#[test]
fn code_with_no_rules_is_followed_or_else_cut() {
    let compile = format!(
        "{CC} -s -rdynamic -Dstatic= -fno-builtin -fno-asynchronous-unwind-tables $SRC/awkward.c -o awkward"
    );
    let recording = record(
        FAST,
        &Workshop::build(&compile)
            .command("for kind in edges ends_in_call frames; do ./awkward $kind; done"),
    );
    recording.assert_calls("main;edges;tiny");
    recording.assert_all(
        50,
        |s| s.has("never_returns"),
        |s| s.has_calls("main;ends_in_call;never_returns"),
    );
    // A stack that is realigned through a scratch register is beyond the analysis.
    recording.assert_all(
        50,
        |s| s.has("big_frame"),
        |s| s.user[..3] == ["[cut]", "aligned", "big_frame"],
    );
}

#[test]
fn generated_code_follows_sane_frame_pointers_and_is_kept_either_way() {
    let recording = awkward("exec ./awkward jit");
    recording.assert_all(
        100,
        |s| s.has("from_sane"),
        |s| s.has_calls("main;jit") && s.user[0] == "_start",
    );
    recording.assert_all(
        50,
        |s| s.has("from_wild"),
        |s| s.user[..3] == ["[cut]", "[generated]", "from_wild"],
    );
}

#[test]
fn a_perf_map_is_read_as_it_grows_inside_its_own_namespaces() {
    let workshop = Workshop::compile("awkward");
    let receiver = Receiver::start(0);
    let agent = start(
        agent(&["run", "--interval", "100ms", "--otlp-endpoint", &receiver.url()]).args(FAST),
    );
    run(&mut workshop
        .command("unshare -pfm sh -ec 'mount -t tmpfs private /tmp; exec ./awkward jit'"));
    agent.stop(Signal::INT);
    let samples: Vec<_> = receiver.requests().iter().flat_map(otlp::samples).collect();
    let stacks: Vec<_> =
        samples.iter().filter(|s| s.has("from_sane")).map(|s| s.functions().join(";")).collect();
    let named = |name| {
        stacks.iter().filter(|stack| stack.contains(&format!("jit;generated {name};"))).count()
    };
    assert!(named(0) > 0 && named(1) > 0 && named(0) + named(1) == stacks.len(), "{stacks:?}");
}

#[test]
fn a_32_bit_process_keeps_its_samples_and_kernel_frames() {
    let recording = record(
        FAST,
        &Workshop::build(&format!("{CC_32} $SRC/split.c -o split")).command("exec ./split 600"),
    );
    assert!(recording.counts.samples > 250, "{recording}");
    recording.assert_all(
        100,
        |stack| stack.has("compare"),
        |stack| stack.user == ["[cut]", "compare"],
    );
    recording.assert_all(20, |stack| stack.has("read_zero"), |stack| stack.has("vfs_read"));
}
