//! Makes rules from DWARF call frame information, in `.eh_frame` or `.debug_frame`.

use super::Rows;
use crate::arch::cfi::{Translator, VENDOR};
use crate::binary::elf::{Elf, Placed};
use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindOffset,
    UnwindSection, UnwindTableRow,
};
use profiler_common::rule::Rule;
use profiler_common::tables::spread;
use std::cell::RefCell;
use std::ops::Range;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type TableRow = UnwindTableRow<usize, Compact>;
type Entry<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// Version 1, with a 4-byte pointer and count, and 4-byte entries relative to the header.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const RECENT: usize = 8;

/// By default a row has room for 192 registers, all of which gimli copies for each function.
pub struct Compact;

impl UnwindContextStorage<usize> for Compact {
    type Rules = Vec<(Register, RegisterRule<usize>)>;
    type Stack = [TableRow; 4];
}

/// The start address and section offset of each function's entry, by address.
enum Index<'a> {
    /// The linker's table, of which only the pages that a search touches are read.
    Linked {
        table: &'a [[u8; 8]],
        header: u64,
        section: u64,
    },
    Built(Vec<(u64, usize)>),
}

impl Index<'_> {
    fn get(&self, index: usize) -> Option<(u64, usize)> {
        match self {
            Self::Linked { table, header, section } => {
                let [start, entry]: [i32; 2] = bytemuck::cast(*table.get(index)?);
                let place = |relative: i32| header.wrapping_add_signed(relative.into());
                Some((place(start), place(entry).wrapping_sub(*section) as usize))
            }
            Self::Built(entries) => entries.get(index).copied(),
        }
    }

    /// How many functions start at or before an address.
    fn count_up_to(&self, address: u64) -> usize {
        match self {
            Self::Linked { table, header, .. } => table.partition_point(|entry| {
                let [start, _]: [i32; 2] = bytemuck::cast(*entry);
                header.wrapping_add_signed(start.into()) <= address
            }),
            Self::Built(entries) => entries.partition_point(|(start, _)| *start <= address),
        }
    }
}

pub struct Cfi<'a, Section> {
    section: Section,
    bases: BaseAddresses,
    index: Index<'a>,
    /// The few entries that those of most functions refer to.
    recent: RefCell<[Option<CommonInformationEntry<Bytes<'a>>>; RECENT]>,
}

pub type EhCfi<'a> = Cfi<'a, EhFrame<Bytes<'a>>>;
pub type DebugCfi<'a> = Cfi<'a, DebugFrame<Bytes<'a>>>;

impl<'a> EhCfi<'a> {
    pub fn find(elf: &Elf<'a>) -> Option<Self> {
        let header = elf.segment(object::elf::PT_GNU_EH_FRAME);
        let through_header = |header: Placed| {
            let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
            let parsed = EhFrameHdr::new(header.bytes, LittleEndian).parse(&bases, 8).ok()?;
            elf.from(parsed.eh_frame_ptr().direct().ok()?)
        };
        let frames = elf.section(".eh_frame").or_else(|| through_header(header?))?;
        let mut section = EhFrame::new(frames.bytes, LittleEndian);
        section.set_vendor(VENDOR);
        let bases = BaseAddresses::default().set_eh_frame(frames.address);
        let linked = header.and_then(|header| {
            let (count, table) =
                header.bytes.strip_prefix(&USUAL_HEADER)?.get(4..)?.split_first_chunk()?;
            let table = table.as_chunks().0.get(..u32::from_le_bytes(*count) as usize)?;
            Some(Index::Linked { table, header: header.address, section: frames.address })
        });
        let index = linked.unwrap_or_else(|| build_index(&section, &bases));
        Some(Self { section, bases, index, recent: <_>::default() })
    }
}

impl EhCfi<'_> {
    /// The part of a function that the compiler has moved away from it. Its entry comes right
    /// behind the function's, and starts with a frame already set up.
    pub fn cold_part(&self, function: u64) -> Option<Range<u64>> {
        let hot = self.entry(self.index.count_up_to(function).checked_sub(1)?)?;
        let behind = (hot.offset() + 4 + hot.entry_len()).into();
        let next =
            self.section.fde_from_offset(&self.bases, behind, EhFrame::cie_from_offset).ok()?;
        let first_cfa = |entry: &Entry| {
            let context = &mut UnwindContext::new();
            let row = entry.unwind_info_for_address(
                &self.section,
                &self.bases,
                context,
                entry.initial_address(),
            );
            Some(row.ok()?.cfa().clone())
        };
        (first_cfa(&hot)? != first_cfa(&next)?).then(|| next.initial_address()..next.end_address())
    }
}

impl<'a> DebugCfi<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (mut section, bases) = (DebugFrame::new(bytes, LittleEndian), BaseAddresses::default());
        section.set_vendor(VENDOR);
        Self { index: build_index(&section, &bases), section, bases, recent: <_>::default() }
    }
}

fn build_index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Index<'a> {
    let mut entries = section.entries(bases);
    let mut index = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves the entries of functions that it dropped at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    Index::Built(index)
}

impl<'a, S: UnwindSection<Bytes<'a>>> Cfi<'a, S> {
    fn entry(&self, index: usize) -> Option<Entry<'a>> {
        let common = |section: &S, bases: &BaseAddresses, offset: S::Offset| {
            let at = UnwindOffset::into(offset);
            let place = &mut self.recent.borrow_mut()[spread(at as u64, RECENT)];
            if let Some(common) = place.as_ref().filter(|common| common.offset() == at) {
                return Ok(common.clone());
            }
            Ok(place.insert(section.cie_from_offset(bases, offset)?).clone())
        };
        self.section.fde_from_offset(&self.bases, self.index.get(index)?.1.into(), common).ok()
    }

    /// The addresses between the described functions around an undescribed one.
    pub fn gap_around(&self, address: u64) -> Range<u64> {
        let next = self.index.count_up_to(address);
        let before = next.checked_sub(1).and_then(|index| self.entry(index));
        let start = before.map_or(0, |entry| entry.end_address().min(address));
        start..self.index.get(next).map_or(u64::MAX, |(start, _)| start)
    }

    pub fn fill(&self, range: Range<u64>, rows: &mut Rows) {
        let mut context = UnwindContext::<_, Compact>::new_in();
        let first = self.index.count_up_to(range.start).saturating_sub(1);
        let starts_in_range =
            |index: &usize| self.index.get(*index).is_some_and(|(start, _)| start < range.end);
        for entry in (first..).take_while(starts_in_range).filter_map(|index| self.entry(index)) {
            let clip = |start: u64, end: u64| start.max(range.start)..end.min(range.end);
            if entry.is_signal_trampoline() {
                rows.set(clip(entry.initial_address(), entry.end_address()), Rule::SIGNAL);
                continue;
            }
            let Ok(mut table) = entry.rows(&self.section, &self.bases, &mut context) else {
                continue;
            };
            let translator = Translator::new(&self.section, entry.cie());
            while let Ok(Some(row)) = table.next_row()
                && row.start_address() < range.end
            {
                let span = clip(row.start_address(), row.end_address());
                if !span.is_empty() {
                    translator.add_row(row, span, rows);
                }
            }
        }
    }
}
