//! CPython 3.9 to 3.15.

mod file;
mod lines;
mod objects;
#[rustfmt::skip]
mod releases;
mod threads;

use super::{Memory, Naming, Recognised, Refusal, Runtime, Session, SourceLine, Target};
use crate::binary::elf::Elf;
use file::Facts;
use objects::Objects;
use profiler_common::runtime::cpython::{self as walker, Code, Heap, Layout};
use profiler_common::runtime::{RawFrame, Setup};

pub struct Cpython;

impl Runtime for Cpython {
    fn frame_type(&self) -> &'static str {
        "cpython"
    }

    fn hue(&self) -> u16 {
        95
    }

    fn recognise(&self, elf: &Elf) -> Option<Recognised> {
        file::recognise(elf)
    }

    fn attach(&self, found: &Recognised, target: &Target) -> Result<Box<dyn Session>, Refusal> {
        let facts: Facts = found.facts()?;
        let runtime = facts.runtime.wrapping_add(target.bias);
        let offsets = facts.offsets(target.memory, runtime)?;
        let layout = threads::find_layout(offsets, runtime, target).ok_or(Refusal::NotYet)?;
        Ok(Box::new(Interpreter(layout)))
    }
}

struct Interpreter(Layout);

impl Heap for Memory {
    fn copy(&self, address: u64, into: &mut [u8]) -> bool {
        // As in the kernel, a read that fails leaves zeros.
        let is_read = self.read_into(address, into).is_some();
        if !is_read {
            into.fill(0);
        }
        is_read
    }
}

impl Session for Interpreter {
    fn setup(&self) -> Setup {
        Setup::new::<walker::Cpython>(&self.0)
    }

    fn version(&self) -> String {
        let offsets = &self.0.offsets;
        let build = if offsets.is_free_threaded != 0 { ", free-threaded" } else { "" };
        format!("CPython 3.{}{build}", offsets.minor)
    }

    /// The kernel has seen that it was a code object. So if it is none now, it has been freed.
    fn name(&mut self, memory: &Memory, frame: RawFrame) -> Naming {
        self.line(memory, frame).map_or(Naming::Unknown, |line| Naming::Lines(vec![line]))
    }
}

impl Interpreter {
    fn line(&self, memory: &Memory, frame: RawFrame) -> Option<SourceLine<String>> {
        let ([address, fingerprint, begun], offsets) = (frame.words(), &self.0.offsets);
        let objects = Objects { memory, offsets };
        let first_line = || {
            let object = &mut bytemuck::Zeroable::zeroed();
            let code = Code::load(object, offsets, memory, address)?;
            let is_same = objects.is_alive(address)
                && objects.has_type(address, "code")
                && code.fingerprint(memory, &mut [0; 2]) == fingerprint;
            is_same.then(|| code.first_line())
        };
        let field = |offset| objects.field(address, offset);
        let line = first_line()?;
        let function = objects.text(field(offsets.code_name)?)?;
        let file = objects.text(field(offsets.code_file)?)?;
        let table = objects.bytes(field(offsets.code_lines)?)?;
        // If it still lives, it has kept its names all along.
        memory.forget_at(address, offsets.code_size.into());
        first_line()?;
        let line =
            begun.checked_sub(1).map_or(line, |at| lines::find(offsets.minor, &table, line, at));
        Some(SourceLine { function, file, line })
    }
}
