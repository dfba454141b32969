//! Names addresses in one ELF file. Only the name reader uses this.

use super::NameCollector;
use super::collector::is_mangled;
use super::inflate::inflate;
use super::outline::Outline;
use super::symbol_index::{self, SymbolIndex};
use super::symbols::{Symbols, Table};
use crate::binary::Stamp;
use crate::binary::elf::{Elf, Placed};
use crate::reader::{Contents, Detail, Named, Source, Wants};
use crate::runtime::go::GoTable;
use blazesym::symbolize::source::{self, Source as Origin};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use object::Object;
use object::elf::PT_GNU_EH_FRAME;
use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

const WORTH_A_COPY: u64 = 256 << 10;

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
    outline: Option<Outline>,
    symbolizer: OnceCell<Symbolizer>,
    /// The scratch file, and what is in it of each table.
    sorted: Option<(File, [Sorting; 2])>,
}

impl ElfNames {
    pub fn new(main: Source) -> Self {
        let outline = Elf::parse(&main.data).map(|elf| Outline::new(&elf, &elf));
        let (debug, supplement, inflated, symbolizer, sorted) = Default::default();
        Self { main, debug, supplement, inflated, outline, symbolizer, sorted }
    }

    /// The file with the most names.
    fn best(&self) -> &Source {
        self.debug.as_ref().unwrap_or(&self.main)
    }

    pub fn is_parsed(&self) -> bool {
        self.symbolizer.get().is_some()
    }

    pub fn forget_parsed(&mut self) {
        self.symbolizer.take();
    }

    /// Takes the file if it has the same build ID or, where there is none, the linked checksum.
    pub fn offer_debug_file(&mut self, offered: Source) -> bool {
        let Some((main, other)) = Elf::parse(&self.main.data).zip(Elf::parse(&offered.data)) else {
            return false;
        };
        let checksum = main.file.gnu_debuglink().ok().flatten().map(|(_, checksum)| checksum);
        let same_build = match main.build_id() {
            Some(id) => other.build_id() == Some(id),
            None => checksum.is_some_and(|checksum| checksum == crc32fast::hash(other.data)),
        };
        let adds_names =
            other.has_dwarf() || (other.file.symbol_table().is_some() && !main.has_dwarf());
        if same_build && adds_names {
            self.outline = Some(Outline::new(&main, &other));
            self.forget_parsed();
            (self.supplement, self.debug) = (None, Some(offered));
        }
        same_build && adds_names
    }

    pub fn contents(&self) -> Option<Contents> {
        let (main, best) = (Elf::parse(&self.main.data)?, Elf::parse(&self.best().data)?);
        // A table that is empty still has its end mark.
        let is_filled = |table: Option<Placed>| table.is_some_and(|table| table.bytes.len() > 4);
        let has_section = |name| is_filled(main.section(name));
        let outline @ &Outline { is_go, has_dwarf, .. } = self.outline.as_ref()?;
        let has_tables = [".eh_frame", ".debug_frame"].into_iter().any(has_section);
        Some(Contents {
            is_native: main.is_native(),
            is_go,
            has_rules: is_go || has_tables || is_filled(main.segment(PT_GNU_EH_FRAME)),
            has_symbols: best.file.symbols().next().is_some() || has_section(".gnu_debugdata"),
            has_dwarf,
            dwarf_fits: outline.dwarf_fits(),
        })
    }

    pub fn wants(&self) -> Wants {
        let is_worth_a_copy =
            |outline: &Outline| outline.inflated_size >= WORTH_A_COPY && outline.dwarf_fits();
        let scratch = self.inflated.is_none() && self.outline.as_ref().is_some_and(is_worth_a_copy);
        let mut tables = self.outline.iter().flat_map(|outline| &outline.tables).flatten();
        let index = tables.any(|table| symbol_index::WORTHWHILE.contains(&table.count()));
        Wants { supplement: self.wanted_supplement(), scratch, index }
    }

    pub fn offer_room_for_index(&mut self, scratch: File) {
        self.sorted = Some((scratch, Default::default()));
    }

