//! What naming has to know of a file's headers. Only the name reader uses this.
//!
//! To parse them for each request would bring their pages back into memory, which costs more than a
//! few names do.

use super::inflate::inflated_size;
use super::symbols::TablePlace;
use crate::binary::elf::Elf;
use crate::runtime::go::GoTable;
use object::Object;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use std::ops::Range;

/// With more compressed DWARF than this, a file gets no lines.
const MAX_INFLATED: u64 = 128 << 20;

pub struct Outline {
    pub has_dwarf: bool,
    pub inflated_size: u64,
    /// It has MiniDebugInfo, or the tables of a 32-bit file.
    pub is_unusual: bool,
    pub is_go: bool,
    /// The executable sections.
    pub code: Vec<Range<u64>>,
    /// All symbols of the file with the most names, and those that the one that runs exports.
    pub tables: [Option<TablePlace>; 2],
}

impl Outline {
    /// Takes the file that runs, and the one with the most names.
    pub fn new(main: &Elf, best: &Elf) -> Self {
        Self {
            has_dwarf: best.has_dwarf(),
            inflated_size: inflated_size(best),
            is_unusual: !main.file.is_64() || main.section(".gnu_debugdata").is_some(),
            is_go: GoTable::find(main).is_some(),
            code: main.code().iter().map(|section| section.addresses()).collect(),
            tables: [TablePlace::find(best, SHT_SYMTAB), TablePlace::find(main, SHT_DYNSYM)],
        }
    }

    pub fn dwarf_fits(&self) -> bool {
        self.inflated_size <= MAX_INFLATED
    }
}
