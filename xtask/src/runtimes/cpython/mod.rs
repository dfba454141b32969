//! The Python runtimes and workloads, and the table of offsets that is made from their headers.

use crate::tools;
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

const VERSIONS: [&str; 9] =
    ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];
const UNSUPPORTED: &str = "3.8";
const APPLICATIONS: [&str; 3] = ["gunicorn", "python3-flask", "python3-numpy"];

pub const TABLE: &str = "profiler-agent/src/runtime/cpython/releases.rs";
const TABLE_START: &str = "//! Made by `cargo xtask offsets` from the headers of each release.

use profiler_common::runtime::cpython::Offsets;

const NONE: Offsets = bytemuck::must_cast([0u8; size_of::<Offsets>()]);

/// Each with the places in `_Py_DebugOffsets` of those that the interpreter tells itself.
pub const RELEASES: &[(Offsets, Offsets)] = &[
";

fn python(sh: &Shell, version: &str) -> Result<PathBuf> {
    let package = match version.strip_suffix('t') {
        Some(number) => format!("python={number}=*_cp{}", version.replace('.', "")),
        None => format!("python={version}"),
    };
    super::conda(sh, &format!("python-{version}"), &[&package])
}

pub fn install(sh: &Shell) -> Result<()> {
    tools::install_packages(sh, &APPLICATIONS)?;
    VERSIONS.iter().chain(&[UNSUPPORTED]).try_for_each(|version| python(sh, version).map(drop))
}

pub fn install_for_slow_tests(sh: &Shell) -> Result<()> {
    let spy = super::folder("py-spy")?;
    if !spy.exists() {
        let pip = python(sh, VERSIONS[2])?.join("bin/pip");
        cmd!(sh, "{pip} install --quiet --root-user-action=ignore --target {spy} py-spy").run()?;
    }
    for version in ["3.11", "3.15"] {
        let arguments =
            ["--platform=linux-aarch64", "--no-deps", "--no-pyc", &format!("python={version}")];
        super::conda(sh, &format!("python-{version}-arm64"), &arguments)?;
    }
    Ok(())
}

pub fn table(sh: &Shell) -> Result<String> {
    tools::install_packages(sh, &["gcc", "libc6-dev"])?;
    let scratch = sh.create_temp_dir()?;
    let (source, program) =
        ("xtask/src/runtimes/cpython/offsets.c", scratch.path().join("offsets"));
    let mut table = TABLE_START.to_owned();
    for version in VERSIONS {
        let headers = python(sh, version)?.join(format!("include/python{version}"));
        cmd!(sh, "gcc -Wall -Werror -isystem {headers} -isystem {headers}/internal/mimalloc {source} -o {program}").quiet().run()?;
        table += &(cmd!(sh, "{program}").quiet().read()? + "\n");
    }
    Ok(table + "];\n")
}

pub fn lint(sh: &Shell) -> Result<()> {
    tools::install_packages(sh, &[&["flake8", "mypy"][..], &APPLICATIONS].concat())?;
    let scratch = sh.create_temp_dir()?;
    let scratch = scratch.path();
    let scripts = cmd!(sh, "git ls-files *.py").read()?;
    let scripts = &Vec::from_iter(scripts.lines());
    cmd!(sh, "/usr/bin/flake8 --max-line-length=100 {scripts...}").run()?;
    Ok(cmd!(sh, "/usr/bin/mypy --strict --cache-dir {scratch} {scripts...}").run()?)
}
