//! The words of a user stack in a record. The top two bits of an entry's first word tell its kind.

use bytemuck::{Pod, Zeroable};

const RUNTIME: u64 = 1 << 63;
const PLACE: u64 = 1 << 62;
const VALUE: u64 = PLACE - 1;

/// What a walker finds of one frame. It starts as [`Self::NOTHING`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RawFrame([u64; 3]);

impl RawFrame {
    /// A frame that is not shown.
    pub const NOTHING: Self = Self([0; 3]);

    /// A frame for the runtime to name. Only 62 bits of the first word are kept.
    ///
    /// Names are cached by these words. So in one process equal words must mean equal names, even
    /// after memory has been used again, and a place in the code should always give the same words.
    #[inline(always)]
    pub fn new([first, second, third]: [u64; 3]) -> Self {
        Self([first & VALUE | RUNTIME, second, third])
    }

    /// A frame that the symbols of its file name.
    #[inline(always)]
    pub fn native(address: u64) -> Self {
        Self([address & VALUE, 0, 0])
    }

    /// On a list: an address in the native frame that runs the frames before it, or 0 if each native
    /// frame of the interpreter runs one such group. Before a native frame: where it ends.
    #[inline(always)]
    pub fn place(stack_address: u64) -> Self {
        Self([stack_address & VALUE | PLACE, 0, 0])
    }

    /// As they were given to [`Self::new`].
    #[inline(always)]
    pub fn words(self) -> [u64; 3] {
        [self.0[0] & VALUE, self.0[1], self.0[2]]
    }

    /// The words for a record, and how many of them count.
    #[inline(always)]
    pub fn encoded(self) -> ([u64; 3], u32) {
        (self.0, if self.0[0] & RUNTIME != 0 { 3 } else { u32::from(self.0[0] != 0) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Native(u64),
    Runtime(RawFrame),
    Place(u64),
}

/// The words that are left.
#[derive(Clone, Copy)]
pub struct Entries<'a>(pub &'a [u64]);

impl Iterator for Entries<'_> {
    type Item = Entry;

    #[inline]
    fn next(&mut self) -> Option<Entry> {
        let first = *self.0.split_off_first()?;
        Some(if first & RUNTIME != 0 {
            Entry::Runtime(RawFrame([
                first,
                *self.0.split_off_first()?,
                *self.0.split_off_first()?,
            ]))
        } else if first & PLACE != 0 {
            Entry::Place(first & VALUE)
        } else {
            Entry::Native(first)
        })
    }
}
