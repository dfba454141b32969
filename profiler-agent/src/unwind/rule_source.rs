//! All that one file says about its frames. Only the rule reader uses this.

use super::cfi::{DebugCfi, EhCfi};
use super::{Row, Rows};
use crate::arch::disassembly;
use crate::binary::elf::{Elf, Placed};
use crate::runtime::go::GoTable;
use object::elf::{STT_FUNC, STT_GNU_IFUNC, Sym64};
use object::read::elf::Sym;
use profiler_common::tables::STRETCH_SIZE;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

/// How far outside a stretch code with no rules is followed.
const REACH: u64 = 32 << 10;
/// Less code than this is quick to follow, and symbols are not worth a pass over their tables for it.
const FEW_BYTES: usize = 1024;

/// Sections that had to be decompressed, for a [`RuleSource`] to borrow.
pub type Storage = OnceCell<Vec<u8>>;

pub struct RuleSource<'a> {
    elf: Elf<'a>,
    code: Vec<Placed<'a>>,
    go: Option<GoTable<'a>>,
    eh_frame: Option<EhCfi<'a>>,
    debug_frame: OnceCell<Option<DebugCfi<'a>>>,
    storage: &'a Storage,
}

impl<'a> RuleSource<'a> {
    pub fn new(data: &'a [u8], storage: &'a Storage) -> Option<Self> {
        let elf = Elf::parse(data).filter(Elf::is_native)?;
        let (code, go, eh_frame) = (elf.code(), GoTable::find(&elf), EhCfi::find(&elf));
        Some(Self { elf, code, go, eh_frame, debug_frame: OnceCell::new(), storage })
    }

    /// The rows of the stretch that starts at a file offset.
    pub fn stretch(&self, start: u64) -> Vec<Row> {
        self.stretch_within(start, usize::MAX).unwrap_or_default()
    }

    /// `None` if much code would have to be disassembled. That takes a tenth of a second in V8's builtins.
    pub fn quick_stretch(&self, start: u64) -> Option<Vec<Row>> {
        self.stretch_within(start, FEW_BYTES)
    }

    /// `limit` is for the bytes of each run of code with no rules.
    fn stretch_within(&self, start: u64, limit: usize) -> Option<Vec<Row>> {
        let mut result = vec![Row::UNKNOWN];
        for segment in self.elf.code_segments() {
            let first = start.max(segment.offset);
            let end = (start + STRETCH_SIZE).min(segment.offset.saturating_add(segment.size));
            if let Some(address) = segment.address_of(first).filter(|_| first < end)
                && let Some(end) = address.checked_add(end - first)
            {
                self.rows(address..end, limit)?.append_to(&mut result, first - start);
            }
        }
        super::rows::join_ramps(&mut result);
        Some(result)
    }

    fn rows(&self, range: Range<u64>, limit: usize) -> Option<Rows> {
        let mut rows = Rows::new(range);
        for section in &self.code {
            disassembly::add_exceptions(*section, &mut rows);
        }
        if let Some(go) = &self.go {
            rows.gaps()
                .into_iter()
                .for_each(|gap| rows.within(gap, |rows| go.fill(&self.elf, rows)));
        }
        if let Some(cfi) = &self.eh_frame {
            rows.gaps().into_iter().for_each(|gap| cfi.fill(gap, &mut rows));
        }
        let mut gaps = self.code_gaps(&mut rows);
        if !gaps.is_empty()
            && let Some(cfi) = self.debug_frame()
        {
            gaps.iter().for_each(|(gap, _)| cfi.fill(gap.addresses(), &mut rows));
            gaps = self.code_gaps(&mut rows);
        }
        for (gap, section) in gaps {
            let code = self.code_to_follow(gap.addresses(), section, &rows.range);
            if code.bytes.len() >= limit {
                return None;
            }
            rows.within(gap.addresses(), |rows| self.disassemble(code, section, rows));
        }
        Some(rows)
    }

    /// The instructions that have no rule yet, each run with its section.
    fn code_gaps(&self, rows: &mut Rows) -> Vec<(Placed<'a>, Placed<'a>)> {
        let mut found = Vec::new();
        for gap in rows.gaps() {
            let parts = self.code.iter().map(|section| (section.clip(gap.clone()), *section));
            for (part, section) in parts.filter(|(part, _)| !part.bytes.is_empty()) {
                if Self::is_padding(part, section, rows) {
                    rows.skip(part.addresses());
                } else {
                    found.push((part, section));
                }
            }
        }
        found
    }

    /// Reading the code for this would bring most of its pages into memory. So a few bytes that
    /// align a function are taken for padding, unless they are among code with no rules.
    fn is_padding(gap: Placed, section: Placed, rows: &Rows) -> bool {
        let Range { start, end } = gap.addresses();
        let is_inner =
            start > rows.range.start.max(section.address) && end < section.addresses().end;
        // The byte before a signal trampoline needs a rule, and may end a stretch.
        end != rows.range.end
            && (is_inner && end - start < 16 && end.is_multiple_of(16)
                || disassembly::is_all_padding(gap))
    }

    fn debug_frame(&self) -> Option<&DebugCfi<'a>> {
        let read = || {
            Some(DebugCfi::new(match self.elf.decompressed_section(".debug_frame")? {
                Cow::Borrowed(bytes) => bytes,
                Cow::Owned(bytes) => self.storage.get_or_init(|| bytes),
            }))
        };
        // Go's own table says all that its `.debug_frame` does.
        self.debug_frame.get_or_init(|| self.go.is_none().then(read)?).as_ref()
    }

    /// A gap, with the code beyond the ends of its stretch that has no rules either.
    fn code_to_follow(&self, gap: Range<u64>, section: Placed<'a>, of: &Range<u64>) -> Placed<'a> {
        let mut wide = gap.clone();
        if gap.start == of.start {
            wide.start = gap.start.saturating_sub(REACH);
        }
        if gap.end == of.end {
            wide.end = gap.end.saturating_add(REACH);
        }
        let described = self.eh_frame.as_ref().map(|cfi| cfi.gap_around(gap.start));
        section.clip(wide).clip(described.unwrap_or(0..u64::MAX))
    }

    fn disassemble(&self, code: Placed, section: Placed, rows: &mut Rows) {
        let starts =
            (code.bytes.len() >= FEW_BYTES).then(|| self.function_starts(code.addresses()));
        let (starts, entry_point) = (starts.into_iter().flatten(), self.elf.entry_point());
        disassembly::fill(code, section, entry_point, starts, rows);
    }

    /// Ascending. Only these have their names read, which in a compiler spares tens of megabytes.
    fn function_starts(&self, among: Range<u64>) -> Vec<u64> {
        let object::File::Elf64(file) = &self.elf.file else { return Vec::new() };
        let mut starts = Vec::new();
        for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
            let is_function = |symbol: &&Sym64<_>| {
                let name = || table.symbol_name(file.endian(), symbol).unwrap_or_default();
                among.contains(&symbol.st_value(file.endian()))
                    && matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC)
                    // The cold part of a function is entered by a jump, with the frame set up.
                    && !String::from_utf8_lossy(name()).contains(".cold")
            };
            starts.extend(table.iter().filter(is_function).map(|s| s.st_value(file.endian())));
        }
        starts.sort_unstable();
        starts
    }
}
