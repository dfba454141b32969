//! Reads the memory of the running thread. A call costs more than a few hundred bytes do, so a walk
//! reads its stack, and objects with several fields, in blocks.

use crate::maps::setting;
use crate::task::Task;
use aya_ebpf::helpers::{bpf_probe_read_user, bpf_probe_read_user_buf, generated};
use bytemuck::Pod;
use core::cell::{Cell, UnsafeCell};
use profiler_common::arch::{Registers, SIGNS_ADDRESSES};
use profiler_common::step::Thread;

/// A block starts at a multiple of this, and so lies in one page.
const BLOCK: u64 = 512;

#[repr(C)]
struct Block {
    /// 1 if it holds nothing.
    start: Cell<u64>,
    bytes: UnsafeCell<[u8; BLOCK as usize]>,
}

/// The last ones that were read for a sample.
#[repr(C)]
pub struct Blocks {
    stack: Block,
    objects: Block,
}

// SAFETY: they lie in the scratch space, which only one program on one CPU uses.
unsafe impl Sync for Blocks {}

impl Blocks {
    #[inline(always)]
    pub fn clear(&self) {
        self.stack.start.set(1);
        self.objects.start.set(1);
    }
}

impl Block {
    /// `Err` for a value that is not aligned, or runs over the end.
    #[inline(always)]
    fn get<T: Pod>(&self, address: u64) -> Result<Option<T>, ()> {
        let aligned = address & (BLOCK - align_of::<T>() as u64);
        let (start, offset) = (address - aligned, core::hint::black_box(aligned));
        if start % BLOCK != 0 || offset > BLOCK - size_of::<T>() as u64 {
            return Err(());
        }
        let bytes = self.bytes.get().cast::<u8>();
        if self.start.replace(start) != start {
            // SAFETY: the destination has that size, and the helper checks the source.
            if unsafe { generated::bpf_probe_read_user(bytes.cast(), BLOCK as u32, start as _) }
                != 0
            {
                self.start.set(1);
                return Ok(None);
            }
        }
        // SAFETY: the value lies in the block and is aligned, and any bytes are a valid `T`.
        Ok(Some(unsafe { bytes.add(offset as usize).cast::<T>().read() }))
    }
}

pub struct CurrentThread<'a> {
    registers: &'a Registers,
    blocks: Option<&'a Blocks>,
}

impl<'a> CurrentThread<'a> {
    #[inline(always)]
    pub fn new(registers: &'a Registers) -> Self {
        Self { registers, blocks: None }
    }

    #[inline(always)]
    pub fn walked(registers: &'a Registers, blocks: &'a Blocks) -> Self {
        Self { registers, blocks: Some(blocks) }
    }

    #[inline(always)]
    fn through<T: Pod>(&self, block: Option<&Block>, address: u64) -> Option<T> {
        block.map_or(Err(()), |block| block.get(address)).unwrap_or_else(|()| self.fetch(address))
    }
}

impl Thread for CurrentThread<'_> {
    const IS_LIVE: bool = true;

    #[inline(always)]
    fn read(&self, address: u64) -> Option<u64> {
        self.through(self.blocks.map(|blocks| &blocks.stack), address)
    }

    #[inline(always)]
    fn fetch<T: Pod>(&self, address: u64) -> Option<T> {
        // SAFETY: the helper checks the address, and any bytes are a valid `T`.
        unsafe { bpf_probe_read_user(address as *const T) }.ok()
    }

    #[inline(always)]
    fn fetch_near<T: Pod>(&self, address: u64) -> Option<T> {
        self.through(self.blocks.map(|blocks| &blocks.objects), address)
    }

    #[inline(always)]
    fn fetch_into(&self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: the helper checks the address.
        unsafe { bpf_probe_read_user_buf(address as *const u8, into) }.is_ok()
    }

    #[inline(always)]
    fn registers(&self) -> &Registers {
        self.registers
    }

    #[inline(always)]
    fn thread_pointer(&self) -> u64 {
        Task::current().thread_pointer()
    }

    #[inline(always)]
    fn signature_bits(&self) -> u64 {
        if SIGNS_ADDRESSES { u64::from(setting!(signature_bits)) << 32 } else { 0 }
    }
}
