//! Names addresses in one ELF file. Only the name reader uses this.

use super::NameCollector;
use super::collector::is_mangled;
use super::inflate::{inflate, inflated_size};
use super::symbol_index::{self, SymbolIndex};
use super::symbols::{Symbols, Table};
use crate::binary::Stamp;
use crate::binary::elf::{Elf, Placed};
use crate::reader::{Contents, Detail, Named, Source, Wants};
use crate::runtime::go::GoTable;
use blazesym::symbolize::source::{self, Source as Origin};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use object::Object;
use object::elf::{PT_GNU_EH_FRAME, SHT_DYNSYM, SHT_SYMTAB, SectionType};
use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

/// With more compressed DWARF than this, a file gets no lines.
const MAX_INFLATED: u64 = 128 << 20;

const WORTH_A_COPY: u64 = 256 << 10;

/// The kinds of the tables, in the file with the most names and in the one that runs.
const TABLES: [SectionType; 2] = [SHT_SYMTAB, SHT_DYNSYM];

/// A table is sorted when it is needed for the second time.
#[derive(Default)]
struct Sorting {
    was_scanned: OnceCell<()>,
    index: OnceCell<Option<SymbolIndex>>,
}

pub struct ElfNames {
    main: Source,
    debug: Option<Source>,
    supplement: Option<Source>,
    /// A copy of the DWARF that needs no inflating.
    inflated: Option<Source>,
    symbolizer: Option<Symbolizer>,
    /// The scratch file, and what is in it of each table.
    sorted: Option<(File, [Sorting; 2])>,
}

impl ElfNames {
    pub fn new(main: Source) -> Self {
        Self { main, debug: None, supplement: None, inflated: None, symbolizer: None, sorted: None }
    }

    /// The file with the most names.
    fn best(&self) -> &Source {
        self.debug.as_ref().unwrap_or(&self.main)
    }

    pub fn is_parsed(&self) -> bool {
        self.symbolizer.is_some()
    }

    pub fn forget_parsed(&mut self) {
        self.symbolizer = None;
    }

    /// Takes the file if it has the same build ID or, where there is none, the linked checksum.
    pub fn offer_debug_file(&mut self, offered: Source) -> bool {
        let matches = Elf::parse(&self.main.data).zip(Elf::parse(&offered.data)).is_some_and(
            |(main, other)| {
                let checksum =
                    main.file.gnu_debuglink().ok().flatten().map(|(_, checksum)| checksum);
                let same_build = match main.build_id() {
                    Some(id) => other.build_id() == Some(id),
                    None => {
                        checksum.is_some_and(|checksum| checksum == crc32fast::hash(other.data))
                    }
                };
                same_build
                    && (other.has_dwarf()
                        || (other.file.symbol_table().is_some() && !main.has_dwarf()))
            },
        );
        if matches {
            (self.symbolizer, self.supplement, self.debug) = (None, None, Some(offered));
        }
        matches
    }

    pub fn contents(&self) -> Option<Contents> {
        let (main, best) = (Elf::parse(&self.main.data)?, Elf::parse(&self.best().data)?);
        // A table that is empty still has its end mark.
        let is_filled = |table: Option<Placed>| table.is_some_and(|table| table.bytes.len() > 4);
        let has_section = |name| is_filled(main.section(name));
        let is_go = GoTable::find(&main).is_some();
        let has_tables = [".eh_frame", ".debug_frame"].into_iter().any(has_section);
        Some(Contents {
            is_native: main.is_native(),
            is_go,
            has_rules: is_go || has_tables || is_filled(main.segment(PT_GNU_EH_FRAME)),
            has_symbols: best.file.symbols().next().is_some() || has_section(".gnu_debugdata"),
            has_dwarf: best.has_dwarf(),
            dwarf_fits: inflated_size(&best) <= MAX_INFLATED,
        })
    }

