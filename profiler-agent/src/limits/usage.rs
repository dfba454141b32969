//! What the agent and its readers take, together.

use crate::clock::SECOND;
use crate::reader;
use procfs::process::Process;

fn pids() -> impl Iterator<Item = u32> {
    reader::pids().into_iter().chain([std::process::id()])
}

/// In nanoseconds, with that of readers that have ended.
pub fn cpu_time() -> u64 {
    // SAFETY: all zero is a valid usage, and the call only writes to it.
    let ended = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        [usage.ru_utime, usage.ru_stime]
    };
    let ended = ended.map(|time| time.tv_sec as u64 * SECOND + time.tv_usec as u64 * 1000);
    pids().filter_map(cpu_time_of).chain(ended).sum()
}

/// In nanoseconds. `/proc` only counts hundredths of a second.
pub fn cpu_time_of(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls only write to the variables that they are given.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    (!failed).then(|| time.tv_sec as u64 * SECOND + time.tv_nsec as u64)
}

/// In bytes, without the maps and rings. A page that several processes map is shared out.
pub fn memory() -> u64 {
    let rollups = pids().filter_map(|pid| Process::new(pid as i32).ok()?.smaps_rollup().ok());
    let totals = rollups.flat_map(|rollup| rollup.memory_map_rollup);
    totals.filter_map(|total| total.extension.map.get("Pss").copied()).sum()
}
