//! What the page asks of a store.

use super::labels::{Filter, KEYS};
use super::slice::{Slice, Stretch};
use super::store::Store;
use super::thin;
use super::tree::Tree;
use crate::clock::MILLISECOND;
use crate::profile::{MEASURES, Measure};
use foldhash::HashMap;
use serde::Serialize;
use std::ops::Range;

/// A graph keeps so many nodes whole.
pub const GRAPH_NODES: usize = 100_000;
const MAX_COLUMNS: u64 = 400;
const MAX_CHOICES: usize = 200;

/// Times are milliseconds since 1970.
#[derive(Clone, Default)]
pub struct Query {
    pub from: Option<u64>,
    pub to: Option<u64>,
    /// Without `from`, so many milliseconds up to the end of the history.
    pub last: Option<u64>,
    pub filter: Filter,
    /// With none, the first that has samples.
    pub measure: Option<&'static Measure>,
}

/// The stacks of a range.
#[derive(Serialize)]
pub struct Graph {
    pub tree: Tree,
    pub measure: &'static Measure,
    /// The nanoseconds or bytes of the stack that ends in each node.
    pub weights: Vec<u64>,
    /// The range, widened to whole slices.
    pub from: u64,
    pub to: u64,
    /// 0 if the measure is not periodic.
    pub samples: u64,
    /// The shortest of the samples' periods, or 1 if they have none.
    pub period: u64,
}

#[derive(Serialize)]
pub struct Overview<'a> {
    measure: &'static Measure,
    /// Those that have samples.
    measures: Vec<&'static Measure>,
    /// Of the timeline.
    start: u64,
    end: u64,
    /// Of the history.
    oldest: u64,
    /// The length of the longest slice.
    coarsest: u64,
    /// Columns are so many milliseconds wide, and start at multiples of that.
    step: u64,
    /// The weight in each column, of all samples and of those that pass the filter.
    all: Vec<u64>,
    chosen: Vec<u64>,
    /// For each key, the values that the range and the other keys leave, with their weight.
    choices: [Vec<(&'a str, u64)>; KEYS.len()],
}

/// A whole store, for the viewer to query by itself.
#[derive(Serialize)]
pub struct Dump<'a> {
    measures: Vec<&'static Measure>,
    tree: &'a Tree,
    sources: Vec<Vec<&'a str>>,
    /// With the source, node and count of each row, one after the other.
    slices: Vec<(Stretch, Vec<u64>)>,
    start: u64,
    end: u64,
}

fn overlaps(slice: &Slice, range: &Range<u64>) -> bool {
    !range.is_empty() && slice.stretch.start < range.end && range.start < slice.stretch.end
}

impl Store {
    fn clamp(&self, time: u64) -> u64 {
        time.clamp(self.span.start, self.span.end)
    }

    fn start_of_last(&self, query: &Query) -> u64 {
        self.clamp(query.last.map_or(0, |last| self.span.end.saturating_sub(last)))
    }

    fn range(&self, query: &Query) -> Range<u64> {
        let from = self.clamp(query.from.unwrap_or(self.start_of_last(query)));
        from..self.clamp(query.to.unwrap_or(u64::MAX)).max(from)
    }

