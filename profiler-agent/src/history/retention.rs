//! Keeps a store within its time and its memory. Old samples lose their exact time, and rare ones
//! the ends of their stacks, before any is dropped.

use super::slice::{Slice, Stretch};
use super::store::{Detail, Store};
use std::collections::BTreeMap;
use std::time::Duration;

/// The lengths of slices, in milliseconds. Each divides the next.
pub const STEPS: [u64; 9] =
    [1000, 2000, 10_000, 30_000, MINUTE, 5 * MINUTE, HOUR / 2, HOUR, 4 * HOUR];
const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
/// With fewer nodes, a flame graph says too little to be worth its samples.
const FEWEST_NODES: usize = 1000;

/// What is given up to make the slices fit, before any more stacks are.
#[derive(Clone, Copy)]
struct Stage {
    /// A slice may be as long as its age divided by this.
    fineness: u64,
    /// For so many nodes that are kept, one source keeps its PID.
    nodes_a_pid: usize,
}

const STAGES: [Stage; 5] = [
    Stage { fineness: u64::MAX, nodes_a_pid: 16 },
    Stage { fineness: 120, nodes_a_pid: 16 },
    Stage { fineness: 40, nodes_a_pid: 16 },
    Stage { fineness: 15, nodes_a_pid: 64 },
    Stage { fineness: 4, nodes_a_pid: 256 },
];

pub struct Retention {
    /// In milliseconds.
    length: u64,
    max_nodes: usize,
    max_name_bytes: usize,
    max_slice_bytes: usize,
    /// Of the last rebuild: its stage, how many nodes it could keep, and what the store took then.
    stage: usize,
    kept_nodes: usize,
    tidy_bytes: usize,
}

impl Retention {
    /// The store gets two thirds of the bytes. The rest is for rebuilding it, and for queries.
    pub fn new(length: Duration, bytes: usize) -> Self {
        Self {
            length: length.as_millis() as u64,
            max_nodes: bytes / 90,
            max_name_bytes: bytes / 8,
            max_slice_bytes: bytes / 3,
            stage: 0,
            kept_nodes: bytes,
            tidy_bytes: 0,
        }
    }

    pub fn add(&mut self, store: &mut Store, window: Store) {
        // These are there if the wall clock has been set back.
        store.slices.retain(|slice| slice.stretch.start < window.span.end);
        store.absorb(window, Detail::of_nodes(self.max_nodes / 3));
        let expired = drop_before(store, store.span.end.saturating_sub(self.length));
        if self.fill(store) >= 100 || expired && store.bytes() > self.tidy_bytes * 3 / 2 {
            self.rebuild(store);
        }
    }

    /// In percent of what the slices may take.
    fn slice_fill(&self, store: &Store) -> usize {
        store.slice_bytes() * 100 / self.max_slice_bytes
    }

    /// Of the part that is fullest.
    fn fill(&self, store: &Store) -> usize {
        let nodes = store.tree.nodes().len() * 100 / self.max_nodes;
        nodes.max(store.name_bytes() * 100 / self.max_name_bytes).max(self.slice_fill(store))
    }

    /// Leaves room for a while. Queries wait meanwhile, so it starts from what sufficed last time.
    fn rebuild(&mut self, store: &mut Store) {
        const FILL: usize = 90;
        match self.slice_fill(store) {
            ..50 => self.stage = self.stage.saturating_sub(1),
            100.. => self.stage = self.stage.max(1),
            _ => {}
        }
        let mut nodes = (self.kept_nodes + self.kept_nodes / 16).min(self.max_nodes * 2 / 5);
        loop {
            let Stage { fineness, nodes_a_pid } = STAGES[self.stage];
            coarsen(store, fineness);
            *store = std::mem::take(store).thinned(Detail { nodes, pids: nodes / nodes_a_pid });
            if self.fill(store) <= FILL || store.slices.is_empty() {
                (self.kept_nodes, self.tidy_bytes) = (nodes, store.bytes());
                return;
            }
            if self.slice_fill(store) > FILL && self.stage + 1 < STAGES.len() {
                self.stage += 1;
                continue;
            }
            nodes = nodes.min(store.tree.nodes().len()) * 3 / 4;
            if nodes < FEWEST_NODES {
                nodes = FEWEST_NODES;
                let span = store.span.clone();
                let first_end = store.slices.iter().map(|slice| slice.stretch.end).min();
                let quarter = span.start + (span.end - span.start) / 4;
                drop_before(store, quarter.max(first_end.unwrap_or(0)).min(span.end));
            }
        }
    }
}

/// Returns whether there was anything to drop.
fn drop_before(store: &mut Store, time: u64) -> bool {
    let (count, end) = (store.slices.len(), store.span.end);
    store.slices.retain(|slice| slice.stretch.end.min(end) > time);
    let first = store.slices.iter().map(|slice| slice.stretch.start).fold(time, u64::min);
    store.span.start = store.span.start.max(first);
    store.slices.len() < count
}

fn coarsen(store: &mut Store, fineness: u64) {
    let mut groups = BTreeMap::<_, Vec<Slice>>::new();
    for slice in store.slices.drain(..) {
        let Stretch { start, end, .. } = slice.stretch;
        let suits = |step: &u64| {
            let age = store.span.end.saturating_sub((start / step + 1) * step);
            *step <= age / fineness
        };
        let step = STEPS.into_iter().rfind(suits).unwrap_or(0).max(end - start);
        let start = start / step * step;
        groups
            .entry(Stretch { start, end: start + step, ..slice.stretch })
            .or_default()
            .push(slice);
    }
    for (stretch, mut group) in groups {
        store.slices.push(match &group[..] {
            [only] if only.stretch == stretch => group.remove(0),
            _ => Slice::new(stretch, group.iter().flat_map(Slice::rows).collect(), &store.tree),
        });
    }
}
