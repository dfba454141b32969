//! The registers of x86-64: their DWARF numbers, and where the kernel saves them.

use bytemuck::{Pod, Zeroable};

pub const AX: u8 = 0;
pub const CX: u8 = 2;
pub const BX: u8 = 3;
pub const FP: u8 = 6;
pub const SP: u8 = 7;

/// Bytes below the stack pointer that a function may still be using.
pub const RED_ZONE: u64 = 128;

/// The kernel's `struct pt_regs`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers(pub [u64; 21]);

impl Registers {
    const SYSCALL_NUMBER: usize = 15;
    pub const PC: usize = 16;
    const CODE_SEGMENT: usize = 17;
    pub const SP: usize = 19;
    const USER_64_BIT_SEGMENT: u64 = 0x33;

    /// The word that holds a general register other than `SP`.
    #[inline(always)]
    pub fn position(number: u8) -> usize {
        nibble(0x0123_6789_04ed_5bca, number) as usize
    }

    #[inline(always)]
    pub fn general(&self, number: u8) -> u64 {
        self.0[Self::position(number)]
    }

    #[inline(always)]
    pub fn in_user_mode(&self) -> bool {
        self.0[Self::CODE_SEGMENT] & 3 == 3
    }

    #[inline(always)]
    pub fn in_64_bit_code(&self) -> bool {
        self.0[Self::CODE_SEGMENT] & 0xffff == Self::USER_64_BIT_SEGMENT
    }

    /// Whether the program counter stands just behind a `syscall`, which copies it to `CX`.
    #[inline(always)]
    pub fn in_system_call(&self) -> bool {
        (self.0[Self::SYSCALL_NUMBER] as i64) >= 0 && self.general(CX) == self.0[Self::PC]
    }
}

/// The registers that the kernel stores on the stack when it delivers a signal.
pub mod signal_context {
    /// Their distance from the stack pointer in the signal trampoline.
    pub const START: u64 = 40;
    pub const PC: u64 = 16 * 8;

    #[inline(always)]
    pub fn offset(number: u8) -> u64 {
        super::nibble(0x7654_3210_fa89_becd, number) * 8
    }
}

/// A table of 16 entries in one constant, which costs the kernel no memory access.
#[inline(always)]
fn nibble(table: u64, index: u8) -> u64 {
    (table >> ((index & 15) * 4)) & 15
}
