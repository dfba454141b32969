//! The named frames of runtimes, each kept once however many processes run it.

use super::RuntimeId;
use crate::clock::SECOND;
use foldhash::HashSet;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

const MAX_TEXT: usize = 1024;
const MAX_INLINED: usize = 128;
const SWEEP_EVERY: u64 = 5 * SECOND;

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

impl Sources {
    pub fn add(&mut self, runtime: RuntimeId, mut lines: Vec<SourceLine<String>>) -> Arc<Source> {
        if lines.len() > MAX_INLINED || lines.iter().any(|line| line.function.is_empty()) {
            lines.clear();
        }
        let mut text =
            |text: &str| intern(&mut self.texts, &text[..text.floor_char_boundary(MAX_TEXT)]);
        let lines = lines.iter().map(|SourceLine { function, file, line }| SourceLine {
            function: text(function),
            file: text(file),
            line: *line,
        });
        intern(&mut self.sources, Source { runtime, lines: lines.collect() })
    }

    pub fn sweep(&mut self, now: u64) {
        if self.swept_at + SWEEP_EVERY <= now {
            self.swept_at = now;
            self.sources.retain(|source| Arc::strong_count(source) > 1);
            self.texts.retain(|text| Arc::strong_count(text) > 1);
        }
    }
}
