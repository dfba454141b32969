//! HotSpot's compressed numbers, in which it keeps line tables and debug information.

use crate::runtime::Memory;

#[derive(Clone, Copy, PartialEq)]
pub struct Coding {
    /// How many byte values are left out. Since Java 20, a number has no zero in it.
    excluded: u8,
}

impl Coding {
    pub const fn of(version: u16) -> Self {
        Self { excluded: (version >= 20) as u8 }
    }

    /// Up to five digits of base 64, the lowest first. A byte below 192 is the last.
    pub fn unsigned(self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    fn signed(self, bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
        self.unsigned(bytes).map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }

    /// The line of a bytecode, or 0 if the table has none. `None` if the table has no end.
    pub fn line(self, table: &mut impl Iterator<Item = u8>, wanted: u16) -> Option<u32> {
        let (mut index, mut line, mut best) = (0i32, 0i32, (0, 0));
        loop {
            let (bytecodes, lines) = match table.next()? {
                0 => return u16::try_from(best.1).ok().map(u32::from),
                0xff => (self.signed(table)?, self.signed(table)?),
                pair => (i32::from(pair >> 3), i32::from(pair & 7)),
            };
            (index, line) = (index.checked_add(bytecodes)?, line.checked_add(lines)?);
            if index == i32::from(wanted) {
                return u16::try_from(line).ok().map(u32::from);
            }
            if (best.0..wanted.into()).contains(&index) {
                best = (index, line);
            }
        }
    }
}

/// The bytes of a range, for as long as they can be read.
pub fn bytes(memory: &Memory, start: u64, end: u64) -> impl Iterator<Item = u8> {
    let words = (start & !15..end).step_by(16).map_while(|at| memory.read::<[u8; 16]>(at));
    words.flatten().skip(start as usize & 15).take(end.saturating_sub(start) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_both_codings() {
        let read = |version, bytes: &[u8]| Coding::of(version).unsigned(&mut bytes.iter().copied());
        assert_eq!(
            [read(17, &[0]), read(17, &[191]), read(17, &[200, 2])],
            [0, 191, 328].map(Some)
        );
        assert_eq!(
            [read(21, &[1]), read(21, &[191]), read(21, &[200, 2])],
            [0, 190, 263].map(Some)
        );
        assert_eq!([read(21, &[0]), read(21, &[200]), read(21, &[200, 0])], [None; 3]);
        assert!(read(17, &[255; 5]).is_some());
    }

    #[test]
    fn a_bytecode_has_the_line_of_the_nearest_entry_before_it() {
        // Line 40 at 0, 42 at 5, and 39 at 9.
        let table = [0xff, 0, 80, 5 << 3 | 2, 0xff, 8, 5, 0];
        let line = |table: &[u8], index| Coding::of(17).line(&mut table.iter().copied(), index);
        assert_eq!(
            [0, 4, 5, 8, 9, 500].map(|at| line(&table, at)),
            [40, 40, 42, 42, 39, 39].map(Some)
        );
        assert_eq!(line(&table[..7], 500), None);
        assert_eq!(line(&[0xff, 0, 5, 0], 1), None, "a line below zero");
    }
}
