//! A large symbol table, sorted once into a scratch file. Only the name reader uses this.
//!
//! A compiler runs new code for hours, and a pass over its symbols for each window would cost more
//! than all else that naming does.

use super::symbols::{Symbol, Table};
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// A smaller table is scanned as quickly. A larger one takes too much memory to sort.
pub const WORTHWHILE: Range<u64> = 10_000..1 << 20;
/// So many symbols are read for one address.
const BLOCK: usize = 32;

pub struct SymbolIndex {
    /// Where it lies in the scratch file.
    start: u64,
    count: usize,
    /// The address of the first symbol of each block.
    firsts: Vec<u64>,
    pub has_local_functions: bool,
}

impl SymbolIndex {
    pub fn build(table: &Table, mut scratch: &File) -> Option<Self> {
        let mut symbols: Vec<Symbol> = Vec::new();
        let count = Some(table.place.count()).filter(|count| WORTHWHILE.contains(count))?;
        symbols.try_reserve_exact(count as usize).ok()?;
        let has_local_functions = table.scan(|entry| symbols.extend(Symbol::of(entry)))?;
        symbols.sort_unstable();
        symbols.dedup_by(|later, kept| {
            let is_alias = later.start() == kept.start();
            *kept = if is_alias { *later } else { *kept };
            is_alias
        });
        let start = scratch.seek(SeekFrom::End(0)).ok()?;
        scratch.write_all(bytemuck::cast_slice(&symbols)).ok()?;
        let firsts = symbols.iter().step_by(BLOCK).map(|symbol| symbol.start()).collect();
        Some(Self { start, count: symbols.len(), firsts, has_local_functions })
    }

    /// The symbol that starts last before an address, and the start of the next.
    pub fn nearest(&self, scratch: &File, address: u64) -> Option<(Symbol, u64)> {
        let first =
            self.firsts.partition_point(|first| *first <= address).saturating_sub(1) * BLOCK;
        let symbols = &mut [Symbol::default(); BLOCK + 1][..(self.count - first).min(BLOCK + 1)];
        let offset = self.start + (first * size_of::<Symbol>()) as u64;
        scratch.read_exact_at(bytemuck::cast_slice_mut(symbols), offset).ok()?;
        let (before, behind) =
            symbols.split_at(symbols.partition_point(|symbol| symbol.start() <= address));
        let next = behind.first().map_or(u64::MAX, |next| next.start());
        Some((before.last().copied().unwrap_or_default(), next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::elf::Elf;
    use crate::reader::Source;
    use crate::symbolize::symbols::{Symbols, TablePlace};

    #[test]
    fn it_agrees_with_a_scan_all_over_each_extent() {
        let source = &Source::new(File::open("/proc/self/exe").unwrap()).unwrap();
        let elf = Elf::parse(&source.data).unwrap();
        let text = &elf.section(".text").unwrap().addresses();
        let place = &TablePlace::find(&elf, object::elf::SHT_SYMTAB).unwrap();
        let (table, scratch) = (Table { source, place }, &tempfile::tempfile().unwrap());
        let [_, index] = [0, 1].map(|_| SymbolIndex::build(&table, scratch).unwrap());
        let indexed = Symbols::indexed(table, &index, scratch);

        let mut random = fastrand::Rng::with_seed(9);
        let mut expected = std::collections::BTreeMap::new();
        for address in (0..2000).map(|_| random.u64(text.clone())).chain([0, u64::MAX - 1]) {
            let answer = indexed.name(address, text).unwrap();
            let Range { start, end } = answer.1;
            assert!((start..end).contains(&address));
            expected.extend([start, address, end - 1].map(|at| (at, answer.clone())));
        }
        let addresses = Vec::from_iter(expected.keys().copied());
        let scanned = Symbols::scan(table, &addresses).unwrap();
        let named = expected.values().filter(|(name, _)| name.is_some()).count();
        assert!(named > 3000 && expected.len() > named + 10);
        for (address, answer) in expected {
            assert_eq!(scanned.name(address, text), Some(answer));
        }
    }
}
