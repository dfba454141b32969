//! The time that a thread spends off the CPU.
//!
//! A wait's stack is taken when it begins, with a probability that follows from how often the thread has
//! lately stopped at the same place. Up to a limit, such a wait counts as many times as makes up for those
//! that were passed over. The rare wait that outlasts its limit counts once from there on, with or without
//! a stack: it would otherwise be missed, or count thousands of times.

use bytemuck::{Pod, Zeroable};

/// Weights have eight fractional bits.
pub const ONCE: u32 = 1 << 8;
pub const THREAD_BUCKETS: u32 = 1 << 12;
pub const THREAD_WAYS: usize = 8;
/// The size of the table that holds how often threads stop at their places.
pub const PLACES: u32 = 1 << 16;

/// A part of the table of threads. A hash map would cost each switch several calls into the kernel, and
/// the agent two system calls for each thread.
#[repr(C)]
pub struct Bucket {
    /// Their addresses, or 0.
    pub tasks: [u64; THREAD_WAYS],
    pub entries: [Followed; THREAD_WAYS],
}

/// A thread's entry in the kernel.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Followed {
    pub wait: Wait,
    pub kernel_stack: u64,
    /// The low bits of when it last stopped, and the nanoseconds that tend to lie between its stops.
    pub stopped_at: u32,
    pub mean_gap: u32,
    pub when_sampled: Accounts,
}

/// What the scheduler has counted for a thread, in nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Accounts {
    /// Its time in run queues, without the present stay.
    pub queued: u64,
    /// The address of its cgroup's queue on its CPU, and how long that has been throttled.
    pub queue: u64,
    pub throttled: u64,
}

/// A thread's latest wait, and the record of one that has ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wait {
    pub kind: u32,
    pub tid: u32,
    /// The time of the thread's latest sample.
    pub sampled_at: u64,
    /// 0 while the thread runs.
    pub start: u64,
    /// From when it only lacked a CPU, or 0. For one that blocks, this is known at its end.
    pub woken: u64,
    /// The time until which `weight` holds, and from which `late_weight` does.
    pub limit: u64,
    pub end: u64,
    /// 0 if the latest sample is of an earlier wait.
    pub weight: u32,
    pub late_weight: u32,
    /// Whether it lacked the CPU as its cgroup had used up its quota.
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
