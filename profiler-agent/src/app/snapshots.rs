//! Starts, aims and ends the one snapshot that is taken at a time.

use crate::clock::{self, MILLISECOND};
use crate::engine::Engine;
use crate::sampler::Sampler;
use crate::snapshot::{Order, Target};
use profiler_common::settings::SnapshotTarget;

/// How soon a cgroup that joins the container is sampled too.
const AIM_EVERY: u64 = 100 * MILLISECOND;

/// The target and the end of the one that is being taken.
#[derive(Default)]
pub struct Snapshots(Option<(Target, u64)>);

impl Snapshots {
    pub fn start(&mut self, order: Order, sampler: &mut Sampler, engine: &mut Engine) {
        self.steer(sampler, engine);
        if self.0.is_some() {
            return;
        }
        let Order { target, frequency, end, started } = order;
        let outcome = sampler.cpus.start_snapshot(frequency);
        if outcome.is_ok() {
            log::info!("taking a snapshot at {frequency} Hz");
            engine.snapshot_trace = if let Target::Trace(id) = target { Some(id) } else { None };
            self.0 = Some((target, end));
            self.steer(sampler, engine);
        }
        started.send(outcome).ok();
    }

    /// Returns when to call it again.
    pub fn steer(&mut self, sampler: &mut Sampler, engine: &Engine) -> u64 {
        let (now, mut aim) = (clock::now(), SnapshotTarget::default());
        if self.0.take_if(|(_, end)| *end <= now).is_some() {
            sampler.cpus.end_snapshot();
        }
        match self.0.as_ref().map(|(target, _)| target) {
            Some(Target::Process(pid)) => aim.pid = (*pid).into(),
            Some(Target::Trace(id)) => aim.trace = bytemuck::cast(*id),
            Some(Target::Container(name)) => {
                let keys = engine.cgroups_of_container(name);
                aim.cgroups.iter_mut().zip(keys).for_each(|(place, key)| *place = key);
            }
            None => {}
        }
        sampler.order(|orders| orders.snapshot = aim);
        self.0.as_ref().map_or(u64::MAX, |(_, end)| (now + AIM_EVERY).min(*end))
    }
}
