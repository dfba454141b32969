//! Turns offsets in a script's source into lines. V8 only does so itself for a stack trace.

use super::heap::Text;
use crate::runtime::Memory;
use std::collections::VecDeque;

/// The characters between two counts that are kept.
pub const BLOCK: u32 = 2048;
/// So many are read at once when a source is first counted.
const BLOCKS_AT_ONCE: u32 = 16;
const MAX_SCRIPTS: usize = 256;
/// Of all scripts together. It is enough for 64 million characters.
const MAX_BLOCKS: usize = 32 << 10;

/// The address and the number of a script. The numbers alone come again in each worker.
pub type ScriptKey = (u64, i32);

/// For the scripts that were last asked about, the line ends up to the end of each block.
#[derive(Default)]
pub struct Lines(VecDeque<(ScriptKey, Vec<u32>)>);

impl Lines {
    /// How many lines end before an offset.
    pub fn count(
        &mut self,
        memory: &Memory,
        key: ScriptKey,
        source: Text,
        offset: u32,
    ) -> Option<u32> {
        let block = Some(offset / BLOCK)
            .filter(|block| offset <= source.length && (*block as usize) < MAX_BLOCKS)?;
        let rest = source.read(memory, block * BLOCK..offset + 1)?;
        let before = if block == 0 { 0 } else { self.before(memory, key, source, block)? };
        Some(before + count_ends(&rest, (offset % BLOCK) as usize))
    }

    fn before(&mut self, memory: &Memory, key: ScriptKey, source: Text, block: u32) -> Option<u32> {
        let known = self.0.iter().position(|(other, _)| *other == key);
        let mut counts =
            known.and_then(|index| self.0.remove(index)).map_or_else(Vec::new, |(_, c)| c);
        while (counts.len() as u32) < block {
            let (first, end) =
                (counts.len() as u32, block.min(counts.len() as u32 + BLOCKS_AT_ONCE));
            let units = source.read(memory, first * BLOCK..end * BLOCK + 1)?;
            for start in (0..(end - first) * BLOCK).step_by(BLOCK as usize) {
                let sum = counts.last().copied().unwrap_or(0);
                counts.push(sum + count_ends(&units[start as usize..], BLOCK as usize));
            }
        }
        let count = counts[block as usize - 1];
        self.0.push_front((key, counts));
        if known.is_none() || self.0[0].1.len() == block as usize {
            let mut blocks = 0;
            let fits = |(_, counts): &&(_, Vec<u32>)| {
                blocks += counts.len();
                blocks <= MAX_BLOCKS
            };
            self.0.truncate(self.0.iter().take(MAX_SCRIPTS).take_while(fits).count());
        }
        Some(count)
    }
}

/// Among the first so many characters. The next tells whether a carriage return stands alone.
fn count_ends(units: &[u16], length: usize) -> u32 {
    let own = &units[..length.min(units.len())];
    let count = |test: fn(u16) -> bool| own.iter().map(|unit| u32::from(test(*unit))).sum::<u32>();
    let ends = count(|unit| unit == 0x0a || unit & !1 == 0x2028);
    if count(|unit| unit == 0x0d) == 0 {
        return ends;
    }
    let is_alone = |index: &usize| units[*index] == 0x0d && units.get(index + 1) != Some(&0x0a);
    ends + (0..own.len()).filter(is_alone).count() as u32
}
