//! The Python runtimes and workloads.

use anyhow::Result;
use xshell::Shell;

const VERSIONS: [&str; 8] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t"];

pub fn install(sh: &Shell) -> Result<()> {
    for version in VERSIONS {
        let package = match version.strip_suffix('t') {
            Some(number) => format!("python={number}=*_cp{}", version.replace('.', "")),
            None => format!("python={version}"),
        };
        super::conda(sh, &format!("python-{version}"), &[&package])?;
    }
    Ok(())
}

pub fn lint(_: &Shell) -> Result<()> {
    Ok(())
}
