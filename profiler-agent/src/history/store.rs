//! Samples by time, source and stack. Stacks are of functions: lines and addresses are left out.

use super::labels::{PID, Sources, TRACE, labels_of};
use super::slice::{Row, Slice, Stretch};
use super::thin;
use super::tree::{Function, Kind, ROOT, Tree};
use crate::binary::base_name;
use crate::clock::MILLISECOND;
use crate::export::printable;
use crate::profile::{SampleRow, SampleType, Window};
use crate::symbolize::{FrameType, Location, Profile};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A sample of this age, in milliseconds, has half the claim of a new one to keep its stack.
const HALF_CLAIM: u64 = 120_000;

/// What is counted of types that have no period, in nanoseconds or bytes.
const GRAIN: u64 = 1024;

/// How many nodes a store keeps, and how many sources keep their PID, and their trace.
#[derive(Clone, Copy)]
pub struct Detail {
    pub nodes: usize,
    pub pids: usize,
}

impl Detail {
    pub fn of_nodes(nodes: usize) -> Self {
        Self { nodes, pids: nodes / 16 }
    }
}

#[derive(Default)]
pub struct Store {
    pub(super) tree: Tree,
    pub(super) sources: Sources,
    /// They may overlap.
    pub(super) slices: Vec<Slice>,
    /// In milliseconds since 1970.
    pub(super) span: Range<u64>,
}

impl Store {
    /// With slices of `step` milliseconds.
    pub fn of(profile: &Profile, step: u64) -> Self {
        let window = profile.window;
        let Range { start, end } = window.unix_span();
        let span = start / MILLISECOND..end.div_ceil(MILLISECOND);
        let mut store = Self { span, ..Self::default() };
        let Self { tree, sources, .. } = &mut store;
        let calls: Vec<_> = profile.locations.iter().map(|l| calls_at(profile, l, tree)).collect();
        let threads = window.threads.iter().map(|thread| {
            let name = &*printable(&thread.process_name());
            let process = tree.add_function(Function { name, module: "", kind: Kind::Process });
            tree.child(ROOT, process)
        });
        let processes: Vec<_> = threads.collect();
        let mut known_sources = HashMap::default();

        // For each stack, the process that had it last, and its node there.
        let mut known = vec![(ROOT, ROOT); profile.stack_count()];
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for sample in &window.samples {
            let (thread, context) = (sample.thread as usize, sample.context);
            let source = *known_sources.entry((thread, context)).or_insert_with(|| {
                let labels = labels_of(&window.threads[thread], window.context(context));
                sources.add(labels.each_ref().map(String::as_str))
            });
            let process = processes[thread];
            let stack = profile.stack_number(sample);
            let known = &mut known[stack as usize];
            if known.0 != process {
                let calls = profile.stack(stack).iter().rev().flat_map(|l| &calls[*l as usize]);
                *known = (process, calls.fold(process, |node, call| tree.child(node, *call)));
            }
            for (stretch, count) in spread(sample, window, step) {
                slices.entry(stretch).or_default().push(Row { source, node: known.1, count });
            }
        }
        let slices = slices.into_iter().map(|(stretch, rows)| Slice::new(stretch, rows, tree));
        store.slices = slices.collect();
        store
    }

    /// Takes in all samples of another.
    pub fn absorb(&mut self, other: Self, detail: Detail) {
        let (node_claims, source_claims) = other.claims();
        let places = thin::copy(&other.tree, &node_claims, detail.nodes, &mut self.tree);
        let sources = self.add_sources(&other.sources, &source_claims, detail.pids);
        drop((node_claims, other.tree, other.sources));

        for slice in other.slices {
            let mut rows = Vec::new();
            for Row { source, node, count } in slice.rows() {
                let source = sources[source as usize];
                rows.extend(places[node as usize].nodes().map(|node| Row { source, node, count }));
            }
            self.slices.push(Slice::new(slice.stretch, rows, &self.tree));
        }
        let start = if self.span.is_empty() { u64::MAX } else { self.span.start };
        self.span = start.min(other.span.start)..other.span.end;
    }

