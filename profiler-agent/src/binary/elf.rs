//! Parses ELF files. Only the readers use this.

use super::{DebugLink, Description, Facts, Segment};
use crate::runtime::Recognition;
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{CompressionFormat, Endianness, Object, ObjectSection, SectionKind, elf as abi};
use sha2::{Digest, Sha256};
use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

const MAX_SEGMENTS: usize = 64;
const MAX_ID: usize = 255;
const MAX_DECOMPRESSED: u64 = 256 << 20;

/// A header with no tables.
const EMPTY: [u8; 64] = {
    let mut header = [0; 64];
    header.split_at_mut(7).0.copy_from_slice(b"\x7fELF\x02\x01\x01");
    header
};

pub struct Elf<'a> {
    pub data: &'a [u8],
    /// Empty if the section table is damaged, which does not keep a file from running.
    pub file: object::File<'a>,
    program: Program<'a>,
}

/// What the loader sees.
struct Program<'a> {
    is_native: bool,
    is_fixed: bool,
    entry: u64,
    headers: Vec<Header>,
    gnu_build_id: Option<&'a [u8]>,
    go_build_id: Option<&'a [u8]>,
}

struct Header {
    kind: abi::ProgramType,
    executable: bool,
    segment: Segment,
}

/// Bytes of a file, with the ELF address of the first.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Placed<'a> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }

    /// The part that lies in a range.
    pub fn clip(&self, range: Range<u64>) -> Self {
        let index =
            |address: u64| address.saturating_sub(self.address).min(self.bytes.len() as u64);
        let (start, end) = (index(range.start), index(range.end.max(range.start)));
        Self {
            address: self.address.saturating_add(start),
            bytes: &self.bytes[start as usize..end as usize],
        }
    }
}

pub fn describe(data: &[u8]) -> Description {
    match Elf::parse(data) {
        Some(elf) => Description::Elf(elf.facts()),
        None if data.starts_with(&abi::ELFMAG) || data.is_empty() => Description::Unreadable,
        None => Description::Generated,
    }
}

