//! Samples the stacks under which a process's counters of resident pages rise.
//!
//! The tracepoint does not tell the change, so the last value of each counter is kept.

use crate::maps::{COUNTERS, now, scratch, setting};
use crate::pace::{Pace, random};
use crate::sample;
use crate::task::{Task, read};
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::sample_type::MEMORY;

/// The other three counters are of file, anonymous and shared pages.
const MM_SWAPENTS: u32 = 2;
/// In pages. The kernel passes changes on to its counters in batches of at least this.
const LEAST_DISTANCE: u64 = 32;
const PHASE_BITS: u32 = 24;

#[repr(C)]
pub struct Counter {
    pages: i64,
    /// How much of the way to the next sample is done.
    phase: u64,
}

#[inline(always)]
pub fn count<const UNWIND: bool>(context: &RawTracePointContext) -> Option<()> {
    let pages = Some(note_change(context.arg(0), context.arg(1))).filter(|pages| *pages != 0)?;
    sample::take::<UNWIND, MEMORY>(context, pages)?;
    Pace::at(now())?.charge(scratch(MEMORY)?);
    Some(())
}

/// Returns the pages that a sample stands for, or 0. A global function leaves the verifier one way to
/// the sampling routine.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_change(space: u64, member: u32) -> u32 {
    pages_to_sample(space, member).unwrap_or(0) as u32
}

#[inline(always)]
fn pages_to_sample(space: u64, member: u32) -> Option<u64> {
    if member == MM_SWAPENTS {
        return None;
    }
    let key = space.wrapping_add((member * setting!(offsets.resident_stride)).into());
    let counter = COUNTERS.get_ptr_mut(&key);
    let pages: i64 = read(key, setting!(offsets.mm_resident))?;
    // SAFETY: threads of one process can race for it, which at worst counts a batch twice.
    let Some(counter) = counter.and_then(|counter| unsafe { counter.as_mut() }) else {
        let phase = (random(scratch(MEMORY)?, now()) >> (32 - PHASE_BITS)).into();
        COUNTERS.insert(&key, &Counter { pages, phase }, 0).ok();
        return None;
    };
    let growth = pages.wrapping_sub(counter.pages);
    if growth != 0 {
        counter.pages = pages;
    }
    // fork, exec and the kernel's threads change the counters of others.
    if growth <= 0 || Task::current().address_space()? != space {
        return None;
    }

    let (scratch, time) = (scratch(MEMORY)?, now());
    let least = Pace::at(time)?.distance(scratch, LEAST_DISTANCE);
    // Samples must not fall into step with the program, nor lie closer than the bound allows.
    let distance = least + u64::from(random(scratch, time)) % (least / 4 + 1);
    let phase = counter.phase + ((growth as u64) << PHASE_BITS) / distance.max(1);
    counter.phase = phase & ((1 << PHASE_BITS) - 1);
    Some((phase >> PHASE_BITS) * distance)
}
