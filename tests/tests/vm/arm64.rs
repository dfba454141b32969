use crate::every_kernel::{self, HIDE_TYPES, assert_complete, record};
use profiler_tests::agent::{Recording, Stack};
use profiler_tests::workload::Workshop;
use profiler_tests::{assert_share, tool};
use std::sync::LazyLock;

/// As distributions build: with frame records, and signed return addresses.
const CC: &str = "$TEST_ARM64_CC -O2 -fno-builtin -mbranch-protection=standard";
/// The releases differ in which switches of stacks keep the frame pointer.
const GO_RELEASES: [&str; 2] = ["go1.21.13", "go1.27.5"];

/// `awkward` and `stepped` have their rules. `bare_*` are static, and have neither rules, even for
/// the C library, nor frame pointers.
static GUEST: LazyLock<Recording> = LazyLock::new(|| {
    let [old, new] = GO_RELEASES;
    let files = Workshop::build(&format!(
        r#"{}
        {CC} -Wl,-z,lazy $SRC/awkward.c -o awkward; {CC} -Wl,-z,now $SRC/stepped.c -o stepped
        for name in awkward stepped; do
            {CC} -static -fomit-frame-pointer -mbranch-protection=pac-ret+leaf $SRC/$name.c -o bare_$name
            aarch64-linux-gnu-objcopy -R .eh_frame -R .eh_frame_hdr bare_$name
        done
        cd $SRC/go; export GOARCH=arm64 CGO_ENABLED=1 CC=$TEST_ARM64_CC
        GOTOOLCHAIN={old} $GO build -buildvcs=false -ldflags=-w -o "$OLDPWD/{old}" ./switches
        GOTOOLCHAIN={new} $GO build -buildvcs=false -ldflags='-s -w' -buildmode=pie -o "$OLDPWD/{new}" ./switches"#,
        every_kernel::build(CC)
    ));
    let before = "grep -o paca /proc/cpuinfo; profiler-agent record -o own.otlp -- ./split 200 >/dev/null 2>&1
        strings own.otlp | grep -A1 host.arch; export PROFILER_FREQUENCY=199";
    let work = format!(
        "for kind in ends_in_call signals vdso frames threads; do ./awkward $kind; ./bare_awkward $kind; done
        ./awkward on_other_stack; LD_BIND_NOT=1 ./awkward stubs; ./awkward jit
        ./stepped 2000; ./bare_stepped 2000; ./{old}; ./{new}; ./{old}; ./{new}"
    );
    record("6.12-arm64", &files, before, &work)
});

/// The samples of one program.
fn of(process: &str) -> Recording {
    let stacks = GUEST.stacks.iter().filter(|stack| stack.process == process).cloned().collect();
    Recording { stacks, counts: GUEST.counts, stdout: String::new(), stderr: GUEST.stderr.clone() }
}

fn assert_split(recording: &Recording) {
    every_kernel::assert_unwinds_in_the_kernel(recording);
    assert_complete(recording, "split", 0.99);
    let (heavy, light) = (recording.count(|s| s.has("heavy")), recording.count(|s| s.has("light")));
    assert_share(heavy, heavy + light, 0.7);
    recording.assert_all(
        200,
        |stack| stack.has("compare"),
        |s| {
            s.user[0] == "_start"
                && s.user[3..6] == ["main", "heavy", "sort"]
                && s.user[6].contains("qsort")
        },
    );
    recording.assert_all(
        50,
        |stack| stack.has("light") && stack.has("vfs_read"),
        |stack| {
            matches!(&stack.user[3..], [_, _, _, read] if read.ends_with("read"))
                && stack.has_calls("main;light;fetch")
                && stack.kernel[..3] == ["el0t_64_sync", "el0t_64_sync_handler", "el0_svc"]
        },
    );
}

#[test]
fn linux_6_12() {
    assert_split(&GUEST);
    assert!(["paca", "arm64"].iter().all(|word| GUEST.stdout.contains(word)), "{}", GUEST.stdout);
}

#[test]
fn linux_6_12_with_16_kib_pages_takes_its_types_from_a_file() {
    let files =
        Workshop::build(&format!("{}; {CC} $SRC/awkward.c -o awkward", every_kernel::build(CC)));
    // The kernel's own types, as they lie in its image, with two fields in each other's place.
    let mut image = std::fs::read(tool("TEST_KERNELS").join("6.12-arm64-16k/vmlinuz")).unwrap();
    let find =
        |within: &[u8], text: &[u8]| within.windows(text.len()).position(|b| b == text).unwrap();
    let mut types = image.split_off(find(&image, b"\x9f\xeb\x01\0\x18\0\0\0\0\0\0\0"));
    let names = [b"\0start_stack\0", b"\0hiwater_rss\0"];
    for (at, other) in names.map(|name| find(&types, name)).into_iter().zip(names.iter().rev()) {
        types[at..][..other.len()].copy_from_slice(*other);
    }
    std::fs::write(files.path("other.btf"), types).unwrap();
    let before = format!("grep -m1 KernelPageSize /proc/self/smaps; {HIDE_TYPES}");
    let recording =
        record("6.12-arm64-16k", &files, &before, "./awkward frames; ./awkward signals");
    assert!(recording.stdout.contains(" 16 kB"), "{}", recording.stdout);
    every_kernel::assert_wrong_types_are_refused(&recording);
    assert_split(&recording);
    recording.assert_calls("main;frames;aligned;big_frame");
    recording.assert_all(10, |s| s.has("handler"), |s| s.has_calls("main;signals;interrupted"));
}