    /// Returns their new numbers. So many keep their trace, and as many their PID.
    fn add_sources(&mut self, others: &Sources, claims: &[u64], keep: usize) -> Vec<u32> {
        let (mut untraced, mut of_traces, mut sums) = (Sources::default(), Vec::new(), Vec::new());
        let numbers = others.iter().zip(claims).map(|(mut labels, claim)| {
            if !std::mem::take(&mut labels[TRACE]).is_empty() {
                of_traces.push(*claim);
            }
            let number = untraced.add(labels) as usize;
            sums.resize(sums.len().max(number + 1), 0);
            sums[number] += claim;
            number
        });
        let numbers: Vec<_> = numbers.collect();
        let [for_trace, for_pid] = [&of_traces, &sums].map(|claims| thin::threshold(claims, keep));
        // Most traces have one sample, so many claim the same.
        let mut ties = keep - of_traces.iter().filter(|claim| **claim > for_trace).count();
        let sources =
            others.iter().zip(claims).zip(numbers).map(|((mut labels, claim), number)| {
                if *claim == for_trace && ties > 0 && !labels[TRACE].is_empty() {
                    ties -= 1;
                } else if *claim <= for_trace {
                    labels[TRACE] = "";
                }
                if sums[number] <= for_pid {
                    labels[PID] = "";
                }
                if *claim > 0 { self.sources.add(labels) } else { 0 }
            });
        sources.collect()
    }

    /// The same samples, without what no sample refers to.
    pub fn thinned(self, detail: Detail) -> Self {
        let mut thinned = Self::default();
        thinned.absorb(self, detail);
        thinned
    }

    /// The weight of each node and source, in which the recent counts most. Each sample type has the
    /// same in all, or idle threads would leave no room for busy ones.
    fn claims(&self) -> (Vec<u64>, Vec<u64>) {
        const OF_A_TYPE: f64 = (1u64 << 56) as f64;
        let mut totals = [1.0; SampleType::ALL.len()];
        for slice in &self.slices {
            let counts: u64 = slice.runs().map(|run| run.samples).sum();
            totals[slice.stretch.sample_type as usize] += (counts * slice.stretch.period) as f64;
        }
        let mut nodes = vec![0; self.tree.nodes().len()];
        let mut sources = vec![0; self.sources.iter().len()];
        for slice in &self.slices {
            let age = self.span.end.saturating_sub(slice.stretch.end);
            let share = slice.stretch.period as f64 / totals[slice.stretch.sample_type as usize];
            let freshness = HALF_CLAIM as f64 / (HALF_CLAIM + age) as f64;
            let claim = ((OF_A_TYPE * share * freshness) as u64).max(1);
            for row in slice.rows() {
                nodes[row.node as usize] += row.count * claim;
                sources[row.source as usize] += row.count * claim;
            }
        }
        (nodes, sources)
    }

    pub(super) fn name_bytes(&self) -> usize {
        self.tree.name_bytes() + self.sources.bytes()
    }

    pub(super) fn slice_bytes(&self) -> usize {
        self.slices.iter().map(Slice::bytes).sum()
    }

    pub fn bytes(&self) -> usize {
        self.tree.bytes() + self.sources.bytes() + self.slice_bytes()
    }
}

/// What a sample counts in each slice. A wait is in all those that it lasts through.
fn spread(sample: &SampleRow, window: &Window, step: u64) -> impl Iterator<Item = (Stretch, u64)> {
    let SampleRow { time, value, sample_type, .. } = *sample;
    let period = if sample_type.is_periodic() { value } else { GRAIN };
    let length = if sample_type == SampleType::OffCpu { value } else { 0 };
    let (from, length) = (window.unix_time(time), length.min(window.end - time).max(1));
    let count_until = move |edge: u64| {
        let past = (edge * MILLISECOND).saturating_sub(from).min(length);
        (value as f64 / period as f64 * past as f64 / length as f64).round() as u64
    };
    let starts = from / MILLISECOND / step * step..(from + length).div_ceil(MILLISECOND);
    starts.step_by(step as usize).filter_map(move |start| {
        let (end, count) = (start + step, count_until(start + step) - count_until(start));
        (count > 0).then_some((Stretch { start, end, sample_type, period }, count))
    })
}

/// The functions of a location, from the outermost inwards.
fn calls_at(profile: &Profile, location: &Location, tree: &mut Tree) -> Vec<u32> {
    let path = location.module.map_or("", |module| profile.modules[module as usize].path);
    let module = &*printable(base_name(path));
    let add = |name: &str| {
        let is_mark =
            !location.named && location.frame_type != FrameType::Kernel && name.ends_with(']');
        let kind = if is_mark { Kind::Mark } else { Kind::Code(location.frame_type) };
        tree.add_function(Function { name: &printable(name), module, kind })
    };
    profile.function_names(location).iter().rev().map(|name| &**name).map(add).collect()
}
