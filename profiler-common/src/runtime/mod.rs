//! The walkers of language runtimes. Each finds frames, and leaves their names to the agent.

mod frame;

pub use frame::{Entries, Entry, RawFrame};

use crate::step::{Cursor, Step, Thread};
use crate::tables::CodeKey;
use bytemuck::{Pod, Zeroable};

/// The room for a [`Walker::Layout`].
pub const LAYOUT_WORDS: usize = 31;

/// Where a walk along a runtime's own list stands. It starts as all zeros.
pub type ListCursor = [u64; 40];

/// What an address lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// Anonymous memory.
    Generated,
    /// The runtime's own file, wherever it is mapped, at this offset.
    Runtime(u32),
    /// Another file, or a mapping that the kernel has not been told of.
    Other,
}

/// A runtime's frames either lie on the native stack (`claims` and `step`), or on a list of their own
/// (`list`). All of it runs in the kernel, so mark it `#[inline(always)]`, and trust nothing that is read.
pub trait Walker {
    /// What the agent found out about a process. It is aligned to at most 8.
    type Layout: Pod;

    const HAS_LIST: bool = false;

    /// Whether the frame at an address is this walker's to step.
    #[inline(always)]
    fn claims(_layout: &Self::Layout, _address: u64, _: Whereabouts) -> bool {
        false
    }

    /// Fills in the frame at the cursor, and moves to its caller. The frame counts whatever the
    /// result. With a stack copy, this runs in the agent, up to a second after the sample.
    #[inline(always)]
    fn step(
        _: &Self::Layout,
        _: &mut Cursor,
        _: Whereabouts,
        _: &impl Thread,
        _: &mut RawFrame,
    ) -> Step {
        Step::Stuck
    }

    /// The address of a 32-bit count that changes before what `step` fetches can be used again, or 0.
    #[inline(always)]
    fn epoch_address(_: &Self::Layout) -> u64 {
        0
    }

    /// Fills in the next entry, from the leaf on. A [`RawFrame::place`] follows the frames that one
    /// native frame runs. This only ever runs in the kernel, as a list does not outlast its sample.
    #[inline(always)]
    fn list(_: &Self::Layout, _: &mut ListCursor, _: &impl Thread, _: &mut RawFrame) -> Step {
        Step::Root
    }
}

/// A walker with its layout. All zeros stand for no runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Setup {
    walker: u32,
    /// The number of the runtime's file.
    file: u32,
    layout: [u64; LAYOUT_WORDS],
}

/// Given to each walker by the list below.
pub trait Numbered {
    const NUMBER: u32;
}

impl Setup {
    pub fn new<W: Walker + Numbered>(layout: &W::Layout) -> Self {
        let mut setup = Self { walker: W::NUMBER, file: 0, layout: [0; _] };
        let bytes = bytemuck::bytes_of(layout);
        bytemuck::bytes_of_mut(&mut setup.layout)[..bytes.len()].copy_from_slice(bytes);
        setup
    }

    pub fn in_file(self, file: u32) -> Self {
        Self { file, ..self }
    }

    /// The key is 0 for an address in no known mapping.
    #[inline(always)]
    fn whereabouts(&self, key: CodeKey) -> Whereabouts {
        match key.file() {
            0 => Whereabouts::Other,
            CodeKey::GENERATED => Whereabouts::Generated,
            file if file == self.file => Whereabouts::Runtime(key.0 as u32),
            _ => Whereabouts::Other,
        }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.walker = 0;
    }

    #[inline(always)]
    fn layout<W: Walker>(&self) -> &W::Layout {
        const { assert!(size_of::<W::Layout>() <= 8 * LAYOUT_WORDS && align_of::<W::Layout>() <= 8) };
        // SAFETY: it fits and is aligned, and any bytes are a valid layout.
        unsafe { &*self.layout.as_ptr().cast() }
    }
}

macro_rules! walkers {
    ($($number:literal => $walker:ty),+ $(,)?) => {
        $(impl Numbered for $walker {
            const NUMBER: u32 = $number;
        })+

        impl Setup {
            #[inline(always)]
            pub fn has_list(&self) -> bool {
                $((<$walker>::HAS_LIST && self.walker == $number))||+
            }

            #[inline(always)]
            pub fn claims(&self, address: u64, key: CodeKey) -> bool {
                match self.walker {
                    $($number => <$walker>::claims(self.layout::<$walker>(), address, self.whereabouts(key)),)+
                    _ => false,
                }
            }

            #[inline(always)]
            pub fn step(&self, cursor: &mut Cursor, key: CodeKey, thread: &impl Thread, frame: &mut RawFrame) -> Step {
                match self.walker {
                    $($number => <$walker>::step(self.layout::<$walker>(), cursor, self.whereabouts(key), thread, frame),)+
                    _ => Step::Stuck,
                }
            }

            /// 0 if there is none, or it cannot be read.
            #[inline(always)]
            pub fn epoch(&self, read: impl FnOnce(u64) -> Option<u32>) -> u64 {
                let address = match self.walker {
                    $($number => <$walker>::epoch_address(self.layout::<$walker>()),)+
                    _ => 0,
                };
                if address == 0 { 0 } else { read(address).map_or(0, |count| u64::from(count) + 1) }
            }

            #[inline(always)]
            pub fn list(&self, cursor: &mut ListCursor, thread: &impl Thread, frame: &mut RawFrame) -> Step {
                match self.walker {
                    $($number => <$walker>::list(self.layout::<$walker>(), cursor, thread, frame),)+
                    _ => Step::Root,
                }
            }
        }
    };
}

pub mod cpython;
pub mod jvm;
pub mod v8;

walkers! {
    1 => cpython::Cpython,
    2 => jvm::Jvm,
    3 => v8::V8,
}
