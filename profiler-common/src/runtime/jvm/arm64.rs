//! Frames that are half built, or larger than their code states, on arm64.
//!
//! All ways through a piece of code agree on the depth of the stack. So the instructions that come
//! next tell the state of a frame, by how they store or load its record, or return without one.

use super::blob::MAX_STUB_FRAME;
use super::{Caller, Here, MethodEntry};
use crate::arch::EXTRA as LINK;
use crate::step::{Step, Thread};

pub(super) const METHOD: u8 = 12;
pub(super) const BYTECODE: u8 = 22;
const SCRATCH: u8 = 9;
const OPERAND_STACK: u8 = 20;

pub(super) const BYTECODE_SLOT: i64 = -9;
/// A barrier may save and restore every register.
const MAX_INSTRUCTIONS: usize = 48;
/// From the end of an interpreted frame to the return.
const MAX_EXIT: u64 = 10;

const RETURN: u32 = 0xd65f_03c0;
/// `stp x29, x30, [sp, #-16]!`, `mov x29, sp` and `mov sp, x29`
const PUSH_RECORD: u32 = 0xa9bf_7bfd;
const SET_FP: u32 = 0x9100_03fd;
const DROP_FRAME: u32 = 0x9100_03bf;
/// `mov x20, sp`, which ends an adapter into the interpreter.
const SET_OPERAND_STACK: u32 = 0x9100_03f4;

fn instructions(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
}

/// How far into a method entry its frame pointer has been set, and its sender's stack pointer stored.
pub fn entry_stages(code: &[u8]) -> Option<[usize; 2]> {
    // `add x29, sp, #80`, and `stp xzr, xN, [sp, #64]`
    let linked = instructions(code).position(|word| word == 0x9101_43fd)?;
    let filled = instructions(code).position(|word| word & !0x7c00 == 0xa904_03ff)?;
    Some([4 * linked + 4, 4 * filled + 4])
}

/// For how many bytes before and after its return address the call stub has its frame pointer.
pub fn call_stub_frame(before: &[u8], after: &[u8]) -> Option<[usize; 2]> {
    // Behind the `ret`, results of three types are stored.
    const STORES: usize = 24;
    let entered = instructions(before).rev().position(|word| word == SET_FP)?;
    let left = instructions(after).position(|word| word == RETURN)?;
    Some([4 * entered, 4 * left + 4 + STORES])
}

/// What the next instructions come to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// The link register and the frame pointer are the caller's.
    HasNoRecord,
    LoadsRecord,
    UsesFramePointer,
    /// Through a register, as stubs do that have no frame.
    Jumps,
    EntersInterpreter,
    Unknown,
}

/// What an instruction adds to the stack pointer. In the kernel it is a global function, which is
/// verified once, and not for each turn of a loop.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle), inline(never))]
extern "C" fn jvm_change_of_sp(word: u32) -> i64 {
    let signed = |low: u32, bits: u32| i64::from((word << (32 - low - bits)) as i32 >> (32 - bits));
    let is_vector = word & 1 << 26 != 0;
    if word & 0x3e0 != 0x3e0 {
        0
    } else if word & 0xbf80_001f == 0x9100_001f {
        // `add` and `sub`
        let amount = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
        if word & 1 << 30 == 0 { amount } else { -amount }
    } else if word & 0x3a80_0000 == 0x2880_0000 {
        // A pair, indexed before or after.
        signed(15, 7) << (2 + if is_vector { word >> 30 } else { word >> 31 })
    } else if word & 0x3b20_0400 == 0x3800_0400 {
        // One register, indexed before or after.
        signed(12, 9)
    } else if word & 0xbfff_0000 == 0x0cdf_0000 {
        // `ld1` of one to four vectors.
        let count = 0x0000_0200_1304_0400u64 >> (4 * (word >> 12 & 15)) & 15;
        (count as i64) << (3 + (word >> 30 & 1))
    } else {
        0
    }
}

