//! Looks addresses up in a snapshot of `/proc/kallsyms`, for kernels that cannot name their own.

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};
use std::ops::Range;

pub struct Kallsyms {
    snapshot: Symbolizer,
    /// The count of changes to the kernel's code, and its modules, when the snapshot was begun.
    version: (u64, Vec<Module>),
}

/// A name, and where it lies.
type Module = (String, Range<u64>);

impl Kallsyms {
    /// Reads nothing yet.
    pub fn new(version: (u64, Vec<Module>)) -> Self {
        Self { snapshot: Symbolizer::builder().enable_auto_reload(false).build(), version }
    }

    /// A symbol, and the offset in it.
    pub fn find(&mut self, address: u64, in_image: bool, changes: u64) -> Option<(String, u64)> {
        if !in_image {
            let present = (changes, loaded_modules());
            if self.version != present {
                *self = Self::new(present);
            }
        }
        let kernel =
            Kernel { vmlinux: MaybeDefault::None, kaslr_offset: Some(0), ..Kernel::default() };
        let found =
            self.snapshot.symbolize_single(&Source::Kernel(kernel), Input::AbsAddr(address));
        // The list has no sizes, and no function is this long.
        let symbol = found.ok()?.into_sym().filter(|symbol| symbol.offset <= 0xffff)?;
        // Code that has been unloaded would get the name of the module before it.
        let in_module = || self.version.1.iter().any(|(_, place)| place.contains(&address));
        (in_image || symbol.name.starts_with("bpf_") || in_module())
            .then(|| (symbol.name.into(), symbol.offset as u64))
    }
}

fn loaded_modules() -> Vec<Module> {
    let module = |line: &str| {
        let [name, size, _, _, _, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
        Some((name.into(), start..start.checked_add(size.parse().ok()?)?))
    };
    let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    modules.lines().filter_map(module).collect()
}
