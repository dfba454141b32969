//! Go, through its own tables.

use profiler_tests::agent::{FAST, record};
use profiler_tests::otlp;
use profiler_tests::process::run;
use profiler_tests::workload::{Workshop, sources};

/// An old release, and the newest.
const RELEASES: [&str; 2] = ["go1.21.13", "go1.27.5"];

fn build(release: &str, flags: &str) -> Workshop {
    let flags = format!("-buildvcs=false {flags}");
    Workshop::build(&format!(
        r#"cd $SRC/go; GOTOOLCHAIN={release} $GO build {flags} -o "$OLDPWD/switches" ./switches"#
    ))
}

#[test]
fn stacks_cross_each_kind_of_switch() {
    for release in RELEASES {
        for flags in ["", "-ldflags='-s -w'", "-ldflags='-s -w' -buildmode=pie"] {
            eprintln!("{release} {flags}");
            let recording = record(FAST, &build(release, flags).command("exec ./switches"));
            recording.assert_complete(0.995);
            recording.assert_calls("runtime.goexit;runtime.main;main.main;main.compute");
            let whole =
                |function| move |s: &profiler_tests::agent::Stack| s.has(function) && !s.is_cut();
            recording.assert_all(50, |s| s.has_calls("main.compute;main.inlined"), |_| true);
            recording.assert_all(10, whole("runtime.copystack"), |s| {
                s.has("runtime.shrinkstack")
                    || s.has_calls("runtime.morestack;runtime.newstack")
                        && s.user[0] == "runtime.goexit"
            });
            recording.assert_all(
                3,
                |s| s.has("main.allocate") && s.has("runtime.systemstack"),
                |s| s.has_calls("main.main;main.allocate"),
            );
            recording.assert_all(
                20,
                |s| s.has("runtime.asmcgocall") && s.has("main.cross"),
                |s| s.has_calls("main.main;main.cross"),
            );
            recording.assert_all(20, whole("main.calledBack"), |s| {
                s.has_calls("main.main;main.cross")
                    && s.has("crosscall2")
                    && (s.has("enter_c") || flags.contains("-s"))
            });
        }
    }
}

#[test]
fn stripped_code_has_its_type_lines_and_build_id() {
    let workshop = build(RELEASES[1], "-ldflags='-s -w'");
    run(&mut workshop.command("$TEST_AGENT record --frequency 499 -o go.otlp -- ./switches"));
    let request = otlp::read_file(&workshop.path("go.otlp"));
    otlp::assert_conforms(&request);
    let source = std::fs::read_to_string(sources().join("go/switches/main.go")).unwrap();
    let line_of = |text| source.lines().position(|line| line.contains(text)).unwrap() as i64 + 1;
    let samples = otlp::samples(&request);
    let mut locations = samples.iter().flat_map(|sample| &sample.locations);
    let hot = locations.find(|l| {
        l.lines.len() == 2
            && l.lines[1].0 == "main.compute"
            && l.lines[0].2 == line_of("the hot line")
    });
    let hot = hot.unwrap();
    assert_eq!((hot.frame_type.as_str(), hot.lines[0].0.as_str()), ("go", "main.inlined"));
    assert_eq!(hot.lines[1].2, line_of("func compute()"));
    assert!(hot.lines.iter().all(|(_, file, _)| file.ends_with("switches/main.go")));
    assert_eq!(
        hot.build_ids["process.executable.build_id.go"],
        run(&mut workshop.command("$GO tool buildid switches")).trim()
    );
}
