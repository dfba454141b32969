//! The named frames of runtimes, each kept once however many processes run it.

use super::RuntimeId;
use crate::clock::SECOND;
use foldhash::HashSet;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

const MAX_TEXT: usize = 1024;
const MAX_INLINED: usize = 128;
/// Programs with thousands of new, long names a second get no more than this.
const MAX_BYTES: usize = 32 << 20;
const SWEEP_EVERY: u64 = 10 * SECOND;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SourceLine<Text> {
    pub function: Text,
    /// Empty if unknown.
    pub file: Text,
    /// 0 if unknown.
    pub line: u32,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Source {
    pub runtime: RuntimeId,
    /// From the innermost inlined call outwards. Empty if unknown.
    pub lines: Box<[SourceLine<Arc<str>>]>,
}

#[derive(Default)]
pub struct Sources {
    texts: HashSet<Arc<str>>,
    sources: HashSet<Arc<Source>>,
    /// At least what they take.
    bytes: usize,
    /// The same after the last sweep.
    kept_bytes: usize,
    swept_at: u64,
}

fn intern<T: Eq + Hash + ?Sized>(
    set: &mut HashSet<Arc<T>>,
    value: impl Borrow<T> + Into<Arc<T>>,
) -> Arc<T> {
    set.get(value.borrow()).cloned().unwrap_or_else(|| {
        let new = value.into();
        set.insert(new.clone());
        new
    })
}

fn bytes_of(text: &str) -> usize {
    48 + text.len()
}

impl Sources {
    pub fn add(&mut self, runtime: RuntimeId, mut lines: Vec<SourceLine<String>>) -> Arc<Source> {
        if self.bytes > MAX_BYTES
            || lines.len() > MAX_INLINED
            || lines.iter().any(|line| line.function.is_empty())
        {
            lines.clear();
        }
        let mut text = |text: &str| {
            let text = &text[..text.floor_char_boundary(MAX_TEXT)];
            let count = self.texts.len();
            let shared = intern(&mut self.texts, text);
            let is_new = self.texts.len() > count;
            self.bytes += if is_new { bytes_of(text) } else { size_of::<SourceLine<Arc<str>>>() };
            shared
        };
        let lines = lines.iter().map(|SourceLine { function, file, line }| SourceLine {
            function: text(function),
            file: text(file),
            line: *line,
        });
        intern(&mut self.sources, Source { runtime, lines: lines.collect() })
    }

    pub fn sweep(&mut self, now: u64) {
        if self.swept_at + SWEEP_EVERY <= now || self.bytes > self.kept_bytes / 4 * 5 + (256 << 10)
        {
            self.swept_at = now;
            self.sources.retain(|source| Arc::strong_count(source) > 1);
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            let lines = self.sources.iter().map(|source| 64 + size_of_val(&*source.lines));
            self.bytes = lines.chain(self.texts.iter().map(|text| bytes_of(text))).sum();
            self.kept_bytes = self.bytes;
        }
    }
}