    pub fn wants(&self) -> Wants {
        let size = Elf::parse(&self.best().data).map_or(0, |elf| inflated_size(&elf));
        let scratch = self.inflated.is_none() && (WORTH_A_COPY..=MAX_INFLATED).contains(&size);
        let is_large = |(source, kind): (&Source, SectionType)| {
            let table = Elf::parse(&source.data).and_then(|elf| Table::find(source, &elf, kind));
            table.is_some_and(|table| symbol_index::WORTHWHILE.contains(&table.count()))
        };
        let index = [self.best(), &self.main].into_iter().zip(TABLES).any(is_large);
        Wants { supplement: self.wanted_supplement(), scratch, index }
    }

    pub fn offer_room_for_index(&mut self, scratch: File) {
        self.sorted = Some((scratch, Default::default()));
    }

    /// If the copy fails, as on a full disk, the DWARF is inflated on the heap.
    pub fn offer_scratch(&mut self, scratch: File) {
        let copied = Elf::parse(&self.best().data).and_then(|elf| inflate(&elf, &scratch));
        (self.symbolizer, self.inflated) = (None, copied.and_then(|()| Source::new(scratch)));
    }

    fn wanted_supplement(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let elf = Elf::parse(&self.best().data).filter(|_| self.supplement.is_none())?;
        let (path, build_id) = elf.file.gnu_debugaltlink().ok()??;
        Some((path.into(), build_id.into()))
    }

    pub fn offer_supplement(&mut self, offered: Source) -> bool {
        let id = Elf::parse(&offered.data).and_then(|elf| elf.build_id());
        let matches = self.wanted_supplement().is_some_and(|(_, wanted)| id == Some(&wanted));
        if matches {
            (self.symbolizer, self.supplement) = (None, Some(offered));
        }
        matches
    }

    /// `None` if the file no longer has this stamp.
    pub fn name_all(&mut self, addresses: &[u64], detail: Detail, stamp: Stamp) -> Option<Named> {
        let symbolizer = self.symbolizer.take().unwrap_or_else(|| {
            let builder = Symbolizer::builder().enable_auto_reload(false).enable_demangling(false);
            builder.set_debug_dirs(Some(self.supplement.as_ref().map(Source::path))).build()
        });
        let mut ascending = addresses.to_vec();
        ascending.sort_unstable();
        ascending.dedup();
        let named = self.main.while_unchanged(stamp, || {
            self.lookup(&symbolizer, detail, &ascending)
                .map(|lookup| lookup.name_all(addresses))
                .unwrap_or_default()
        });
        self.symbolizer = Some(symbolizer);
        named
    }

    fn lookup<'a>(
        &'a self,
        symbolizer: &'a Symbolizer,
        detail: Detail,
        addresses: &'a [u64],
    ) -> Option<Lookup<'a>> {
        let (main, best) = (Elf::parse(&self.main.data)?, Elf::parse(&self.best().data)?);
        let origin = |source: &Source, debug_syms| {
            Origin::Elf(source::Elf { debug_syms, ..source::Elf::new(source.path()) })
        };
        let with_lines =
            detail == Detail::Lines && best.has_dwarf() && inflated_size(&best) <= MAX_INFLATED;
        let is_unusual = !main.file.is_64() || main.section(".gnu_debugdata").is_some();
        Some(Lookup {
            symbolizer,
            has_dwarf: best.has_dwarf(),
            dwarf: with_lines.then(|| origin(self.inflated.as_ref().unwrap_or(self.best()), true)),
            unusual_symbols: is_unusual.then(|| origin(&self.main, false)),
            go: GoTable::find(&main),
            code: main.code(),
            files: [(self.best(), best), (&self.main, main)],
            tables: Default::default(),
            sorted: self.sorted.as_ref(),
            addresses,
        })
    }
}

struct Lookup<'a> {
    symbolizer: &'a Symbolizer,
    has_dwarf: bool,
    dwarf: Option<Origin<'a>>,
    /// MiniDebugInfo, or the tables of a 32-bit file.
    unusual_symbols: Option<Origin<'a>>,
    go: Option<GoTable<'a>>,
    code: Vec<Placed<'a>>,
    /// The one with the most names, and the one that runs.
    files: [(&'a Source, Elf<'a>); 2],
    tables: [OnceCell<Option<Symbols<'a>>>; 2],
    sorted: Option<&'a (File, [Sorting; 2])>,
    addresses: &'a [u64],
}

