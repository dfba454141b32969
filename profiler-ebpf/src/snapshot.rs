//! Keeps the samples of a snapshot to its target. The agent has the last word on traces.

use crate::context;
use crate::maps::{ORDERS, Scratch, scratch};
use aya_ebpf::programs::PerfEventContext;
use profiler_common::arch::Registers;
use profiler_common::record::Sample;
use profiler_common::record::sample_type::{CPU, SNAPSHOT};
use profiler_common::settings::SNAPSHOT_MARK;

/// The period of the snapshot's event that has fired, or 0 for the continuous one.
#[inline(always)]
pub fn period(context: &PerfEventContext) -> u32 {
    const BEHIND_REGISTERS: usize = if cfg!(feature = "arm64") { 34 } else { Registers::SP + 2 };
    // SAFETY: the context holds the period there.
    let period = unsafe { context.ctx.cast::<u64>().add(BEHIND_REGISTERS).read_volatile() };
    if period & SNAPSHOT_MARK != 0 { (period & !SNAPSHOT_MARK) as u32 } else { 0 }
}

/// Returns 1 if it does. `in_table` is as for [`context::add`]. A global function, which the verifier
/// checks once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn snapshot_wants_process(in_table: u64) -> u32 {
    let is_wanted = |Scratch { sample, .. }: &mut _| wants_process(sample, in_table);
    scratch(CPU).is_some_and(is_wanted).into()
}

#[inline(always)]
fn wants_process(sample: &Sample, in_table: u64) -> bool {
    ORDERS.get(0).is_some_and(|orders| {
        let target = &orders.snapshot;
        sample.token != 0
            && (u64::from(sample.pid) == target.pid
                || target.cgroups.contains(&sample.cgroup)
                || target.trace[0] | target.trace[1] != 0
                    && context::whereabouts(sample, in_table) != 0)
    })
}

#[inline(always)]
pub fn wants_context(Scratch { sample, context, .. }: &Scratch) -> bool {
    if u32::from(sample.sample_type) != SNAPSHOT {
        return true;
    }
    let wanted = ORDERS.get(0).map_or([0; 2], |orders| orders.snapshot.trace);
    // SAFETY: the bytes are aligned to 8, and start with the ID.
    let [high, low] = unsafe { context.bytes.as_ptr().cast::<[u64; 2]>().read() };
    wanted[0] | wanted[1] == 0
        || sample.has_context != 0
            && (context.is_from_go != 0 || high == wanted[0] && low == wanted[1])
}
