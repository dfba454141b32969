//! The sampling thread: feeds the engine from the kernel, and passes on the windows that close.

use super::backlog;
use super::daemon::Supervisor;
use super::errands::{Errands, News};
use super::snapshots::Snapshots;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::engine::Engine;
use crate::limits::{Ceiling, Effort, Governor, Setback, usage};
use crate::memory;
use crate::profile::Window;
use crate::sampler::{self, Sampler};
use crate::status::{Fate, Ledger};
use std::io;
use std::sync::Arc;

/// How long the last samples may wait for their files.
const LAST_WAIT: u64 = 4 * SECOND;
/// A turn is due each second, and a reader gets three for an answer.
const STALL: u64 = 3 * SECOND;
/// By then the other threads have set themselves up too. Code is let go then, and each time that the
/// agent has grown `AGEING` times as old.
const START_UP: u64 = 2 * SECOND;
const AGEING: u64 = 12;
const LAST_RETRY: u64 = 10 * MILLISECOND;

pub struct Sampling {
    sampler: Sampler,
    errands: Errands,
    governor: Option<Governor>,
    windows: backlog::Sender,
    ledger: Arc<Ledger>,
    ceiling: Ceiling,
    last_turn: u64,
    snapshots: Snapshots,
}

impl Sampling {
    pub fn new(
        sampler: Sampler,
        errands: Errands,
        governor: Option<Governor>,
        windows: backlog::Sender,
        ledger: Arc<Ledger>,
    ) -> io::Result<Self> {
        sampler
            .cpus
            .wakers()
            .chain([sampler.waker()])
            .try_for_each(|fd| errands.watch(fd, false))?;
        sampler.chosen_processes().try_for_each(|process| errands.watch(process, true))?;
        ledger.update(|totals| {
            (totals.last_turn, totals.kernel_bytes) = (Some(clock::now()), sampler.sizes.bytes());
        });
        let (ceiling, last_turn) = (Ceiling::default(), clock::now());
        Ok(Self {
            sampler,
            errands,
            governor,
            windows,
            ledger,
            ceiling,
            last_turn,
            snapshots: Snapshots::default(),
        })
    }

    /// Runs until the planned end, until it is told to stop, or until all chosen processes have ended.
    pub fn run(mut self, mut engine: Engine, planned_end: u64) {
        let mut supervisor = self.governor.is_some().then(Supervisor::tell_ready);
        let (start, mut age_at_release) = (clock::now(), START_UP);
        self.look_at_waits(&mut engine, clock::now());
        while !self.errands.is_stopped() && clock::now() < planned_end {
            self.take_news(&mut engine);
            if let Err(error) = self.sampler.cpus.follow(|fd| self.errands.watch(fd, false)) {
                log::warn!("some CPUs go unsampled: {error:#}");
            }
            let horizon = self.turn(&mut engine);
            self.govern(&mut engine, horizon);
            supervisor.iter_mut().for_each(|supervisor| supervisor.feed_watchdog(horizon));
            while let Some(window) = engine.close_window(horizon) {
                self.pass_on(window, self.windows.is_full());
            }
            if start + age_at_release < horizon {
                age_at_release *= AGEING;
                memory::release_code();
            }
            let wake_at = self.snapshots.steer(&mut self.sampler, &engine).min(planned_end);
            let process_ended = self.errands.sleep(engine.next_turn().min(wake_at));
            if process_ended && !self.sampler.forget_ended_processes() {
                log::info!("all chosen processes have ended");
                break;
            }
        }

        drop(supervisor);
        let followed_until = clock::now();
        self.sampler.stop();
        self.look_at_waits(&mut engine, followed_until);
        self.ledger.update(|totals| totals.last_turn = None);
        let end = clock::now();
        loop {
            self.take_news(&mut engine);
            if self.turn(&mut engine) >= end + LAST_WAIT || !engine.is_waiting() {
                break;
            }
            self.errands.sleep(clock::now() + LAST_RETRY);
        }
        engine.finish(end).for_each(|window| self.pass_on(window, false));
    }

    /// Returns the time up to which all has been taken in.
    fn turn(&mut self, engine: &mut Engine) -> u64 {
        let now = clock::now();
        if engine.lacks_waits(now) {
            self.look_at_waits(engine, now);
        }
        let horizon = self.errands.turn(engine, |engine| self.sampler.drain(engine));
        self.sampler.name_kernel_frames(engine);
        if std::mem::replace(&mut self.last_turn, horizon) + STALL < horizon {
            Setback::Stalled.note();
        }
        horizon
    }

    fn look_at_waits(&self, engine: &mut Engine, now: u64) {
        if let Some(threads) = self.sampler.tracepoints.threads() {
            engine.waits.take_threads(now, threads);
        }
    }

    fn take_news(&mut self, engine: &mut Engine) {
        let News { pods, tuning, split, snapshot, clock_steps } = self.errands.take_news();
        for wall_clock in clock_steps {
            engine.windows().follow_wall_clock(wall_clock);
            self.sampler.cpus.suspect_suspend();
        }
        snapshot
            .into_iter()
            .for_each(|order| self.snapshots.start(order, &mut self.sampler, engine));
        pods.into_iter().for_each(|pods| engine.set_pods(pods));
        if let Some((tuning, governor)) = tuning.zip(self.governor.as_mut()) {
            engine.set_filter(tuning.filter);
            governor.retune(tuning.cpu_limit, tuning.frequency);
            log::info!("applied the new settings, and sampling at {} Hz", tuning.frequency);
        }
        if split {
            engine.windows().split_at(clock::now());
        }
    }

    fn govern(&mut self, engine: &mut Engine, now: u64) {
        let kernel_time = engine.kernel_time;
        let used = || usage::cpu_time() + kernel_time;
        if let Some(governor) = &mut self.governor {
            governor.review(now, used);
            let frequency =
                self.ceiling.lower(governor.effort().frequency, sampler::frequency_limit);
            let effort = Effort { frequency, ..governor.effort() };
            if effort != engine.windows().effort() {
                self.sampler.set_frequency(frequency);
                engine.windows().change_effort(effort, clock::now());
            }
        }
        let cpus = self.sampler.cpus.count();
        let effort = engine.windows().effort();
        let open_samples = engine.windows().iter().map(|window| window.counts.total()).sum();
        self.ledger.update(|totals| {
            (totals.open_samples, totals.cpus) = (open_samples, cpus);
            // With no CPU, the agent is as good as stalled.
            totals.last_turn = if cpus > 0 { Some(now) } else { totals.last_turn };
            (totals.effort, totals.kernel_time) = (effort, kernel_time);
        });
    }

    fn pass_on(&mut self, mut window: Window, no_room: bool) {
        window.counts.lost = self.sampler.take_lost();
        if window.counts.lost > 0 {
            log::warn!("{} samples were lost to a full ring", window.counts.lost);
        }
        if window.counts.unidentified > 0 {
            log::warn!("leaving out samples whose pod or executable a rule needs, and is unknown");
        }
        self.ledger.update(|totals| totals.take(&window.counts));
        if no_room {
            log::warn!("dropping windows: naming and export do not keep up");
            self.ledger.update(|totals| totals.settle(window.counts.total(), Fate::Backlog));
        } else {
            self.windows.send(window);
        }
    }
}
