//! The names that have been found, kept from window to window so that each is looked up once.

use crate::profile::SliceSet;
use crate::reader::Named;
use crate::runtime::SourceLine;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Function {
    /// A text of [`Names`], as is `file`, which may be the empty one.
    pub name: u32,
    pub file: u32,
    pub is_go: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: u32,
    /// 0 if unknown.
    pub line: u32,
}

#[derive(Default)]
pub struct Names {
    texts: SliceSet<u8>,
    functions: IndexSet<Function, RandomState>,
    /// What an address stands for, from the innermost inlined call outwards.
    lines: SliceSet<Line>,
    /// For a binary and a file offset.
    pub(super) known: HashMap<(u32, u32), u32>,
    /// For a binary and an offset, so many bytes from there on. It spares the reader most of the new
    /// addresses in a file with no DWARF.
    extents: BTreeMap<(u32, u32), (u32, u32)>,
    /// The binaries of which some addresses were named while lines were shed.
    pub(super) lacking_lines: HashSet<u32>,
    /// The counts of texts, functions and lines, without those that only serve one window.
    lasting: Option<[usize; 3]>,
}

impl Names {
    pub fn text(&self, id: u32) -> &str {
        // SAFETY: only `add_function` adds texts, and each is a whole `str`.
        unsafe { std::str::from_utf8_unchecked(self.texts.get(id)) }
    }

    pub fn function(&self, id: u32) -> Function {
        self.functions[id as usize]
    }

    pub fn lines(&self, id: u32) -> &[Line] {
        self.lines.get(id)
    }

    pub(super) fn bytes(&self) -> usize {
        self.texts.bytes()
            + self.lines.bytes()
            + 32 * self.functions.len()
            + 20 * self.known.len()
            + 28 * self.extents.len()
            + 8 * self.lacking_lines.len()
    }

    /// Whether an offset in a binary has its lines, or can have those of its function.
    pub(super) fn recall(&mut self, binary: u32, offset: u32) -> bool {
        let Entry::Vacant(entry) = self.known.entry((binary, offset)) else { return true };
        let before = self.extents.range((binary, 0)..=(binary, offset)).next_back();
        let holding = before.filter(|((_, start), (size, _))| offset - start < *size);
        holding.map(|(_, (_, lines))| entry.insert(*lines)).is_some()
    }

    /// Takes a reader's reply for these offsets and ELF addresses.
    pub(super) fn learn(&mut self, binary: u32, asked: &[(u32, u64)], named: &Named) {
        let lines = self.add_all(named);
        self.known.extend(
            asked.iter().zip(&lines).map(|((offset, _), lines)| ((binary, *offset), *lines)),
        );
        let extent = |(index, addresses): &(u32, std::ops::Range<u64>)| {
            let (offset, address) =
                asked.get(*index as usize).filter(|(_, at)| addresses.contains(at))?;
            let start = offset.checked_sub((address - addresses.start).try_into().ok()?)?;
            let size = (addresses.end - addresses.start).try_into().ok()?;
            Some(((binary, start), (size, *lines.get(*index as usize)?)))
        };
        self.extents.extend(named.extents.iter().filter_map(extent));
    }

    pub(super) fn forget(&mut self, is_outdated: impl Fn(u32) -> bool) {
        self.known.retain(|(binary, _), _| !is_outdated(*binary));
        self.extents.retain(|(binary, _), _| !is_outdated(*binary));
    }

    /// What is added from now on is gone after [`Self::end_window`].
    pub(super) fn begin_window(&mut self) {
        self.lasting = Some([self.texts.count(), self.functions.len(), self.lines.count()]);
    }

    pub(super) fn end_window(&mut self) {
        if let Some([texts, functions, lines]) = self.lasting.take() {
            self.texts.truncate(texts);
            self.functions.truncate(functions);
            self.lines.truncate(lines);
        }
    }

    fn add_function(&mut self, name: &str, file: &str, is_go: bool) -> u32 {
        let (name, file) = (self.texts.intern(name.as_bytes()), self.texts.intern(file.as_bytes()));
        self.functions.insert_full(Function { name, file, is_go }).0 as u32
    }

    /// The lines of a frame of which only the function is known.
    pub(super) fn add_plain(&mut self, name: &str, file: &str) -> u32 {
        let function = self.add_function(name, file, false);
        self.lines.intern(&[Line { function, line: 0 }])
    }

    pub(super) fn add_source(&mut self, lines: &[SourceLine<Arc<str>>]) -> u32 {
        let add = |SourceLine { function, file, line }: &SourceLine<Arc<str>>| Line {
            function: self.add_function(function, file, false),
            line: *line,
        };
        let lines: Vec<_> = lines.iter().map(add).collect();
        self.lines.intern(&lines)
    }

    /// The lines of each frame in a reader's reply, which is not trusted.
    pub(super) fn add_all(&mut self, named: &Named) -> Vec<u32> {
        let functions = named.functions.iter();
        let functions: Vec<_> = functions
            .map(|f| (!f.name.is_empty()).then(|| self.add_function(&f.name, &f.file, f.is_go)))
            .collect();
        let line = |(index, line): &(u32, u32)| {
            Some(Line { function: (*functions.get(*index as usize)?)?, line: *line })
        };
        let frames =
            named.frames.iter().map(|lines| lines.iter().filter_map(line).collect::<Vec<_>>());
        frames.map(|lines| self.lines.intern(&lines)).collect()
    }
}
