//! What a profiler takes: CPU and memory, in its processes and in the kernel.

use crate::process::{Running, cpu_time, family};
use aya::maps::{MapInfo, loaded_maps};
use aya::programs::loaded_programs;
use procfs::process::{MMapPath, Process};
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

pub const MIB: f64 = (1 << 20) as f64;

/// The BPF objects that were there before the profiler started.
pub struct Others {
    programs: HashSet<u32>,
    maps: HashSet<u32>,
}

impl Others {
    pub fn now() -> Self {
        Self {
            programs: loaded_programs().flatten().map(|program| program.id()).collect(),
            maps: loaded_maps().flatten().map(|map| map.id()).collect(),
        }
    }

    /// The run time of all later programs, in seconds.
    pub fn ebpf_time(&self) -> f64 {
        let programs = loaded_programs().flatten().filter(|p| !self.programs.contains(&p.id()));
        programs.map(|program| program.run_time().as_secs_f64()).sum()
    }

    /// The bytes of all later maps and rings.
    fn map_bytes(&self) -> u64 {
        let size = |map: MapInfo| {
            let descriptor = map.fd().ok()?;
            let info = std::fs::read_to_string(format!(
                "/proc/self/fdinfo/{}",
                descriptor.as_fd().as_raw_fd()
            ))
            .ok()?;
            info.lines().find_map(|line| line.strip_prefix("memlock:")?.trim().parse::<u64>().ok())
        };
        loaded_maps().flatten().filter(|map| !self.maps.contains(&map.id())).filter_map(size).sum()
    }
}

/// The maps that a process has descriptors of.
pub fn maps_of(pid: u32) -> impl Iterator<Item = MapInfo> {
    let descriptors =
        std::fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| {
        let info = std::fs::read_to_string(descriptor.path()).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("map_id:")?.trim().parse().ok())?;
        MapInfo::from_id(id).ok()
    })
}

fn processes(root: u32) -> impl Iterator<Item = Process> {
    family(root).into_iter().filter_map(|pid| Process::new(pid as i32).ok())
}

/// In seconds, of a process and all that descend from it, ended ones included.
pub fn family_cpu_time(root: u32) -> f64 {
    let total = |process: Process| {
        let stat = process.stat().ok()?;
        Some(
            cpu_time(process.pid as u32)?
                + (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64,
        )
    };
    processes(root).filter_map(total).sum()
}

/// Counts how often the threads of a process and its descendants go to sleep.
#[derive(Default)]
pub struct WakeUps(HashMap<i32, u64>);

impl WakeUps {
    /// Threads that have ended count as they were last seen.
    pub fn total(&mut self, root: u32) -> u64 {
        let threads =
            processes(root).filter_map(|process| process.tasks().ok()).flatten().flatten();
        self.0.extend(
            threads.filter_map(|t| Some((t.tid, t.status().ok()?.voluntary_ctxt_switches?))),
        );
        self.0.values().sum()
    }
}

/// In MiB, the most anonymous memory that an agent has while a program runs for so long. Its pages of
/// files, and its readers, come and go whatever the program does.
pub fn most_heap(agent: &Running, program: &Running, seconds: u32) -> f64 {
    let each_second = (0..seconds).map(|_| {
        program.let_run(1.0);
        Process::new(agent.pid() as i32).unwrap().status().unwrap().rssanon.unwrap() << 10
    });
    each_second.max().unwrap() as f64 / MIB
}

/// In bytes: the proportional set size, and the peak resident size. Both count BPF maps, perf rings
/// and memfds whole.
pub fn memory(root: u32, others: &Others) -> (u64, u64) {
    let (mut proportional, mut peak, mut whole) = (0, 0, others.map_bytes());
    for process in processes(root) {
        for mapping in process.smaps().into_iter().flatten() {
            let name = match &mapping.pathname {
                MMapPath::Path(path) => path.to_string_lossy(),
                MMapPath::Other(name) => name.into(),
                _ => "".into(),
            };
            if name.contains("perf_event") {
                whole += mapping.address.1 - mapping.address.0;
            } else if !name.contains("bpf-map") && !name.contains("memfd:") {
                proportional += mapping.extension.map.get("Pss").unwrap_or(&0);
            }
        }
        let descriptors =
            std::fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
        let memfds = descriptors.filter(|fd| {
            fd.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:"))
        });
        whole += memfds
            .filter_map(|fd| fd.path().metadata().ok())
            .map(|file| file.blocks() * 512)
            .sum::<u64>();
        peak += process.status().ok().and_then(|status| status.vmhwm).unwrap_or(0) * 1024;
    }
    (proportional + whole, peak + whole)
}
