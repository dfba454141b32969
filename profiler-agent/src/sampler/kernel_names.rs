//! Names for kernel addresses.
//!
//! Since 5.13 the kernel prints them itself, which needs no table here and is never out of date.
//! Older kernels are served from a snapshot of kallsyms.

use crate::arch::KERNEL_IMAGE;
use crate::profile::KernelSymbol;
use aya::maps::{Array, MapData};
use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};
use foldhash::HashMap;
use profiler_common::settings::SYMBOL_SIZE;
use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

const MAX_CACHED: usize = 1 << 14;

pub struct KernelNames {
    lookup: Lookup,
    /// Where the kernel's image lies, unless that is hidden.
    image: Option<Range<u64>>,
    /// Only holds addresses in the image, which never changes.
    cache: HashMap<u64, Arc<KernelSymbol>>,
}

/// The naming program, and the map that it writes.
pub type Namer = (OwnedFd, Array<MapData, [u8; SYMBOL_SIZE]>);

enum Lookup {
    Program(Namer),
    Kallsyms { version: (u64, Vec<Module>) },
}

thread_local! {
    /// A symbolizer cannot move between threads.
    static SNAPSHOT: RefCell<Symbolizer> = RefCell::new(symbolizer());
}

impl KernelNames {
    /// There is no namer if the kernel cannot run it.
    pub fn new(namer: Option<Namer>) -> Self {
        let image = image();
        if namer.is_none() && image.is_none() {
            log::warn!("kernel frames will have no names: kernel.kptr_restrict hides addresses");
        }
        let kallsyms = || Lookup::Kallsyms { version: Default::default() };
        Self { lookup: namer.map_or_else(kallsyms, Lookup::Program), image, cache: <_>::default() }
    }

    pub fn name(&mut self, address: u64, code_changes: u64) -> Arc<KernelSymbol> {
        if let Some(symbol) = self.cache.get(&address) {
            return symbol.clone();
        }
        let image = self.image.clone().or(KERNEL_IMAGE);
        let in_image = image.is_some_and(|image| image.contains(&address));
        let found = match &mut self.lookup {
            Lookup::Program(namer) => ask_kernel(namer, address),
            Lookup::Kallsyms { .. } if self.image.is_none() => None,
            Lookup::Kallsyms { version } => {
                if !in_image {
                    let present = (code_changes, loaded_modules());
                    if *version != present {
                        *version = present;
                        SNAPSHOT.set(symbolizer());
                    }
                }
                // Code that has been unloaded would get the name of the module before it.
                let in_module = || version.1.iter().any(|(_, place)| place.contains(&address));
                let found = SNAPSHOT.with_borrow(|snapshot| ask_snapshot(snapshot, address));
                found.filter(|(name, ..)| in_image || name.starts_with("bpf_") || in_module())
            }
        };
        let (name, offset, module) = found.unwrap_or_default();
        let image_offset =
            self.image.as_ref().filter(|_| in_image).map(|image| address - image.start);
        // A real address would give away where KASLR put the code.
        let stand_in = || u64::from(crc32fast::hash(name.as_bytes())) << 16 | offset & 0xffff;
        let symbol = Arc::new(KernelSymbol {
            address: image_offset.unwrap_or_else(stand_in),
            in_image: image_offset.is_some(),
            name,
            module,
        });
        if in_image {
            if self.cache.len() >= MAX_CACHED {
                self.cache.clear();
            }
            self.cache.insert(address, symbol.clone());
        }
        symbol
    }
}

/// A function, the offset in it, and its module.
type Found = (Box<str>, u64, Box<str>);

fn ask_kernel((program, answer): &Namer, address: u64) -> Option<Found> {
    super::test_run::run(program.as_fd(), &[address]).ok().filter(|result| *result == 1)?;
    let answer = answer.get(&0, 0).ok()?;
    parse_symbol(std::ffi::CStr::from_bytes_until_nul(&answer).ok()?.to_str().ok()?)
}

/// Reads `name+0x10/0x80 [module]`. An address with no symbol is printed bare.
fn parse_symbol(text: &str) -> Option<Found> {
    let (name, rest) = text.split_once("+0x")?;
    let (offset, rest) = rest.split_once('/')?;
    let module = rest.split_once('[').map_or("", |(_, module)| module.trim_end_matches(']'));
    Some((function_of(name), u64::from_str_radix(offset, 16).ok()?, module.into()))
}

/// A function that was interrupted at its start is looked up a byte early, in the padding before it.
fn function_of(symbol: &str) -> Box<str> {
    symbol.strip_prefix("__pfx_").unwrap_or(symbol).into()
}

fn symbolizer() -> Symbolizer {
    Symbolizer::builder().enable_auto_reload(false).build()
}

fn ask_snapshot(snapshot: &Symbolizer, address: u64) -> Option<Found> {
    let kernel = Kernel { vmlinux: MaybeDefault::None, kaslr_offset: Some(0), ..Kernel::default() };
    let found = snapshot.symbolize_single(&Source::Kernel(kernel), Input::AbsAddr(address)).ok()?;
    // The list has no sizes, and no function is this long.
    let symbol = found.into_sym().filter(|symbol| symbol.offset <= 0xffff)?;
    Some((function_of(&symbol.name), symbol.offset as u64, "".into()))
}

/// A name, and where it lies.
type Module = (String, Range<u64>);

fn loaded_modules() -> Vec<Module> {
    let module = |line: &str| {
        let [name, size, _, _, _, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
        Some((name.into(), start..start.checked_add(size.parse().ok()?)?))
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(module).collect()
}

/// Reads no further into kallsyms than it has to.
fn image() -> Option<Range<u64>> {
    let mut lines =
        BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    let mut next = |names: &[&str], most| {
        let line =
            lines.by_ref().take(most).find(|line| names.iter().any(|n| line.ends_with(n)))?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|address| *address != 0)
    };
    let start = next(&[" _text", " _stext"], 5000)?;
    Some(start..KERNEL_IMAGE.map(|image| image.end).or_else(|| next(&[" _etext"], usize::MAX))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_symbols_are_split_and_bare_addresses_refused() {
        assert_eq!(parse_symbol("vfs_read+0x1f/0x330"), Some(("vfs_read".into(), 31, "".into())));
        assert_eq!(parse_symbol("ovl_open+0x2/0x9 [overlay]").unwrap().2.as_ref(), "overlay");
        assert_eq!(parse_symbol("0xffffffffc0001234"), None);
    }
}
