//! The debug information of a compiled method, which tells what was inlined at a place in its code.

use super::field;
use super::stream::{self, Coding};
use super::tables::{Tables, unexpected};
use crate::runtime::{Memory, Refusal};
use profiler_common::runtime::jvm::Position;
use std::ops::Range;

/// Compilers inline 15 deep, and 100 through method handles.
const MAX_INLINED: usize = 128;
/// The most bytes of the instruction that polls for a safepoint.
const POLL_SIZE: i32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub struct Compilation {
    pub nmethod: u64,
    pub id: u32,
}

/// The offsets in an `nmethod`.
pub struct Nmethods {
    coding: Coding,
    block_size: u16,
    block_used: u16,
    compile_id: u16,
    method: u16,
    places: u16,
    parts: Parts,
}

/// The fields that lead to the code and the debug information.
enum Parts {
    /// All of it lies in the blob.
    Inside { code: u16, metadata: u16, scopes: u16, places_end: u16 },
    /// Since Java 25, the data lies in two blocks of its own.
    Outside {
        code: u16,
        mutable: u16,
        relocations: u16,
        mutable_size: u16,
        immutable: u16,
        scopes: u16,
        size: u16,
    },
}

/// The addresses of the parts of one `nmethod`.
struct Sections {
    code: u64,
    /// An array of [`Place`], in the order of the code.
    places: Range<u64>,
    scopes: Range<u64>,
    /// An array of pointers, among them those to the methods.
    metadata: Range<u64>,
}

/// A `PcDesc`: an offset in the code, that of its innermost scope, and two numbers of no use here.
type Place = [i32; 4];

impl Nmethods {
    pub fn new(tables: &Tables, version: u16) -> Result<Self, Refusal> {
        let offset = |name| tables.offset(name);
        let place = [
            offset("PcDesc::_pc_offset")?,
            offset("PcDesc::_scope_decode_offset")?,
            offset("PcDesc")?,
        ];
        if place != [0, 4, size_of::<Place>() as u16] {
            return Err(unexpected("PcDesc"));
        }
        let parts = match offset("CodeBlob::_mutable_data") {
            Ok(mutable) => Parts::Outside {
                code: offset("CodeBlob::_code_offset")?,
                mutable,
                relocations: offset("CodeBlob::_relocation_size")?,
                mutable_size: offset("CodeBlob::_mutable_data_size")?,
                immutable: offset("nmethod::_immutable_data")?,
                scopes: offset("nmethod::_scopes_data_offset")?,
                size: offset("nmethod::_immutable_data_size")?,
            },
            Err(_) => Parts::Inside {
                code: offset("CodeBlob::_code_begin")?,
                metadata: offset("nmethod::_metadata_offset")?,
                scopes: offset("CompiledMethod::_scopes_data_begin")?,
                places_end: offset("nmethod::_dependencies_offset")?,
            },
        };
        Ok(Self {
            coding: Coding::of(version),
            block_size: offset("HeapBlock")?,
            block_used: offset("HeapBlock::Header::_used")?,
            compile_id: offset("nmethod::_compile_id")?,
            method: offset("nmethod::_method").or_else(|_| offset("CompiledMethod::_method"))?,
            places: offset("nmethod::_scopes_pcs_offset")?,
            parts,
        })
    }

    /// Whether the code is still there, and its classes too. It looks at the memory as it is now.
    pub fn is_alive(&self, memory: &Memory, code: Compilation) -> bool {
        let [id, method] = [self.compile_id, self.method]
            .map(|field| usize::from(self.block_size) + usize::from(field));
        let mut block = vec![0; id.max(method) + 8];
        memory.reread(code.nmethod.wrapping_sub(self.block_size.into()), &mut block).is_some()
            && block.get(usize::from(self.block_used)) == Some(&1)
            && block[id..][..4] == code.id.to_ne_bytes()
            && block[method..][..8] != [0; 8]
    }

    /// Each method with the index of its bytecode, from the innermost outwards.
    pub fn scopes(
        &self,
        memory: &Memory,
        nmethod: u64,
        position: Position,
    ) -> Option<Vec<(u64, Option<u16>)>> {
        let outermost = field(memory, nmethod, self.method)?;
        let alone = || Some(vec![(outermost, None)]);
        let (Position::Within(address) | Position::Call(address)) = position else {
            return alone();
        };
        let sections = self.sections(memory, nmethod)?;
        // The wrapper of a native method has no debug information.
        if sections.places.is_empty() {
            return alone();
        }
        let behind = i32::try_from(address.checked_sub(sections.code)?).ok()?.checked_add(1)?;
        let [offset, mut scope, ..] = first_place_from(memory, &sections.places, behind)?;
        if matches!(position, Position::Call(_)) && offset != behind {
            return None;
        }
        if scope == 0 {
            // A loop's last safepoint is followed by its jump back, where many samples land.
            scope = first_place_from(memory, &sections.places, behind - 1 - POLL_SIZE)?[1];
        }
        if scope == 0 {
            return alone();
        }

        let mut scopes = Vec::new();
        while scope > 0 && scopes.len() < MAX_INLINED {
            let start = sections.scopes.start.checked_add(scope as u64)?;
            let mut bytes = stream::bytes(memory, start, sections.scopes.end);
            let mut number = || self.coding.unsigned(&mut bytes);
            // Both of the last count from 1. A method that locks its object does so before bytecode 0.
            let (caller, method, index) =
                (number()?, number()?.checked_sub(1)?, number()?.saturating_sub(1));
            let method = sections.metadata.start.checked_add(8 * u64::from(method));
            let method = memory.read(method.filter(|at| sections.metadata.contains(at))?)?;
            scopes.push((method, Some(index.try_into().ok()?)));
            // A caller is always written first.
            scope = i32::try_from(caller).ok().filter(|caller| *caller < scope)?;
        }
        (scope == 0 && scopes.last()?.0 == outermost).then_some(scopes)
    }

