//! Where names come from, and where there must be none.

use profiler_tests::agent::{FAST, Recorder, Recording, Stack, record};
use profiler_tests::otlp;
use profiler_tests::process::{Running, run};
use profiler_tests::workload::{CC, Workshop, sources};

const WITH_DWARF: &str = "gcc -O2 -g -Wl,--build-id $SRC/inlined.c -o inlined";
const SPLIT_OFF: &str = "objcopy --only-keep-debug inlined inlined.debug; strip inlined";
/// Sets `$BY_ID`, the debug file's path below a debug folder.
const BY_ID: &str =
    r"BY_ID=.build-id/$(readelf -n inlined | sed -n 's|.*Build ID: \(..\)|\1/|p').debug";

fn inlined(options: &[&str], preparation: &str, script: &str) -> Recording {
    let workshop = Workshop::build(&format!("{WITH_DWARF}; {preparation}"));
    record(&[FAST, options].concat(), &workshop.command(script))
}

#[track_caller]
fn assert_dwarf(recording: Recording) {
    recording.assert_calls("main;outer;middle;innermost");
}

/// All the program's own frames that are not these must be unnamed.
#[track_caller]
fn assert_only_named(recording: Recording, calls: &[&str]) {
    let own = |stack: &Stack| {
        stack
            .user
            .iter()
            .skip(3)
            .map(|f| if f.starts_with("inlined+0x") { "?" } else { f }.to_owned())
            .collect::<Vec<_>>()
    };
    assert!(
        recording.count(|stack| own(stack) == calls) > recording.counts.samples * 8 / 10,
        "{recording}"
    );
}

#[test]
fn dwarf_gives_files_lines_and_inlined_frames() {
    let workshop = Workshop::build(WITH_DWARF);
    run(&mut workshop.command("$TEST_AGENT record --frequency 499 -o a.otlp -- ./inlined"));
    let samples = otlp::samples(&otlp::read_file(&workshop.path("a.otlp")));
    let hot = samples.iter().find(|sample| sample.locations[0].lines.len() == 3).unwrap();
    let path = sources().join("inlined.c");
    let source = std::fs::read_to_string(&path).unwrap();
    let place = |name: &str| {
        let line = source.lines().position(|line| line.contains(&format!("void {name}("))).unwrap();
        (name.to_owned(), path.to_str().unwrap().to_owned(), line as i64 + 1)
    };
    assert_eq!(hot.locations[0].lines, ["innermost", "middle", "outer"].map(place));
}

#[test]
fn compressed_dwarf() {
    for format in ["zlib", "zstd"] {
        assert_dwarf(inlined(
            &[],
            &format!("objcopy --compress-debug-sections={format} inlined"),
            "./inlined",
        ));
    }
}

#[test]
fn symtab_dynsym_and_mini_debug_info() {
    assert_only_named(inlined(&[], "strip -g inlined", "./inlined"), &["main", "outer"]);
    let exported = "gcc -O2 -s -rdynamic $SRC/inlined.c -o inlined";
    assert_only_named(inlined(&[], exported, "./inlined"), &["main", "?"]);
    let mini = "gcc -O2 -rdynamic $SRC/inlined.c -o inlined; objcopy --only-keep-debug inlined mini
        objcopy -S -K outer -K _init mini; xz mini; strip inlined; objcopy --add-section .gnu_debugdata=mini.xz inlined";
    assert_only_named(inlined(&[], mini, "./inlined"), &["main", "outer"]);
}

#[test]
fn no_name_reaches_past_its_symbol() {
    // `label` has no size, `sized` ends before the hot function, and that has lost its symbol.
    for kept in ["label", "sized"] {
        assert_only_named(
            inlined(&[], &format!("strip -K {kept} inlined"), "./inlined"),
            &["?", "?"],
        );
    }
}