    /// Those that have samples, or else CPU time.
    fn measures(&self) -> Vec<&'static Measure> {
        let has = |wanted: &_| self.slices.iter().any(|slice| slice.stretch.sample_type == *wanted);
        let found = Vec::from_iter(MEASURES.iter().filter(|measure| measure.types.iter().all(has)));
        if found.is_empty() { vec![&MEASURES[0]] } else { found }
    }

    fn measure(&self, query: &Query) -> &'static Measure {
        query.measure.unwrap_or_else(|| self.measures()[0])
    }

    fn slices_in(&self, range: &Range<u64>, measure: &Measure) -> impl Iterator<Item = &Slice> {
        let slices = self.slices.iter().filter(|slice| overlaps(slice, range));
        slices.filter(|slice| measure.includes(slice.stretch.sample_type))
    }

    /// With up to `keep` nodes that are whole.
    pub fn graph(&self, query: &Query, keep: usize) -> Graph {
        let (range, measure) = (self.range(query), self.measure(query));
        let chosen: Vec<_> = self.sources.iter().map(|set| query.filter.accepts(set)).collect();
        let mut weights = vec![0; self.tree.nodes().len()];
        let (mut from, mut to, mut samples, mut shortest) = (range.start, range.end, 0, u64::MAX);
        for slice in self.slices_in(&range, measure) {
            let Stretch { start, end, period, .. } = slice.stretch;
            (from, to, shortest) = (from.min(start), to.max(end), shortest.min(period));
            for run in slice.runs().filter(|run| chosen[run.source as usize]) {
                samples += run.samples;
                run.rows().for_each(|row| weights[row.node as usize] += row.count * period);
            }
        }

        let mut tree = Tree::default();
        let places = thin::copy(&self.tree, &weights, keep, &mut tree);
        let mut moved = vec![0; tree.nodes().len()];
        for (place, weight) in places.into_iter().zip(weights) {
            place.nodes().for_each(|node| moved[node as usize] += weight);
        }
        let period = if samples == 0 { MILLISECOND } else { shortest };
        let (samples, period) = if measure.is_periodic() { (samples, period) } else { (0, 1) };
        let (from, to) = (self.clamp(from), self.clamp(to));
        Graph { tree, measure, weights: moved, from, to, samples, period }
    }

    pub fn overview(&self, query: &Query) -> Overview<'_> {
        let (range, measure) = (self.range(query), self.measure(query));
        let shown = self.start_of_last(query).min(range.start)..self.span.end;
        let step = (shown.end - shown.start).div_ceil(MAX_COLUMNS).max(1).next_multiple_of(1000);
        let first = shown.start / step;
        let columns = (shown.end.div_ceil(step) - first) as usize;
        let [mut all, mut chosen] = [(); 2].map(|()| vec![0; columns]);
        let passes: Vec<_> = self.sources.iter().map(|set| query.filter.accepts(set)).collect();
        let mut in_range = vec![0; passes.len()];
        for slice in self.slices_in(&shown, measure) {
            let (mut of_all, mut of_chosen) = (0, 0);
            for run in slice.runs() {
                let (source, weight) = (run.source as usize, run.samples * slice.stretch.period);
                of_all += weight;
                of_chosen += if passes[source] { weight } else { 0 };
                in_range[source] += if overlaps(slice, &range) { weight } else { 0 };
            }
            let (start, end) = (self.clamp(slice.stretch.start), self.clamp(slice.stretch.end));
            for column in (start / step).max(first)..end.div_ceil(step) {
                let inside = end.min((column + 1) * step) - start.max(column * step);
                let part = |weight| (weight as f64 * inside as f64 / (end - start) as f64) as u64;
                all[(column - first) as usize] += part(of_all);
                chosen[(column - first) as usize] += part(of_chosen);
            }
        }
        let lengths = self.slices.iter().map(|slice| slice.stretch.end - slice.stretch.start);
        Overview {
            measure,
            measures: self.measures(),
            start: shown.start,
            end: shown.end,
            oldest: self.span.start,
            coarsest: lengths.max().unwrap_or(0),
            step,
            all,
            chosen,
            choices: self.choices(&query.filter, &in_range),
        }
    }

    fn choices(&self, filter: &Filter, weights: &[u64]) -> [Vec<(&str, u64)>; KEYS.len()] {
        let mut sums = KEYS.map(|_| HashMap::<_, u64>::default());
        for (labels, weight) in self.sources.iter().zip(weights).filter(|(_, w)| **w > 0) {
            for (key, sums) in sums.iter_mut().enumerate() {
                if !labels[key].is_empty() && filter.misses(labels).all(|missed| missed == key) {
                    *sums.entry(labels[key]).or_default() += weight;
                }
            }
        }
        sums.map(|sums| {
            let mut choices = Vec::from_iter(sums);
            choices.sort_unstable_by_key(|(value, weight)| (std::cmp::Reverse(*weight), *value));
            choices.truncate(MAX_CHOICES);
            choices
        })
    }

    pub fn dump(&self) -> Dump<'_> {
        let rows = |slice: &Slice| {
            slice.rows().flat_map(|row| [row.source.into(), row.node.into(), row.count]).collect()
        };
        Dump {
            measures: self.measures(),
            tree: &self.tree,
            sources: self.sources.iter().map(|labels| labels[..KEYS.len()].into()).collect(),
            slices: self.slices.iter().map(|slice| (slice.stretch, rows(slice))).collect(),
            start: self.span.start,
            end: self.span.end,
        }
    }
}
