//! Installs the language runtimes that the tests profile, and lints their workloads.

mod cpython;
mod jvm;
mod v8;

use crate::tools;
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

pub fn install(sh: &Shell) -> Result<()> {
    sh.set_var("TEST_RUNTIMES", folder("")?);
    [cpython::install, jvm::install, v8::install].iter().try_for_each(|install| install(sh))
}

pub fn lint(sh: &Shell) -> Result<()> {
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
