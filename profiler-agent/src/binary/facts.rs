//! What the agent needs to know of an ELF file. A reader finds it out.

use crate::runtime::Recognition;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Debug, Serialize, Deserialize)]
pub enum Description {
    Elf(Facts),
    /// Mapped for execution and yet no ELF file: the backing store of a JIT.
    Generated,
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Facts {
    /// A hash of the file's head, tail and length.
    pub htlhash: [u8; 16],
    pub gnu_build_id: Option<Vec<u8>>,
    pub go_build_id: Option<String>,
    /// The executable ones.
    pub segments: Vec<Segment>,
    pub has_dwarf: bool,
    pub debug_link: Option<DebugLink>,
    /// The language runtime that the file holds.
    pub runtime: Option<Box<Recognition>>,
    pub thread_context: Option<crate::telemetry::Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Segment {
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DebugLink {
    pub name: Vec<u8>,
    pub checksum: u32,
}

impl Segment {
    /// The ELF address of a file offset in the segment.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let inside = offset.checked_sub(self.offset).filter(|inside| *inside < self.size)?;
        self.address.checked_add(inside)
    }
}

impl Facts {
    /// The segment that holds a file offset, and the offset's ELF address.
    pub fn locate(&self, offset: u64) -> Option<(&Segment, u64)> {
        self.segments.iter().find_map(|segment| Some((segment, segment.address_of(offset)?)))
    }

    /// How far it is from a file offset to the end of the last page with code, if there is any behind it.
    pub fn code_length_from(&self, offset: u64) -> Option<u64> {
        let end = self.segments.iter().map(|s| s.offset.saturating_add(s.size)).max()?;
        let end = end.checked_next_multiple_of(rustix::param::page_size() as u64)?;
        end.checked_sub(offset).filter(|length| *length > 0)
    }

    /// What the loader added to the ELF addresses of the code that it mapped here.
    pub fn bias(&self, addresses: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(addresses.end - addresses.start);
        let mut segments = self.segments.iter();
        let segment =
            segments.find(|s| s.offset < end && offset < s.offset.saturating_add(s.size))?;
        let shift = segment.address.wrapping_sub(segment.offset);
        Some(addresses.start.wrapping_sub(offset.wrapping_add(shift)))
    }

    /// Whether equal facts mean equal code. The hash alone skips the middle of the file.
    pub fn identifies_content(&self) -> bool {
        self.gnu_build_id.is_some() || self.go_build_id.is_some()
    }
}
