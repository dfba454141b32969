//! Reads the objects of a heap that is in use, so each is checked to be of the type that is expected.

use super::metadata::{Metadata, Release};
use crate::runtime::Memory;
use bytemuck::Pod;
use profiler_common::runtime::v8::{Layout, is_pointer};
use std::ops::Range;

const ARRAY_LENGTH: u16 = 8;
const ARRAY_START: u16 = 16;
/// Of the tables of one function.
const MAX_TABLE: u32 = 1 << 20;

const STRING_LENGTH: u16 = 12;
/// The characters, the first part, or the string that another refers to.
const STRING_FIRST: u16 = 16;
/// The second part, the offset of a slice, or the address of external characters.
const STRING_SECOND: u16 = 24;
const ONE_BYTE: u16 = 8;
/// An external string that has to be asked for its characters.
const UNCACHED: u16 = 16;
const MAX_STRING_PARTS: usize = 128;
const MAX_NAME: u32 = 1024;

pub struct Heap<'a> {
    pub memory: &'a Memory,
    pub metadata: &'a Metadata,
    pub release: &'a Release,
    pub layout: &'a Layout,
}

/// An object whose type has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object {
    /// With its tag.
    pub pointer: u64,
    pub kind: u16,
}

impl Object {
    pub fn place(self, offset: impl Into<u64>) -> u64 {
        (self.pointer - 1).wrapping_add(offset.into())
    }
}

/// Characters that lie side by side.
#[derive(Clone, Copy)]
pub struct Text {
    address: u64,
    pub length: u32,
    /// In bytes.
    width: u64,
}

impl Text {
    /// As UTF-16. What lies beyond the end is left out.
    pub fn read(&self, memory: &Memory, range: Range<u32>) -> Option<Vec<u16>> {
        let count = range.end.min(self.length).checked_sub(range.start)?;
        let start = self.address.checked_add(u64::from(range.start) * self.width)?;
        let bytes = memory.bytes(start, count as usize * self.width as usize)?;
        Some(match self.width {
            1 => bytes.into_iter().map(u16::from).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect(),
        })
    }
}

impl Heap<'_> {
    /// What a collection has moved leaves its new address in the place of its map.
    pub fn object(&self, pointer: u64) -> Option<Object> {
        let map_of = |pointer| self.memory.read::<u64>(is_pointer(pointer).then(|| pointer - 1)?);
        let first = map_of(pointer)?;
        let (pointer, map) =
            if first & 7 == 0 { (first + 1, map_of(first + 1)?) } else { (pointer, first) };
        // The map of all maps is its own.
        map_of(map).filter(|meta| map_of(*meta) == Some(*meta))?;
        let kind = self.memory.read(map - 1 + u64::from(self.metadata.offsets.map_type))?;
        Some(Object { pointer, kind })
    }

    pub fn expect(&self, pointer: u64, kind: u16) -> Option<Object> {
        self.one_of(pointer, &[kind])
    }

    pub fn one_of(&self, pointer: u64, kinds: &[u16]) -> Option<Object> {
        self.object(pointer).filter(|object| kinds.contains(&object.kind))
    }

    pub fn bytecode(&self, pointer: u64) -> Option<Object> {
        self.expect(pointer, self.metadata.types.bytecode)
    }

    pub fn field<T: Pod>(&self, object: Object, offset: impl Into<u64>) -> Option<T> {
        self.memory.read(object.place(offset))
    }

    /// A field that holds a small integer.
    pub fn integer(&self, object: Object, offset: impl Into<u64>) -> Option<i32> {
        let [tag, value]: [i32; 2] = self.field(object, offset)?;
        (tag == 0).then_some(value)
    }

    pub fn element(&self, array: Object, index: u32) -> Option<u64> {
        u32::try_from(self.integer(array, ARRAY_LENGTH)?).ok().filter(|length| index < *length)?;
        self.field(array, u64::from(ARRAY_START) + 8 * u64::from(index))
    }

    /// Of an array whose elements start at an offset.
    pub fn bytes(&self, array: Object, start: u16) -> Option<Vec<u8>> {
        let length = u32::try_from(self.integer(array, ARRAY_LENGTH)?).ok();
        self.memory.bytes(array.place(start), length.filter(|n| *n <= MAX_TABLE)? as usize)
    }

    /// The bytes of a table that belongs to code.
    pub fn table(&self, pointer: u64) -> Option<Vec<u8>> {
        self.bytes(self.one_of(pointer, &self.metadata.types.byte_arrays)?, ARRAY_START)
    }

    pub fn is_string(&self, object: Object) -> bool {
        object.kind < self.metadata.types.first_non_string
    }

    /// The pieces of a string that are not empty, in order.
    pub fn texts(&self, pointer: u64) -> Option<Vec<Text>> {
        let (mut texts, mut to_do) = (Vec::new(), vec![(pointer, None)]);
        for _ in 0..MAX_STRING_PARTS {
            let Some((pointer, slice)) = to_do.pop() else { return Some(texts) };
            let string = self.object(pointer).filter(|object| self.is_string(*object))?;
            let whole: u32 = self.field(string, STRING_LENGTH)?;
            let (start, length): (u32, u32) = slice.unwrap_or((0, whole));
            start.checked_add(length).filter(|end| *end <= whole)?;
            let (first, second) =
                (|| self.field(string, STRING_FIRST), || self.field(string, STRING_SECOND));
            let address = match string.kind & 7 {
                _ if length == 0 => continue,
                0 => string.place(STRING_FIRST),
                2 if string.kind & UNCACHED == 0 => second()?,
                1 if slice.is_none() => {
                    to_do.extend([(second()?, None), (first()?, None)]);
                    continue;
                }
                3 => {
                    let start = start.checked_add_signed(self.integer(string, STRING_SECOND)?)?;
                    to_do.push((first()?, Some((start, length))));
                    continue;
                }
                5 => {
                    to_do.push((first()?, slice));
                    continue;
                }
                _ => return None,
            };
            let width = if string.kind & ONE_BYTE == 0 { 2 } else { 1 };
            texts.push(Text {
                address: address.checked_add(u64::from(start) * width)?,
                length,
                width,
            });
        }
        None
    }

    /// The start of a string, or nothing for `undefined` and 0. Any other object lies where a string was.
    pub fn name(&self, value: u64) -> Option<String> {
        if value as u32 == 0 || self.object(value)?.kind == self.metadata.types.oddball {
            return Some(String::new());
        }
        let mut units = Vec::new();
        for text in self.texts(value)? {
            // V8 allows less than half of this.
            Some(text).filter(|text| text.length < 1 << 30)?;
            units.extend(text.read(self.memory, 0..MAX_NAME - units.len() as u32)?);
        }
        Some(String::from_utf16_lossy(&units))
    }
}
