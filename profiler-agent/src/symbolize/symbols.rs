//! Finds the symbols of many addresses in one pass over a table, or in its index. Only the name reader uses this.
//!
//! A sorted table in memory would take megabytes for as long as new addresses come. Reading it through a
//! mapping would cost a page fault for each name.

use super::symbol_index::SymbolIndex;
use crate::binary::elf::Elf;
use crate::reader::Source;
use bytemuck::{Pod, Zeroable};
use object::elf::{SHN_UNDEF, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT, SectionType, Sym64};
use object::read::elf::SectionHeader;
use object::{Endianness, LittleEndian};
use std::fs::File;
use std::ops::Range;

/// So many entries are read at a time.
const PIECE: u64 = 2048;
const ENTRY: usize = size_of::<Sym64<LittleEndian>>();
const MAX_PLACES: u64 = 1 << 15;
const MAX_NAME: usize = 64 << 10;

/// Its start, its size, whether it is exported, and its name. Of two with one start, the greater counts.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Symbol(u128);

impl Symbol {
    pub fn of(entry: &Sym64<LittleEndian>) -> Option<Self> {
        let is_wanted = matches!(entry.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_OBJECT)
            && entry.st_shndx.get(LittleEndian) != SHN_UNDEF;
        let size = entry.st_size.get(LittleEndian).min(i32::MAX as u64);
        let is_exported = u64::from(entry.st_bind() != STB_LOCAL);
        let low = size << 33 | is_exported << 32 | u64::from(entry.st_name.get(LittleEndian));
        is_wanted
            .then(|| Self(u128::from(entry.st_value.get(LittleEndian)) << 64 | u128::from(low)))
    }

    pub fn start(self) -> u64 {
        (self.0 >> 64) as u64
    }

    fn size(self) -> u64 {
        self.0 as u64 >> 33
    }

    fn name(self) -> u32 {
        self.0 as u32
    }
}

/// Where a table and its names are in a file.
pub struct TablePlace {
    entries: Range<u64>,
    strings: Range<u64>,
}

impl TablePlace {
    pub fn find(elf: &Elf, kind: SectionType) -> Option<Self> {
        let object::File::Elf64(file) = &elf.file else { return None };
        let (sections, endian) = (file.elf_section_table(), Endianness::Little);
        let table = sections.iter().find(|section| section.sh_type(endian) == kind)?;
        let range = |(start, size): (u64, u64)| Some(start..start.checked_add(size)?);
        let strings = range(sections.section(table.link(endian)).ok()?.file_range(endian)?)?;
        Some(Self { entries: range(table.file_range(endian)?)?, strings })
    }

    pub fn count(&self) -> u64 {
        (self.entries.end - self.entries.start) / ENTRY as u64
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub source: &'a Source,
    pub place: &'a TablePlace,
}

impl Table<'_> {
    /// Returns whether it has local functions.
    pub fn scan(&self, mut each: impl FnMut(&Sym64<LittleEndian>)) -> Option<bool> {
        let entries = &self.place.entries;
        let mut buffer = vec![0; self.place.count().clamp(1, PIECE) as usize * ENTRY];
        let mut has_local_functions = false;
        for offset in entries.clone().step_by(buffer.len()) {
            let length = buffer.len().min((entries.end - offset) as usize);
            let bytes = self.source.read_at(&mut buffer[..length], offset)?;
            for entry in object::slice_from_all_bytes::<Sym64<_>>(bytes).ok()? {
                let is_function = matches!(entry.st_type(), STT_FUNC | STT_GNU_IFUNC);
                has_local_functions |= is_function & (entry.st_bind() == STB_LOCAL);
                each(entry);
            }
        }
        Some(has_local_functions)
    }

    fn text(&self, symbol: Symbol) -> Option<String> {
        let offset = self.place.strings.start.checked_add(symbol.name().into())?;
        let room = self.place.strings.end.checked_sub(offset)? as usize;
        [256, 2048, MAX_NAME].into_iter().find_map(|length| {
            let mut buffer = vec![0; length.min(room)];
            let text =
                std::ffi::CStr::from_bytes_until_nul(self.source.read_at(&mut buffer, offset)?);
            Some(text.ok()?.to_string_lossy().into_owned())
        })
    }
}

pub struct Symbols<'a> {
    table: Table<'a>,
    found: Found<'a>,
    has_local_functions: bool,
}