impl<T: Thread> Here<'_, T> {
    /// Code that cannot be read matches nothing.
    #[inline(always)]
    fn instruction(&self, index: i64) -> u32 {
        self.thread.fetch(self.pc().wrapping_add_signed(4 * index)).unwrap_or(0)
    }

    #[inline(always)]
    fn link(&self) -> Result<u64, Step> {
        Ok(self.register(LINK)? & !self.thread.signature_bits())
    }

    /// The register that holds it on the way into the interpreter.
    #[inline(always)]
    fn sender(&self) -> u8 {
        if self.layout.offsets.version < 20 { 13 } else { 19 }
    }

    #[inline(always)]
    fn sender_sp(&self) -> Result<u64, Step> {
        self.register(self.sender())
    }

    /// Follows the code. If it comes to the record, the stack pointer is the caller's.
    #[inline(always)]
    fn look_ahead(&self) -> (Outcome, u64) {
        let (mut pc, mut sp) = (self.pc(), self.sp());
        let saves_sender = 0x9100_03e0 | u32::from(self.sender());
        for _ in 0..MAX_INSTRUCTIONS {
            let word: u32 = self.thread.fetch(pc).unwrap_or(0);
            let outcome = match word {
                PUSH_RECORD | RETURN => Outcome::HasNoRecord,
                DROP_FRAME => Outcome::UsesFramePointer,
                SET_OPERAND_STACK => Outcome::EntersInterpreter,
                // `stp` and `ldp` of the record
                _ if word & 0xfe00_7fff == 0xa800_7bfd => {
                    let offset = if word & 1 << 23 == 0 { word >> 15 & 0x7f } else { 0 };
                    sp = sp.wrapping_add(u64::from(8 * offset + 16));
                    if word & 1 << 22 != 0 { Outcome::LoadsRecord } else { Outcome::HasNoRecord }
                }
                // An adapter that has yet to save the stack pointer has not moved it.
                _ if word == saves_sender || word & 0xffff_fc1f == 0xd61f_0000 => Outcome::Jumps,
                _ if word == 0 || word >> 26 == 0b101 => Outcome::Unknown,
                _ => {
                    sp = sp.wrapping_add_signed(jvm_change_of_sp(word));
                    // A short `b.eq` leads past the jump that a method takes for a wrong receiver.
                    let is_check = word & 0xffff_fe1f == 0x5400_0000;
                    pc = pc.wrapping_add(if is_check { u64::from(word >> 3 & 60) } else { 4 });
                    continue;
                }
            };
            return (outcome, sp);
        }
        (Outcome::Unknown, sp)
    }

    #[inline(always)]
    pub(super) fn is_returning(&self) -> bool {
        self.cursor.is_interrupted() && self.instruction(0) == RETURN
    }

    /// `size` is 0 for the intrinsics of method handles, which only jump on.
    #[inline(always)]
    pub(super) fn caller_of_method(&self, size: u64) -> Result<Caller, Step> {
        match self.look_ahead() {
            (Outcome::LoadsRecord, sp) => self.caller_by_record(sp.wrapping_sub(16)),
            _ if size == 0 => self.caller_of_frameless(),
            (Outcome::HasNoRecord, sp) if self.cursor.is_interrupted() => Ok(Caller::direct(self.link()?, sp)),
            _ if self.instruction(0) == SET_FP => self.caller_by_record(self.sp()),
            (Outcome::UsesFramePointer, _) => self.caller_by_frame_pointer(),
            (_, sp) => self.caller_by_size(sp.max(self.sp()), size),
        }
    }

    #[inline(always)]
    pub(super) fn caller_of_stub(&self, _blob: u64, size: u64) -> Result<Caller, Step> {
        let is_entering = || [-1, -2].into_iter().any(|at| self.instruction(at) == SET_OPERAND_STACK);
        match self.look_ahead() {
            (Outcome::LoadsRecord, sp) => self.caller_by_record(sp.wrapping_sub(16)),
            _ if self.instruction(0) == SET_FP => self.caller_by_record(self.sp()),
            (Outcome::UsesFramePointer, _) => self.caller_by_frame_pointer(),
            (Outcome::HasNoRecord, sp) => Ok(Caller::direct(self.link()?, sp)),
            (outcome, _) if outcome == Outcome::EntersInterpreter || is_entering() => {
                Ok(Caller::direct(self.link()?, self.sender_sp()?))
            }
            (outcome, sp) => {
                // Until it makes a call, a stub with a record has the same address in both places.
                let link = self.link()?;
                let is_lost = outcome == Outcome::Unknown && !self.is_callers(link);
                match self.caller_by_frame_pointer() {
                    Ok(caller) if caller.pc == link || is_lost => Ok(caller),
                    _ if size != 0 => self.caller_by_size(self.sp(), size),
                    _ => Ok(Caller::direct(link, sp.max(self.sp()))),
                }
            }
        }
    }

    /// Whether the link register has not been used since this code was called.
    #[inline(always)]
    fn is_callers(&self, link: u64) -> bool {
        const NEAR: u64 = 4096;
        self.layout.code.contains(link) && link.abs_diff(self.pc()) > NEAR
    }

    #[inline(always)]
    pub(super) fn caller_of_frameless(&self) -> Result<Caller, Step> {
        Ok(Caller::direct(self.link()?, self.sp()))
    }

    #[inline(always)]
    pub(super) fn caller_of_interrupted_upcall(&self) -> Result<Caller, Step> {
        match self.instruction(0) {
            PUSH_RECORD | RETURN => self.caller_of_frameless(),
            SET_FP => self.caller_by_record(self.sp()),
            _ => self.caller_by_frame_pointer(),
        }
    }

    #[inline(always)]
    pub(super) fn is_building_frame(&self, entry: &MethodEntry) -> bool {
        self.entry_offset() < entry.stages[1].into()
    }

    #[inline(always)]
    pub(super) fn caller_of_entry(&self, entry: &MethodEntry) -> Result<Caller, Step> {
        let is_linked = self.entry_offset() >= entry.stages[0].into();
        let fp_at = if is_linked { self.fp()? } else { Caller::FP_KEPT };
        Ok(Caller { fp_at, ..Caller::direct(self.link()?, self.sender_sp()?) })
    }

    /// An intrinsic of the interpreter has no frame. Around a call it keeps its link elsewhere.
    #[inline(always)]
    pub(super) fn caller_of_intrinsic(&self) -> Result<Caller, Step> {
        let link = self.link()?;
        if self.layout.entries.contains(link) {
            return Err(Step::Stuck);
        }
        Ok(Caller::direct(link, self.sender_sp()?))
    }

    /// After it has loaded its record, a method sets the stack pointer and returns.
    #[inline(always)]
    pub(super) fn caller_being_returned_to(&self) -> Option<Caller> {
        for back in 1..MAX_EXIT as i64 {
            let word = self.instruction(-back);
            if word & 0xfe00_0000 == 0xd600_0000 {
                break;
            }
            if word == DROP_FRAME && back > 1 {
                let operands = self.register(OPERAND_STACK).ok()?;
                let is_set = self.is_above(operands, MAX_STUB_FRAME);
                let sp = if is_set { operands } else { self.register(SCRATCH).ok()? };
                return Some(Caller::direct(self.link().ok()?, sp & !15));
            }
        }
        None
    }

    /// The exception and the return address were pushed, and then two registers for the call.
    #[inline(always)]
    pub(super) fn caller_being_thrown_to(&self) -> Result<Caller, Step> {
        Ok(Caller::direct(self.slot(self.sp(), 3)?, self.sp().wrapping_add(32)))
    }
}
