//! Builds the programs in `workloads/`.

pub mod cpython;
pub mod jvm;
pub mod real;
pub mod v8;

use crate::agent::{Recording, Stack};
use crate::process::{run, shell};
use crate::{assert_share, tool};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const CC: &str = "gcc -O2 -fomit-frame-pointer -Wl,--build-id";
/// Debian's own compiler, which has the libraries for 32 bits.
pub const CC_32: &str = "/usr/bin/gcc -O2 -fomit-frame-pointer -m32";

pub fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads")
}

/// The folder of a runtime that `cargo xtask` has installed, such as `python-3.12`.
pub fn runtime(name: &str) -> PathBuf {
    tool("TEST_RUNTIMES").join(name)
}

/// A command that builds `NAME.so` from `plugin.c`.
pub fn plugin(name: &str, frame_size: u32) -> String {
    format!("{CC} -shared -fPIC -DNAME={name} -DSIZE={frame_size} $SRC/plugin.c -o {name}.so")
}

/// A command that builds `1.so` and so on, each with a build ID of its own.
pub fn distinct_plugins(count: u32) -> String {
    let marked = format!("{} -g -Wl,--build-id=0x{}", plugin("work", 64), "41".repeat(20));
    let mark = "A".repeat(20);
    format!(
        "{marked}; for i in $(seq {count}); do sed s/{mark}/$((i + 1000000000))0123456789/ work.so >$i.so; done"
    )
}

/// A scratch folder. Scripts run in it, and find the workloads' sources in `$SRC`, Go in `$GO` and other
/// runtimes in `$TEST_RUNTIMES`.
pub struct Workshop(TempDir);

impl Workshop {
    #[track_caller]
    pub fn build(script: &str) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        run(&mut workshop.command(script));
        workshop
    }

    /// Compiles `NAME.c` into `NAME`.
    #[track_caller]
    pub fn compile(name: &str) -> Self {
        Self::build(&format!("{CC} $SRC/{name}.c -o {name}"))
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = shell(script);
        command.current_dir(self.0.path()).env("SRC", sources()).env("GO", tool("TEST_GO"));
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

/// Asserts the shares and the exact frames of `split.c`.
#[track_caller]
pub fn assert_split(recording: &Recording) {
    let (heavy, light) = (recording.count(|s| s.has("heavy")), recording.count(|s| s.has("light")));
    assert!(heavy + light >= 300, "{recording}");
    assert_share(heavy, heavy + light, 0.7);

    // The names inside libc depend on whether its debug file is installed.
    let in_libc = |frame: &String, functions: &[&str]| {
        frame.starts_with("libc.so.6+0x")
            || functions.iter().any(|function| frame.contains(function))
    };
    let from_start = |stack: &Stack, calls: &[&str]| {
        let [start, start_main, call_main, rest @ ..] = &stack.user[..] else { return None };
        let right = start == "_start"
            && start_main.starts_with("__libc_start_main")
            && in_libc(call_main, &["__libc_start_call_main"])
            && rest.get(..calls.len())? == calls;
        right.then(|| rest[calls.len()..].to_vec())
    };
    recording.assert_all(
        heavy * 8 / 10,
        |stack| stack.has("compare"),
        |stack| {
            from_start(stack, &["main", "heavy", "sort"]).is_some_and(|rest| {
                let [qsort, merges @ .., leaf] = &rest[..] else { return false };
                qsort.contains("qsort")
                    && leaf == "compare"
                    && merges.iter().all(|f| in_libc(f, &["msort"]))
            })
        },
    );
    recording.assert_all(
        light / 2,
        |stack| stack.has("light") && stack.has("vfs_read"),
        |stack| {
            let rest = from_start(stack, &["main", "light", "fetch"]);
            rest.is_some_and(|rest| rest.len() == 1 && rest[0].ends_with("read"))
                && stack.kernel[0].starts_with("entry_SYSCALL_64")
                && stack.kernel[1] == "do_syscall_64"
        },
    );
}

/// `None` if the functions of `split.c` in a stack never call each other so, else whether the stack
/// is whole.
pub fn is_whole_split(functions: &[&str]) -> Option<bool> {
    const CALLS: [&str; 4] = [
        " main heavy sort compare ",
        " main heavy cpu_milliseconds ",
        " main light fetch ",
        " main light cpu_milliseconds ",
    ];
    let is_own = |name: &&str| CALLS.iter().any(|calls| calls.contains(&format!(" {name} ")));
    let own: String = functions.iter().copied().filter(is_own).map(|f| format!("{f} ")).collect();
    let is_whole = functions.first() == Some(&"_start") && own.starts_with("main ");
    (own == "main cpu_milliseconds " || CALLS.iter().any(|calls| calls.contains(&own)))
        .then_some(is_whole)
}

/// A folder of the test's own in the cgroup v2 tree, with one cgroup below it.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn create(name: &str) -> Self {
        let process = procfs::process::Process::myself().unwrap();
        let tree =
            process.mountinfo().unwrap().into_iter().find(|mount| mount.fs_type == "cgroup2");
        let own =
            process.cgroups().unwrap().into_iter().find(|cgroup| cgroup.hierarchy == 0).unwrap();
        let own = tree.expect("cgroup v2 is mounted").mount_point.join(&own.pathname[1..]);
        let path = own.join(format!("profiler-test-{}", fastrand::u64(..))).join(name);
        std::fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    pub fn parent(&self) -> &Path {
        self.0.parent().unwrap()
    }

    /// A line that moves a shell into it.
    pub fn enter(&self) -> String {
        format!("echo 0 >{}/cgroup.procs", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        std::fs::remove_dir(&self.0).and_then(|()| std::fs::remove_dir(self.parent())).ok();
    }
}
