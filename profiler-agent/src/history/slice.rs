//! The samples of a stretch of time, counted by source and stack in a few bytes each.

use super::tree::Tree;
use crate::profile::SampleType;
use serde::Serialize;
use serde::de::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub source: u32,
    pub node: u32,
    pub count: u64,
}

/// Times are milliseconds since 1970.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Stretch {
    pub start: u64,
    pub end: u64,
    #[serde(rename = "type")]
    pub sample_type: SampleType,
    /// The nanoseconds or bytes that a count of 1 stands for.
    pub period: u64,
}

pub struct Slice {
    pub stretch: Stretch,
    runs: Box<[u8]>,
}

/// The rows of one source. A reader that only wants sums skips them.
pub struct Run<'a> {
    pub source: u32,
    pub samples: u64,
    /// Each twice the distance from the node before. If that is odd, a count follows: most are 1.
    rows: &'a [u8],
}

impl Slice {
    pub fn new(stretch: Stretch, mut rows: Vec<Row>, tree: &Tree) -> Self {
        rows.sort_unstable_by_key(|row| u64::from(row.source) << 32 | u64::from(row.node));
        let (mut runs, mut packed) = (Vec::new(), Vec::new());
        for run in rows.chunk_by(|a, b| a.source == b.source) {
            let (mut samples, mut before) = (0, 0);
            for same in run.chunk_by(|a, b| a.node == b.node) {
                let (node, count) = (same[0].node, same.iter().map(|row| row.count).sum::<u64>());
                samples += if tree.is_stack(node) { count } else { 0 };
                let distance = node - std::mem::replace(&mut before, node);
                packed = pack(&(2 * u64::from(distance) + u64::from(count > 1)), packed);
                if count > 1 {
                    packed = pack(&count, packed);
                }
            }
            runs = pack(&(run[0].source, samples, &packed), runs);
            packed.clear();
        }
        Self { stretch, runs: runs.as_slice().into() }
    }

    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        unpack(&self.runs).map(|(source, samples, rows)| Run { source, samples, rows })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.runs().flat_map(Run::rows)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 16 + self.runs.len()
    }
}

impl Run<'_> {
    pub fn rows(self) -> impl Iterator<Item = Row> {
        let (mut numbers, mut node) = (unpack::<u64>(self.rows), 0);
        std::iter::from_fn(move || {
            let head = numbers.next()?;
            node += (head / 2) as u32;
            let count = if head % 2 == 1 { numbers.next()? } else { 1 };
            Some(Row { source: self.source, node, count })
        })
    }
}

fn pack(item: &impl Serialize, mut to: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(item, &mut to).expect("a vector takes all that is written");
    to
}

fn unpack<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let item;
        (item, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(item)
    })
}
