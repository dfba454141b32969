//! Go 1.18 and later, from the table that its runtime needs and that stripping therefore leaves.

mod labels;
mod names;
mod rules;

pub use labels::find as find_labels;
pub use rules::GoFunction;

use crate::arch::INSTRUCTION_ALIGNMENT;
use crate::binary::elf::{Elf, Placed};
use std::borrow::Cow;
use std::ops::Range;

const GO_1_18: &[u8] = &[0xf0, 0xff, 0xff, 0xff, 0, 0, INSTRUCTION_ALIGNMENT, 8];
const GO_1_20: &[u8] = &[0xf1, 0xff, 0xff, 0xff, 0, 0, INSTRUCTION_ALIGNMENT, 8];

/// The runtime's `pclntab`.
pub struct GoTable<'a> {
    /// Whether functions and inlined calls have the start line that came with 1.20.
    has_start_lines: bool,
    text: u64,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    functions: &'a [u8],
    /// For each function and for the end: the offset in the text, and that in `functions`.
    index: &'a [[u8; 8]],
    /// What a function's data is relative to, if it can be found.
    function_data: Option<&'a [u8]>,
}

struct Function<'a> {
    addresses: Range<u64>,
    record: &'a [u8],
}

/// Byte offsets in the runtime's `_func`.
mod field {
    pub const NAME: usize = 4;
    pub const SP_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(index * 8..)?.first_chunk()?))
}

fn text_at(bytes: &[u8], at: u32) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(bytes.get(at as usize..)?).ok()?.to_str().ok()
}

/// Each 8-byte aligned rest of some bytes.
fn aligned_tails(area: Placed) -> impl Iterator<Item = Placed> {
    area.addresses().step_by(8).map(move |address| area.clip(address..u64::MAX))
}

impl<'a> GoTable<'a> {
    pub fn find(elf: &Elf<'a>) -> Option<Self> {
        let own_section =
            elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        if let Some(table) = own_section {
            return Self::parse(elf, table);
        }
        // An outside linker merges the table into its own section.
        elf.section(".go.buildinfo")?;
        aligned_tails(elf.section(".data.rel.ro")?).find_map(|table| Self::parse(elf, table))
    }

    fn parse(elf: &Elf<'a>, table: Placed<'a>) -> Option<Self> {
        let header = table.bytes;
        let has_start_lines = header.starts_with(GO_1_20);
        if !has_start_lines && !header.starts_with(GO_1_18) {
            return None;
        }
        let part = |index| header.get(word(header, index)? as usize..);
        let functions = part(8)?;
        let index = functions.as_chunks().0.get(..=word(header, 1)? as usize)?;

        // The runtime's `moduledata` starts with the addresses of the table and of its names.
        let start = [table.address, table.address.checked_add(word(header, 4)?)?].map(Some);
        let data =
            [".go.module", ".noptrdata", ".data"].into_iter().filter_map(|name| elf.section(name));
        let is_module = |bytes: &[u8]| [0, 1].map(|index| word(bytes, index)) == start;
        let stored = data.flat_map(aligned_tails).find(|module| is_module(module.bytes));
        let relocated = || relocated_records(elf, table.address).find(|module| is_module(module));
        let module = stored
            .map(|module| Cow::Borrowed(module.bytes))
            .or_else(|| relocated().map(Cow::Owned));
        let module = module.as_deref();
        let stated = || word(header, 3).filter(|text| *text != 0);
        Some(Self {
            has_start_lines,
            text: module.and_then(|module| word(module, 22)).or_else(stated)?,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            functions,
            index,
            function_data: module
                .and_then(|module| Some(elf.from(function_data(module, has_start_lines)?)?.bytes)),
        })
    }

    fn function(&self, index: usize) -> Option<Function<'a>> {
        let start = |index: usize| self.text.checked_add(u32_at(self.index.get(index)?, 0)?.into());
        let record = self.functions.get(u32_at(self.index.get(index)?, 4)? as usize..)?;
        Some(Function { addresses: start(index)?..start(index + 1)?, record })
    }

    /// The function that holds an address, if any does, and all that follow.
    fn functions_from(&self, address: u64) -> impl Iterator<Item = Function<'a>> {
        let offset = address.saturating_sub(self.text);
        let after = self
            .index
            .partition_point(|entry| u32_at(entry, 0).is_some_and(|o| u64::from(o) <= offset));
        (after.saturating_sub(1)..).map_while(|index| self.function(index))
    }

    fn name(&self, function: &Function) -> Option<&'a str> {
        text_at(self.names, u32_at(function.record, field::NAME)?)
    }

    /// Where the fields of fixed size end. The last four bytes hold an ID, flags and a count.
    fn record_size(&self) -> usize {
        if self.has_start_lines { 44 } else { 40 }
    }

    /// Decodes the table whose offset stands in a field: a value for each run of addresses.
    fn runs(
        &self,
        function: &Function,
        field: usize,
    ) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        let table = u32_at(function.record, field).filter(|table| *table != 0);
        let mut bytes =
            table.and_then(|table| self.values.get(table as usize..)).unwrap_or_default();
        let Range { start: first, end } = function.addresses;
        let (mut address, mut value) = (first, -1i32);
        std::iter::from_fn(move || {
            let change = varint(&mut bytes).filter(|change| *change != 0 || address == first)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let start = address;
            let length = u64::from(varint(&mut bytes)?) * u64::from(INSTRUCTION_ALIGNMENT);
            address = address.checked_add(length)?.min(end);
            (start < end).then_some((start..address, value))
        })
    }
}

/// The records that start with a pointer to `target`, as the loader will fill them in. Some linkers
/// leave nothing of use in the place of a pointer.
fn relocated_records(elf: &Elf, target: u64) -> impl Iterator<Item = Vec<u8>> {
    const SIZE: u64 = 512;
    let table = elf.section(".rela.dyn").map_or(&[][..], |section| section.bytes);
    let pointers =
        table.as_chunks::<24>().0.iter().filter_map(|entry| word(entry, 0).zip(word(entry, 2)));
    let starts = pointers.clone().filter(move |(_, value)| *value == target);
    starts.take(8).filter_map(move |(start, _)| {
        let mut record = elf.from(start)?.clip(start..start.saturating_add(SIZE)).bytes.to_vec();
        for (address, value) in pointers.clone() {
            let place = record.get_mut(address.wrapping_sub(start) as usize..);
            if let Some(place) = place.and_then(|place| place.first_chunk_mut()) {
                *place = value.to_le_bytes();
            }
        }
        Some(record)
    })
}

/// The module's `gofunc`.
fn function_data(module: &[u8], has_start_lines: bool) -> Option<u64> {
    // Since 1.27 the address of the types is followed by a length, and not by their end.
    let since_1_27 = word(module, 38)? < word(module, 37)?;
    let index = match (has_start_lines, since_1_27) {
        (false, _) => 38,
        (true, false) => 40,
        (true, true) => 43,
    };
    word(module, index)
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
