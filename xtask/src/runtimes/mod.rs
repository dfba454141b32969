//! Installs the language runtimes that the tests profile, and lints their workloads.

mod cpython;
mod jvm;
mod v8;

use crate::tools;
use anyhow::{Result, ensure};
use std::path::PathBuf;
use xshell::{Shell, cmd};

type Generator = fn(&Shell) -> Result<String>;

const TABLES: &[(&str, Generator)] = &[(cpython::TABLE, cpython::table), (v8::TABLE, v8::table)];

pub fn install(sh: &Shell) -> Result<()> {
    sh.set_var("TEST_RUNTIMES", folder("")?);
    [cpython::install, jvm::install, v8::install].iter().try_for_each(|install| install(sh))
}

/// What the tests need that only run with `--ignored`.
pub fn install_for_slow_tests(sh: &Shell) -> Result<()> {
    cpython::install_for_slow_tests(sh)?;
    jvm::install_for_slow_tests(sh)?;
    v8::install_for_slow_tests(sh)
}

/// Writes the tables of offsets, or fails if a committed one is stale.
pub fn offsets(sh: &Shell, check: bool) -> Result<()> {
    for (path, make) in TABLES {
        let table = make(sh)?;
        if check {
            ensure!(sh.read_file(path)? == table, "{path} is stale: run `cargo xtask offsets`");
        } else {
            sh.write_file(path, table)?;
        }
    }
    Ok(())
}

pub fn lint(sh: &Shell) -> Result<()> {
    offsets(sh, true)?;
    [cpython::lint, jvm::lint, v8::lint].iter().try_for_each(|lint| lint(sh))
}

fn folder(name: &str) -> Result<PathBuf> {
    Ok(tools::cached("runtimes")?.join(name))
}

/// Installs conda-forge's packages, with all that they need, into the folder of a runtime.
fn conda(sh: &Shell, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let prefix = folder(name)?;
    if !prefix.join("conda-meta/history").exists() {
        cmd!(sh, "micromamba create --quiet --yes -c conda-forge -p {prefix} {arguments...}")
            .run()?;
    }
    Ok(prefix)
}