#[test]
fn awkward_frames_with_rules_and_without() {
    for process in ["awkward", "bare_awkward"] {
        let recording = of(process);
        for calls in ["main;ends_in_call;never_returns", "main;frames;aligned;big_frame"] {
            recording.assert_calls(calls);
        }
        recording.assert_all(
            10,
            |stack| stack.has("handler") && !stack.has("on_other_stack") && !stack.is_cut(),
            |s| {
                s.has_calls("main;signals;interrupted")
                    && s.user
                        .windows(2)
                        .any(|pair| pair[0].starts_with("[vdso]") && pair[1] == "handler")
            },
        );
        recording.assert_all(
            10,
            |stack| {
                stack.has("vdso")
                    && stack.user.iter().any(|frame| frame.contains("__kernel_clock_gettime"))
            },
            |stack| stack.has_calls("main;vdso") && stack.user[0] == "_start",
        );
        // Two frames of the C library start a thread.
        recording.assert_all(10, |s| s.has("worker"), |s| s.user[2] == "worker" && !s.is_cut());
        recording.assert_all(
            1,
            |stack| stack.has("ret_from_fork") && stack.user.len() == 1,
            |stack| !stack.is_cut(),
        );
    }
    assert_complete(&GUEST, "bare_awkward", 0.98);
}

#[test]
fn the_loader_other_stacks_and_generated_code() {
    let recording = of("awkward");
    recording.assert_all(
        30,
        |stack| stack.has("stubs") && stack.user.iter().any(|frame| frame.starts_with("ld-linux")),
        |stack| stack.has_calls("main;stubs") && stack.user[0] == "_start",
    );
    recording.assert_all(
        30,
        |stack| stack.has("on_other_stack") && stack.has("leaf"),
        |stack| {
            stack.has_calls("main;on_other_stack;interrupted") && stack.has_calls("handler;leaf")
        },
    );
    recording.assert_all(
        30,
        |s| s.has("from_sane"),
        |s| s.has_calls("main;jit") && s.user[0] == "_start",
    );
    recording.assert_all(
        10,
        |s| s.has("from_wild"),
        |s| s.user[..3] == ["[cut]", "[generated]", "from_wild"],
    );
}

#[test]
fn each_instruction_of_prologues_epilogues_and_stubs() {
    // `*` is a frame of the C library, a stub or the vDSO.
    const PATHS: [&str; 6] = [
        "sometimes;saving",
        "variable;huge;frameless",
        "through_stub;*",
        "through_vdso;*;*",
        "signalled;*",
        "signalled;*;*;on_signal;saving",
    ];
    let is_own = |frame: &str| {
        PATHS.iter().any(|path| path.split(';').any(|known| known == frame)) || frame == "tour"
    };
    let follows = |frames: &[String], path: &str| {
        frames.len() <= path.split(';').count()
            && frames
                .iter()
                .zip(path.split(';'))
                .all(|(f, known)| f == known || known == "*" && !is_own(f))
    };
    for process in ["stepped", "bare_stepped"] {
        // The kernel changes the registers one by one on its way into a handler and out of it.
        let is_torn = |stack: &Stack| {
            stack.is_cut() && (stack.has("do_signal") || stack.has("__arm64_sys_rt_sigreturn"))
        };
        let mut recording = of(process);
        assert!(recording.count(is_torn) * 30 < recording.count(|_| true), "{recording}");
        recording.stacks.retain(|stack| !is_torn(stack));
        assert_complete(&recording, process, 0.99);
        let on_tour = |stack: &Stack| stack.user.iter().any(|frame| is_own(frame));
        recording.assert_all(60, on_tour, |stack| {
            stack.user[0] == "_start"
                && stack.user[3..5] == ["main", "tour"]
                && PATHS.iter().any(|path| follows(&stack.user[5..], path))
        });
        for leaf in ["saving", "huge", "variable", "on_signal"] {
            assert!(
                recording.count(|s| s.user.last().is_some_and(|last| last == leaf)) > 0,
                "{leaf}"
            );
        }
    }
}

#[test]
fn go_stacks_cross_each_kind_of_switch() {
    for release in GO_RELEASES {
        let recording = of(release);
        assert_complete(&recording, release, 0.9);
        let whole = |function| move |stack: &Stack| stack.has(function) && !stack.is_cut();
        recording.assert_calls("runtime.goexit;runtime.main;main.main;main.compute");
        recording.assert_all(20, |s| s.has_calls("main.compute;main.inlined"), |_| true);
        recording.assert_all(10, whole("runtime.copystack"), |s| {
            s.has("runtime.shrinkstack")
                || s.user[0] == "runtime.goexit"
                    && s.has_calls("runtime.morestack;runtime.newstack")
        });
        for (work, switch) in
            [("main.allocate", "runtime.systemstack"), ("main.cross", "runtime.asmcgocall")]
        {
            let calls = format!("runtime.goexit;runtime.main;main.main;{work}");
            recording.assert_all(3, |s| s.has(work) && s.has(switch), |s| s.has_calls(&calls));
        }
        recording.assert_all(10, whole("main.calledBack"), |s| {
            s.has_calls("main.main;main.cross")
                && s.has("runtime.asmcgocall")
                && s.has_calls("crosscall2;runtime.cgocallback")
        });
    }
}
