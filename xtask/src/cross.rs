//! Builds for arm64 on x86-64.

use crate::architecture::Architecture;
use crate::{CHECKED_BUILD, target_directory, tools};
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Cmd, Shell, cmd};

const TARGET: &str = Architecture::Arm64.rust_target();
const GCC: &str = "gcc-12-aarch64-linux-gnu";
const PARTS_OF_GCC: [&str; 4] = [
    "binutils-aarch64-linux-gnu",
    "cpp-12-aarch64-linux-gnu",
    "libc6-dev-arm64-cross",
    "libgcc-12-dev-arm64-cross",
];

/// Installing Debian's package would remove `gcc-multilib`, so it is unpacked into the cache.
pub fn c_compiler(sh: &Shell) -> Result<PathBuf> {
    tools::install_packages(sh, &PARTS_OF_GCC)?;
    let root = tools::cached(GCC)?;
    let libraries = root.join("usr/aarch64-linux-gnu");
    if !libraries.exists() {
        let scratch = sh.create_temp_dir()?;
        let _in_scratch = sh.push_dir(scratch.path());
        cmd!(sh, "apt-get --quiet download {GCC}").run()?;
        let archive = sh.read_dir(".")?;
        sh.create_dir(&root)?;
        cmd!(sh, "dpkg-deb --extract {archive...} {root}").run()?;
        cmd!(sh, "cp --recursive --symbolic-link --no-clobber /usr/lib/gcc-cross {root}/usr/lib")
            .run()?;
        std::os::unix::fs::symlink("/usr/aarch64-linux-gnu", libraries)?;
    }
    Ok(root.join("usr/bin/aarch64-linux-gnu-gcc-12"))
}

/// Completes a `cargo build` of a static program. With a target named, build scripts and macros do
/// not get the flags.
pub fn static_build<'a>(
    sh: &Shell,
    cargo: Cmd<'a>,
    architecture: Architecture,
    mut flags: Vec<String>,
) -> Result<Cmd<'a>> {
    let mut cargo = cargo.args(["--target", architecture.rust_target()]);
    flags.push("-Ctarget-feature=+crt-static".into());
    if architecture != Architecture::HOST {
        anyhow::ensure!(architecture == Architecture::Arm64, "build for x86-64 on x86-64");
        cmd!(sh, "rustup --quiet target add {TARGET}").run()?;
        let compiler = c_compiler(sh)?;
        cargo = cargo
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &compiler)
            .env("CC_aarch64_unknown_linux_gnu", &compiler)
            .env("AR_aarch64_unknown_linux_gnu", "aarch64-linux-gnu-ar");
    }
    Ok(cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// A folder of its own keeps that build from locking the others out.
fn test_agent_directory() -> PathBuf {
    target_directory().join("guests")
}

pub fn test_agent() -> PathBuf {
    test_agent_directory().join(TARGET).join("checked/profiler-agent")
}

/// Completes the command that builds the agent for the guests. clippy compiles it, so that one build
/// serves both the lint and the tests.
pub fn build_test_agent<'a>(sh: &Shell, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
    let cargo = cargo
        .arg("build")
        .args(CHECKED_BUILD)
        .args(["--bin", "profiler-agent", "--target-dir"])
        .arg(test_agent_directory())
        .env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver")
        .env("CLIPPY_ARGS", "-Dwarnings");
    static_build(sh, cargo, Architecture::Arm64, Vec::new())
}

pub fn lint(sh: &Shell) -> Result<()> {
    Ok(build_test_agent(sh, sh.cmd("cargo"))?.run()?)
}
