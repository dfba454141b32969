//! Names for kernel addresses.
//!
//! Since 5.13 the kernel prints them itself, which needs no table here and is never out of date.
//! Older kernels are served from kallsyms, by a thread of its own: the ring would fill while it is read.

use super::kallsyms::Kallsyms;
use crate::arch::KERNEL_IMAGE;
use crate::profile::{KernelName, KernelSymbol};
use aya::maps::{Array, MapData};
use foldhash::HashMap;
use profiler_common::settings::SYMBOL_SIZE;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SendError, Sender};

const MAX_CACHED: usize = 1 << 14;

pub struct KernelNames {
    lookup: Lookup,
    /// Where the kernel's image lies, unless that is hidden.
    image: Option<Range<u64>>,
    /// Only holds addresses in the image, which never changes.
    cache: HashMap<u64, KernelName>,
    /// The functions of those addresses, by their start: each with its size and one of its names.
    functions: BTreeMap<u64, (u64, KernelName)>,
}

/// The naming program, and the map that it writes.
pub type Namer = (OwnedFd, Array<MapData, [u8; SYMBOL_SIZE]>);

enum Lookup {
    Program(Namer),
    /// Its thread starts late, and so without the capabilities that the agent gives up.
    Kallsyms(LazyLock<Sender<Question>>),
    Hidden,
}

struct Question {
    address: u64,
    /// The offset in the image, if it lies there and that is known.
    image_offset: Option<u64>,
    code_changes: u64,
    name: KernelName,
}

impl Question {
    fn answer(self, found: Option<Found>) {
        let (name, offset, module) = found.unwrap_or_default();
        // A real address would give away where KASLR put the code.
        let stand_in = || u64::from(crc32fast::hash(name.as_bytes())) << 16 | offset & 0xffff;
        let address = self.image_offset.unwrap_or_else(stand_in);
        let in_image = self.image_offset.is_some();
        self.name.get_or_init(|| KernelSymbol { address, in_image, name, module });
    }
}

impl KernelNames {
    /// There is no namer if the kernel cannot run it.
    pub fn new(namer: Option<Namer>) -> Self {
        let image = image();
        let lookup = match namer {
            Some(namer) => Lookup::Program(namer),
            None if image.is_some() => Lookup::Kallsyms(LazyLock::new(serve_kallsyms)),
            None => {
                log::warn!(
                    "kernel frames will have no names: kernel.kptr_restrict hides addresses"
                );
                Lookup::Hidden
            }
        };
        Self { lookup, image, cache: <_>::default(), functions: <_>::default() }
    }

    pub fn name(&mut self, address: u64, code_changes: u64) -> KernelName {
        if let Some(name) = self.cache.get(&address) {
            return name.clone();
        }
        let image = self.image.clone().or(KERNEL_IMAGE);
        let in_image = image.is_some_and(|image| image.contains(&address));
        let image_offset =
            self.image.as_ref().filter(|_| in_image).map(|image| address - image.start);
        let name = KernelName::default();
        let question = Question { address, image_offset, code_changes, name: name.clone() };
        match &self.lookup {
            Lookup::Program(_) if let Some(found) = self.recall(address) => {
                question.answer(Some(found))
            }
            Lookup::Program(namer) => {
                let (found, size) = ask_kernel(namer, address).unzip();
                if let (Some((_, offset, _)), Some(size), true) = (&found, size, in_image) {
                    self.functions.insert(address.wrapping_sub(*offset), (size, name.clone()));
                }
                question.answer(found)
            }
            Lookup::Kallsyms(thread) => {
                thread.send(question).unwrap_or_else(|SendError(question)| question.answer(None))
            }
            Lookup::Hidden => question.answer(None),
        }
        if in_image {
            if self.cache.len() >= MAX_CACHED {
                self.cache.clear();
                self.functions.clear();
            }
            self.cache.insert(address, name.clone());
        }
        name
    }

    fn recall(&self, address: u64) -> Option<Found> {
        let (start, (size, name)) = self.functions.range(..=address).next_back()?;
        let offset = Some(address - start).filter(|offset| offset < size)?;
        Some((name.get()?.name.clone(), offset, "".into()))
    }
}

fn serve_kallsyms() -> Sender<Question> {
    let (sender, questions) = mpsc::channel::<Question>();
    let serve = move || {
        let mut kallsyms = Kallsyms::new(Default::default());
        for question @ Question { address, image_offset, code_changes, .. } in questions {
            let found = kallsyms.find(address, image_offset.is_some(), code_changes);
            question.answer(found.map(|(name, offset)| (function_of(&name), offset, "".into())));
        }
    };
    if let Err(error) = std::thread::Builder::new().name("kallsyms".into()).spawn(serve) {
        log::warn!("kernel frames will have no names: {error}");
    }
    sender
}

/// A function, the offset in it, and its module.
type Found = (Box<str>, u64, Box<str>);

/// With the size of the function.
fn ask_kernel((program, answer): &Namer, address: u64) -> Option<(Found, u64)> {
    super::test_run::run(program.as_fd(), &[address]).ok().filter(|result| *result == 1)?;
    let answer = answer.get(&0, 0).ok()?;
    parse_symbol(std::ffi::CStr::from_bytes_until_nul(&answer).ok()?.to_str().ok()?)
}

/// Reads `name+0x10/0x80 [module]`. An address with no symbol is printed bare.
fn parse_symbol(text: &str) -> Option<(Found, u64)> {
    let (name, rest) = text.split_once("+0x")?;
    let (offset, rest) = rest.split_once("/0x")?;
    let (size, module) = rest.split_once(" [").unwrap_or((rest, ""));
    let [offset, size] = [offset, size].map(|number| u64::from_str_radix(number, 16).ok());
    Some(((function_of(name), offset?, module.trim_end_matches(']').into()), size?))
}

/// A function that was interrupted at its start is looked up a byte early, in the padding before it.
fn function_of(symbol: &str) -> Box<str> {
    symbol.strip_prefix("__pfx_").unwrap_or(symbol).into()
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
        let found = ("vfs_read".into(), 31, "".into());
        assert_eq!(parse_symbol("vfs_read+0x1f/0x330"), Some((found, 0x330)));
        assert_eq!(parse_symbol("ovl_open+0x2/0x9 [overlay]").unwrap().0.2.as_ref(), "overlay");
        assert_eq!(parse_symbol("0xffffffffc0001234"), None);
    }
}
