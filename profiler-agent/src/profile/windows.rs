//! Divides time into consecutive windows.

use super::Window;
use crate::clock::{MILLISECOND, WallClock};
use crate::limits::Effort;
use std::collections::VecDeque;

#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub start: u64,
    pub epoch_offset: i64,
    /// With none, all samples make one window.
    pub interval: Option<u64>,
    pub end: u64,
    pub frequency: u32,
    /// A window that takes more ends early.
    pub max_bytes: usize,
}

/// The windows that can still get samples, oldest first. There is always one.
pub struct Windows {
    open: VecDeque<Window>,
    schedule: Schedule,
    effort: Effort,
    /// No sample is from after this time.
    latest: u64,
}

impl Windows {
    pub fn new(schedule: Schedule) -> Self {
        let effort = Effort { frequency: schedule.frequency, lines: true };
        let mut windows = Self { open: VecDeque::new(), schedule, effort, latest: schedule.start };
        windows.begin(schedule.start);
        windows
    }

    fn begin(&mut self, start: u64) {
        // The last window stays open until sampling has really stopped.
        let end = start.saturating_add(self.schedule.interval.unwrap_or(u64::MAX));
        let end = if end < self.schedule.end { end } else { u64::MAX };
        let frames = self.open.back().map_or(0, |last| last.frames.len());
        let window = Window::new(start..end, self.effort, self.schedule.epoch_offset);
        self.open.push_back_mut(window).frames.reserve(frames);
    }

    pub fn at(&mut self, time: u64) -> &mut Window {
        self.latest = self.latest.max(time);
        while let Some(end) = self.open.back().map(|last| last.end).filter(|end| *end <= time) {
            self.begin(end);
        }
        let index = self.open.partition_point(|window| window.end <= time);
        &mut self.open[index]
    }

    /// Ends the newest window, and leaves the rest of its time to another.
    fn split(&mut self) {
        if self.schedule.interval.is_none() {
            return;
        }
        let start = self.latest + 1;
        let end = std::mem::replace(&mut self.at(self.latest).end, start);
        if start < end {
            self.open.push_back(Window::new(start..end, self.effort, self.schedule.epoch_offset));
        }
    }

    /// A window has one frequency, so that its samples add up to the right CPU time.
    pub fn change_effort(&mut self, effort: Effort, now: u64) {
        self.at(now);
        self.effort = effort;
        self.split();
    }

    pub fn split_at(&mut self, now: u64) {
        self.change_effort(self.effort, now);
    }

    /// Windows join exactly, unless the wall clock has been set or the host has slept.
    pub fn follow_wall_clock(&mut self, WallClock { since, epoch_offset }: WallClock) {
        if epoch_offset.abs_diff(self.schedule.epoch_offset) > MILLISECOND {
            self.at(since);
            self.schedule.epoch_offset = epoch_offset;
            for window in self.open.iter_mut().filter(|window| window.end > since) {
                window.epoch_offsets.push((since + 1, epoch_offset));
            }
            self.split();
        }
    }

    pub fn effort(&self) -> Effort {
        self.effort
    }

    pub fn iter(&self) -> impl Iterator<Item = &Window> {
        self.open.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Window> {
        self.open.iter_mut()
    }

    pub fn next_end(&self) -> u64 {
        self.open[0].end
    }

    /// Takes the oldest window, if all its samples are from before this time and it is ready.
    pub fn close(
        &mut self,
        settled: u64,
        is_ready: impl FnOnce(&Window) -> bool,
    ) -> Option<Window> {
        self.at(settled);
        if self.at(self.latest).bytes() > self.schedule.max_bytes {
            self.split();
        }
        self.open.pop_front_if(|window| window.end <= settled && is_ready(window))
    }

    /// Takes all windows, and ends the last one now.
    pub fn close_all(mut self, now: u64) -> impl Iterator<Item = Window> {
        // The program of a tracepoint may still have been running.
        let now = now.max(self.latest);
        self.at(now).end = now + 1;
        self.open.into_iter().filter(move |window| window.start <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::SECOND;

    #[test]
    fn a_clock_step_that_is_told_late_counts_from_when_it_happened() {
        for interval in [None, Some(40), Some(1000)] {
            let schedule = Schedule { interval, end: u64::MAX, ..Schedule::default() };
            let mut windows = Windows::new(schedule);
            windows.at(90);
            windows.follow_wall_clock(WallClock { since: 50, epoch_offset: SECOND as i64 });
            let times = [50, 51, 90, 200].map(|time| windows.at(time).unix_time(time));
            assert_eq!(times, [50, SECOND + 51, SECOND + 90, SECOND + 200]);
        }
    }
}
