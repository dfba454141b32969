//! Installs what a machine lacks: Debian packages for the system, all else in a cache.

use anyhow::{Context, Result};
use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use xshell::{Shell, cmd};

const TEST_PACKAGES: &str = "bindfs binutils bpftool busybox-static chromium chromium-driver cpio \
    debuginfod dwz elfutils etcd-server g++ gcc gcc-multilib gzip libc6-dbg libc6-dev lld llvm make \
    musl-tools nginx-light openssl python3 python3-prometheus-client qemu-system-x86 redis-server \
    redis-tools runc util-linux wrk xz-utils";

/// A folder in the cache, which outlives `cargo clean` and serves all checkouts.
pub fn cached(name: &str) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("HOME is not set")?.join("profiler-agent-tools").join(name))
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs as root, and keeps the variables with these prefixes.
pub fn as_root(program: impl AsRef<OsStr>, prefixes: &[&str]) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let kept: Vec<_> = names.filter(|name| prefixes.iter().any(|p| name.starts_with(p))).collect();
    let mut sudo = Command::new("sudo");
    if !kept.is_empty() {
        sudo.arg(format!("--preserve-env={}", kept.join(",")));
    }
    sudo.arg(program);
    sudo
}

/// What cargo runs then owns a PID namespace, and so profiles nothing but its own processes.
pub fn isolate_cargo_targets(sh: &Shell) {
    // With SUDO_UID, `record` would run its command as that user.
    let sudo = if is_root() { "" } else { "sudo --preserve-env env --unset=SUDO_UID " };
    let runner = format!("{sudo}unshare --pid --fork --mount-proc --kill-child");
    sh.set_var("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", runner);
}

pub fn install_test_packages(sh: &Shell) -> Result<()> {
    install_packages(sh, &TEST_PACKAGES.split(' ').collect::<Vec<_>>())?;
    sh.set_var("TEST_GO", go(sh)?);
    crate::runtimes::install(sh)
}

pub fn install_packages(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let query = cmd!(sh, "dpkg-query --show --showformat {format} {packages...}");
    let known = query.quiet().ignore_status().ignore_stderr().read();
    let known = known.context("the tests need a Debian system")?;
    let installed: Vec<_> = known.lines().filter_map(|l| l.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().filter(|name| !installed.contains(name)).collect();
    if !missing.is_empty() {
        let sudo = (!is_root()).then_some("sudo");
        let apt = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"];
        cmd!(sh, "env {sudo...} env {apt...} update").run()?;
        cmd!(sh, "env {sudo...} env {apt...} install --no-install-recommends {missing...}")
            .run()?;
    }
    Ok(())
}

/// Installs one conda-forge package into a folder of the cache.
pub fn conda_package(sh: &Shell, package: &str) -> Result<PathBuf> {
    let prefix = cached(&package.replace('=', "-"))?;
    if !prefix.join("conda-meta/history").exists() {
        cmd!(sh, "micromamba create --quiet --yes --no-deps -c conda-forge -p {prefix} {package}")
            .run()?;
    }
    Ok(prefix)
}

/// The `server`, `node` or `client` programs.
pub fn kubernetes(sh: &Shell, part: &str) -> Result<PathBuf> {
    conda_package(sh, &format!("kubernetes-{part}=1.34"))
}

pub fn install_control_plane(sh: &Shell) -> Result<()> {
    sh.set_var("TEST_KUBERNETES", kubernetes(sh, "server")?);
    sh.set_var("TEST_KUBECTL", kubernetes(sh, "client")?.join("bin/kubectl"));
    Ok(())
}

/// The folders that cargo unpacks dependencies into, whose paths must stay out of what is built.
pub fn crate_sources(sh: &Shell) -> Result<Vec<PathBuf>> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    cmd!(sh, "cargo fetch --quiet --locked").quiet().run()?;
    Ok(sh.read_dir(cargo_home.context("HOME is not set")?.join("registry/src"))?)
}

/// A Go that is new enough to fetch whichever toolchain a module asks for.
pub fn go(sh: &Shell) -> Result<PathBuf> {
    const OLDEST: u32 = 21;
    let usable = |go: &OsStr| {
        let found = cmd!(sh, "{go} env GOVERSION GOROOT").quiet().read().ok()?;
        let (version, root) = found.split_once('\n')?;
        let minor: u32 = version.split(['.', 'r', '-', ' ']).nth(1)?.parse().ok()?;
        (minor >= OLDEST).then(|| PathBuf::from(root).join("bin/go"))
    };
    if let Some(go) = usable("go".as_ref()) {
        return Ok(go);
    }
    let installed = match conda_package(sh, "go=1.26") {
        Ok(prefix) => prefix.join("bin/go"),
        Err(_) => install_packages(sh, &["golang-go"]).map(|()| "/usr/bin/go".into())?,
    };
    usable(installed.as_os_str())
        .with_context(|| format!("the tests need Go 1.{OLDEST} or later, or micromamba to get it"))
}