pub fn decompressor(stored: object::CompressedData<'_>) -> Option<Box<dyn Read + '_>> {
    Some(match stored.format {
        CompressionFormat::None => Box::new(stored.data),
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored.data).ok()?),
        _ => return None,
    })
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let program = Program::parse::<abi::FileHeader64<_>>(data)
            .or_else(|| Program::parse::<abi::FileHeader32<_>>(data))?;
        let file = object::File::parse(data).or_else(|_| object::File::parse(&EMPTY[..])).ok()?;
        Some(Self { data, file, program })
    }

    /// Whether it holds 64-bit code for this machine.
    pub fn is_native(&self) -> bool {
        self.program.is_native
    }

    fn facts(&self) -> Facts {
        let edge = self.data.len().min(4096);
        let hash = Sha256::new()
            .chain_update(&self.data[..edge])
            .chain_update(&self.data[self.data.len() - edge..])
            .chain_update((self.data.len() as u64).to_be_bytes())
            .finalize();
        let usable = |id: &&[u8]| (1..=MAX_ID).contains(&id.len());
        let link = self.file.gnu_debuglink().ok().flatten().filter(|(name, _)| usable(name));
        let go_note = || self.section(".note.go.buildid")?.bytes.get(16..);
        let go_build_id =
            self.program.go_build_id.or_else(go_note).filter(usable).map(String::from_utf8_lossy);
        Facts {
            htlhash: std::array::from_fn(|index| hash[index]),
            gnu_build_id: self.build_id().filter(usable).map(Into::into),
            go_build_id: go_build_id.map(|id| id.trim_end_matches('\0').into()),
            segments: self.code_segments().take(MAX_SEGMENTS).collect(),
            has_dwarf: self.has_dwarf(),
            debug_link: link.map(|(name, checksum)| DebugLink { name: name.into(), checksum }),
            runtime: Recognition::of(self).map(Box::new),
            thread_context: crate::telemetry::Source::of(self),
        }
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.file.build_id().ok().flatten().or(self.program.gnu_build_id)
    }

    /// The addresses of a symbol that the file exports, found through its hash table.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        let object::File::Elf64(file) = &self.file else { return None };
        let (endian, name, versions) = (file.endian(), name.as_bytes(), &Default::default());
        let (sections, symbols) = (file.elf_section_table(), file.elf_dynamic_symbol_table());
        let (_, symbol) = match sections.gnu_hash(endian, self.data).ok()? {
            Some((table, _)) => {
                table.find(endian, name, abi::gnu_hash(name), None, symbols, versions)
            }
            None => {
                let (table, _) = sections.hash(endian, self.data).ok()??;
                table.find(endian, name, abi::hash(name), None, symbols, versions)
            }
        }?;
        let start = (!symbol.is_undefined(endian)).then_some(symbol.st_value(endian))?;
        Some(start..start.checked_add(symbol.st_size(endian))?)
    }

    pub fn has_dwarf(&self) -> bool {
        self.file.section_by_name(".debug_info").is_some_and(|info| info.file_range().is_some())
    }

    pub fn code_segments(&self) -> impl Iterator<Item = Segment> {
        let loaded = self.program.headers.iter().filter(|header| header.kind == abi::PT_LOAD);
        loaded.filter(|header| header.executable).map(|header| header.segment)
    }

    fn placed(&self, segment: Segment) -> Option<Placed<'a>> {
        let bytes = self.data.get(segment.offset as usize..)?.get(..segment.size as usize)?;
        Some(Placed { address: segment.address, bytes })
    }

    pub fn segment(&self, kind: abi::ProgramType) -> Option<Placed<'a>> {
        self.placed(self.program.headers.iter().find(|header| header.kind == kind)?.segment)
    }

    pub fn loaded(&self) -> impl Iterator<Item = Placed<'a>> {
        let loaded = self.program.headers.iter().filter(|header| header.kind == abi::PT_LOAD);
        loaded.filter_map(|header| self.placed(header.segment))
    }

    /// The bytes from an address to the end of their segment.
    pub fn from(&self, address: u64) -> Option<Placed<'a>> {
        let segment = self.loaded().find(|segment| segment.addresses().contains(&address))?;
        Some(segment.clip(address..u64::MAX))
    }

    pub fn section(&self, name: &str) -> Option<Placed<'a>> {
        let section = self.file.section_by_name(name)?;
        Some(Placed { address: section.address(), bytes: section.data().ok()? })
    }

    pub fn decompressed_section(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let stored = self.file.section_by_name(name)?.compressed_data().ok()?;
        if stored.format == CompressionFormat::None {
            return Some(stored.data.into());
        }
        let mut bytes = Vec::new();
        decompressor(stored)?.take(MAX_DECOMPRESSED).read_to_end(&mut bytes).ok()?;
        Some(bytes.into())
    }

    /// The executable sections, or segments if the file has no section table.
    pub fn code(&self) -> Vec<Placed<'a>> {
        let sections = self.file.sections().filter(|section| section.kind() == SectionKind::Text);
        let placed = |s: object::Section<'a, '_>| {
            Some(Placed { address: s.address(), bytes: s.data().ok()? })
        };
        let code: Vec<_> = sections.filter_map(placed).collect();
        if code.is_empty() {
            self.code_segments().filter_map(|s| self.placed(s)).collect()
        } else {
            code
        }
    }

    /// Where a process starts. Libraries often name an entry point that is none.
    pub fn entry_point(&self) -> Option<u64> {
        let dynamic = self.segment(abi::PT_DYNAMIC).map_or(&[][..], |dynamic| dynamic.bytes);
        let needed = abi::DT_NEEDED.0.to_le_bytes();
        let needs_libraries = dynamic.chunks(16).any(|entry| entry.starts_with(&needed));
        let is_program =
            self.program.is_fixed || self.segment(abi::PT_INTERP).is_some() || !needs_libraries;
        Some(self.program.entry).filter(|entry| is_program && *entry != 0)
    }
}

impl<'a> Program<'a> {
    fn parse<H: FileHeader<Endian = Endianness>>(data: &'a [u8]) -> Option<Self> {
        let file = H::parse(data).ok()?;
        let endian = file.endian().ok()?;
        let headers = file.program_headers(endian, data).ok()?;
        let note = |owner, kind| {
            let notes = headers.iter().filter_map(|header| header.notes(endian, data).ok()?);
            let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
            Some(notes.find(|note| note.name() == owner && note.n_type(endian) == kind)?.desc())
        };
        let header = |header: &H::ProgramHeader| Header {
            kind: header.p_type(endian),
            executable: header.p_flags(endian).contains(abi::PF_X),
            segment: Segment {
                offset: header.p_offset(endian).into(),
                size: header.p_filesz(endian).into(),
                address: header.p_vaddr(endian).into(),
            },
        };
        Some(Self {
            is_native: file.is_class_64() && file.e_machine(endian) == crate::arch::ELF_MACHINE,
            is_fixed: file.e_type(endian) == abi::ET_EXEC,
            entry: file.e_entry(endian).into(),
            headers: headers.iter().map(header).collect(),
            gnu_build_id: note(abi::ELF_NOTE_GNU, abi::NT_GNU_BUILD_ID),
            go_build_id: note(abi::ELF_NOTE_GO, abi::NT_GO_BUILD_ID),
        })
    }
}
