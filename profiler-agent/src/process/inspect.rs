//! Looks at a sampled process. Its files and even its `/proc` entries can hang, so this runs on
//! expendable threads.

use super::cgroup::Cgroup;
use super::identity::{Identity, identify};
use super::snapshot::Snapshot;
use crate::binary::{Backing, Reacher};
use crate::runtime::{Job, Report};
use crate::symbolize::{Jit, PerfMapPlace};
use crate::telemetry::{Look, Sight};
use std::sync::Arc;

/// What is wanted of a process.
pub struct Inspection {
    pub image: u64,
    /// A thread of the process, the process, and its ancestors.
    pub tasks: Vec<u32>,
    pub snapshot: bool,
    /// With its cgroup.
    pub identity: Option<Arc<Cgroup>>,
    pub files: Vec<Arc<Backing>>,
    pub jit: Option<Arc<Jit>>,
    pub runtime: Option<Job>,
    pub look: Option<Look>,
}

impl Inspection {
    /// An identity or names can wait for the next turn.
    pub fn is_urgent(&self) -> bool {
        self.snapshot
            || !self.files.is_empty()
            || self.runtime.as_ref().is_some_and(Job::is_urgent)
            || self.look.as_ref().is_some_and(Look::is_urgent)
    }
}

pub struct Findings {
    pub pid: u32,
    pub image: u64,
    /// `Some(None)` if the process was gone.
    pub snapshot: Option<Option<Snapshot>>,
    pub identity: Option<Identity>,
    pub runtime: Option<Report>,
    pub sight: Option<Sight>,
}

#[derive(Default)]
pub struct Inspector {
    pub reacher: Reacher,
}

impl Inspector {
    /// Reports what `/proc` tells before it turns to the files, whose backings take their answers.
    pub fn inspect(&self, job: Inspection, report: impl FnOnce(Findings)) {
        let [tid, pid, ..] = job.tasks[..] else { return };
        let identity = job.identity.map(|cgroup| identify(&job.tasks, &cgroup));
        let snapshot = job.snapshot.then(|| Snapshot::read(pid, tid));
        let runtime = job.runtime.map(|job| job.run(pid, tid));
        let sight = job.look.map(|look| look.take(pid, tid));
        report(Findings { pid, image: job.image, snapshot, identity, runtime, sight });
        if let Some(jit) = job.jit
            && let Some(root) = self.reacher.root_of(tid).or_else(|| self.reacher.root_of(pid))
            && let Some(place) = PerfMapPlace::of(pid, root)
        {
            jit.perf_map.get_or_init(|| place);
        }
        for backing in job.files.iter().filter(|backing| backing.opened.get().is_none()) {
            self.reacher.reach(backing, &job.tasks);
        }
    }
}
