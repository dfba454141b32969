//! Times are nanoseconds of `CLOCK_MONOTONIC`, the clock of samples and side-band records.

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use std::io;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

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

/// The wall clock's lead from a time on.
#[derive(Clone, Copy)]
pub struct WallClock {
    pub since: u64,
    pub epoch_offset: i64,
}

/// Reports now, and whenever the wall clock is set or the host wakes up. The kernel does not tell when
/// that was, so this must run on a thread that is seldom busy.
pub fn watch_wall_clock(
    report: impl Fn(WallClock) + Send,
) -> io::Result<impl Future<Output = ()> + Send> {
    let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC)?;
    let never = Timespec { tv_sec: i64::MAX, tv_nsec: 0 };
    let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
    timerfd_settime(&timer, flags, &Itimerspec { it_interval: <_>::default(), it_value: never })?;
    // SAFETY: it owns the descriptor, which so stays open and the same.
    let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
    Ok(async move {
        loop {
            report(WallClock { epoch_offset: epoch_offset(), since: now() });
            let Ok(mut step) = timer.readable().await else { return };
            step.clear_ready();
        }
    })
}
