//! What processes tell about themselves and their threads: OpenTelemetry's process and thread contexts,
//! and Go's pprof labels.

mod published;
mod source;

pub use published::Published;
pub use source::Source;

use crate::clock::{MILLISECOND, SECOND};
use crate::runtime::Memory;
use profiler_common::context::Whereabouts;
use std::cell::LazyCell;
use std::sync::Arc;

/// The kernel does not tell when a process publishes its context. So the agent looks, at gaps that grow
/// from one of these: for a process that has a source, a new one, and one that is unlikely to change.
const FIRST_GAPS: [u64; 3] = [20 * MILLISECOND, SECOND, 16 * SECOND];
const GROWTH: u64 = 4;
/// For a context that has been found, and takes one read to check.
const LONGEST_GAP: u64 = 10 * SECOND;

/// What is known of one process.
#[derive(Default)]
pub struct Telemetry {
    pub published: Option<Arc<Published>>,
    pub whereabouts: Whereabouts,
    /// How many mappings the process had when none was a source.
    pub searched_mappings: usize,
    pub was_seen: bool,
    source: Option<Loaded>,
    /// 0 before the first look.
    looked_at: u64,
    gap: u64,
    is_looking: bool,
}

#[derive(Clone, Copy)]
pub struct Loaded {
    pub source: Source,
    pub bias: u64,
    pub has_musl: bool,
}

/// A look at a process, which can hang.
pub struct Look {
    known: Option<Arc<Published>>,
    source: Option<Loaded>,
}

pub struct Sight {
    published: Option<Arc<Published>>,
    whereabouts: Option<Whereabouts>,
}

impl Telemetry {
    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    pub fn is_silent(&self) -> bool {
        !self.has_source() && self.published.is_none()
    }

    /// Whether the process says that its threads have contexts, and no file so far tells where.
    pub fn lacks_source(&self) -> bool {
        !self.has_source() && self.published.as_ref().is_some_and(|own| own.has_thread_contexts)
    }

    pub fn set_source(&mut self, source: Loaded) {
        (self.source, self.looked_at, self.gap) = (Some(source), 0, FIRST_GAPS[0] / GROWTH);
    }

    /// The names of the attributes of spans.
    pub fn keys(&self) -> &[String] {
        self.published.as_ref().map_or(&[], |published| &published.keys)
    }

    pub fn look_again_soon(&mut self) {
        self.gap = self.gap.min(SECOND / 2);
    }

    /// If one is due. `began` is 0 for a process that is older than all that is known of it.
    pub fn look(
        &mut self,
        began: u64,
        now: u64,
        is_unlikely: impl FnOnce() -> bool,
    ) -> Option<Look> {
        if self.gap == 0 {
            let first = FIRST_GAPS[if began == 0 || is_unlikely() { 2 } else { 1 }];
            (self.looked_at, self.gap) = (began, if began == 0 { first / GROWTH } else { first });
        }
        if self.is_looking || self.looked_at != 0 && now < self.looked_at + self.gap {
            return None;
        }
        let longest = if self.published.is_some() { LONGEST_GAP } else { u64::MAX / 2 / GROWTH };
        (self.looked_at, self.gap, self.is_looking) = (now, longest.min(self.gap * GROWTH), true);
        let source = self.source.filter(|_| self.whereabouts.way == 0);
        Some(Look { known: self.published.clone(), source })
    }

    /// Returns whether the process describes itself differently now.
    pub fn learn(&mut self, Sight { published, whereabouts }: Sight) -> bool {
        (self.is_looking, self.was_seen) = (false, true);
        self.whereabouts = whereabouts.unwrap_or(self.whereabouts);
        let is_new = |new: &Arc<Published>| self.published.as_ref() != Some(new);
        let Some(new) = published.filter(is_new) else { return false };
        (self.published, self.gap) = (Some(new), self.gap.min(LONGEST_GAP));
        true
    }

    /// Roughly what it takes.
    pub fn bytes(&self) -> usize {
        self.published.as_ref().map_or(0, |published| published.bytes())
    }
}

impl Look {
    /// Whether samples go without their contexts until it is done.
    pub fn is_urgent(&self) -> bool {
        self.source.is_some()
    }

    pub fn take(self, pid: u32, tid: u32) -> Sight {
        let memory = LazyCell::new(|| Memory::open(tid).or_else(|_| Memory::open(pid)).ok());
        let read = |address| Published::read(memory.as_ref()?, address, self.known.as_ref());
        let known = self.known.as_ref().and_then(|known| read(known.address));
        Sight {
            published: known.or_else(|| read([tid, pid].into_iter().find_map(published::find)??)),
            whereabouts: self.source.and_then(|loaded| loaded.whereabouts(memory.as_ref()?)),
        }
    }
}
