//! Finds the symbols of many addresses in one pass over a table. Only the name reader uses this.
//!
//! Sorting the table would take megabytes for as long as new addresses come. Reading it through a
//! mapping would cost a page fault for each name.

use crate::binary::elf::{Elf, Placed};
use crate::reader::Source;
use object::elf::{STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT, Sym64};
use object::read::elf::SectionHeader;
use object::{Endianness, LittleEndian};
use std::ops::Range;

/// So many entries are read at a time.
const PIECE: usize = 2048;
const ENTRY: usize = size_of::<Sym64<LittleEndian>>();
const MAX_PLACES: u64 = 1 << 15;
const MAX_NAME: usize = 64 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Symbol {
    start: u64,
    size: u64,
    is_exported: bool,
    name: u32,
}

pub struct Symbols<'a> {
    source: &'a Source,
    /// Where the names are in the file.
    strings: Range<u64>,
    addresses: &'a [u64],
    /// For each address, the symbol that starts last before it.
    nearest: Vec<Symbol>,
    has_local_functions: bool,
}

impl<'a> Symbols<'a> {
    /// `kind` is the type of the table's section, and the addresses ascend.
    pub fn find(source: &'a Source, elf: &Elf, kind: u32, addresses: &'a [u64]) -> Option<Self> {
        let object::File::Elf64(file) = &elf.file else { return None };
        let (sections, endian) = (file.elf_section_table(), Endianness::Little);
        let table = sections.iter().find(|section| section.sh_type(endian) == kind)?;
        let (start, size) = sections.section(table.link(endian)).ok()?.file_range(endian)?;
        let (strings, nearest) =
            (start..start.checked_add(size)?, vec![<_>::default(); addresses.len()]);
        let mut symbols = Self { source, strings, addresses, nearest, has_local_functions: false };

        let (start, size) = table.file_range(endian)?;
        let mut buffer = vec![0; PIECE * ENTRY];
        // Finer places take longer to make, and spare more symbols a search.
        let places = Places::new(addresses, (size / ENTRY as u64 / 8).min(MAX_PLACES));
        for offset in (0..size).step_by(buffer.len()) {
            let length = buffer.len().min((size - offset) as usize);
            let bytes = source.read_at(&mut buffer[..length], start.checked_add(offset)?)?;
            let entries = object::slice_from_all_bytes(bytes).ok()?;
            entries.iter().for_each(|entry| symbols.add(entry, &places));
        }
        for index in 1..addresses.len() {
            symbols.nearest[index] = symbols.nearest[index].max(symbols.nearest[index - 1]);
        }
        Some(symbols)
    }

    fn add(&mut self, entry: &Sym64<LittleEndian>, places: &Places) {
        let is_function = matches!(entry.st_type(), STT_FUNC | STT_GNU_IFUNC);
        let is_exported = entry.st_bind() != STB_LOCAL;
        self.has_local_functions |= is_function & !is_exported;
        let [start, size] = [entry.st_value, entry.st_size].map(|word| word.get(LittleEndian));
        // The test that nearly always fails comes first.
        if let Some(nearest) = self.nearest.get_mut(places.first_from(start))
            && start >= nearest.start
            && (is_function || entry.st_type() == STT_OBJECT)
            && entry.st_shndx.get(LittleEndian) != 0
        {
            let name = entry.st_name.get(LittleEndian);
            *nearest = Symbol { start, size, is_exported, name }.max(*nearest);
        }
    }

    /// `code` are the executable sections.
    pub fn name(&self, address: u64, code: &[Placed]) -> Option<String> {
        let Symbol { start, size, name, .. } =
            self.nearest[self.addresses.binary_search(&address).ok()?];
        // A symbol with no size goes on up to the next. But that may have been stripped, and the
        // PLT behind `_init` never had one.
        let holds_both =
            |code: &Placed| [start, address].iter().all(|a| code.addresses().contains(a));
        let goes_on =
            || start == address || (self.has_local_functions && code.iter().any(holds_both));
        if name == 0 || !(address - start < size || size == 0 && goes_on()) {
            return None;
        }
        let offset = self.strings.start + u64::from(name);
        let room = self.strings.end.checked_sub(offset)? as usize;
        [512, MAX_NAME].into_iter().find_map(|length| {
            let mut buffer = vec![0; length.min(room)];
            let text =
                std::ffi::CStr::from_bytes_until_nul(self.source.read_at(&mut buffer, offset)?);
            Some(text.ok()?.to_string_lossy().into_owned())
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
