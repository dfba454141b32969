//! Tells a code object from one that had its address before. The kernel and the agent must agree.

use super::Offsets;
use crate::step::Thread;
use crate::tables::bounded;
use bytemuck::{Pod, Zeroable};

const WORDS: usize = 32;
/// So much of a name counts for a fingerprint.
const TEXT_WORDS: usize = 5;

/// The memory of a process.
pub trait Heap {
    fn copy(&self, address: u64, into: &mut [u8]) -> bool;
}

impl<T: Thread> Heap for T {
    #[inline(always)]
    fn copy(&self, address: u64, into: &mut [u8]) -> bool {
        self.fetch_into(address, into)
    }
}

/// The start of an object, so that all its fields take one read.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ObjectCopy([u64; WORDS + 1]);

impl ObjectCopy {
    #[inline(always)]
    pub fn load(&mut self, heap: &impl Heap, address: u64, size: u16) -> Option<()> {
        let bytes: &mut [u8; 8 * (WORDS + 1)] = bytemuck::must_cast_mut(&mut self.0);
        heap.copy(address, &mut bytes[..bounded(size.into(), 8 * WORDS)]).then_some(())
    }

    /// A smaller field is in the low bits.
    #[inline(always)]
    pub fn word(&self, offset: u16) -> u64 {
        self.0[bounded(usize::from(offset) / 8, WORDS)] >> (offset % 8 * 8)
    }
}

pub struct Code<'a> {
    object: &'a ObjectCopy,
    offsets: &'a Offsets,
}

impl<'a> Code<'a> {
    #[inline(always)]
    pub fn load(
        object: &'a mut ObjectCopy,
        offsets: &'a Offsets,
        heap: &impl Heap,
        address: u64,
    ) -> Option<Self> {
        object.load(heap, address, offsets.code_size)?;
        Some(Self { object, offsets })
    }

    #[inline(always)]
    pub fn kind(&self) -> u64 {
        self.object.word(self.offsets.object_type)
    }

    /// In instructions, from 3.11 on.
    #[inline(always)]
    pub fn length(&self) -> u64 {
        self.object.word(self.offsets.object_length)
    }

    #[inline(always)]
    pub fn copies(&self) -> u64 {
        self.object.word(self.offsets.code_copies)
    }

    #[inline(always)]
    pub fn first_line(&self) -> u32 {
        self.object.word(self.offsets.code_first_line) as u32
    }

    #[inline(always)]
    fn version(&self) -> u32 {
        self.object.word(self.offsets.code_version) as u32
    }

    /// Whether it is the interpreter's own, such as that which cleans up after `__init__`.
    #[inline(always)]
    pub fn is_shim(&self) -> bool {
        self.offsets.minor >= 12 && self.version() | self.first_line() == 0
    }

    /// From 3.12 on, code objects are numbered. One that is being made has its own names already, and
    /// still the number of the last at its address. Before, the text of the names has to tell them
    /// apart, and `last_file` saves reading one again.
    #[inline(always)]
    pub fn fingerprint(&self, heap: &impl Heap, last_file: &mut [u64; 2]) -> u64 {
        let Self { object, offsets } = self;
        let [name, file] = [object.word(offsets.code_name), object.word(offsets.code_file)];
        if offsets.minor >= 12 {
            let number = u64::from(self.version()) << 32 | u64::from(self.first_line());
            return [name, file, object.word(offsets.code_lines)].into_iter().fold(number, mix);
        }
        if last_file[0] != file {
            *last_file = [file, of_text(heap, file)];
        }
        // Before 3.11, that word holds the counts of arguments.
        [last_file[1], self.first_line().into(), self.length(), object.word(offsets.code_lines)]
            .into_iter()
            .fold(of_text(heap, name), mix)
    }
}

#[inline(always)]
fn mix(state: u64, word: u64) -> u64 {
    (state.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Strings are alike in all releases up to 3.11: from byte 16 on a length, a hash, a state and a
/// pointer, then ASCII text, or three more words and other text.
#[inline(always)]
fn of_text(heap: &impl Heap, address: u64) -> u64 {
    const IS_ASCII: u64 = 1 << 6;
    let mut words = [0u64; 4 + TEXT_WORDS];
    heap.copy(address.wrapping_add(16), bytemuck::must_cast_slice_mut(&mut words));
    if words[2] & IS_ASCII == 0 {
        heap.copy(address.wrapping_add(72), bytemuck::must_cast_slice_mut(&mut words[4..]));
    }
    let [length, _, _, _, text @ ..] = words;
    // What lies behind the text must not count. A branch for each word would burden the verifier.
    let (whole, rest) = (length / 8, !(u64::MAX << (length % 8 * 8)));
    let is_below = |a: u64, b: u64| core::hint::black_box(a.wrapping_sub(b) as i64 >> 63) as u64;
    let mask = |index| is_below(index, whole) | is_below(index, whole + 1) & rest;
    (0..).zip(text).fold(length, |state, (index, word)| mix(state, word & mask(index)))
}
