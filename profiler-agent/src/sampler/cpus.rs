//! The clock events of all CPUs, and what their rings tell.

use super::host;
use super::perf_event::{PerfEvent, Role};
use super::side_band::SideBand;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::engine::Intake;
use crate::limits::Setback;
use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

/// It rises with each CPU that comes or goes, and with other devices.
const DEVICE_CHANGES: &str = "/sys/kernel/uevent_seqnum";
const CHECK_EVERY: u64 = SECOND / 2;

pub fn online() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))
}

/// What each CPU's event is made from.
pub struct Recipe {
    pub program: OwnedFd,
    pub role: Role,
    pub frequency: u32,
    pub skip_idle: bool,
    pub ring_size: usize,
}

impl Recipe {
    fn open(&self, cpu: u32) -> Result<PerfEvent> {
        let period = clock::period(self.frequency);
        self.finish(
            cpu,
            self.role,
            PerfEvent::open(cpu, self.role, period, self.skip_idle, self.ring_size),
        )
    }

    fn finish(&self, cpu: u32, role: Role, opened: io::Result<PerfEvent>) -> Result<PerfEvent> {
        let event = Setback::check(opened)
            .map_err(|error| anyhow!("{error}{}", host::why_no_event(&error)))
            .with_context(|| format!("cannot open a perf event on CPU {cpu}"))?;
        if role != Role::SideBand {
            event.attach(self.program.as_fd())?;
        }
        Ok(event)
    }
}

/// While it stays the same, so do the CPUs.
#[derive(Clone, Copy)]
struct Epoch {
    device_changes: [u8; 24],
    time_suspended: i64,
}

impl Epoch {
    fn now(device_changes: &File) -> Self {
        let mut epoch = Self { device_changes: [0; 24], time_suspended: clock::time_suspended() };
        device_changes.read_at(&mut epoch.device_changes, 0).ok();
        epoch
    }

    fn is_same(self, other: Self) -> bool {
        self.device_changes == other.device_changes
            && self.time_suspended.abs_diff(other.time_suspended) <= MILLISECOND
    }
}

pub struct Cpus {
    pub recipe: Recipe,
    events: BTreeMap<u32, PerfEvent>,
    snapshot: Vec<PerfEvent>,
    pub side_band: SideBand,
    records: Vec<u8>,
    device_changes: File,
    epoch: Epoch,
    checked_at: u64,
}

impl Cpus {
    pub fn open(recipe: Recipe) -> Result<Self> {
        let device_changes = File::open(DEVICE_CHANGES).context(DEVICE_CHANGES)?;
        let epoch = Epoch::now(&device_changes);
        let events = online()?.into_iter().map(|cpu| Ok((cpu, recipe.open(cpu)?)));
        let events = events.collect::<Result<_>>()?;
        let (snapshot, side_band, records, checked_at) = Default::default();
        Ok(Self { recipe, events, snapshot, side_band, records, device_changes, epoch, checked_at })
    }

    /// A CPU that goes offline, as all but one do in a suspend, ends its event for good. This gives
    /// each CPU that is online a live one, and `watch` its waker. After a failure, it tries again.
    pub fn follow(&mut self, watch: impl Fn(BorrowedFd) -> io::Result<()>) -> Result<()> {
        let now = clock::now();
        if now < self.checked_at + CHECK_EVERY {
            return Ok(());
        }
        self.checked_at = now;
        let epoch = Epoch::now(&self.device_changes);
        if epoch.is_same(self.epoch) {
            return Ok(());
        }
        self.read_rings();
        self.events.retain(|_, event| event.is_alive());
        let mut outcome = Ok(());
        for cpu in online()? {
            if !self.events.contains_key(&cpu) {
                outcome = outcome.and(self.add(cpu, &watch));
            }
        }
        outcome.inspect(|()| self.epoch = epoch)
    }

    /// Has the next [`Self::follow`] look, however recent the last one was.
    pub fn suspect_suspend(&mut self) {
        self.checked_at = 0;
    }

    fn add(&mut self, cpu: u32, watch: impl Fn(BorrowedFd) -> io::Result<()>) -> Result<()> {
        let event = self.recipe.open(cpu)?;
        watch(event.as_fd())?;
        event.set_enabled(true)?;
        self.events.insert(cpu, event);
        // Nothing has told what processes did there since it came.
        self.side_band.note_loss();
        Setback::CpuAdded.note();
        log::debug!("CPU {cpu} is online, and sampled");
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.events.len()
    }

    pub fn start(&self) -> Result<()> {
        let started = self.events.values().try_for_each(|event| event.set_enabled(true));
        started.context("cannot start sampling")
    }

    /// Takes no further samples. Those in the ring can still be drained.
    pub fn stop(&mut self) {
        self.end_snapshot();
        for event in self.events.values() {
            event.set_enabled(false).ok();
        }
    }

    /// Starts a second clock on each CPU.
    pub fn start_snapshot(&mut self, frequency: u32) -> Result<()> {
        let start = |cpu: &u32| {
            let opened = PerfEvent::open(*cpu, Role::Snapshot, clock::period(frequency), true, 0);
            let event = self.recipe.finish(*cpu, Role::Snapshot, opened)?;
            event.set_enabled(true)?;
            Ok(event)
        };
        self.snapshot = self.events.keys().map(start).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn end_snapshot(&mut self) {
        self.snapshot.clear();
    }

    pub(super) fn set_frequency(&mut self, frequency: u32) {
        if std::mem::replace(&mut self.recipe.frequency, frequency) != frequency {
            for event in self.events.values() {
                // It only fails for a period that no frequency gives.
                event.set_period(clock::period(frequency)).ok();
            }
        }
    }

    /// One for each CPU. They signal, by an edge, that it is time to drain.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.events.values().map(AsFd::as_fd)
    }

    pub(super) fn drain(&mut self, to: &mut impl Intake) {
        self.read_rings();
        to.take_events(clock::now(), self.side_band.events.drain(..));
    }

    fn read_rings(&mut self) {
        for event in self.events.values() {
            let whole = event.drain(&mut self.records);
            self.side_band.decode(&self.records);
            if !whole {
                self.side_band.note_loss();
                Setback::SideBandLost.note();
            }
        }
    }
}
