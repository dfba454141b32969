//! The records in the sample ring. Each starts with its kind.
//!
//! A sample is a [`Sample`] and its frames, leaf first: the kernel's, those on a runtime's list, and those
//! on the user stack. One that the kernel could not finish
//! has a [`Miss`] in front, and is preceded in the ring by the pages of its stack. One from a
//! cgroup that the tables lack is preceded by its [`CgroupPaths`]. One with a [`Context`] has that in
//! front, and then a `Miss` whether it needs one or not.

use crate::arch::Registers;
use crate::context::Context;
use crate::step::Cursor;
use crate::wait::Wait;
use bytemuck::{Pod, Zeroable};

/// Stacks are copied in pieces of the smallest page that any kernel has.
pub const PAGE_SIZE: usize = 4096;

pub const SAMPLE: u32 = 1;
pub const MISS: u32 = 2;
pub const PAGE: u32 = 3;
pub const CGROUP: u32 = 4;
pub const CONTEXT: u32 = 5;
pub const WAIT: u32 = 6;

/// The first three are also the keys of their programs' scratch records.
pub mod sample_type {
    pub const CPU: u32 = 0;
    pub const OFF_CPU: u32 = 1;
    pub const MEMORY: u32 = 2;
    pub const SNAPSHOT: u32 = 3;
}

/// The key of the cgroup that stands for all of the kernel's own threads.
pub const KERNEL_CGROUP: u64 = 2;

/// How the kernel's walk of the user stack ended.
pub mod ending {
    pub const ROOT: u32 = 0;
    /// A kernel thread, an interrupt on an idle CPU, or a task inside exit.
    pub const NO_USER_STACK: u32 = 1;
    pub const IN_EXEC: u32 = 2;
    pub const STUCK: u32 = 3;
    pub const UNREADABLE: u32 = 4;
    pub const TOO_DEEP: u32 = 5;
    pub const NOT_64_BIT: u32 = 6;
    pub const UNKNOWN_PROCESS: u32 = 7;
    pub const UNKNOWN_CODE: u32 = 8;
    pub const UNKNOWN_RULE: u32 = 9;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub kind: u32,
    pub cpu: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// Tells this process from an earlier or later one with its PID, and changes at exec.
    /// 0 for the kernel's own threads.
    pub token: u64,
    /// The key of its cgroups.
    pub cgroup: u64,
    pub pid: u32,
    pub tid: u32,
    /// The serial of the process's mappings, or 0 if the kernel's table lacks it.
    pub serial: u32,
    pub ending: u32,
    pub kernel_frames: u32,
    /// Of [`crate::runtime::Entries`], the listed ones included.
    pub user_words: u32,
    pub listed_words: u32,
    pub list_ending: u32,
    /// The ID of the runtime's setup that it was walked with, or 0.
    pub runtime: u64,
    /// The nanoseconds that it took to make the record.
    pub cost: u64,
    pub thread_name: [u8; 16],
    pub sample_type: u16,
    pub has_context: u16,
    /// The pages of a memory sample, or the period of a snapshot's.
    pub value: u32,
}

impl Sample {
    /// The records of one lane do not overlap, while a clock can interrupt a tracepoint's program.
    #[inline(always)]
    pub fn lane(&self) -> u32 {
        self.cpu | u32::from(self.sample_type) << 24
    }

    #[inline(always)]
    pub fn is_miss(&self) -> bool {
        self.ending >= ending::UNKNOWN_PROCESS
    }
}

/// What the agent needs to go on where the kernel stopped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Miss {
    pub kind: u32,
    /// Whether the copy ends below the top of the stack.
    pub capped: u32,
    pub thread_pointer: u64,
    /// The key of the process's executable, if the process is unknown. It must not be exported.
    pub executable: u64,
    /// The start and end of its environment, if the copy holds that too. Else zeros.
    pub environment: [u64; 2],
    /// See [`crate::runtime::Setup::epoch`].
    pub epoch: u64,
    pub cursor: Cursor,
    pub registers: Registers,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    pub kind: u32,
    /// With `time`, names the sample.
    pub lane: u32,
    pub time: u64,
    pub address: u64,
    pub words: [u64; PAGE_SIZE / 8],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CgroupPaths {
    pub kind: u32,
    _padding: u32,
    pub key: u64,
    /// In the v2 tree, and in a v1 tree.
    pub paths: [CgroupPath; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CgroupPath {
    pub length: u64,
    /// Of the folders below the root, the innermost first. Each ends in a NUL.
    pub names: [u8; CgroupPath::ROOM + CgroupPath::NAME],
}

impl CgroupPath {
    /// No name starts behind this.
    pub const ROOM: usize = 1024;
    pub const NAME: usize = 256;

    /// From the root on.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.names.get(..self.length as usize).unwrap_or_default();
        names.rsplit(|byte| *byte == 0).skip(1)
    }
}

pub enum Record<'a> {
    Cgroup(&'a CgroupPaths),
    Page(&'a Page),
    Wait(&'a Wait),
    Sample {
        context: Option<&'a Context>,
        miss: Option<&'a Miss>,
        sample: &'a Sample,
        kernel: &'a [u64],
        user: &'a [u64],
    },
}

impl<'a> Record<'a> {
    /// The bytes must be aligned to 8, as they are in the ring.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (context, miss) = match u32::from_ne_bytes(*bytes.first_chunk()?) {
            PAGE => return take(&mut bytes).map(Self::Page),
            CGROUP => return take(&mut bytes).map(Self::Cgroup),
            WAIT => return take(&mut bytes).map(Self::Wait),
            CONTEXT => (Some(take(&mut bytes)?), Some(take(&mut bytes)?)),
            MISS => (None, Some(take(&mut bytes)?)),
            _ => (None, None),
        };
        let sample: &Sample = take(&mut bytes)?;
        let frames = bytemuck::try_cast_slice(bytes).ok()?;
        let (kernel, user) = frames.split_at_checked(sample.kernel_frames as usize)?;
        Some(Self::Sample {
            context,
            miss: miss.filter(|_| sample.is_miss()),
            sample,
            kernel,
            user,
        })
    }
}

fn take<'a, T: Pod>(bytes: &mut &'a [u8]) -> Option<&'a T> {
    bytemuck::try_from_bytes(bytes.split_off(..size_of::<T>())?).ok()
}
