//! Bounds the samples that tracepoints take on a CPU. Each sample adds to a debt that time pays off, and
//! the distance between samples grows with the square of the debt. It also grows as the ring fills, or
//! the stack copies of one burst would leave no room for anyone else's.

use crate::maps::{ORDERS, Scratch, ring_size, ring_used};
use profiler_common::wait::ONCE;

/// So many samples are paid off in a period of the clock.
const SAMPLES_A_PERIOD: u64 = 4;
/// With a debt of so many samples, the distance has doubled.
const BURST: u64 = 64;
const MAX_DEBT: u64 = 1 << 16;

pub struct Pace {
    /// Of the clock, in nanoseconds.
    pub period: u64,
    now: u64,
}

impl Pace {
    #[inline(always)]
    pub fn at(now: u64) -> Option<Self> {
        Some(Self { period: ORDERS.get(0)?.period, now })
    }

    #[inline(always)]
    pub fn distance(&self, scratch: &Scratch, least: u64) -> u64 {
        // At a quarter, the agent is woken.
        let eighths = (ring_used() * 8).checked_div(ring_size()).unwrap_or(0);
        let least = least << eighths.min(8).saturating_sub(1);
        let owed = scratch.paid_at.saturating_sub(self.now) * SAMPLES_A_PERIOD;
        if owed < self.period {
            return least;
        }
        let debt = owed.checked_div(self.period).unwrap_or(0).min(MAX_DEBT);
        least * (BURST * BURST + debt * debt) / (BURST * BURST)
    }

    #[inline(always)]
    pub fn charge(&self, scratch: &mut Scratch) {
        scratch.paid_at = scratch.paid_at.max(self.now) + self.period / SAMPLES_A_PERIOD;
    }
}

/// Cheaper than the kernel's helper, and stirred by the time.
#[inline(always)]
pub fn random(scratch: &mut Scratch, now: u64) -> u32 {
    scratch.dice = (scratch.dice.rotate_left(32) ^ now).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (scratch.dice >> 32) as u32
}

/// With a probability of about `part / whole`, the exact inverse of that as a weight. Else 0.
#[inline(always)]
pub fn draw(random: u32, part: u64, whole: u64) -> u32 {
    // Most draws of a busy thread fail by far, and need no division.
    if u64::from(random >> 16) * whole > part << 17 {
        return 0;
    }
    let once = u64::from(ONCE);
    let weight = (whole * once / part.max(1)).max(once).min(u32::MAX.into());
    if u64::from(random) * weight < once << 32 { weight as u32 } else { 0 }
}
