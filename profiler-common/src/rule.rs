//! How to get from a frame to its caller, in one machine word.
//!
//! The CFA (canonical frame address) is the stack pointer of the caller just before its call. The
//! top of a frame's saved registers is the CFA on x86-64, and may lie below it on arm64.

use crate::arch::SP;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing says where the caller is.
    Unknown,
    /// CFA = base + offset, with the return address just below the top.
    Offset,
    /// CFA = \[base + offset + 8 * second\] + addend. `SP` as the second register means none.
    Indirect,
    /// Like `Offset`, with the return address in a register.
    ReturnInRegister,
    /// Like `Offset`, but no call was made: the caller was interrupted at the return address.
    Injected,
    /// Like `Offset` for the thread that called `clone`, and `Root` for the new one.
    Clone,
    /// The kernel's signal frame.
    Signal,
    /// Code with no rules, whose frame pointer is followed if it looks sane.
    FramePointer,
    /// Go's system stack, entered from the goroutine at `m + offset`. The slot places the frame
    /// pointer among its saved registers.
    Goroutine,
    /// The outermost frame.
    Root,
    /// Only in tables: several `Offset` rules, for a run of pushes or pops. See [`Rule::at`].
    Ramp,
}

/// Where a frame keeps its caller's value of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub(crate) i8);

impl Slot {
    pub const UNCHANGED: Self = Self(0);
    pub const LOST: Self = Self(i8::MIN);
    /// At the address in the frame pointer, as in functions that realign their stack.
    pub const AT_FRAME_POINTER: Self = Self(i8::MAX);

    /// A slot at this distance from the top, or `LOST` if it does not fit.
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

/// Every bit pattern is a valid rule. Bits 8 to 27 belong to the architecture.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule(pub u64);

impl Rule {
    const BASE: u32 = 4;
    const FP_SLOT: u32 = 28;
    const OFFSET: u32 = 36;
    /// The offset of a ramp has a bit for each byte behind which it takes a step, one for its
    /// direction, and then the words that it starts with.
    const RAMP_BYTES: u64 = 16;
    const RAMP_FALLS: u64 = 1 << Self::RAMP_BYTES;
    const RAMP_WORDS: u64 = Self::RAMP_BYTES + 1;

    pub const UNKNOWN: Self = Self(0);
    pub const ROOT: Self = Self::new(Kind::Root, SP, 0);
    pub const SIGNAL: Self = Self::new(Kind::Signal, SP, 0);

    /// `UNKNOWN` if the register or the offset does not fit.
    pub const fn new(kind: Kind, base: u8, offset: i64) -> Self {
        if base > 15 || offset.unsigned_abs() >= 1 << (63 - Self::OFFSET) {
            return Self::UNKNOWN;
        }
        Self(kind as u64 | (base as u64) << Self::BASE | (offset as u64) << Self::OFFSET)
    }

    pub const fn saving_fp(self, slot: Slot) -> Self {
        Self(self.0 | (slot.0 as u8 as u64) << Self::FP_SLOT)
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
    pub fn offset(self) -> i64 {
        self.0 as i64 >> Self::OFFSET
    }

    /// The rule so many bytes behind the start of this one's row.
    #[inline(always)]
    pub fn at(self, distance: u64) -> Self {
        if !self.is(Kind::Ramp) {
            return self;
        }
        let ramp = self.offset() as u64;
        let steps = i64::from((ramp & !(u64::MAX << distance.min(Self::RAMP_BYTES))).count_ones());
        let steps = if ramp & Self::RAMP_FALLS == 0 { steps } else { -steps };
        self.with(Kind::Offset, 8 * ((ramp >> Self::RAMP_WORDS) as i64 + steps))
    }

    /// One rule for this one's row and the next, if that only moves the CFA on by a word. Most rows
    /// are those of prologues and epilogues, so this lets the tables hold three times the code.
    pub fn join(self, distance: u64, next: Self) -> Option<Self> {
        let (first, last) = (self.at(0), self.at(distance));
        let falls = next.offset() < first.offset();
        let ramp = match self.is(Kind::Ramp) {
            true => self.offset() as u64,
            false => {
                let words = u8::try_from(first.offset() / 8).ok()?;
                u64::from(words) << Self::RAMP_WORDS | if falls { Self::RAMP_FALLS } else { 0 }
            }
        };
        let step = 1 << distance.checked_sub(1).filter(|bit| *bit < Self::RAMP_BYTES)?;
        let joined = self.with(Kind::Ramp, (ramp | step) as i64);
        let fits =
            [joined.at(0), joined.at(distance - 1), joined.at(distance)] == [first, last, next];
        fits.then_some(joined)
    }

    #[inline(always)]
    fn with(self, kind: Kind, offset: i64) -> Self {
        Self(
            self.0 & !(u64::MAX << Self::OFFSET | 15)
                | kind as u64
                | (offset as u64) << Self::OFFSET,
        )
    }

    #[inline(always)]
    pub fn fp_slot(self) -> Slot {
        Slot((self.0 >> Self::FP_SLOT) as i8)
    }
}
