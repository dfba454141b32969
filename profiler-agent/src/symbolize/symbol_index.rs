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
const BLOCK: usize = 64;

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
        let count = Some(table.count()).filter(|count| WORTHWHILE.contains(count))?;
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
        let first = self.firsts.partition_point(|first| *first <= address).checked_sub(1)? * BLOCK;
        let symbols = &mut [Symbol::default(); BLOCK + 1][..(self.count - first).min(BLOCK + 1)];
        let offset = self.start + (first * size_of::<Symbol>()) as u64;
        scratch.read_exact_at(bytemuck::cast_slice_mut(symbols), offset).ok()?;
        let (before, behind) =
            symbols.split_at(symbols.partition_point(|symbol| symbol.start() <= address));
        Some((*before.last()?, behind.first().map_or(u64::MAX, |next| next.start())))
    }
}
