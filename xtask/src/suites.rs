//! Builds and runs the tests.

use crate::{CHECKED_BUILD, collector, cross, guests, runtimes, target_directory, tools};
use anyhow::{Result, ensure};
use std::process::{Child, Command};
use xshell::{Cmd, Shell, cmd};

pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    install(sh)?;
    build(sh)?;
    if filters.iter().any(|word| word.ends_with("-ignored")) {
        runtimes::install_for_slow_tests(sh)?;
        Arm64::start(sh, filters)?.wait()?;
    }
    let passes = |targets| suite(sh, targets, 1, filters).run().is_ok();
    // These two wait a lot, and do not mind a busy machine.
    let mut hostile = Command::from(suite(sh, "--test hostile", 2, filters)).spawn()?;
    let mut passed = passes("--test deployment");
    passed &= hostile.wait()?.success();
    passed &= passes("--test delivery");
    let arm64 = Arm64::start(sh, filters)?;
    passed &= passes("--lib --bins --test end_to_end --test runtimes --test types");
    arm64.wait()?;
    passed &= passes("--test vm");
    ensure!(passed, "tests have failed");
    Ok(())
}

pub fn run_vm(sh: &Shell, filters: &[String]) -> Result<()> {
    install_for_guests(sh)?;
    build(sh)?;
    Arm64::start(sh, filters)?.wait()?;
    Ok(suite(sh, "--test vm", 1, filters).arg("--nocapture").run()?)
}

pub fn install(sh: &Shell) -> Result<()> {
    install_for_guests(sh)?;
    sh.set_var("TEST_COLLECTOR", collector::build(sh)?);
    tools::install_control_plane(sh)
}

fn install_for_guests(sh: &Shell) -> Result<()> {
    tools::install_test_packages(sh)?;
    guests::provide_kernels(sh)
}

pub fn build(sh: &Shell) -> Result<()> {
    sh.set_var("TEST_AGENT", target_directory().join("checked/profiler-agent"));
    Ok(cmd!(sh, "cargo build {CHECKED_BUILD...} --quiet --bins --tests").run()?)
}

/// The build for arm64 takes minutes, which a run of a few other tests should not wait for.
fn wants_arm64(filters: &[String]) -> bool {
    filters.iter().all(|word| word.starts_with('-'))
        || filters.iter().any(|word| word.contains("arm64"))
}

/// The build of the agent for arm64. It only gets the time that the tests leave idle.
struct Arm64(Option<Child>);

impl Arm64 {
    fn start(sh: &Shell, filters: &[String]) -> Result<Self> {
        if !wants_arm64(filters) {
            return Ok(Self(None));
        }
        guests::provide_arm64(sh)?;
        let cargo = cross::build_test_agent(sh, cmd!(sh, "chrt --idle 0 cargo"))?;
        Ok(Self(Some(Command::from(cargo.arg("--quiet")).spawn()?)))
    }

    fn wait(self) -> Result<()> {
        if let Some(mut cargo) = self.0 {
            ensure!(cargo.wait()?.success(), "the build for arm64 has failed");
        }
        Ok(())
    }
}

/// Most tests compare samples with CPU time, and so take turns.
fn suite<'a>(sh: &'a Shell, targets: &str, at_once: u32, filters: &[String]) -> Cmd<'a> {
    tools::isolate_cargo_targets(sh);
    let skip = (!wants_arm64(filters)).then_some("--skip=arm64::");
    // People type one out of habit, and behind a second all options would count as names.
    let filters = filters.iter().filter(|word| *word != "--");
    let (targets, threads) = (targets.split(' '), format!("--test-threads={at_once}"));
    let cargo = cmd!(sh, "cargo test {CHECKED_BUILD...} {targets...} --no-fail-fast");
    cargo.args(["--", &threads]).args(filters).args(skip)
}
