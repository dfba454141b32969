//! Language runtimes that describe their frames in a way of their own. docs/runtimes/adding.md
//! follows one through the traits.

mod attachment;
pub mod go;
mod job;
mod memory;
mod merge;
mod sources;
mod stepping;

pub use attachment::Attachment;
pub use job::{Job, Report, Worker, count_unsupported};
pub use memory::Memory;
pub use merge::Merge;
pub use sources::{Source, SourceLine, Sources};
pub use stepping::{Slot, StackJob, Stepped};

use crate::binary::elf::Elf;
use profiler_common::runtime::{RawFrame, Setup};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ops::Range;

mod cpython;
mod jvm;
mod v8;

const RUNTIMES: &[&dyn Runtime] = &[&cpython::Cpython, &jvm::Jvm, &v8::V8];

pub trait Runtime: Sync {
    /// As the semantic conventions spell it.
    fn frame_type(&self) -> &'static str;

    /// Of its frames in a flame graph.
    fn hue(&self) -> u16;

    /// Runs in a reader, on each file that is sampled, so it must turn others down at once.
    fn recognise(&self, elf: &Elf) -> Option<Recognised>;

    /// Reads what else the walker needs from a process. It may hang, and must not panic.
    fn attach(&self, found: &Recognised, target: &Target) -> Result<Box<dyn Session>, Refusal>;
}

/// What is known of the runtime in one process. It should keep little, and nothing that grows.
pub trait Session: Send {
    fn setup(&self) -> Setup;

    /// Such as `CPython 3.12`.
    fn version(&self) -> String;

    /// Runs up to a second after the sample, so what it reads may no longer be the frame's.
    fn name(&mut self, memory: &Memory, frame: RawFrame) -> Naming;
}

pub enum Naming {
    /// From the innermost inlined call outwards.
    Lines(Vec<SourceLine<String>>),
    /// The frame is sound, but its name is gone. A stand-in takes its place.
    Unknown,
    /// The stack is cut here.
    Nonsense,
}

#[derive(Debug)]
pub enum Refusal {
    /// The runtime is still starting. A later sample in its code has it tried again.
    NotYet,
    /// Says why, such as `CPython 3.8 is not supported`. The process keeps its native stacks.
    Unsupported(String),
}

/// A process that maps a runtime's file.
pub struct Target<'a> {
    pub memory: &'a Memory,
    /// What to add to an ELF address in that file.
    pub bias: u64,
    /// Of one of its threads. `None` if the session will walk no stack.
    pub thread_pointer: Option<u64>,
}

/// What a runtime finds in its file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recognised {
    /// The ELF addresses of the native code that runs a program's own functions, if the file has any.
    pub interpreter: Vec<Range<u64>>,
    facts: Vec<u8>,
}

impl Recognised {
    pub fn new(facts: &impl Serialize, interpreter: Vec<Range<u64>>) -> Option<Self> {
        Some(Self { interpreter, facts: postcard::to_vec(facts).ok()? })
    }

    /// They come from a reader, and are not trusted.
    pub fn facts<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        postcard::from_bytes(&self.facts)
            .map_err(|_| Refusal::Unsupported("its file is damaged".into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuntimeId(u8);

impl RuntimeId {
    pub fn runtime(self) -> &'static dyn Runtime {
        RUNTIMES[usize::from(self.0) % RUNTIMES.len()]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recognition {
    pub id: RuntimeId,
    pub found: Recognised,
}

impl Recognition {
    pub fn of(elf: &Elf) -> Option<Self> {
        let mut runtimes = (0..).zip(RUNTIMES).filter(|_| elf.is_native());
        runtimes.find_map(|(id, runtime)| {
            Some(Self { id: RuntimeId(id), found: runtime.recognise(elf)? })
        })
    }
}
