//! Runs each language's formatter and linter.

use crate::{CHECKED_BUILD, chart, cross, dist, ebpf, runtimes, tools};
use anyhow::{Result, ensure};
use std::process::Command;
use xshell::{Shell, cmd};

const SCRIPT_TOOLS: [&str; 4] =
    ["typescript@7.1.2", "eslint@10.17.0", "@eslint/js@10.0.1", "prettier@3.10.3"];

pub fn all(sh: &Shell) -> Result<()> {
    // It reuses the macros and the C code of the build for the tests. Most of the others leave a core idle.
    let clippy = cmd!(sh, "cargo clippy {CHECKED_BUILD...} --quiet --all-targets -- -D warnings");
    let mut clippy = Command::from(clippy).spawn()?;
    let rest = [others, runtimes::lint, chart::lint, dist::lint, cross::lint];
    let rest = rest.iter().try_for_each(|run| run(sh));
    ensure!(clippy.wait()?.success(), "clippy has failed");
    rest?;
    Ok(cmd!(sh, "cargo clippy --locked --package xtask --all-targets -- -D warnings").run()?)
}

fn others(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    ebpf::lint(sh)?;
    scripts(sh)?;

    tools::install_packages(sh, &["gcc", "libc6-dev", "shellcheck"])?;
    let scratch = sh.create_temp_dir()?;
    let scratch = scratch.path();
    let shell_scripts = cmd!(sh, "git ls-files *.sh").read()?;
    cmd!(sh, "shellcheck .ci/run").args(shell_scripts.lines()).run()?;
    let _in_workloads = sh.push_dir("tests/workloads");
    cmd!(sh, "rustfmt --check shop.rs").run()?;
    cmd!(sh, "clippy-driver shop.rs --emit=metadata --out-dir {scratch} -D warnings").run()?;
    let go = tools::go(sh)?;
    Ok(cmd!(sh, "{go} -C go vet ./...").run()?)
}

/// The viewer's scripts. This needs Node.js 26.
fn scripts(sh: &Shell) -> Result<()> {
    let tools = tools::cached(&SCRIPT_TOOLS.join("+").replace('/', "-"))?;
    let bin = tools.join("node_modules/.bin");
    if !bin.exists() {
        let flags = ["--ignore-scripts", "--no-audit", "--no-fund"];
        // No run must find it half installed. If another has been quicker, that one's stays.
        let fresh = tools::cached(&format!("npm-{}", std::process::id()))?;
        cmd!(sh, "npm install {flags...} --prefix {fresh} {SCRIPT_TOOLS...}").run()?;
        std::fs::rename(&fresh, &tools).or_else(|_| std::fs::remove_dir_all(&fresh))?;
    }
    let rules = tools.join("eslint.config.mjs");
    sh.copy_file("xtask/eslint.config.mjs", &rules)?;
    let sources = "profiler-agent/src/**/*.{js,ts,css}";
    cmd!(sh, "{bin}/prettier --check --print-width 100 {sources}").run()?;
    cmd!(sh, "{bin}/tsc --project profiler-agent/src/page/viewer").run()?;
    Ok(cmd!(sh, "{bin}/eslint --config {rules} --max-warnings 0 profiler-agent/src").run()?)
}