impl<'a> Lookup<'a> {
    fn name_all(mut self, addresses: &[u64]) -> Named {
        NameCollector::name_all(addresses, |address, names| self.name(address, names))
    }

    fn name(&mut self, address: u64, names: &mut NameCollector) {
        if let Some(lines) = self.go.as_ref().and_then(|go| go.lines(address)) {
            return lines
                .iter()
                .for_each(|line| names.add(line.function, line.file, line.line, true));
        }
        let found = self
            .dwarf
            .as_ref()
            .map(|dwarf| self.symbolizer.symbolize_single(dwarf, Input::VirtOffset(address)));
        if let Some(Err(_)) = found {
            // Broken DWARF would be parsed again for each address.
            self.dwarf = None;
        }
        let found =
            found.and_then(|found| found.ok()?.into_sym()).filter(|sym| sym.code_info.is_some());
        let mut add = |name: &str, place: Option<&CodeInfo>| {
            let file = place.map(CodeInfo::to_path).unwrap_or_default();
            names.add(
                name,
                &file.to_string_lossy(),
                place.and_then(|place| place.line).unwrap_or(0),
                false,
            );
        };
        let Some(Sym { name, inlined, code_info, addr, size, .. }) = found else {
            let Some((name, extent)) = self.symbol(address) else { return };
            add(&name, None);
            if self.go.is_none() && !self.has_dwarf {
                names.note_extent(extent);
            }
            return;
        };

        // DWARF has only the bare name of a C++ function that is local to its file. A function in
        // several parts has neither address nor size there.
        let symbol = (!is_mangled(&name)).then(|| Some(self.symbol(address)?.0)).flatten();
        let from_dwarf = !name.is_empty() && (size.is_some() || addr == 0);
        let symbol = symbol.filter(|symbol| is_mangled(symbol) || !from_dwarf);
        let name = match &symbol {
            Some(symbol) => symbol.as_str(),
            None if from_dwarf => &name,
            None => return,
        };
        // blazesym has no name for a call whose description dwz moved to the supplement.
        let named = inlined.iter().take_while(|call| !call.name.is_empty()).count();
        for call in inlined[..named].iter().rev() {
            add(&call.name, call.code_info.as_ref());
        }
        add(name, code_info.as_deref());
    }

    fn table(&self, index: usize) -> Option<&Symbols<'a>> {
        let read = || {
            let (source, elf) = &self.files[index];
            let table = Table::find(source, elf, TABLES[index])?;
            if let Some((scratch, sortings)) = self.sorted
                && let Sorting { was_scanned, index } = &sortings[index]
                && was_scanned.set(()).is_err()
                && let Some(index) = index.get_or_init(|| SymbolIndex::build(&table, scratch))
            {
                return Some(Symbols::indexed(table, index, scratch));
            }
            Symbols::scan(table, self.addresses)
        };
        self.tables[index].get_or_init(read).as_ref()
    }

    /// With addresses that are sure to have the same name.
    fn symbol(&self, address: u64) -> Option<(String, Range<u64>)> {
        let in_table = |index| self.table(index)?.name(address, &self.code);
        let unusual = || {
            let origin = self.unusual_symbols.as_ref()?;
            let found = self.symbolizer.symbolize_single(origin, Input::VirtOffset(address));
            let symbol = found.ok()?.into_sym()?;
            (symbol.size.is_some() || symbol.addr == address)
                .then(|| (symbol.name.into_owned(), 0..0))
        };
        // The other sources may name other parts of an exported function.
        let is_last_resort = self.table(0).is_some() || self.unusual_symbols.is_some();
        let exported =
            || in_table(1).map(|(name, extent)| (name, if is_last_resort { 0..0 } else { extent }));
        in_table(0).or_else(unusual).or_else(exported).filter(|(name, _)| !name.is_empty())
    }
}
