//! Reads Python's objects. Any of them may be freed, half written or no object at all.

use crate::runtime::Memory;
use profiler_common::runtime::cpython::Offsets;

/// A name or path with more characters is taken for damage.
const MAX_TEXT: u64 = 4096;
/// The line table of a module with a million instructions.
const MAX_BYTES: u64 = 4 << 20;
/// In a free-threaded build: where an object counts its owner's references, and all others.
const LOCAL_COUNT: u16 = 12;
const SHARED_COUNT: u16 = 16;
/// The first word of a freed object is 0, or a link that is more than any count.
const MAX_COUNT: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub memory: &'a Memory,
    pub offsets: &'a Offsets,
}

impl Objects<'_> {
    pub fn field(&self, object: u64, offset: u16) -> Option<u64> {
        self.memory.read(object.wrapping_add(offset.into()))
    }

    pub fn has_type(&self, object: u64, name: &str) -> bool {
        let kind = self.field(object, self.offsets.object_type);
        let text = kind.and_then(|kind| self.field(kind, self.offsets.type_name));
        text.and_then(|text| self.memory.c_string(text, name.len() + 1))
            .is_some_and(|text| text == name.as_bytes())
    }

    /// A freed object keeps most of its bytes, while the objects that it points to are used again.
    pub fn is_alive(&self, object: u64) -> bool {
        if self.offsets.is_free_threaded != 0 {
            let counts = self.field(object, LOCAL_COUNT).zip(self.field(object, SHARED_COUNT));
            return counts.is_some_and(|(local, shared)| local as u32 != 0 || shared >> 2 != 0);
        }
        self.field(object, 0)
            .is_some_and(|count| (1..MAX_COUNT).contains(&count) || self.is_static(count))
    }

    /// The objects in the interpreter's own file have a count that marks them, and is no aligned link.
    fn is_static(&self, count: u64) -> bool {
        const START_IN_3_11: u64 = 999_999_999;
        match self.offsets.minor {
            ..=10 => false,
            11 => (START_IN_3_11..START_IN_3_11 + MAX_COUNT).contains(&count),
            _ => count == u64::from(u32::MAX),
        }
    }

    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        let length =
            self.field(object, self.offsets.object_length).filter(|length| *length <= MAX_BYTES)?;
        self.memory.bytes(object.wrapping_add(self.offsets.bytes_data.into()), length as usize)
    }

    pub fn text(&self, object: u64) -> Option<String> {
        let offsets = self.offsets;
        let length =
            self.field(object, offsets.text_length).filter(|length| *length <= MAX_TEXT)?;
        let state =
            self.field(object, offsets.text_state)?.checked_shr(offsets.text_kind_bit.into())?;
        let width = Some(state as usize & 7).filter(|width| matches!(width, 1 | 2 | 4))?;
        let data = match (state & 8 != 0, state & 16 != 0) {
            (true, true) => object.wrapping_add(offsets.text_ascii_data.into()),
            (true, false) => object.wrapping_add(offsets.text_compact_data.into()),
            (false, _) => self.field(object, offsets.text_compact_data)?,
        };
        let bytes = self.memory.bytes(data, (length as usize + 1) * width)?;
        let number =
            |unit: &[u8]| unit.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
        let mut units = bytes.chunks(width).map(number);
        (units.next_back()? == 0)
            .then(|| units.map(|unit| char::from_u32(unit).unwrap_or('\u{fffd}')).collect())
    }
}
