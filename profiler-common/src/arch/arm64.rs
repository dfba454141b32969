//! arm64: a call leaves its return address in the link register, and a function may sign it.
//!
//! Registers go by their DWARF numbers. A rule has four bits for its base, so the frame pointer and
//! the stack pointer take the numbers of `x14` and `x15`.

use crate::rule::{Kind, Rule, Slot};
use crate::step::{Cursor, GO_M_IN_G, Saved, Step, Thread, read, suspended_goroutine};
use bytemuck::{Pod, Zeroable};

/// Of a system call.
pub const RESULT: u8 = 0;
const CALL_NUMBER: u8 = 8;
pub const FP: u8 = 14;
pub const SP: u8 = 15;
const GOROUTINE: u8 = 28;
/// The link register.
pub const EXTRA: u8 = 30;

/// Bytes below the stack pointer that are in use: Go saves the frame pointer there.
pub const RED_ZONE: u64 = 16;

/// The start of the kernel's `struct pt_regs`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers(pub [u64; 36]);

impl Registers {
    pub const SP: usize = 31;
    pub const PC: usize = 32;
    const STATE: usize = 33;
    const SYSCALL_NUMBER: usize = 35;
    const EXCEPTION_LEVEL: u64 = 0xf;
    const IN_32_BIT_CODE: u64 = 0x10;

    /// The words that the context of a perf event has.
    pub const SAMPLED: u64 = (1 << 34) - 1;

    #[inline(always)]
    pub fn general(&self, number: u8) -> u64 {
        self.0[position(number)]
    }

    #[inline(always)]
    pub fn in_user_mode(&self) -> bool {
        self.0[Self::STATE] & Self::EXCEPTION_LEVEL == 0
    }

    #[inline(always)]
    pub fn in_64_bit_code(&self) -> bool {
        self.0[Self::STATE] & Self::IN_32_BIT_CODE == 0
    }

    /// Whether the program counter stands just behind an `svc`. It does not at the end of an exec,
    /// which clears the registers.
    #[inline(always)]
    pub fn in_system_call(&self) -> bool {
        let number = self.0[Self::SYSCALL_NUMBER] as i32;
        number > 0 && self.general(CALL_NUMBER) as i32 == number
    }
}

#[inline(always)]
fn position(number: u8) -> usize {
    let position = match number {
        FP => 29,
        SP => Registers::SP,
        _ => number.into(),
    };
    crate::tables::bounded(position, 32)
}

/// The registers that the kernel stores on the stack when it delivers a signal.
pub mod signal_context {
    /// Their distance from the stack pointer in the signal trampoline.
    pub const START: u64 = 312;
    pub const PC: u64 = 32 * 8;

    #[inline(always)]
    pub fn offset(number: u8) -> u64 {
        super::position(number) as u64 * 8
    }
}

pub const KEEPS_ORDER: bool = false;
pub const SIGNS_ADDRESSES: bool = true;

/// Keeps the processor from moving a read or a write across this point.
#[inline(always)]
pub fn order_accesses() {
    cfg_select! {
        target_arch = "bpf" => {
            // eBPF has no fence, but an exchange is fully ordered.
            let mut word = 0u64;
            // SAFETY: it only touches the word.
            unsafe {
                core::arch::asm!("{0} = xchg_64({1} + 0, {0})", inout(reg) 0u64 => _, in(reg) &raw mut word);
            }
        }
        _ => { core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst); }
    }
}

/// Go's `g`, and the address from which it was read.
#[inline(always)]
pub fn running_goroutine(thread: &impl Thread, _thread_pointer: u64) -> Option<(u64, Option<u64>)> {
    Some((thread.registers().0[usize::from(GOROUTINE)], None))
}

/// How a Go thread came to its system stack.
#[derive(Clone, Copy)]
pub enum Switch {
    /// From the start of a function whose frame did not fit, with all registers saved in its `g`.
    Grow,
    /// From a frame of 16 bytes, whose address is saved in its `g`.
    Call,
    /// The same, but callbacks may change what is saved. So the system stack holds the `g`, and how
    /// deep the frame is in its stack.
    CallIntoC,
}

impl Rule {
    const LOCALS: u32 = 8;
    const MAX_LOCALS: u64 = (1 << 20) - 1;

    pub const FRAMELESS: Self = Self::new(Kind::ReturnInRegister, SP, 0);
    pub const FRAME_POINTER: Self = Self::new(Kind::FramePointer, FP, 16).saving_fp(Slot::at(-16));

