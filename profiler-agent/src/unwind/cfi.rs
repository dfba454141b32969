//! Makes rules from DWARF call frame information, in `.eh_frame` or `.debug_frame`.

use super::Rows;
use crate::binary::elf::{Elf, Placed};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    Operation, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    UnwindTableRow, X86_64,
};
use profiler_common::rule::{Kind, Rule, Slot};
use profiler_common::x86_64::{FP, SP};
use std::ops::Range;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
/// Version 1, with a 4-byte pointer and count, and 4-byte entries relative to the header.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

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
        let section = EhFrame::new(frames.bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(frames.address);
        let linked = header.and_then(|header| {
            let (count, table) =
                header.bytes.strip_prefix(&USUAL_HEADER)?.get(4..)?.split_first_chunk()?;
            let table = table.as_chunks().0.get(..u32::from_le_bytes(*count) as usize)?;
            Some(Index::Linked { table, header: header.address, section: frames.address })
        });
        let index = linked.unwrap_or_else(|| build_index(&section, &bases));
        Some(Self { section, bases, index })
    }
}

impl<'a> DebugCfi<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (section, bases) = (DebugFrame::new(bytes, LittleEndian), BaseAddresses::default());
        Self { index: build_index(&section, &bases), section, bases }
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
        let offset = self.index.get(index)?.1.into();
        self.section.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()
    }

    /// The addresses between the described functions around an undescribed one.
    pub fn gap_around(&self, address: u64) -> Range<u64> {
        let next = self.index.count_up_to(address);
        let before = next.checked_sub(1).and_then(|index| self.entry(index));
        let start = before.map_or(0, |entry| entry.end_address().min(address));
        start..self.index.get(next).map_or(u64::MAX, |(start, _)| start)
    }

    pub fn fill(&self, range: Range<u64>, rows: &mut Rows) {
        let mut context = UnwindContext::new();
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
            while let Ok(Some(row)) = table.next_row()
                && row.start_address() < range.end
            {
                let span = clip(row.start_address(), row.end_address());
                if !span.is_empty() {
                    self.add_row(row, span, rows);
                }
            }
        }
    }

    fn add_row(&self, row: &UnwindTableRow<usize>, span: Range<u64>, rows: &mut Rows) {
        let return_address = row.register(X86_64::RA);
        if return_address == Some(RegisterRule::Undefined) {
            return rows.set(span, Rule::ROOT);
        }
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(Cfa::Offset(number(*register), *offset))
            }
            CfaRule::Expression(expression) => {
                self.operations(expression).and_then(|o| Cfa::of(&o))
            }
        };
        let rule = match (cfa, return_address) {
            // As in `longjmp`, which is on its way to some other frame.
            _ if row
                .register(X86_64::RSP)
                .is_some_and(|rule| rule != RegisterRule::ValOffset(0)) =>
            {
                Rule::UNKNOWN
            }
            (Some(Cfa::Offset(base, offset)), Some(RegisterRule::Offset(-8))) => {
                Rule::new(Kind::Offset, base, offset)
            }
            (Some(Cfa::Offset(base, offset)), Some(RegisterRule::Register(register))) => {
                Rule::new(Kind::ReturnInRegister, base, offset).with_second(number(register), 0)
            }
            (
                Some(Cfa::Indirect { base, offset, index, addend }),
                Some(RegisterRule::Offset(-8)),
            ) => Rule::new(Kind::Indirect, base, offset).with_second(index, addend),
            (Some(Cfa::Plt { pushed_from }), _) => return add_plt(span, pushed_from, rows),
            _ => Rule::UNKNOWN,
        };
        rows.set(span, rule.saving(self.slot(row, X86_64::RBP), self.slot(row, X86_64::RBX)));
    }

    fn slot(&self, row: &UnwindTableRow<usize>, register: Register) -> Slot {
        match row.register(register) {
            None | Some(RegisterRule::SameValue) => Slot::UNCHANGED,
            Some(RegisterRule::Offset(offset)) => Slot::at(offset),
            Some(RegisterRule::Expression(expression)) => {
                match self.operations(&expression).as_deref() {
                    Some([Operation::RegisterOffset { register, offset: 0, .. }])
                        if number(*register) == FP =>
                    {
                        Slot::AT_FRAME_POINTER
                    }
                    _ => Slot::LOST,
                }
            }
            Some(_) => Slot::LOST,
        }
    }

    fn operations(
        &self,
        expression: &UnwindExpression<usize>,
    ) -> Option<Vec<Operation<Bytes<'a>>>> {
        let mut operations = expression.get(&self.section).ok()?.operations(ENCODING);
        std::iter::from_fn(|| operations.next().transpose()).take(16).collect::<Result<_, _>>().ok()
    }
}

fn number(register: Register) -> u8 {
    register.0.try_into().unwrap_or(u8::MAX)
}

/// Each 16-byte stub pushes one word on its way to the dynamic loader.
fn add_plt(span: Range<u64>, pushed_from: u64, rows: &mut Rows) {
    for stub in (span.start & !15..span.end).step_by(16) {
        let [start, push, end] =
            [0, pushed_from, 16].map(|at| stub.saturating_add(at).clamp(span.start, span.end));
        rows.set(start..push, Rule::new(Kind::Offset, SP, 8));
        rows.set(push..end, Rule::new(Kind::Offset, SP, 16));
    }
}

enum Cfa {
    Offset(u8, i64),
    Indirect { base: u8, offset: i64, index: u8, addend: u64 },
    Plt { pushed_from: u64 },
}

impl Cfa {
    /// Recognises the expressions that linkers, compilers and OpenSSL's assembly use.
    fn of(operations: &[Operation<Bytes>]) -> Option<Self> {
        use Operation::UnsignedConstant as Constant;
        use Operation::{And, Deref, Ge, Mul, Plus, PlusConstant, RegisterOffset, Shl};
        let [RegisterOffset { register, offset, .. }, rest @ ..] = operations else { return None };
        let (base, offset) = (number(*register), *offset);
        let (index, rest) = match rest {
            [] => return Some(Self::Offset(base, offset)),
            [
                RegisterOffset { register: X86_64::RA, offset: 0, .. },
                Constant { value: 15 },
                And,
                Constant { value: pushed_from @ ..16 },
                Ge,
                Constant { value: 3 },
                Shl,
                Plus,
            ] if (base, offset) == (SP, 8) => return Some(Self::Plt { pushed_from: *pushed_from }),
            [
                RegisterOffset { register, offset: 0, .. },
                Constant { value: 8 },
                Mul,
                Plus,
                rest @ ..,
            ] => (number(*register), rest),
            _ => (SP, rest),
        };
        let addend = match rest {
            [Deref { size: 8, .. }] => 0,
            [Deref { size: 8, .. }, PlusConstant { value }] => *value,
            _ => return None,
        };
        Some(Self::Indirect { base, offset, index, addend })
    }
}
