//! Which processes are sampled, and for what.

use crate::profile::SampleType;
use anyhow::{Context, Result, bail, ensure};
use profiler_common::settings::MAX_CGROUPS;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// The union of the processes, cgroups and descendants, or everything if there are none.
pub struct Selection {
    pub types: Vec<SampleType>,
    pub(super) processes: Vec<ChosenProcess>,
    pub(super) cgroups: Vec<File>,
    /// All that descends from the agent's main thread.
    pub(super) descendants: bool,
}

pub(super) struct ChosenProcess {
    pub pid: u32,
    /// Becomes readable when the process ends.
    pub pidfd: OwnedFd,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            types: vec![SampleType::Cpu],
            processes: vec![],
            cgroups: vec![],
            descendants: false,
        }
    }
}

impl Selection {
    pub fn new(pids: &[u32], cgroups: &[PathBuf], descendants: bool) -> Result<Self> {
        ensure!(
            cgroups.len() <= MAX_CGROUPS as usize,
            "at most {MAX_CGROUPS} cgroups can be chosen"
        );
        let pids: std::collections::BTreeSet<_> = pids.iter().copied().collect();
        Ok(Self {
            processes: pids.into_iter().map(open_process).collect::<Result<_>>()?,
            cgroups: cgroups.iter().map(|path| open_cgroup(path)).collect::<Result<_>>()?,
            descendants,
            ..Self::default()
        })
    }

    pub(super) fn is_everything(&self) -> bool {
        self.processes.is_empty() && self.cgroups.is_empty() && !self.descendants
    }
}

fn open_process(pid: u32) -> Result<ChosenProcess> {
    let unknown = || format!("no process has PID {pid}");
    let raw = i32::try_from(pid).ok().and_then(Pid::from_raw).with_context(unknown)?;
    if let Ok(pidfd) = pidfd_open(raw, PidfdFlags::empty()) {
        return Ok(ChosenProcess { pid, pidfd });
    }
    match procfs::process::Process::new(pid as i32).and_then(|thread| thread.status()) {
        Ok(status) if status.tgid != status.pid => {
            bail!("{pid} is a thread: choose its process with --pid {}", status.tgid)
        }
        _ => bail!(unknown()),
    }
}

/// Takes a folder of the cgroup v2 tree, or a name as in `/proc/PID/cgroup`.
fn open_cgroup(path: &Path) -> Result<File> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|m| Path::new(m).join(relative));
    let is_cgroup = |folder: &&Path| {
        let in_tree = |fs: rustix::fs::StatFs| fs.f_type == libc::CGROUP2_SUPER_MAGIC;
        folder.is_dir() && rustix::fs::statfs(*folder).is_ok_and(in_tree)
    };
    match [path, &mounts[0], &mounts[1]].into_iter().find(is_cgroup) {
        Some(folder) => File::open(folder).with_context(|| format!("cannot open cgroup {path:?}")),
        None if path.exists() => {
            bail!("{path:?} is not a folder of the cgroup v2 tree: try --include cgroup=PATH")
        }
        None => bail!("there is no cgroup {path:?}"),
    }
}