enum Found<'a> {
    /// For each address, the symbol that starts last before it, and the start of the next.
    Scanned(&'a [u64], Vec<(Symbol, u64)>),
    Indexed(&'a SymbolIndex, &'a File),
}

impl<'a> Symbols<'a> {
    /// The addresses ascend.
    pub fn scan(table: Table<'a>, addresses: &'a [u64]) -> Option<Self> {
        // Of the symbols up to each address, and of those behind all: the last, and where the first starts.
        let mut ends = vec![(Symbol::default(), u64::MAX); addresses.len() + 1];
        // Finer places take longer to make, and spare more symbols a search.
        let places = Places::new(addresses, (table.place.count() / 8).min(MAX_PLACES));
        let has_local_functions = table.scan(|entry| {
            let start = entry.st_value.get(LittleEndian);
            let (last, first) = &mut ends[places.first_from(start)];
            // The test that nearly always fails comes first.
            if (start >= last.start() || start < *first)
                && let Some(symbol) = Symbol::of(entry)
            {
                (*last, *first) = (symbol.max(*last), start.min(*first));
            }
        })?;
        for index in 1..ends.len() {
            ends[index].0 = ends[index].0.max(ends[index - 1].0);
        }
        let mut next = u64::MAX;
        for (_, first) in ends.iter_mut().rev() {
            next = next.min(std::mem::replace(first, next));
        }
        Some(Self { table, found: Found::Scanned(addresses, ends), has_local_functions })
    }

    pub fn indexed(table: Table<'a>, index: &'a SymbolIndex, scratch: &'a File) -> Self {
        let has_local_functions = index.has_local_functions;
        Self { table, found: Found::Indexed(index, scratch), has_local_functions }
    }

    /// With addresses that are sure to get the same answer. `code` is the section of the address.
    pub fn name(&self, address: u64, code: &Range<u64>) -> Option<(Option<String>, Range<u64>)> {
        let (symbol, next) = match &self.found {
            Found::Scanned(addresses, nearest) => {
                nearest[addresses.binary_search(&address).ok()?]
            }
            Found::Indexed(index, scratch) => index.nearest(scratch, address)?,
        };
        let start = symbol.start();
        let end = match symbol.size() {
            _ if symbol.name() == 0 => start,
            // A symbol with no size goes on up to the next. But that may have been stripped, and the
            // PLT behind `_init` never had one.
            0 if self.has_local_functions && code.contains(&start) => code.end,
            size => start.saturating_add(size.max(1)),
        };
        Some(match address.checked_sub(start)? < end - start {
            true => (Some(self.table.text(symbol)?), start..end.min(next)),
            false => (None, end..next),
        })
    }
}

/// Tells where a number belongs among ascending ones, for most with no search.
struct Places<'a> {
    numbers: &'a [u64],
    shift: u32,
    /// For each value of the high bits, how many numbers have a lower one.
    below: Vec<u32>,
}

impl<'a> Places<'a> {
    /// Takes up to twice `count` entries.
    fn new(numbers: &'a [u64], count: u64) -> Self {
        let last = numbers.last().copied().unwrap_or(0);
        let shift = (last / (count + 2)).max(1).ilog2();
        let mut below = vec![0; (last >> shift) as usize + 2];
        numbers.iter().for_each(|number| below[(number >> shift) as usize + 1] += 1);
        (1..below.len()).for_each(|index| below[index] += below[index - 1]);
        Self { numbers, shift, below }
    }

    /// The index of the first number that is not lower.
    fn first_from(&self, number: u64) -> usize {
        match self.below.get((number >> self.shift) as usize..) {
            Some(&[start, end, ..]) if start == end => start as usize,
            Some(&[start, end, ..]) => {
                let same_high_bits = &self.numbers[start as usize..end as usize];
                start as usize + same_high_bits.partition_point(|other| *other < number)
            }
            _ => self.numbers.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_agree_with_a_search() {
        let mut random = fastrand::Rng::with_seed(6);
        for round in 0..2000 {
            let mut number = || random.u64(..) >> (round % 64);
            let mut numbers: Vec<_> = (0..round % 50).map(|_| number()).collect();
            numbers.sort_unstable();
            let places = Places::new(&numbers, round % 300);
            for wanted in numbers.iter().copied().chain([0, u64::MAX, number(), number()]) {
                assert_eq!(places.first_from(wanted), numbers.partition_point(|n| *n < wanted));
            }
        }
    }
}