#[test]
fn debug_files_by_debuglink() {
    let link = format!("{SPLIT_OFF}; objcopy --add-gnu-debuglink=inlined.debug inlined");
    assert_dwarf(inlined(&[], &link, "./inlined"));
    let by_checksum =
        format!("{WITH_DWARF} -Wl,--build-id=none; {link}; mkdir .debug; mv inlined.debug .debug");
    assert_dwarf(inlined(&[], &by_checksum, "./inlined"));
    let of_another_build = format!("{link}; {WITH_DWARF}.debug -O1");
    assert_only_named(inlined(&[], &of_another_build, "./inlined"), &["?", "?"]);
}

#[test]
fn debug_files_by_build_id_in_a_chosen_folder_with_shared_parts() {
    let dwz = "(echo; cat $SRC/inlined.c) >twin.c; gcc -O2 -g -I$SRC twin.c -o twin
        dwz -m common.debug -M $PWD/common.debug inlined twin";
    let place = format!(
        "{dwz}; {SPLIT_OFF}; {BY_ID}; install -D inlined.debug symbols/$BY_ID; rm inlined.debug"
    );
    assert_dwarf(inlined(&["--debug-dir", "symbols"], &place, "./inlined"));
}

#[test]
fn debug_files_inside_a_container_and_on_its_host() {
    let root =
        format!("{WITH_DWARF} -static; {SPLIT_OFF}; {BY_ID}; install -D inlined root/inlined");
    // The link is absolute, and means the container's root.
    let inside = format!(
        "{root}; install -D inlined.debug root/kept/$BY_ID; mkdir -p root/usr/lib; ln -s /kept root/usr/lib/debug"
    );
    assert_dwarf(inlined(&[], &inside, "/sbin/chroot root /inlined"));

    let workshop = Workshop::build(&format!("{root}; install -D inlined.debug host/$BY_ID"));
    let on_host = "unshare -m sh -ec 'mount --bind host /usr/lib/debug
        $TEST_AGENT record -o a.folded -- /sbin/chroot root /inlined'; cat a.folded";
    assert!(run(&mut workshop.command(on_host)).contains(";main;outer;middle;innermost "));
}

#[test]
fn cpp_and_rust_are_demangled() {
    let workshop =
        Workshop::build("g++ -O2 $SRC/templates.cc -o templates; ${RUSTC:-rustc} -O $SRC/shop.rs");
    let recording = record(FAST, &workshop.command("./templates 200; ./shop"));
    recording.assert_calls("main;shop::Cart<long>::matching");
    recording.assert_calls("shop::main;<shop::Cart>::total");
    assert_eq!(
        recording.count(|stack| stack
            .user
            .iter()
            .any(|frame| frame.starts_with("_Z") || frame.starts_with("_R"))),
        0
    );
}

#[test]
fn binaries_that_are_deleted_replaced_in_memory_or_oddly_named() {
    let workshop = Workshop::build(&format!(
        "{CC} $SRC/from_memory.c -o from_memory; for name in deleted replaced memory odd newer; do {CC} -Dheavy=$name $SRC/split.c -o $name; done
        mkdir \"$(printf 'a b\\377')\"; mv odd 'o d'; mv 'o d' a*/"
    ));
    let scripts =
        ["exec ./deleted", "exec ./replaced", "exec ./from_memory <memory", "exec ./a*/'o d'"];
    let workloads = scripts.map(|script| Running::start(&mut workshop.command(script)));
    workloads.iter().for_each(|workload| workload.let_run(0.05));
    run(&mut workshop.command("rm deleted memory; mv newer replaced"));
    let recorder = Recorder::start(FAST);
    workloads.iter().for_each(|workload| workload.let_run(0.15));
    let recording = recorder.stop();
    for name in ["deleted", "replaced", "memory", "odd"] {
        recording.assert_calls(&format!("main;{name}"));
    }
    assert_eq!(recording.count(|stack| stack.has("newer")), 0);
}

#[test]
fn a_binary_that_is_rewritten_in_place_never_lends_its_names() {
    let workshop = Workshop::build(&format!(
        "{CC} -Dheavy=older $SRC/split.c -o program; {CC} -Dheavy=newer $SRC/split.c -o next"
    ));
    let recording = record(
        FAST,
        &workshop.command("ln program first; ./first 200; cat next >program; ./program 200"),
    );
    recording.assert_all(30, |stack| stack.has("newer"), |stack| stack.process == "program");
}
