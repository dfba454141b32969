//! Times are nanoseconds of `CLOCK_MONOTONIC`, the clock of samples and side-band records.

use rustix::time::{ClockId, clock_gettime};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND as i64 + time.tv_nsec
}

pub fn now() -> u64 {
    read(ClockId::Monotonic) as u64
}

/// What to add to a time to get nanoseconds since 1970.
pub fn epoch_offset() -> i64 {
    // The thread may be preempted between two readings, so the closest pair counts.
    let pair = |_| {
        let (before, wall, after) = (now(), read(ClockId::Realtime), now());
        (after - before, wall - before as i64)
    };
    (0..3).map(pair).min().map_or(0, |(_, offset)| offset)
}

pub fn period(frequency: u32) -> u64 {
    SECOND / u64::from(frequency)
}

/// When the host started, in nanoseconds since 1970.
pub fn boot_time() -> i64 {
    read(ClockId::Realtime) - read(ClockId::Boottime)
}
