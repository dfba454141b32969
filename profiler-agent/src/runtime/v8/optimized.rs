//! Finds the calls that were inlined at a place in optimized code.

use super::Spot;
use super::code::{Code, source_of_bytecode};
use super::encodings::{self, Safepoint, SafepointShape, SourcePosition};
use super::function::Shared;
use super::heap::{Heap, Object};
use profiler_common::runtime::v8::Function;

const TRANSLATIONS_INDEX: u32 = 0;
/// In deoptimization data, from the inlined calls to the offset of the first exit, to the number of
/// exits that checks jump to, and to the entries of all exits.
const TO_EXITS: u32 = 1;
const TO_CHECKS: u32 = 2;
const TO_ENTRIES: u32 = 4;
/// An entry has three elements, of which the second is the start of its translation.
const ENTRY_SIZE: u32 = 3;
/// The bytes of an exit that a check jumps to.
const EXIT_SIZE: i64 = 4;

const MAGLEV_SAFEPOINTS_HEADER: u64 = 16;
const MAX_SAFEPOINTS: u32 = 1 << 16;
const MAX_INLINING: usize = 64;
/// The bit of a weak pointer.
const WEAK: u64 = 2;
/// How far from a place in Maglev's code a check or a call still says something about it.
const REACH: u32 = 256;

pub struct Optimized<'a> {
    heap: &'a Heap<'a>,
    code: &'a Code,
    /// Its deoptimization data.
    data: Object,
    outermost: Shared,
    /// From here on, the code stands for no place in the source.
    first_exit: u32,
}

impl<'a> Optimized<'a> {
    /// `None` unless it is the function's code.
    pub fn new(heap: &'a Heap, code: &'a Code, data: u64, function: Function) -> Option<Self> {
        let (types, offsets) = (&heap.metadata.types, &heap.metadata.offsets);
        let data = heap.one_of(data, &types.arrays)?;
        let mut shared = heap.element(data, offsets.shared_index.into())?;
        if let Some(wrapper) = types.shared_wrapper {
            shared = heap.field(heap.expect(shared, wrapper)?, 8u16)?;
        }
        let outermost = Shared::at(heap, shared).filter(|shared| shared.is(heap, function))?;
        let optimized = Self { heap, code, data, outermost, first_exit: 0 };
        Some(Self { first_exit: optimized.number(TO_EXITS)?, ..optimized })
    }

    pub fn locate(
        &self,
        positions: &[u8],
        is_maglev: bool,
        is_behind_call: bool,
    ) -> Option<Vec<Spot>> {
        let (offset, next) = (self.code.offset, self.code.offset + 1);
        let needs_calls = is_maglev || is_behind_call && next >= self.first_exit;
        let calls = needs_calls.then(|| self.calls(is_maglev)).flatten().unwrap_or_default();
        // Deoptimization has the calls that are waiting return to an exit.
        let returns_here = |call: &&Safepoint| {
            call.return_offset == next || call.exit.is_some_and(|(_, at)| at == next)
        };
        let call = calls.iter().find(returns_here).filter(|_| is_behind_call);
        let offset = call.map_or(offset, |call| call.return_offset.saturating_sub(1));

        let only_function = || vec![(self.outermost, None)];
        if offset >= self.first_exit {
            Some(only_function())
        } else if !is_maglev {
            let flags = self.heap.release.position_flags;
            self.inlined_at(
                encodings::source_position(positions, flags, offset).unwrap_or_default(),
            )
        } else if let Some((exit, _)) = call.and_then(|call| call.exit) {
            self.spots(&self.frames_of_exit(exit, &self.translations()?)?)
        } else {
            Some(self.between_exits(offset, &calls).unwrap_or_else(only_function))
        }
    }

    /// An integer in the data, by its distance from the inlined calls.
    fn number(&self, distance: u32) -> Option<u32> {
        let index = distance.checked_add(self.heap.metadata.offsets.inlinings_index.into())?;
        Some((self.heap.element(self.data, index)? >> 32) as u32)
    }

    fn literal(&self, index: u32) -> Option<Shared> {
        let heap = self.heap;
        let literals = heap.element(self.data, heap.metadata.offsets.literals_index.into())?;
        Shared::at(heap, heap.element(heap.object(literals)?, index)? & !WEAK)
    }

    /// Their table lies behind the instructions.
    fn calls(&self, is_maglev: bool) -> Option<Vec<Safepoint>> {
        let table = self.code.start.checked_add(self.code.size.into())?;
        let counts = table.checked_add(self.heap.release.before_safepoints)?;
        let [length, configuration]: [u32; 2] = self.heap.memory.read(counts)?;
        let shape =
            SafepointShape::new(configuration, is_maglev).filter(|_| length <= MAX_SAFEPOINTS)?;
        let entries = if is_maglev { table + MAGLEV_SAFEPOINTS_HEADER } else { counts + 8 };
        Some(shape.decode(&self.heap.memory.bytes(entries, length as usize * shape.size())?))
    }

