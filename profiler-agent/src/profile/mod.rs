//! The one model of a profile: samples with interned stacks, in consecutive windows.

mod context;
mod counts;
mod intern;
mod types;
mod waits;
mod window;
mod windows;

pub use context::{Context, Link, TraceId};
pub use counts::{CUT_REASONS, Counts, Outcome};
pub use intern::SliceSet;
pub use types::{MEASURES, Measure, SampleType};
pub use waits::Waits;
pub use window::{Frame, SampleRow, Thread, Window};
pub use windows::{Schedule, Windows};

use crate::binary::{Binary, OpenFile};
use crate::process::Origin;
use crate::symbolize::Jit;
use profiler_common::tables::CodeKey;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

/// What a frame's offset refers to.
pub enum Code {
    /// The offset is one in the file.
    Elf { binary: Arc<Binary>, file: Arc<OpenFile> },
    /// The offset is one in the file.
    Unreadable { id: u32, path: String },
    /// The offset is an address in the process.
    Generated(Arc<Jit>),
}

impl Code {
    /// A number that no other code has.
    pub fn fresh_id() -> u32 {
        const FIRST: u32 = 16;
        static COUNT: AtomicU32 = AtomicU32::new(0);
        FIRST + COUNT.fetch_add(1, Ordering::Relaxed) % (u32::MAX - FIRST)
    }

    pub fn id(&self) -> u32 {
        match self {
            Self::Elf { binary, .. } => binary.id,
            Self::Unreadable { id, .. } => *id,
            Self::Generated(jit) => jit.id,
        }
    }

    /// Under which key the tables hold the rule for a file offset.
    pub fn key(&self, offset: u64) -> CodeKey {
        match (self, u32::try_from(offset)) {
            (Self::Elf { binary, .. }, Ok(offset)) => CodeKey::new(binary.id, offset),
            (Self::Generated(_), _) => CodeKey::new(CodeKey::GENERATED, 0),
            _ => CodeKey::new(CodeKey::UNREADABLE, 0),
        }
    }
}

/// On old kernels, it is filled in a moment after it was asked for.
pub type KernelName = Arc<OnceLock<KernelSymbol>>;

pub struct KernelSymbol {
    /// Empty if unknown.
    pub name: Box<str>,
    /// Empty for the kernel itself and for BPF programs.
    pub module: Box<str>,
    /// The offset in the kernel's image if `in_image`, else a number that stands for the place.
    pub address: u64,
    pub in_image: bool,
}

/// What is exported as one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resource {
    pub service: String,
    pub container: Option<String>,
    pub executable: Option<String>,
    /// Those of its pod and unit, such as `k8s.pod.name`.
    pub attributes: Arc<[(String, String)]>,
}

/// The process that a sample belongs to.
#[derive(Debug)]
pub struct Owner {
    pub name: String,
    pub resource: Resource,
    pub origin: Option<Origin>,
}

impl Owner {
    pub fn kernel() -> Self {
        let resource = Resource { service: "kernel".into(), ..Resource::default() };
        Self { name: String::new(), resource, origin: None }
    }
}