    fn sections(&self, memory: &Memory, nmethod: u64) -> Option<Sections> {
        let pointer = |offset| field::<u64>(memory, nmethod, offset);
        let from =
            |base: u64, offset| base.checked_add(field::<u32>(memory, nmethod, offset)?.into());
        Some(match self.parts {
            Parts::Inside { code, metadata, scopes, places_end } => {
                let (scopes, places) = (pointer(scopes)?, from(nmethod, self.places)?);
                Sections {
                    code: pointer(code)?,
                    places: places..from(nmethod, places_end)?,
                    scopes: scopes..places,
                    metadata: from(nmethod, metadata)?..scopes,
                }
            }
            Parts::Outside {
                code,
                mutable,
                relocations,
                mutable_size,
                immutable,
                scopes,
                size,
            } => {
                let (mutable, immutable) = (pointer(mutable)?, pointer(immutable)?);
                let scopes = from(immutable, scopes)?;
                Sections {
                    code: from(nmethod, code)?,
                    places: from(immutable, self.places)?..scopes,
                    scopes: scopes..from(immutable, size)?,
                    metadata: from(mutable, relocations)?..from(mutable, mutable_size)?,
                }
            }
        })
    }
}

/// The array ends in a place that lies behind all code.
fn first_place_from(memory: &Memory, places: &Range<u64>, offset: i32) -> Option<Place> {
    const SIZE: u64 = size_of::<Place>() as u64;
    let place = |index: u64| memory.read::<Place>(places.start + index * SIZE);
    let (mut low, mut high) = (0, ((places.end - places.start) / SIZE).checked_sub(1)?);
    while low < high {
        let middle = low.midpoint(high);
        if place(middle)?[0] < offset { low = middle + 1 } else { high = middle }
    }
    place(low).filter(|place| place[0] >= offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTER: u64 = 0x1000;
    const INNER: u64 = 0x2000;
    const CODE: u64 = 0x9000;
    const SCOPES: usize = 56;
    const NMETHODS: Nmethods = Nmethods {
        coding: Coding::of(17),
        block_size: 0,
        block_used: 0,
        compile_id: 0,
        method: 0,
        places: 8,
        parts: Parts::Inside { code: 16, metadata: 12, scopes: 24, places_end: 32 },
    };

    /// The scopes in a made-up nmethod of this process, which has a call that ends 16 bytes in.
    fn scopes(
        position: Position,
        damage: impl FnOnce(&mut [u8]),
    ) -> Option<Vec<(u64, Option<u16>)>> {
        let mut words = [0u64; 14];
        let start = words.as_ptr() as u64;
        words[..7].copy_from_slice(&[
            OUTER,
            40 << 32 | 64,
            CODE,
            start + SCOPES as u64,
            112,
            OUTER,
            INNER,
        ]);
        // Bytecode 7 of the first method at 1, and in it bytecode 2 of the second at 4.
        words[7] = u64::from_le_bytes([0xff, 0, 1, 8, 1, 2, 3, 0]);
        words[8..].copy_from_slice(&[u32::MAX.into(), 0, 4 << 32 | 16, 0, 1000, 0]);
        damage(bytemuck::cast_slice_mut(&mut words));
        let start = std::hint::black_box(&words).as_ptr() as u64;
        NMETHODS.scopes(&Memory::open(std::process::id()).unwrap(), start, position)
    }

    #[test]
    fn a_place_has_the_scopes_of_the_next_record() {
        let both = Some(vec![(INNER, Some(2)), (OUTER, Some(7))]);
        assert_eq!(scopes(Position::Call(CODE + 15), |_| ()), both);
        assert_eq!(scopes(Position::Within(CODE + 3), |_| ()), both);
        assert_eq!(scopes(Position::Within(CODE + 20), |_| ()), both);
        assert_eq!(scopes(Position::Within(CODE + 21), |_| ()), Some(vec![(OUTER, None)]));
        assert_eq!(scopes(Position::Call(CODE + 3), |_| ()), None, "no call ends there");
    }

    #[test]
    fn damaged_scopes_are_refused() {
        let with = |at: usize, byte| scopes(Position::Call(CODE + 15), |bytes| bytes[at] = byte);
        assert_eq!(with(SCOPES + 4, 4), None, "its own caller");
        assert_eq!(with(SCOPES + 1, 4), None, "a cycle of two");
        assert_eq!(with(SCOPES + 5, 3), None, "a method beyond the table");
        assert_eq!(with(SCOPES + 2, 2), None, "another method's code");

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let found = scopes(Position::Within(CODE + random.u64(..32)), |bytes| {
                for _ in 0..3 {
                    bytes[random.usize(8..bytes.len())] = random.u8(..);
                }
            });
            assert!(found.is_none_or(|found| found.last().unwrap().0 == OUTER));
        }
    }
}
