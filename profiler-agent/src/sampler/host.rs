//! Checks that the host lets the agent do what it was asked to, before anything is loaded.

use super::cpus::online;
use super::perf_event::{PerfEvent, Role};
use anyhow::{Context, Result, bail, ensure};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use rustix::process::Resource;
use rustix::thread::{CapabilitySet, CapabilitySets};
use std::fs;

pub const OLDEST_KERNEL: (u8, u8) = (5, 10);

/// The names of those without which the agent cannot start.
pub fn missing_privileges(held: CapabilitySet) -> Option<String> {
    let mut needed = CapabilitySet::empty();
    if !held.contains(CapabilitySet::SYS_ADMIN) {
        needed |= CapabilitySet::BPF | CapabilitySet::PERFMON;
    }
    if rustix::process::geteuid().is_root() {
        // The readers give up root, and may have to be ended.
        needed |= CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::KILL;
    }
    (!held.contains(needed)).then(|| names(needed - held))
}

pub fn check_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    if let Some(missing) = missing_privileges(held) {
        bail!("missing {missing}: run as root, or grant the capabilities");
    }
    let wanted = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    if !held.contains(wanted) {
        log::warn!("missing {}: other users' processes will lack names", names(wanted - held));
    }
    Ok(())
}

/// Leaves the calling thread, and those that it starts, what a daemon needs once its program is
/// loaded. `writes_files` is for folders that may belong to another user.
pub fn drop_privileges(writes_files: bool) -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    let mut kept = CapabilitySet::BPF
        | CapabilitySet::PERFMON
        | CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::KILL
        | CapabilitySet::SYS_PTRACE
        | CapabilitySet::DAC_READ_SEARCH
        | CapabilitySet::CHECKPOINT_RESTORE
        | CapabilitySet::IPC_LOCK
        | CapabilitySet::SYSLOG;
    kept.set(CapabilitySet::DAC_OVERRIDE, writes_files);
    // Without this, starting a reader as root would bring the others back.
    rustix::thread::set_no_new_privs(true)?;
    let sets = |effective, permitted| {
        let inheritable = rustix::thread::capabilities(None)?.inheritable & permitted;
        rustix::thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })
    };
    sets(held & kept, held)?;
    // CAP_SYS_ADMIN stands in for these. Debian and Ubuntu may want it for perf events as well,
    // which are opened again after a suspend.
    let narrower = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::CHECKPOINT_RESTORE;
    let opens_events =
        PerfEvent::open(online()?[0], Role::Continuous, u32::MAX.into(), false, 0).is_ok();
    kept.set(CapabilitySet::SYS_ADMIN, !held.contains(narrower) || !opens_events);
    sets(held & kept, held & kept)?;
    log::debug!("keeping {}", names(held & kept));
    Ok(())
}

fn names(set: CapabilitySet) -> String {
    set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect::<Vec<_>>().join(", ")
}

pub fn kernel_version() -> Result<(u8, u8)> {
    let version =
        procfs::KernelVersion::from_str(&rustix::system::uname().release().to_string_lossy());
    let version =
        version.map_err(anyhow::Error::msg).context("cannot read the kernel's version")?;
    Ok((version.major, version.minor))
}

pub fn check_kernel() -> Result<()> {
    let (major, minor) = kernel_version()?;
    ensure!(
        (major, minor) >= OLDEST_KERNEL,
        "Linux {major}.{minor} is too old: the agent needs the eBPF ring buffer and test runs of 5.10"
    );
    Ok(())
}

/// The end of a message about a program that did not load.
pub fn why_refused() -> String {
    let reads_kernel =
        is_helper_supported(ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_probe_read_kernel);
    if reads_kernel.is_ok_and(|reads| !reads) {
        return " (eBPF may not read the kernel, as under lockdown=confidentiality: use integrity)"
            .into();
    }
    format!("{} (--log-level debug shows why)", why_no_memory())
}

/// The end of a message about a map or program that could not be made.
pub fn why_no_memory() -> String {
    let limit = rustix::process::getrlimit(Resource::Memlock).current;
    let counts = kernel_version().is_ok_and(|version| version < (5, 11));
    let low = limit.filter(|_| counts).map(|bytes| {
        format!(" (the memlock limit is {} KiB: raise it, or grant CAP_SYS_RESOURCE)", bytes >> 10)
    });
    low.unwrap_or_default()
}

pub fn check_procfs() -> Result<()> {
    let shown = procfs::process::Process::myself().map(|process| process.pid);
    ensure!(
        shown.is_ok_and(|pid| pid as u32 == std::process::id()),
        "/proc does not belong to this PID namespace: mount a fresh one (unshare --mount-proc)"
    );
    Ok(())
}

fn perf_setting(name: &str) -> Result<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/perf_event_{name}"));
    Ok(text.context("the kernel has no perf events")?.trim().parse()?)
}

/// The end of a message about a perf event that could not be opened.
pub fn why_no_event(error: &std::io::Error) -> String {
    match (error.raw_os_error(), perf_setting("paranoid")) {
        (Some(libc::EACCES), Ok(level @ 3..)) => {
            format!(": kernel.perf_event_paranoid is {level}, which takes CAP_SYS_ADMIN")
        }
        (Some(libc::EACCES), _) => ": a security module may forbid it".into(),
        (Some(libc::EPERM), _) => {
            ": seccomp may forbid it, or its ring needs more memlock or CAP_IPC_LOCK".into()
        }
        _ => String::new(),
    }
}

/// The kernel lowers it by itself when samples take too long.
pub fn frequency_limit() -> Result<u32> {
    Ok(perf_setting("max_sample_rate")?.try_into()?)
}

pub fn check_frequency(frequency: u32) -> Result<()> {
    let limit = frequency_limit()?;
    ensure!(
        frequency <= limit,
        "a frequency of {frequency} is above the kernel's limit of {limit} \
         (kernel.perf_event_max_sample_rate)"
    );
    Ok(())
}

/// A controller in a v1 tree. systemd gives each unit a folder for `pids`, and runtimes use them all.
pub fn v1_controller() -> Option<&'static str> {
    let trees = procfs::process::Process::myself().ok()?.cgroups().ok()?;
    let mounted: Vec<_> = trees.into_iter().flat_map(|tree| tree.controllers).collect();
    ["pids", "memory", "cpu"].into_iter().find(|name| mounted.iter().any(|other| other == name))
}
