//! Times are nanoseconds of `CLOCK_MONOTONIC`, the clock of samples and side-band records.

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use std::os::fd::OwnedFd;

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
    lead_of(ClockId::Realtime)
}

/// Grows by the length of each suspend.
pub fn time_suspended() -> i64 {
    lead_of(ClockId::Boottime)
}

fn lead_of(clock: ClockId) -> i64 {
    // The thread may be preempted between two readings, so the closest pair counts.
    let pair = |_| {
        let (before, other, after) = (now(), read(clock), now());
        (after - before, other - before as i64)
    };
    (0..3).map(pair).min().map_or(0, |(_, lead)| lead)
}

pub fn period(frequency: u32) -> u64 {
    SECOND / u64::from(frequency)
}

/// When the host started, in nanoseconds since 1970.
pub fn boot_time() -> i64 {
    read(ClockId::Realtime) - read(ClockId::Boottime)
}

/// A descriptor that signals, by an edge, when the wall clock is set or the host wakes up.
pub fn watch_wall_clock() -> rustix::io::Result<OwnedFd> {
    let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC)?;
    let never = Timespec { tv_sec: i64::MAX, tv_nsec: 0 };
    let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
    timerfd_settime(&timer, flags, &Itimerspec { it_interval: <_>::default(), it_value: never })?;
    Ok(timer)
}
