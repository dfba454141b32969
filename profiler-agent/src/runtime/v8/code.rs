//! Finds the compiled code at an address, and the places in the source that it stands for.

use super::Spot;
use super::encodings;
use super::function::Shared;
use super::heap::{Heap, Object};
use super::optimized::Optimized;
use profiler_common::runtime::v8::{CODE_ALIGNMENT, Function, is_pointer};

const PAGE: u64 = 4096;
/// V8 compiles no function to more than this, short of generated monsters.
const MAX_CODE: u64 = 1 << 20;
/// A header starts with a map, which a collection may have replaced, and the `Code` that owns it.
const STREAM_CODE: usize = 8;
const KIND_MASK: u32 = 15;

pub fn source_of_bytecode(heap: &Heap, bytecode: Object, offset: u32) -> Option<u32> {
    let table = heap.table(heap.field(bytecode, heap.metadata.offsets.bytecode_positions)?)?;
    encodings::source_position(&table, heap.release.position_flags, offset)?.offset()
}

/// A place in the code of a `Code` object.
pub struct Code {
    object: Object,
    pub start: u64,
    pub size: u32,
    pub offset: u32,
}

impl Code {
    /// A closure need not refer to the code that runs it, so this looks for the header before it.
    pub fn around(heap: &Heap, address: u64) -> Option<Self> {
        let header = u64::from(heap.metadata.offsets.stream_start);
        let mut candidate = (address - address % CODE_ALIGNMENT).checked_sub(header)?;
        let lowest = candidate.saturating_sub(MAX_CODE);
        let mut page = [0; PAGE as usize];
        while candidate > lowest {
            let (first, rest) = (candidate - candidate % PAGE, (candidate % PAGE) as usize);
            let bytes = page.get_mut(..rest + STREAM_CODE + 8)?;
            heap.memory.read_into(first, bytes)?;
            for at in (0..=rest).rev().step_by(CODE_ALIGNMENT as usize) {
                let [map, owner]: [u64; 2] = bytemuck::pod_read_unaligned(&bytes[at..at + 16]);
                if is_pointer(map)
                    && is_pointer(owner)
                    && let Some(code) =
                        Self::owner_of(heap, owner, first + at as u64 + header, address)
                {
                    return (code.offset < code.size).then_some(code);
                }
            }
            candidate = (first + candidate % CODE_ALIGNMENT).checked_sub(CODE_ALIGNMENT)?;
        }
        None
    }

    fn owner_of(heap: &Heap, pointer: u64, start: u64, address: u64) -> Option<Self> {
        let offsets = &heap.metadata.offsets;
        let object = heap.expect(pointer, heap.metadata.types.code)?;
        heap.field::<u64>(object, offsets.code_start).filter(|own| *own == start)?;
        let size = heap.field(object, offsets.code_size)?;
        Some(Self { object, start, size, offset: (address - start) as u32 })
    }

    /// `None` unless it is the function's code.
    pub fn locate(
        &self,
        heap: &Heap,
        function: Function,
        is_behind_call: bool,
    ) -> Option<Vec<Spot>> {
        let offsets = &heap.metadata.offsets;
        let kind = heap.field::<u32>(self.object, offsets.code_flags)? & KIND_MASK;
        let baseline = u32::from(heap.metadata.baseline_kind);
        let data = heap.field(self.object, offsets.code_data)?;
        let table = heap.table(heap.field(self.object, offsets.code_positions)?)?;
        if kind == baseline {
            let shared = Shared::find(heap, function)?;
            let bytecode = heap.bytecode(data).filter(|own| shared.bytecode(heap) == Some(*own))?;
            let bytes = heap.bytes(bytecode, offsets.bytecode_start)?;
            let at = encodings::bytecode_of_baseline(
                &table,
                &bytes,
                heap.release.bytecode_sizes,
                self.offset,
            );
            return Some(vec![(shared, at.and_then(|at| source_of_bytecode(heap, bytecode, at)))]);
        }

        // The kinds are in the order of the tiers.
        let is_maglev = kind == baseline + 1;
        Optimized::new(heap, self, data, function)?.locate(&table, is_maglev, is_behind_call)
    }
}
