//! What the agent and its readers take, together.

use crate::clock::SECOND;
use crate::reader;
use procfs::process::Process;

fn processes() -> impl Iterator<Item = Process> {
    let pids = reader::pids().into_iter().chain([std::process::id()]);
    pids.filter_map(|pid| Process::new(pid as i32).ok())
}

/// In nanoseconds, with that of readers that have ended.
pub fn cpu_time() -> u64 {
    let stats = processes().filter_map(|process| process.stat().ok());
    let ticks: u64 = stats.map(|s| s.utime + s.stime + (s.cutime + s.cstime) as u64).sum();
    ticks * (SECOND / procfs::ticks_per_second())
}

/// In bytes, without the maps and rings. A page that several processes map is shared out.
pub fn memory() -> u64 {
    let rollups = processes().filter_map(|process| process.smaps_rollup().ok());
    let totals = rollups.flat_map(|rollup| rollup.memory_map_rollup);
    totals.filter_map(|total| total.extension.map.get("Pss").copied()).sum()
}
