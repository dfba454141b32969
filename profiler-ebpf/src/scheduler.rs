//! What the scheduler knows of a task. It tells how long a woken task was queued, which spares a program
//! at each wake-up.

use crate::maps::{now, setting};
use crate::task::{Task, read};
use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use profiler_common::wait::Accounts;

/// 0 if the kernel has no such field.
macro_rules! field {
    ($base:expr, $offset:ident) => {
        match setting!(offsets.$offset) {
            0 => 0,
            offset => read($base, offset).unwrap_or(0),
        }
    };
}

/// For so many nanoseconds, the scheduler's clock stands in for the samples'.
pub const EXTRAPOLATED: u64 = 100_000;

/// What each switch wants to know of the running task's queue.
pub struct Glance {
    /// Whether its cgroup, or one above, has used up its CPU quota.
    pub is_throttled: bool,
    /// 0 if it would take a call.
    clock: u64,
}

/// The scheduler's clock and the samples', when both were last read on a CPU.
pub struct Clocks([u64; 2]);

impl Glance {
    /// The time, give or take `EXTRAPOLATED`. To read it is a fifth of what a switch costs.
    #[inline(always)]
    pub fn rough_time(&self, Clocks([clock, time]): &mut Clocks) -> u64 {
        let passed = self.clock.wrapping_sub(*clock);
        if (1..EXTRAPOLATED).contains(&passed) {
            return *time + passed;
        }
        (*clock, *time) = (self.clock, now());
        *time
    }
}

/// A field of a structure whose type the verifier knows.
#[inline(always)]
fn load<T>(base: u64, offset: u32) -> T {
    // SAFETY: the verifier holds the offset against that type, a load that faults gives 0, and every
    // `T` here is a number.
    unsafe { (base.wrapping_add(offset.into()) as *const T).read_volatile() }
}

impl Task {
    /// For the running task. One that is not runnable does not count as throttled.
    #[inline(always)]
    pub fn glance(self, is_runnable: bool) -> Glance {
        if setting!(has_typed_queue) == 0 {
            let count = || field!(field!(self.0, task_queue), queue_throttled);
            return Glance { is_throttled: is_runnable && 0u32 != count(), clock: 0 };
        }
        // SAFETY: the helper has no preconditions.
        let task = unsafe { bpf_get_current_task_btf() } as u64;
        let queue = load(task, setting!(offsets.task_queue));
        let count: u32 = match setting!(offsets.queue_throttled) {
            0 => 0,
            offset => load(queue, offset),
        };
        let clock = load(load(queue, setting!(offsets.queue_of_cpu)), setting!(offsets.cpu_clock));
        Glance { is_throttled: is_runnable && count != 0, clock }
    }

    #[inline(always)]
    pub fn accounts(self) -> Accounts {
        let (queued, queue) = (field!(self.0, task_time_queued), field!(self.0, task_queue));
        Accounts { queued, queue, throttled: field!(queue, queue_time_throttled) }
    }

    /// For a task that is about to run, how long it has been in this queue.
    #[inline(always)]
    pub fn time_in(self, queue: u64) -> u64 {
        let since: u64 = field!(self.0, task_queued_at);
        let clock: u64 = field!(field!(queue, queue_of_cpu), cpu_clock);
        if since == 0 { 0 } else { clock.saturating_sub(since) }
    }
}
