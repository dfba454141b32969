//! What the scheduler knows of a task. It tells how long a woken task was queued, which spares a program
//! at each wake-up.

use crate::maps::setting;
use crate::task::{Task, read};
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

impl Task {
    /// Whether its cgroup, or one above, has used up its CPU quota.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        let count: u32 = field!(field!(self.0, task_queue), queue_throttled);
        count != 0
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
