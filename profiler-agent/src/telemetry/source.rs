//! What a file tells about where threads keep their contexts.

use super::Loaded;
use crate::binary::elf::Elf;
use crate::runtime::{Memory, go};
use object::read::elf::ProgramHeader;
use object::{
    Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf as abi,
};
use profiler_common::context::Whereabouts;
use serde::{Deserialize, Serialize};

const SYMBOL: &str = "otel_thread_ctx_v1";
/// The argument of a descriptor is an offset from the thread pointer, or an address from here on.
const LOWEST_ADDRESS: i64 = 4 << 20;

/// The first three hold the ELF address of what the dynamic loader fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    Descriptor(u64),
    GeneralDynamic(u64),
    InitialExec(u64),
    /// With the offset from the thread pointer.
    LocalExec(i32),
    Go {
        offset: i32,
        is_slice: bool,
    },
}

impl Source {
    /// This runs in the reader, for every file.
    pub fn of(elf: &Elf) -> Option<Self> {
        let Some(symbol) = elf.exported(SYMBOL).filter(|_| elf.is_native()) else {
            let (offset, is_slice) = go::find_labels(elf).filter(|_| elf.is_native())?;
            return Some(Self::Go { offset: offset as i32, is_slice });
        };
        Self::relocated(elf, symbol.start).or_else(|| Self::in_executable(elf, symbol.start))
    }

    fn relocated(elf: &Elf, offset: u64) -> Option<Self> {
        let symbols = elf.file.dynamic_symbol_table()?;
        elf.file.dynamic_relocations()?.find_map(|(address, relocation)| {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let source = match r_type {
                abi::R_X86_64_TLSDESC | abi::R_AARCH64_TLSDESC => Self::Descriptor(address),
                abi::R_X86_64_DTPMOD64 | abi::R_AARCH64_TLS_DTPMOD => Self::GeneralDynamic(address),
                abi::R_X86_64_TPOFF64 | abi::R_AARCH64_TLS_TPREL => Self::InitialExec(address),
                _ => return None,
            };
            let is_wanted = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    symbols.symbol_by_index(index).ok()?.name() == Ok(SYMBOL)
                }
                // The linker has bound the symbol. A module's number alone may be for any variable.
                _ => {
                    relocation.addend() as u64 == offset
                        && !matches!(source, Self::GeneralDynamic(_))
                }
            };
            is_wanted.then_some(source)
        })
    }

    /// An executable's block lies just behind the thread's control block on arm64, and before it on x86-64.
    fn in_executable(elf: &Elf, offset: u64) -> Option<Self> {
        let object::File::Elf64(file) = &elf.file else { return None };
        elf.entry_point()?;
        let (headers, endian) = (file.elf_program_headers(), file.endian());
        let block = headers.iter().find(|header| header.p_type(endian) == abi::PT_TLS)?;
        let (address, mask) = (block.p_vaddr(endian), block.p_align(endian).saturating_sub(1));
        let start = if cfg!(target_arch = "aarch64") {
            (address.wrapping_sub(16) & mask).wrapping_add(16)
        } else {
            let size = block.p_memsz(endian);
            (address.wrapping_add(size).wrapping_neg() & mask).wrapping_add(size).wrapping_neg()
        };
        Some(Self::LocalExec((start.wrapping_add(offset) as i64).try_into().ok()?))
    }
}

impl Loaded {
    /// `None` while the dynamic loader has not come to it.
    pub(super) fn whereabouts(self, memory: &Memory) -> Option<Whereabouts> {
        let at = |offset: i64, way| {
            Some(Whereabouts { offset: offset.try_into().ok()?, module: 0, way })
        };
        let fixed = |offset: i64| at(Some(offset).filter(|o| *o != 0)?, Whereabouts::STATIC);
        let in_module = |address| {
            let [module, offset]: [i64; 2] = memory.read(address)?;
            let way = if self.has_musl { Whereabouts::MUSL } else { Whereabouts::GLIBC };
            let module = module.try_into().ok().filter(|module| *module != 0)?;
            Some(Whereabouts { module, ..at(offset, way)? })
        };
        let placed = |address: u64| address.wrapping_add(self.bias);
        match self.source {
            Source::Descriptor(address) => match memory.read::<[i64; 2]>(placed(address))?[1] {
                offset @ ..LOWEST_ADDRESS => fixed(offset),
                index => in_module(index as u64),
            },
            Source::GeneralDynamic(address) => in_module(placed(address)),
            Source::InitialExec(address) => fixed(memory.read(placed(address))?),
            Source::LocalExec(offset) => fixed(offset.into()),
            Source::Go { offset, is_slice: true } => at(offset.into(), Whereabouts::GO_SLICE),
            Source::Go { offset, is_slice: false } => at(offset.into(), Whereabouts::GO_MAP),
        }
    }
}
