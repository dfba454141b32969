//! Builds the eBPF objects, to the same bytes on any machine.

use crate::{target_directory, tools, workspace};
use anyhow::{Context, Result, ensure};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use xshell::{Cmd, Shell, cmd};

const RUST: &str = "1.100.1";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";
/// With the features that select their architecture. aya's own choice only affects parts of it that
/// the program does not use, so both builds share their dependencies.
const OBJECTS: [(&str, &str); 2] =
    [("profiler-agent/bpf/x86_64.o", "program"), ("profiler-agent/bpf/arm64.o", "program,arm64")];

/// Set when cargo runs xtask in the place of rustc.
pub const AS_WRAPPER: &str = "XTASK_WRAPS_RUSTC";

/// Symbol names hold a hash of cargo's metadata, which depends on where the source of `core` is.
pub fn run_rustc_with_fixed_metadata() -> std::io::Error {
    let mut arguments = std::env::args().skip(1).map(|argument| {
        if argument.starts_with("metadata=") { "metadata=ebpf".into() } else { argument }
    });
    Command::new(arguments.next().unwrap_or_default()).args(arguments).exec()
}

pub fn build(sh: &Shell, check: bool) -> Result<()> {
    for (file, features) in OBJECTS {
        let object = compile(sh, features)?;
        if check {
            ensure!(
                sh.read_binary_file(file)? == object,
                "{file} is stale: run `cargo xtask ebpf`"
            );
        } else {
            sh.write_file(file, object)?;
        }
    }
    Ok(())
}

fn compile(sh: &Shell, features: &str) -> Result<Vec<u8>> {
    let build = cargo(sh, "build", features)?;
    build.env("RUSTC_WORKSPACE_WRAPPER", std::env::current_exe()?).env(AS_WRAPPER, "1").run()?;
    let linked = target_directory().join(TARGET).join("ebpf/profiler-ebpf");
    let stripped = linked.with_extension("o");
    // The DWARF was only there to make BTF from, and holds paths of the building machine.
    tools::install_packages(sh, &["llvm"])?;
    cmd!(sh, "llvm-objcopy --strip-debug {linked} {stripped}").run()?;
    Ok(sh.read_binary_file(stripped)?)
}

pub fn lint(sh: &Shell) -> Result<()> {
    for (_, features) in OBJECTS {
        cargo(sh, "clippy", features)?.args(["--", "-D", "warnings"]).run()?;
    }
    Ok(())
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str, features: &str) -> Result<Cmd<'a>> {
    let sysroot = sysroot(sh)?;
    let library = library_source(sh, &sysroot)?;
    let linker = linker(sh, &sysroot)?;
    let registries = tools::crate_sources(sh)?;

    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // Else even two words are cleared by a call that goes byte by byte.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        // A closure that is left as a function may return two registers, which most kernels refuse.
        "-Cllvm-args=--inline-threshold=10000 --inline-cold-callsite-threshold=10000".to_owned(),
        format!("--remap-path-prefix={}=.", workspace().display()),
        format!("--remap-path-prefix={}=library", library.display()),
    ];
    flags.extend(registries.iter().map(|r| format!("--remap-path-prefix={}=crates", r.display())));
    let package = ["--locked", "--package", "profiler-ebpf", "--features", features];
    let build = ["--profile", "ebpf", "--target", TARGET, "-Zbuild-std=core"];
    let path = format!("{}/bin:{}/bin:{}", linker.display(), sysroot.display(), sh.var("PATH")?);
    Ok(cmd!(sh, "{sysroot}/bin/cargo {subcommand} {package...} {build...}")
        .env("PATH", path)
        .env("RUSTC", sysroot.join("bin/rustc"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// The one compiler release that the committed object is built with.
fn sysroot(sh: &Shell) -> Result<PathBuf> {
    if cmd!(sh, "rustc --version").quiet().read()?.starts_with(&format!("rustc {RUST} ")) {
        return Ok(cmd!(sh, "rustc --print sysroot").quiet().read()?.into());
    }
    Ok(cmd!(sh, "rustup run --install {RUST} rustc --print sysroot").read()?.into())
}

/// The source of `core`.
fn library_source(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let library = sysroot.join("lib/rustlib/src/rust/library");
    if !library.exists() {
        let toolchain = sysroot.file_name().context("the sysroot has no name")?;
        cmd!(sh, "rustup component add rust-src --toolchain {toolchain}").run()?;
    }
    Ok(library)
}

/// bpf-linker, built against the LLVM inside the compiler.
fn linker(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let root = tools::cached(&format!("bpf-linker-{LINKER}-rust-{RUST}"))?;
    if !root.join("bin/bpf-linker").exists() {
        let libraries = sysroot.join("lib");
        let is_llvm = |path: &PathBuf| path.to_string_lossy().contains("/libLLVM.so.");
        let llvm = sh.read_dir(&libraries)?.into_iter().find(is_llvm);
        let llvm = llvm.context("the compiler has no shared LLVM")?;
        sh.create_dir(root.join("lib"))?;
        cmd!(sh, "ln -sf {llvm} {root}/lib/libLLVM.so").run()?;
        cmd!(sh, "cargo install bpf-linker@{LINKER} --locked --debug --root {root}")
            .env("LLVM_PREFIX", &root)
            .env("RUSTFLAGS", format!("-Clink-arg=-Wl,-rpath,{}", libraries.display()))
            .run()?;
    }
    Ok(root)
}