    fn inlined_at(&self, mut position: SourcePosition) -> Option<Vec<Spot>> {
        let (heap, mut spots) = (self.heap, Vec::new());
        if position.inlining().is_some() {
            let calls =
                heap.table(heap.element(self.data, heap.metadata.offsets.inlinings_index.into())?)?;
            while let Some(index) = position.inlining() {
                let call =
                    calls.as_chunks::<16>().0.get(index).filter(|_| spots.len() < MAX_INLINING)?;
                let [place, literal]: [u64; 2] = bytemuck::cast(*call);
                let is_recursive = (literal as i32) < 0;
                let shared =
                    if is_recursive { self.outermost } else { self.literal(literal as u32)? };
                spots.push((shared, position.offset()));
                position = SourcePosition(place);
            }
        }
        spots.push((self.outermost, position.offset()));
        Some(spots)
    }

    fn translations(&self) -> Option<Vec<u8>> {
        self.heap.table(self.heap.element(self.data, TRANSLATIONS_INDEX)?)
    }

    fn frames_of_exit(&self, exit: u32, translations: &[u8]) -> Option<Vec<(u32, u32)>> {
        let start = self.number(exit.checked_mul(ENTRY_SIZE)?.checked_add(TO_ENTRIES + 1)?)?;
        self.heap.release.translations.as_ref()?.frames(translations, start as usize)
    }

    fn spots(&self, frames: &[(u32, u32)]) -> Option<Vec<Spot>> {
        let spot = |(literal, offset): &(u32, u32)| {
            let (heap, shared) = (self.heap, self.literal(*literal)?);
            Some((
                shared,
                shared.bytecode(heap).and_then(|code| source_of_bytecode(heap, code, *offset)),
            ))
        };
        Some(frames)
            .filter(|frames| (1..=MAX_INLINING).contains(&frames.len()))?
            .iter()
            .rev()
            .map(spot)
            .collect()
    }

    /// Maglev keeps no positions, but each of its checks and calls has an exit, which knows the frames.
    /// A place is in the calls that the nearest before it and the nearest behind it are both in.
    fn between_exits(&self, offset: u32, calls: &[Safepoint]) -> Option<Vec<Spot>> {
        let near =
            offset.saturating_sub(REACH) & !3..offset.saturating_add(REACH).min(self.first_exit);
        let code = self.heap.memory.bytes(self.code.start + u64::from(near.start), near.len())?;
        let checks = self.number(TO_CHECKS)?;
        let jumps = near.clone().filter_map(|at| {
            let target = i64::from(at) + jump_distance(&code[(at - near.start) as usize..], at)?;
            let into_exits =
                Some(target - i64::from(self.first_exit)).filter(|d| d % EXIT_SIZE == 0)?;
            Some((at, u32::try_from(into_exits / EXIT_SIZE).ok().filter(|exit| *exit < checks)?))
        });
        let calls = calls
            .iter()
            .filter_map(|call| Some((call.return_offset.checked_sub(1)?, call.exit?.0)));
        let known: Vec<_> = jumps.chain(calls.filter(|(at, _)| near.contains(at))).collect();
        let before = known.iter().filter(|(at, _)| *at <= offset).max();
        let behind = known.iter().filter(|(at, _)| *at >= offset).min();

        let nearest = behind.or(before)?.1;
        let translations = self.translations()?;
        let frames = self.frames_of_exit(nearest, &translations)?;
        let other = before
            .filter(|_| behind.is_some())
            .and_then(|(_, exit)| self.frames_of_exit(*exit, &translations));
        let pairs =
            std::iter::zip(frames.windows(2), other.iter().flat_map(|other| other.windows(2)));
        let inlined =
            pairs.take_while(|(one, other)| one[0] == other[0] && one[1].0 == other[1].0).count();
        self.spots(frames.get(..=inlined)?)
    }
}

/// From the start of a conditional jump to its target. Bytes that only look like one will hardly
/// lead to an exit.
fn jump_distance(code: &[u8], offset: u32) -> Option<i64> {
    if cfg!(target_arch = "aarch64") {
        let instruction =
            u32::from_le_bytes(*code.first_chunk().filter(|_| offset.is_multiple_of(4))?);
        let bits = match instruction >> 24 & 0x7f {
            0x54 | 0x34 | 0x35 => 19,
            0x36 | 0x37 => 14,
            _ => return None,
        };
        Some(i64::from((instruction << (27 - bits)) as i32 >> (32 - bits)) * 4)
    } else {
        let [0x0f, 0x80..=0x8f, distance @ ..] = *code.first_chunk::<6>()? else { return None };
        Some(6 + i64::from(i32::from_le_bytes(distance)))
    }
}
