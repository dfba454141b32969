//! Where a goroutine keeps its pprof labels.

use super::GoTable;
use crate::arch::INSTRUCTION_ALIGNMENT;
use crate::binary::elf::Elf;
use std::ops::Range;

/// The linker leaves it out of a program that sets no labels.
const SETTER: &str = "runtime/pprof.runtime_setProfLabel";
/// The runtime's functions are among the first.
const SEARCHED: usize = 8192;
/// The setter stores nothing else so far from a register.
const OFFSETS: Range<u32> = 0x100..0x200;
const SLICE_SINCE: u32 = 24;

/// The offset in a `g`, which changes between releases, and whether the labels are a slice.
pub fn find(elf: &Elf) -> Option<(u32, bool)> {
    // Behind a header stand the length of the release's name, and that name.
    let release = elf.section(".go.buildinfo")?.bytes.get(33..)?;
    let at = release.windows(4).take(16).position(|text| text == b"go1.")?;
    let digits = release[at + 4..].iter().take(3).map_while(|byte| char::from(*byte).to_digit(10));
    let minor = digits.fold(0, |number, digit| 10 * number + digit);

    let table = GoTable::find(elf)?;
    let setter = table.functions_from(0).take(SEARCHED).find(|f| table.name(f) == Some(SETTER))?;
    let code = elf.from(setter.addresses.start)?.clip(setter.addresses).bytes;
    let starts = (0..code.len()).step_by(INSTRUCTION_ALIGNMENT.into());
    let offset = starts.filter_map(|at| stored_at(&code[at..])).find(|at| OFFSETS.contains(at))?;
    Some((offset, minor >= SLICE_SINCE))
}

/// The offset, if the code starts with a store of a register at an offset from another.
fn stored_at(code: &[u8]) -> Option<u32> {
    if cfg!(target_arch = "aarch64") {
        let word = super::u32_at(code, 0).filter(|word| word & 0xffc0_0000 == 0xf900_0000)?;
        return Some((word >> 10 & 0xfff) * 8);
    }
    let [0x48..=0x4f, 0x89, 0x80..=0xbf, rest @ ..] = code else { return None };
    super::u32_at(rest, 0)
}
