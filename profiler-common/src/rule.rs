//! How to get from a frame to its caller, in one machine word.
//!
//! The CFA (canonical frame address) is the stack pointer of the caller just before its call.

use crate::x86_64::{FP, SP};

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing says where the caller is.
    Unknown,
    /// CFA = base + offset, with the return address just below it.
    Offset,
    /// CFA = \[base + offset + 8 * second\] + addend. `SP` as the second register means none.
    Indirect,
    /// Like `Offset`, with the return address in the second register.
    ReturnInRegister,
    /// Like `Offset`, but no call was made: the caller was interrupted at the return address.
    Injected,
    /// Like `Offset` for the thread that called `clone`, and `Root` for the new one.
    Clone,
    /// The kernel's signal frame.
    Signal,
    /// Code with no rules, whose frame pointer is followed if it looks sane.
    FramePointer,
    /// Go's system stack, entered from the goroutine at `m + offset`. The slots place the frame
    /// pointer among its saved registers, and `g` in thread-local storage. With an addend of 8,
    /// the return address is not the saved one, but on the goroutine's stack.
    Goroutine,
    /// The outermost frame.
    Root,
}

/// Where a frame keeps its caller's value of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(i8);

impl Slot {
    pub const UNCHANGED: Self = Self(0);
    pub const LOST: Self = Self(i8::MIN);
    /// At the address in the frame pointer, as in functions that realign their stack.
    pub const AT_FRAME_POINTER: Self = Self(i8::MAX);

    /// A slot at this distance from the CFA, or `LOST` if it does not fit.
    pub const fn at(bytes: i64) -> Self {
        if bytes % 8 == 0 && bytes != 0 && bytes.unsigned_abs() < 127 * 8 {
            Self((bytes / 8) as i8)
        } else {
            Self::LOST
        }
    }

    #[inline(always)]
    pub fn bytes(self) -> i64 {
        i64::from(self.0) * 8
    }
}

/// Every bit pattern is a valid rule.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule(pub u64);

impl Rule {
    const BASE: u32 = 4;
    const SECOND: u32 = 8;
    const ADDEND: u32 = 12;
    const FP_SLOT: u32 = 20;
    const BX_SLOT: u32 = 28;
    const OFFSET: u32 = 36;

    pub const UNKNOWN: Self = Self(0);
    pub const ROOT: Self = Self::new(Kind::Root, SP, 0);
    pub const SIGNAL: Self = Self::new(Kind::Signal, SP, 0);
    pub const FRAME_POINTER: Self =
        Self::new(Kind::FramePointer, FP, 16).saving(Slot::at(-16), Slot::LOST);

    /// `UNKNOWN` if the register or the offset does not fit.
    pub const fn new(kind: Kind, base: u8, offset: i64) -> Self {
        if base > 15 || offset.unsigned_abs() >= 1 << (63 - Self::OFFSET) {
            return Self::UNKNOWN;
        }
        Self(kind as u64 | (base as u64) << Self::BASE | (offset as u64) << Self::OFFSET)
    }

    pub const fn saving(self, fp: Slot, bx: Slot) -> Self {
        Self(self.0 | (fp.0 as u8 as u64) << Self::FP_SLOT | (bx.0 as u8 as u64) << Self::BX_SLOT)
    }

    /// `UNKNOWN` if the register or the addend does not fit.
    pub const fn with_second(self, register: u8, addend: u64) -> Self {
        if register > 15 || !addend.is_multiple_of(8) || addend / 8 > 255 {
            return Self::UNKNOWN;
        }
        Self(self.0 | (register as u64) << Self::SECOND | (addend / 8) << Self::ADDEND)
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.0 & 15 == kind as u64
    }

    #[inline(always)]
    pub fn base(self) -> u8 {
        (self.0 >> Self::BASE) as u8 & 15
    }

    #[inline(always)]
    pub fn second(self) -> u8 {
        (self.0 >> Self::SECOND) as u8 & 15
    }

    #[inline(always)]
    pub fn addend(self) -> u64 {
        ((self.0 >> Self::ADDEND) & 255) * 8
    }

    #[inline(always)]
    pub fn offset(self) -> i64 {
        self.0 as i64 >> Self::OFFSET
    }

    #[inline(always)]
    pub fn fp_slot(self) -> Slot {
        Slot((self.0 >> Self::FP_SLOT) as i8)
    }

    #[inline(always)]
    pub fn bx_slot(self) -> Slot {
        Slot((self.0 >> Self::BX_SLOT) as i8)
    }
}
