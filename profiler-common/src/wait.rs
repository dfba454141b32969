//! The time that a thread spends off the CPU.
//!
//! A wait's stack is taken when it begins, with a probability that follows from how often the thread has
//! lately stopped at the same place. Up to a limit, such a wait counts as many times as makes up for those
//! that were passed over. The rare wait that outlasts its limit counts once from there on, with or without
//! a stack: it would otherwise be missed, or count thousands of times.

use bytemuck::{Pod, Zeroable};

/// Weights have eight fractional bits.
pub const ONCE: u32 = 1 << 8;
/// The most threads whose waits are followed.
pub const MAX_THREADS: u32 = 1 << 14;
/// The size of the table that holds how often threads stop at their places.
pub const PLACES: u32 = 1 << 16;

/// A thread's entry in the kernel, and the record of a wait that has ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wait {
    pub kind: u32,
    pub tid: u32,
    /// The time of the thread's latest sample.
    pub sampled_at: u64,
    /// 0 while the thread runs.
    pub start: u64,
    /// From when it only lacked a CPU, or 0.
    pub woken: u64,
    /// The time until which `weight` holds, and from which `late_weight` does.
    pub limit: u64,
    pub end: u64,
    /// 0 if the latest sample is of an earlier wait.
    pub weight: u32,
    pub late_weight: u32,
    /// Whether its cgroup had used up its quota when it was woken.
    pub is_throttled: u32,
    pub padding: u32,
}

impl Wait {
    /// The nanoseconds that its part between two times stands for.
    pub fn value(&self, from: u64, to: u64) -> u64 {
        let (from, to) = (from.max(self.start), to.min(self.end));
        let parts = [
            (to.min(self.limit).saturating_sub(from), self.weight),
            (to.saturating_sub(from.max(self.limit)), self.late_weight),
        ];
        let weighed = parts.map(|(length, weight)| u128::from(length) * u128::from(weight));
        ((weighed[0] + weighed[1]) / u128::from(ONCE)) as u64
    }
}
