//! The Java runtimes and workloads.

use anyhow::Result;
use xshell::Shell;

pub fn install(_: &Shell) -> Result<()> {
    Ok(())
}

pub fn lint(_: &Shell) -> Result<()> {
    Ok(())
}
