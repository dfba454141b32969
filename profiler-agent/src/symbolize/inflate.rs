//! Copies compressed DWARF, inflated, into a scratch file. Only the name reader uses this.
//!
//! blazesym would keep all of it on the heap, 10 MB for glibc alone. Of a file, only the pages that
//! are being read need to be in memory.

use crate::binary::elf::{Elf, decompressor};
use object::read::elf::{FileHeader, SectionHeader};
use object::{CompressionFormat, Endianness, Object, ObjectSection, bytes_of, bytes_of_slice, elf};
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

/// Sections that say nothing about functions and lines.
const UNUSED: [&str; 6] =
    [".debug_loc", ".debug_mac", ".debug_frame", ".debug_pub", ".debug_names", ".debug_types"];

/// The size that a file's compressed sections have when they are inflated.
pub fn inflated_size(elf: &Elf) -> u64 {
    let stored = elf.file.sections().filter_map(|section| section.compressed_file_range().ok());
    let compressed = stored.filter(|stored| stored.format != CompressionFormat::None);
    compressed.map(|stored| stored.uncompressed_size).fold(0, u64::saturating_add)
}

/// Writes an ELF file with the same section table, in which only symbols and DWARF have content.
pub fn inflate(elf: &Elf, to: &File) -> Option<()> {
    let object::File::Elf64(file) = &elf.file else { return None };
    let (endian, mut header) = (file.endian(), *file.elf_header());
    let names = header.shstrndx(endian, elf.data).ok()? as usize;
    let mut table: Vec<elf::SectionHeader64<Endianness>> =
        file.elf_section_table().iter().copied().collect();
    let mut to = BufWriter::with_capacity(1 << 16, to);
    to.write_all(bytes_of(&header)).ok()?;

    for section in file.sections() {
        let (index, name) = (section.index().0, section.name().unwrap_or_default());
        let entry = table.get_mut(index)?;
        let wanted = index == names
            || [".symtab", ".strtab", ".gnu_debugaltlink"].contains(&name)
            || (name.starts_with(".debug_")
                && !UNUSED.iter().any(|unused| name.starts_with(unused)));
        let (offset, mut size) = (align(&mut to)?, 0);
        if wanted {
            let stored = section.compressed_data().ok()?;
            size = io::copy(&mut decompressor(stored)?.take(stored.uncompressed_size), &mut to)
                .ok()?;
        } else {
            entry.sh_name.set(endian, 0);
        }
        entry.sh_flags.set(endian, entry.sh_flags(endian).without(elf::SHF_COMPRESSED));
        entry.sh_offset.set(endian, offset);
        entry.sh_size.set(endian, size);
    }

    header.e_phnum.set(endian, 0);
    header.e_shoff.set(endian, align(&mut to)?);
    to.write_all(bytes_of_slice(&table)).ok()?;
    to.rewind().and_then(|()| to.write_all(bytes_of(&header))).and_then(|()| to.flush()).ok()
}

fn align(to: &mut impl Seek) -> Option<u64> {
    let position = to.stream_position().ok()?.next_multiple_of(8);
    to.seek(io::SeekFrom::Start(position)).ok()
}
