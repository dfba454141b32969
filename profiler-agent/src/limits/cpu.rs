//! Keeps the agent's CPU time under its limit: lines go first, and then the frequency.

use crate::clock::SECOND;
use crate::profile::Schedule;
use std::fmt;

/// So long a stretch of the limit can be saved up, for the first names and for bursts.
const SAVINGS: f64 = 20.0 * SECOND as f64;
/// Changes aim at this share of the limit.
const AIM: f64 = 0.7;

#[derive(Clone, Copy, PartialEq)]
pub struct CpuLimit {
    /// Of all the host's CPUs.
    pub percent: f64,
    pub may_lower_frequency: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effort {
    pub frequency: u32,
    /// Whether new addresses get files, lines and inlined calls.
    pub lines: bool,
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines = if self.lines { "with" } else { "without" };
        write!(f, "sampling at {} Hz, {lines} lines for new code", self.frequency)
    }
}

pub struct Governor {
    limit: CpuLimit,
    /// The limit, in CPUs.
    allowed: f64,
    full_frequency: u32,
    effort: Effort,
    /// In nanoseconds of CPU time.
    saved: f64,
    step: u64,
    /// The time of the last review, and the CPU time used until then.
    last: (u64, u64),
}

impl Governor {
    /// Names and export cost once a window, so a review looks at about one. What has been `used` to load
    /// the program does not count, as nothing that is shed would make it less.
    pub fn new(limit: CpuLimit, cpus: usize, schedule: &Schedule, used: u64) -> Self {
        let Schedule { start, interval, frequency, .. } = *schedule;
        let allowed = limit.percent / 100.0 * cpus as f64;
        Self {
            limit,
            allowed,
            full_frequency: frequency,
            effort: Effort { frequency, lines: true },
            saved: allowed * SAVINGS,
            step: interval.unwrap_or(0).clamp(SECOND, 30 * SECOND),
            last: (start, used),
        }
    }

    pub fn effort(&self) -> Effort {
        self.effort
    }

    /// Starts afresh if either setting has changed.
    pub fn retune(&mut self, limit: CpuLimit, frequency: u32) {
        if (limit, frequency) != (self.limit, self.full_frequency) {
            self.allowed *= limit.percent / self.limit.percent;
            (self.limit, self.full_frequency, self.saved) =
                (limit, frequency, self.allowed * SAVINGS);
            self.effort = Effort { frequency, lines: true };
        }
    }

    /// Returns the new effort, if it changes. `used` tells the CPU time since the agent started.
    pub fn review(&mut self, now: u64, used: impl FnOnce() -> u64) -> Option<Effort> {
        let elapsed = now.checked_sub(self.last.0).filter(|elapsed| *elapsed >= self.step)?;
        let used = used().max(self.last.1);
        let (earned, spent) = (self.allowed * elapsed as f64, (used - self.last.1) as f64);
        self.last = (now, used);
        self.saved = (self.saved + earned - spent).clamp(0.0, self.allowed * SAVINGS);

        let (load, old) = (spent / earned, self.effort);
        let taken = format_args!("{:.2}% of the host's CPU", load * self.limit.percent);
        let percent = self.limit.percent;
        if self.saved == 0.0 && load > 1.0 {
            self.effort = self.less(load);
            if self.effort != old {
                log::warn!("took {taken}, above the limit of {percent}%: {}", self.effort);
            }
        } else if self.saved >= self.allowed * SAVINGS / 4.0 && load < AIM / 2.0 {
            self.effort = self.more(load);
            if self.effort != old {
                log::info!("took {taken}, well below the limit of {percent}%: {}", self.effort);
            }
        }
        (self.effort != old).then_some(self.effort)
    }

    fn less(&self, load: f64) -> Effort {
        let lowers = !self.effort.lines && self.limit.may_lower_frequency;
        let frequency = if lowers { self.frequency_for(load) } else { self.effort.frequency };
        Effort { frequency, lines: false }
    }

    fn more(&self, load: f64) -> Effort {
        let lines = self.effort.frequency == self.full_frequency;
        Effort { frequency: self.frequency_for(load), lines }
    }

    /// A prime, which does not fall into step with the timers of programs.
    fn frequency_for(&self, load: f64) -> u32 {
        let wanted = (f64::from(self.effort.frequency) * AIM / load) as u32;
        if wanted >= self.full_frequency {
            return self.full_frequency;
        }
        prime_up_to(wanted)
    }
}

/// The largest, or 1 if there is none.
pub fn prime_up_to(limit: u32) -> u32 {
    (2..=limit).rfind(|n| (2..=n.isqrt()).all(|divisor| n % divisor != 0)).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The efforts in turn, when a sample costs so many microseconds, for a minute each.
    fn efforts(may_lower_frequency: bool, costs: &[u64]) -> Vec<(u32, bool)> {
        let limit = CpuLimit { percent: 1.0, may_lower_frequency };
        let (mut now, mut used) = (0, SECOND);
        let schedule = Schedule { frequency: 99, ..<_>::default() };
        let mut governor = Governor::new(limit, 1, &schedule, used);
        let seconds = costs.iter().flat_map(|cost| [cost; 60]);
        let changes = seconds.filter_map(|cost| {
            now += SECOND;
            used += u64::from(governor.effort.frequency) * cost * 1000;
            governor.review(now, || used)
        });
        changes.map(|effort| (effort.frequency, effort.lines)).collect()
    }

    #[test]
    fn lines_go_first_and_return_last() {
        assert_eq!(efforts(true, &[90]), []);
        assert_eq!(efforts(true, &[400, 10]), [(99, false), (17, false), (99, false), (99, true)]);
        assert_eq!(efforts(false, &[400, 10]), [(99, false), (99, true)]);
        assert_eq!(efforts(true, &[50_000]), [(99, false), (1, false)]);
    }
}
