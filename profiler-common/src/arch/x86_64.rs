//! x86-64: a call pushes its return address. Registers go by their DWARF numbers.

use crate::rule::{Kind, Rule, Slot};
use crate::step::{Cursor, GO_M_IN_G, Saved, Step, Thread, read, suspended_goroutine};
use bytemuck::{Pod, Zeroable};

/// Of a system call.
pub const RESULT: u8 = 0;
const CX: u8 = 2;
/// `rbx`, on which the dynamic loader bases its CFA.
pub const EXTRA: u8 = 3;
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

    /// The words that the context of a perf event has, and a walk needs.
    pub const SAMPLED: u64 = ((1 << 18) - 1) | 1 << Self::SP;

    /// The word that holds a general register other than `SP`.
    #[inline(always)]
    fn position(number: u8) -> usize {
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

/// Whether the processor keeps reads in order, and writes too.
pub const KEEPS_ORDER: bool = true;
/// Whether return addresses can be signed.
pub const SIGNS_ADDRESSES: bool = false;

#[inline(always)]
pub fn order_accesses() {}

/// Go's `g`, and the address from which it was read.
#[inline(always)]
pub fn running_goroutine(thread: &impl Thread, thread_pointer: u64) -> Option<(u64, Option<u64>)> {
    let address = thread_pointer.wrapping_sub(8);
    Some((thread.read(address)?, Some(address)))
}

/// A `Goroutine` rule places `g` in thread-local storage with its `bx` slot. With an addend of 8, the
/// return address is not the saved one, but on the goroutine's stack.
impl Rule {
    const SECOND: u32 = 8;
    const ADDEND: u32 = 12;
    const BX_SLOT: u32 = 20;

    pub const FRAME_POINTER: Self =
        Self::new(Kind::FramePointer, FP, 16).saving(Slot::at(-16), Slot::LOST);

    pub const fn saving(self, fp: Slot, bx: Slot) -> Self {
        Self(self.saving_fp(fp).0 | (bx.0 as u8 as u64) << Self::BX_SLOT)
    }

    /// `UNKNOWN` if the register or the addend does not fit.
    pub const fn with_second(self, register: u8, addend: u64) -> Self {
        if register > 15 || !addend.is_multiple_of(8) || addend / 8 > 255 {
            return Self::UNKNOWN;
        }
        Self(self.0 | (register as u64) << Self::SECOND | (addend / 8) << Self::ADDEND)
    }

    pub fn is_frameless(self) -> bool {
        self.base() == SP && self.offset() == 8
    }

    #[inline(always)]
    fn second(self) -> u8 {
        (self.0 >> Self::SECOND) as u8 & 15
    }

    #[inline(always)]
    fn addend(self) -> u64 {
        ((self.0 >> Self::ADDEND) & 255) * 8
    }

    #[inline(always)]
    fn bx_slot(self) -> Slot {
        Slot((self.0 >> Self::BX_SLOT) as i8)
    }
}

impl Cursor {
    /// `base` is the value of the rule's base register.
    #[inline(always)]
    pub(crate) fn return_from(
        &mut self,
        rule: Rule,
        base: u64,
        thread: &impl Thread,
    ) -> Result<(), Step> {
        let mut cfa = base.wrapping_add_signed(rule.offset());
        if rule.is(Kind::Indirect) {
            if rule.second() != SP {
                cfa = cfa.wrapping_add(self.other_register(rule.second(), thread)?.wrapping_mul(8));
            }
            cfa = read(thread, cfa)?.wrapping_add(rule.addend());
        }

        let return_address = if rule.is(Kind::ReturnInRegister) {
            self.other_register(rule.second(), thread)?
        } else if cfa == self.sp {
            return Err(Step::Stuck);
        } else {
            read(thread, cfa.wrapping_sub(8))?
        };

        if rule.fp_slot() == Slot::AT_FRAME_POINTER && rule.base() == FP {
            self.fp = Saved::at(base);
        } else {
            self.fp.restore(rule.fp_slot(), cfa);
        }
        self.extra.restore(rule.bx_slot(), cfa);
        // Assembly keeps its CFA in a scratch register across calls to helpers that leave it alone.
        // A helper with no frame has nowhere to save it, so it still holds its value.
        let frameless = rule.base() == SP && cfa == self.sp.wrapping_add(8);
        let others = if frameless { self.others } else { Self::OTHERS_GONE };
        self.enter(return_address, !rule.is(Kind::Injected), cfa);
        self.others = others;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn leave_system_stack(
        &mut self,
        rule: Rule,
        thread: &impl Thread,
    ) -> Result<(), Step> {
        let system =
            read(thread, thread.thread_pointer().wrapping_add_signed(rule.bx_slot().bytes()))?;
        let machine = read(thread, system.wrapping_add(GO_M_IN_G))?;
        let saved = suspended_goroutine(rule, machine, thread)?;
        let sp = read(thread, saved)?;
        let pc = if rule.addend() == 0 { saved.wrapping_add(8) } else { sp };
        self.enter(read(thread, pc)?, true, sp.wrapping_add(rule.addend()));
        self.fp = Saved::at(saved.wrapping_add_signed(rule.fp_slot().bytes()));
        self.extra.lose();
        Ok(())
    }
}

/// A table of 16 entries in one constant, which costs the kernel no memory access.
#[inline(always)]
fn nibble(table: u64, index: u8) -> u64 {
    (table >> ((index & 15) * 4)) & 15
}
