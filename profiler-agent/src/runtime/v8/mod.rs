//! V8, as Node embeds it.

mod bytecode_sizes;
mod code;
mod encodings;
mod function;
mod heap;
mod lines;
mod metadata;
mod optimized;

use super::{Memory, Naming, Recognised, Refusal, Runtime, Session, SourceLine, Target};
use crate::binary::elf::Elf;
use code::Code;
use function::Shared;
use heap::Heap;
use lines::Lines;
use metadata::{Metadata, Release};
use profiler_common::runtime::v8::{self, Frame, Function, Layout, Position};
use profiler_common::runtime::{RawFrame, Setup};

pub struct V8;

impl Runtime for V8 {
    fn frame_type(&self) -> &'static str {
        "v8js"
    }

    fn hue(&self) -> u16 {
        310
    }

    fn recognise(&self, elf: &Elf) -> Option<Recognised> {
        Recognised::new(&Metadata::of(elf, metadata::version(elf)?), Vec::new())
    }

    fn attach(&self, found: &Recognised, target: &Target) -> Result<Box<dyn Session>, Refusal> {
        let metadata = found.facts::<Result<Metadata, String>>()?.map_err(Refusal::Unsupported)?;
        let release = Release::of(metadata.version).map_err(Refusal::Unsupported)?;
        let layout = metadata.layout(target.bias);
        Ok(Box::new(Process { metadata, release, layout, lines: Lines::default() }))
    }
}

/// It serves all isolates of a process, since a frame leads to all that names it.
struct Process {
    metadata: Metadata,
    release: &'static Release,
    layout: Layout,
    lines: Lines,
}

/// A function, and an offset in the source of its script if that is known.
type Spot = (Shared, Option<u32>);

impl Session for Process {
    fn setup(&self) -> Setup {
        Setup::new::<v8::V8>(&self.layout)
    }

    fn version(&self) -> String {
        let Release { node, version: [major, minor], .. } = self.release;
        format!("Node {node} (V8 {major}.{minor})")
    }

    fn name(&mut self, memory: &Memory, frame: RawFrame) -> Naming {
        let Self { metadata, release, layout, lines } = self;
        let heap = &Heap { memory, metadata, release, layout };
        let label = |function: &str| {
            Some(vec![SourceLine { function: function.into(), file: String::new(), line: 0 }])
        };
        let named = match Frame::from(frame) {
            Frame::WebAssembly => label("[WebAssembly]"),
            Frame::RegularExpression => label("[RegExp]"),
            Frame::JavaScript { function, position, is_sure } => {
                let only_function = || Some(vec![(Shared::find(heap, function)?, None)]);
                let spots = locate(heap, function, position)
                    .or_else(|| only_function().filter(|_| is_sure));
                let describe = |(shared, offset): Spot| shared.describe(heap, offset, lines);
                spots.and_then(|spots| spots.into_iter().map(describe).collect())
            }
        };
        named.map_or(Naming::Unknown, Naming::Lines)
    }
}

/// From the innermost inlined call outwards. `None` unless the position lies in the function.
fn locate(heap: &Heap, function: Function, position: Position) -> Option<Vec<Spot>> {
    match position {
        Position::Unknown => None,
        Position::Interpreted { bytecode, offset } => {
            let shared = Shared::find(heap, function)?;
            let bytecode = heap.bytecode(bytecode).filter(|b| shared.bytecode(heap) == Some(*b))?;
            Some(vec![(shared, code::source_of_bytecode(heap, bytecode, offset))])
        }
        Position::Compiled { pc, is_behind_call, digest } => {
            v8::digest_of_code(pc, |at| heap.memory.read(at)).filter(|now| *now == digest)?;
            Code::around(heap, pc.wrapping_sub(is_behind_call.into()))?.locate(
                heap,
                function,
                is_behind_call,
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::{Pod, Zeroable};
    use profiler_common::arch::Registers;
    use profiler_common::runtime::{Walker, Whereabouts};
    use profiler_common::step::{Cursor, Step, Thread};
    use std::cell::RefCell;

    const STACK: u64 = 0x7000_0000;

    /// Memory that changes at each read, among the values that lead a walker furthest astray.
    struct Chaos(RefCell<fastrand::Rng>, Registers);

    impl Chaos {
        fn word(&self) -> u64 {
            let random = &mut *self.0.borrow_mut();
            let near = STACK + 8 * random.u64(..64);
            let words = [
                near,
                near,
                near,
                near + 1,
                near + 1,
                near + 1,
                random.u64(..80),
                random.u64(..80) << 32,
                !random.u64(..9),
                random.u64(..),
            ];
            words[random.usize(..words.len())]
        }
    }

    impl Thread for Chaos {
        const IS_LIVE: bool = true;

        fn read(&self, address: u64) -> Option<u64> {
            self.fetch(address)
        }

        fn fetch<T: Pod>(&self, _: u64) -> Option<T> {
            let mut value = T::zeroed();
            for part in bytemuck::bytes_of_mut(&mut value).chunks_mut(8) {
                part.copy_from_slice(&self.word().to_le_bytes()[..part.len()]);
            }
            (self.0.borrow_mut().u8(..20) != 0).then_some(value)
        }

        fn registers(&self) -> &Registers {
            &self.1
        }

        fn thread_pointer(&self) -> u64 {
            0
        }
    }

    #[test]
    fn a_walk_through_any_memory_goes_up_the_stack_and_gives_frames_that_read_back() {
        let layout = Layout { builtins_size: 100, bytecode: 54, wasm: 8, ..Layout::zeroed() };
        let mut chaos = Chaos(fastrand::Rng::with_seed(8).into(), Registers::zeroed());
        let mut functions = 0;
        for round in 0..200_000 {
            chaos.1 = chaos.fetch(0).unwrap_or(chaos.1);
            let (mut cursor, mut step) = (Cursor::at_leaf(&chaos.1), Step::Caller);
            let whereabouts = [Whereabouts::Generated, Whereabouts::Runtime(7)][round % 2];
            while step == Step::Caller {
                let (before, mut frame) = (cursor, RawFrame::NOTHING);
                step = v8::V8::step(&layout, &mut cursor, whereabouts, &chaos, &mut frame);
                let rise = cursor.stack_pointer().wrapping_sub(before.stack_pointer()) as i64;
                assert!(step != Step::Caller || rise > 0 || rise == 0 && before.is_interrupted());
                if frame.encoded().1 == 3 {
                    assert_eq!(Frame::from(frame).raw(), frame);
                    functions += 1;
                }
            }
        }
        assert!(functions > 500, "{functions}");
    }
}