    /// If the copy fails, as on a full disk, the DWARF is inflated on the heap.
    pub fn offer_scratch(&mut self, scratch: File) {
        let copied = Elf::parse(&self.best().data).and_then(|elf| inflate(&elf, &scratch));
        self.forget_parsed();
        self.inflated = copied.and_then(|()| Source::new(scratch));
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
            self.forget_parsed();
            self.supplement = Some(offered);
        }
        matches
    }

    /// `None` if the file no longer has this stamp.
    pub fn name_all(&self, addresses: &[u64], detail: Detail, stamp: Stamp) -> Option<Named> {
        let mut ascending = addresses.to_vec();
        ascending.sort_unstable();
        ascending.dedup();
        self.main.while_unchanged(stamp, || {
            let lookup = self.lookup(detail, &ascending);
            lookup.map(|lookup| lookup.name_all(addresses)).unwrap_or_default()
        })
    }

    fn lookup<'a>(&'a self, detail: Detail, addresses: &'a [u64]) -> Option<Lookup<'a>> {
        let outline = self.outline.as_ref()?;
        let origin = |source: &Source, debug_syms| {
            Origin::Elf(source::Elf { debug_syms, ..source::Elf::new(source.path()) })
        };
        let with_lines = detail == Detail::Lines && outline.has_dwarf && outline.dwarf_fits();
        Some(Lookup {
            file: self,
            outline,
            dwarf: with_lines.then(|| origin(self.inflated.as_ref().unwrap_or(self.best()), true)),
            unusual_symbols: outline.is_unusual.then(|| origin(&self.main, false)),
            go: outline.is_go.then(|| GoTable::find(&Elf::parse(&self.main.data)?)).flatten(),
            tables: Default::default(),
            addresses,
        })
    }

    fn symbolizer(&self) -> &Symbolizer {
        self.symbolizer.get_or_init(|| {
            let builder = Symbolizer::builder().enable_auto_reload(false).enable_demangling(false);
            builder.set_debug_dirs(Some(self.supplement.as_ref().map(Source::path))).build()
        })
    }
}

struct Lookup<'a> {
    file: &'a ElfNames,
    outline: &'a Outline,
    dwarf: Option<Origin<'a>>,
    unusual_symbols: Option<Origin<'a>>,
    go: Option<GoTable<'a>>,
    tables: [OnceCell<Option<Symbols<'a>>>; 2],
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
        let found = self.dwarf.as_ref().map(|dwarf| {
            self.file.symbolizer().symbolize_single(dwarf, Input::VirtOffset(address))
        });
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
            let (name, extent) = self.symbol(address);
            name.inspect(|name| add(name, None));
            if !self.outline.is_go && !self.outline.has_dwarf {
                names.note_extent(extent);
            }
            return;
        };

        // DWARF has only the bare name of a C++ function that is local to its file. A function in
        // several parts has neither address nor size there.
        let symbol = (!is_mangled(&name)).then(|| self.symbol(address).0).flatten();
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
            let source = [self.file.best(), &self.file.main][index];
            let table = Table { source, place: self.outline.tables[index].as_ref()? };
            if let Some((scratch, sortings)) = &self.file.sorted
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

    /// With addresses that are sure to have the same name, or none as well.
    fn symbol(&self, address: u64) -> (Option<String>, Range<u64>) {
        let code = self.outline.code.iter().find(|code| code.contains(&address)).unwrap_or(&(0..0));
        let mut extent = code.clone();
        let mut in_table = |index: usize| {
            self.outline.tables[index].as_ref()?;
            // A table that cannot be read now says nothing of other addresses.
            let answer = self.table(index).and_then(|table| table.name(address, code));
            let (name, same) = answer.unwrap_or_default();
            extent = extent.start.max(same.start)..extent.end.min(same.end);
            name
        };
        let unusual = || {
            let origin = self.unusual_symbols.as_ref()?;
            let found = self.file.symbolizer().symbolize_single(origin, Input::VirtOffset(address));
            let symbol = found.ok()?.into_sym()?;
            (symbol.size.is_some() || symbol.addr == address).then(|| symbol.name.into_owned())
        };
        let name = in_table(0).or_else(unusual).or_else(|| in_table(1));
        (name.filter(|name| !name.is_empty()), if self.outline.is_unusual { 0..0 } else { extent })
    }
}
