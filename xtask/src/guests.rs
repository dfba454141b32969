//! Downloads the Debian kernels that the tests boot in QEMU.

use crate::architecture::Architecture::{self, Amd64, Arm64};
use crate::{cross, tools};
use anyhow::{Context, Result};
use std::path::Path;
use xshell::{Shell, cmd};

struct Kernel {
    name: &'static str,
    suite: &'static str,
    architecture: Architecture,
    flavour: &'static str,
}

const KERNELS: [Kernel; 5] = [
    Kernel { name: "5.10", suite: "bullseye", architecture: Amd64, flavour: "cloud-amd64" },
    Kernel { name: "6.1", suite: "bookworm", architecture: Amd64, flavour: "cloud-amd64" },
    Kernel { name: "6.12", suite: "trixie", architecture: Amd64, flavour: "cloud-amd64" },
    Kernel { name: "6.12-arm64", suite: "trixie", architecture: Arm64, flavour: "cloud-arm64" },
    Kernel { name: "6.12-arm64-16k", suite: "trixie", architecture: Arm64, flavour: "arm64-16k" },
];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A RAM disk, which needs no other module and works for its reader.
const MODULE: &str = "*/kernel/drivers/block/brd.ko*";

/// Sets `TEST_KERNELS` to a folder with `NAME/vmlinuz` and `NAME/modules` for each kernel, and
/// `NAME/busybox` for those of arm64.
pub fn provide_kernels(sh: &Shell) -> Result<()> {
    let folder = tools::cached("kernels")?;
    for kernel @ Kernel { name, .. } in &KERNELS {
        if !folder.join(name).join("vmlinuz").exists() {
            download(sh, kernel, &folder.join(name))
                .with_context(|| format!("downloading Linux {name}"))?;
        }
    }
    sh.set_var("TEST_KERNELS", folder);
    Ok(())
}

/// Provides what the guests of arm64 take beyond their kernels and the agent.
pub fn provide_arm64(sh: &Shell) -> Result<()> {
    tools::install_packages(sh, &["qemu-system-arm"])?;
    sh.set_var("TEST_ARM64_CC", cross::c_compiler(sh)?);
    sh.set_var("TEST_ARM64_AGENT", cross::test_agent());
    Ok(())
}

/// Options that give apt sources and state in the present folder, so the system's stay as they are.
fn private_apt(sh: &Shell, suite: &str, architecture: Architecture) -> Result<Vec<String>> {
    let mirror = mirror(sh)?;
    sh.write_file("sources.list", format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"))?;
    sh.write_file("status", "")?;
    sh.create_dir("lists/partial")?;
    let here = sh.current_dir().display().to_string();
    let options = &[
        format!("-oDir::Etc::SourceList={here}/sources.list"),
        format!("-oDir::Etc::SourceParts={here}/none"),
        format!("-oDir::State::Lists={here}/lists"),
        format!("-oDir::State::Status={here}/status"),
        format!("-oDir::Cache={here}"),
        format!("-oAPT::Architecture={}", architecture.name()),
        format!("-oAPT::Architectures={}", architecture.name()),
    ];
    cmd!(sh, "apt-get {options...} --quiet --error-on=any update").run()?;
    Ok(options.into())
}

/// Unpacks packages of a suite, with all that they need, into a folder that does not exist yet.
pub fn unpack_debian(
    sh: &Shell,
    suite: &str,
    architecture: Architecture,
    packages: &[&str],
    folder: &Path,
) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let _in_scratch = sh.push_dir(scratch.path());
    let options = private_apt(sh, suite, architecture)?;
    let flags = ["--quiet", "--yes", "--download-only", "--no-install-recommends"];
    sh.create_dir("archives/partial")?;
    cmd!(sh, "apt-get {options...} {flags...} install {packages...}").run()?;
    let script = r#"for file in archives/*.deb; do dpkg-deb -x "$file" root; done; mv root "$0""#;
    Ok(cmd!(sh, "sh -ec {script} {folder}").quiet().run()?)
}

fn download(sh: &Shell, kernel: &Kernel, folder: &Path) -> Result<()> {
    let Kernel { suite, architecture, flavour, .. } = *kernel;
    let scratch = sh.create_temp_dir()?;
    let _in_scratch = sh.push_dir(scratch.path());
    let options = &private_apt(sh, suite, architecture)?;
    let depends = cmd!(sh, "apt-cache {options...} depends linux-image-{flavour}").read()?;
    let package = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
    let package = package.with_context(|| format!("the suite has no {flavour} kernel"))?;
    let unpack = |package: &str, patterns: &[&str]| {
        cmd!(sh, "apt-get {options...} --quiet download {package}").run()?;
        let script = r#"dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards --transform 's:.*/::' "$@"; rm ./*.deb"#;
        cmd!(sh, "sh -ec {script} unpack {patterns...}").quiet().run()
    };
    unpack(package, &["*/vmlinuz-*", MODULE])?;
    if sh.path_exists("brd.ko.xz") {
        cmd!(sh, "unxz brd.ko.xz").run()?;
    }
    sh.copy_file("brd.ko", sh.create_dir(folder.join("modules"))?)?;
    if architecture == Arm64 {
        unpack("busybox-static", &["*/bin/busybox"])?;
        sh.copy_file("busybox", folder)?;
    }
    Ok(sh.copy_file(package.replace("linux-image", "vmlinuz"), folder.join("vmlinuz"))?)
}

pub fn mirror(sh: &Shell) -> Result<String> {
    if let Ok(mirror) = sh.var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let format = "$(REPO_URI)";
    let sources = cmd!(sh, "apt-get indextargets --no-release-info --format {format}").read()?;
    let mirror = sources.lines().find(|uri| uri.ends_with("/debian/")).map(str::to_owned);
    mirror.context("apt has no Debian source: set DEBIAN_MIRROR to the URL of one")
}