    /// A frame that saved the link register and the frame pointer so far below its CFA, if it did.
    pub fn with_saved(self, link: Option<i64>, fp: Option<i64>) -> Self {
        let locals = link.or(fp).map_or(0, |depth| depth.wrapping_sub(8));
        if self == Self::UNKNOWN || locals % 8 != 0 || locals as u64 / 8 > Self::MAX_LOCALS {
            return Self::UNKNOWN;
        }
        let slot = fp.map_or(Slot::UNCHANGED, |depth| Slot::at(locals.wrapping_sub(depth)));
        Self(self.0 | (locals as u64 / 8) << Self::LOCALS).saving_fp(slot)
    }

    /// `current` is the place of the goroutine in an `m`, and `fp` that in its saved registers.
    pub fn goroutine(switch: Switch, current: i64, fp: Slot) -> Self {
        Self(Self::new(Kind::Goroutine, SP, current).0 | (switch as u64) << Self::LOCALS)
            .saving_fp(fp)
    }

    pub fn is_frameless(self) -> bool {
        self == Self::FRAMELESS
    }

    #[inline(always)]
    fn locals(self) -> u64 {
        (self.0 >> Self::LOCALS) & Self::MAX_LOCALS
    }
}

impl Cursor {
    /// In the place of `OTHERS_GONE`: the stack pointer is a guess too. As the address of a
    /// signal context it leads nowhere, since the first page is never mapped.
    const SP_GUESSED: u64 = 8;

    /// `base` is the value of the rule's base register.
    #[inline(always)]
    pub(crate) fn return_from(
        &mut self,
        rule: Rule,
        base: u64,
        thread: &impl Thread,
    ) -> Result<(), Step> {
        let cfa = base.wrapping_add_signed(rule.offset());
        let top = cfa.wrapping_sub(rule.locals() * 8);
        // A frame record can be anywhere in its frame, so following one does not tell where the
        // caller's frame starts. The caller's own record has to bear the guess out.
        if self.others == Self::SP_GUESSED
            && rule.base() != FP
            && self.fp.value(thread)? != top.wrapping_add_signed(rule.fp_slot().bytes())
        {
            return Err(Step::Stuck);
        }

        let has_no_frame = rule.base() == SP && rule.offset() == 0;
        let return_address = if has_no_frame || rule.is(Kind::ReturnInRegister) {
            self.extra.value(thread)?
        } else if cfa == self.sp {
            return Err(Step::Stuck);
        } else {
            read(thread, top.wrapping_sub(8))?
        };
        let return_address = return_address & !thread.signature_bits();

        self.fp.restore(rule.fp_slot(), top);
        if rule.is(Kind::Injected) {
            // Go made room for the link register before it faked the call.
            self.enter(return_address, false, cfa.wrapping_add(16));
            self.extra = Saved::at(cfa);
        } else {
            self.enter(return_address, true, cfa);
            self.extra.lose();
        }
        if rule.is(Kind::FramePointer) {
            self.others = Self::SP_GUESSED;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn leave_system_stack(
        &mut self,
        rule: Rule,
        thread: &impl Thread,
    ) -> Result<(), Step> {
        let word = |address: u64, offset| read(thread, address.wrapping_add(offset));
        let frame = if rule.locals() == Switch::CallIntoC as u64 {
            let top_of_stack = word(word(self.sp, 0)?, 8)?;
            top_of_stack.wrapping_sub(word(self.sp, 8)?)
        } else {
            // C code may have the register in use. An `m` starts with a `g` that points back to it.
            let machine = word(thread.registers().0[usize::from(GOROUTINE)], GO_M_IN_G)?;
            if word(word(machine, 0)?, GO_M_IN_G)? != machine {
                return Err(Step::Stuck);
            }
            let saved = suspended_goroutine(rule, machine, thread)?;
            let sp = word(saved, 0)?;
            if rule.locals() == Switch::Grow as u64 {
                let fp = saved.wrapping_add_signed(rule.fp_slot().bytes());
                self.enter(word(saved, 8)?, true, sp);
                (self.fp, self.extra) = (Saved::at(fp), Saved::at(fp.wrapping_sub(8)));
                return Ok(());
            }
            sp
        };
        self.enter(word(frame, 0)?, true, frame.wrapping_add(16));
        self.fp = Saved::at(frame.wrapping_sub(8));
        self.extra.lose();
        Ok(())
    }
}
