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
/// In steps of up to eight instructions. A barrier may save and restore every register, and a stub
/// may have unrolled a loop.
const MAX_METHOD_STRIDES: usize = 8;
const MAX_STRIDES: usize = 48;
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
mod outcome {
    pub const UNKNOWN: u8 = 0;
    pub const BRANCHES: u8 = 1;
    /// The link register and the frame pointer are the caller's.
    pub const HAS_NO_RECORD: u8 = 2;
    pub const LOADS_RECORD: u8 = 3;
    pub const USES_FRAME_POINTER: u8 = 4;
    /// Through a register, as stubs do that have no frame.
    pub const JUMPS: u8 = 5;
    pub const ENTERS_INTERPRETER: u8 = 6;
    pub const LEADS_NOWHERE: u8 = 7;
}

/// Follows eight instructions. From the lowest bit on, the result has 4 bits of outcome, 28 of what
/// they add to the program counter, and 32 of what they add to the stack pointer.
///
/// In the kernel it is a global function, which is verified once, and not for each turn of a loop.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle), inline(never))]
extern "C" fn jvm_follow(first: u64, second: u64, third: u64, fourth: u64, sender: u64) -> u64 {
    let (mut pairs, mut change) = ([first, second, third, fourth], 0);
    let mut result = (outcome::UNKNOWN, 32);
    for offset in (0..32).step_by(4) {
        let word = pairs[0] as u32;
        pairs = [
            pairs[0] >> 32 | pairs[1] << 32,
            pairs[1] >> 32 | pairs[2] << 32,
            pairs[2] >> 32 | pairs[3] << 32,
            pairs[3] >> 32,
        ];
        let outcome = match word {
            0 => outcome::LEADS_NOWHERE,
            PUSH_RECORD | RETURN => outcome::HAS_NO_RECORD,
            DROP_FRAME => outcome::USES_FRAME_POINTER,
            SET_OPERAND_STACK => outcome::ENTERS_INTERPRETER,
            // `stp` and `ldp` of the record
            _ if word & 0xfe00_7fff == 0xa800_7bfd => {
                change += 16 + if word & 1 << 23 == 0 { i64::from(word >> 12 & 0x3f8) } else { 0 };
                if word & 1 << 22 != 0 { outcome::LOADS_RECORD } else { outcome::HAS_NO_RECORD }
            }
            // An adapter that has yet to save the stack pointer has not moved it.
            _ if word == 0x9100_03e0 | sender as u32 || word & 0xffff_fc1f == 0xd61f_0000 => {
                outcome::JUMPS
            }
            _ if word >> 26 == 0b101 => {
                result = (outcome::BRANCHES, (word << 2).wrapping_add(offset));
                break;
            }
            // A short `b.eq` leads past the jump that a method takes for a wrong receiver.
            _ if word & 0xffff_fe1f == 0x5400_0000 => {
                result.1 = offset + (word >> 3 & 60);
                break;
            }
            _ => {
                change += jvm_change_of_sp(word);
                continue;
            }
        };
        result.0 = outcome;
        break;
    }
    (change as u64) << 32 | u64::from(result.1 << 4 | u32::from(result.0))
}

/// What an instruction adds to the stack pointer. A global function too.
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
    fn look_ahead(&self, takes_branches: bool) -> (u8, u64) {
        let (mut pc, mut sp) = (self.pc(), self.sp());
        for _ in 0..if takes_branches { MAX_STRIDES } else { MAX_METHOD_STRIDES } {
            let Some([a, b, c, d]): Option<[u64; 4]> = self.thread.fetch(pc) else { break };
            let result = jvm_follow(a, b, c, d, self.sender().into());
            pc = pc.wrapping_add_signed((result as i32 >> 4).into());
            sp = sp.wrapping_add_signed(result as i64 >> 32);
            match result as u8 & 15 {
                outcome::UNKNOWN => {}
                outcome::BRANCHES if takes_branches => {}
                outcome => return (outcome, sp),
            }
        }
        (outcome::UNKNOWN, sp)
    }

    #[inline(always)]
    pub(super) fn is_returning(&self) -> bool {
        self.cursor.is_interrupted() && self.instruction(0) == RETURN
    }

    /// `size` is 0 for the intrinsics of method handles, which only jump on.
    #[inline(always)]
    pub(super) fn caller_of_method(&self, size: u64) -> Result<Caller, Step> {
        match self.look_ahead(false) {
            (outcome::LOADS_RECORD, sp) => self.caller_by_record(sp.wrapping_sub(16)),
            _ if size == 0 => self.caller_of_frameless(),
            (outcome::HAS_NO_RECORD, sp) if self.cursor.is_interrupted() => {
                Ok(Caller::direct(self.link()?, sp))
            }
            _ if self.instruction(0) == SET_FP => self.caller_by_record(self.sp()),
            (outcome::USES_FRAME_POINTER, _) => self.caller_by_frame_pointer(),
            (_, sp) => self.caller_by_size(sp.max(self.sp()), size),
        }
    }

    #[inline(always)]
    pub(super) fn caller_of_stub(&self, _blob: u64, size: u64) -> Result<Caller, Step> {
        let caller = self.caller_by_code_of_stub(size)?;
        if !self.is_intrinsic(caller.pc) {
            return Ok(caller);
        }
        // That keeps its link in a register, which is only known here.
        let link = self.register(if self.layout.offsets.version < 20 { 19 } else { 23 })?;
        if self.layout.code.contains(link) {
            Ok(Caller { pc: link, ..caller })
        } else {
            Err(Step::Stuck)
        }
    }

    #[inline(always)]
    fn caller_by_code_of_stub(&self, size: u64) -> Result<Caller, Step> {
        let is_entering =
            || [-1, -2].into_iter().any(|at| self.instruction(at) == SET_OPERAND_STACK);
        match self.look_ahead(true) {
            (outcome::LOADS_RECORD, sp) => self.caller_by_record(sp.wrapping_sub(16)),
            _ if self.instruction(0) == SET_FP => self.caller_by_record(self.sp()),
            (outcome::USES_FRAME_POINTER, _) => self.caller_by_frame_pointer(),
            // A barrier in an adapter pushes registers, and then a record of its own.
            (outcome::HAS_NO_RECORD, sp) => Ok(Caller::direct(self.link()?, sp.max(self.sp()))),
            (outcome, _) if outcome == outcome::ENTERS_INTERPRETER || is_entering() => {
                Ok(Caller::direct(self.link()?, self.sender_sp()?))
            }
            (outcome, sp) => {
                // Until it makes a call, a stub with a record has the same address in both places.
                let (link, jumps) = (self.link()?, outcome == outcome::JUMPS);
                let is_lost = !jumps && !self.is_callers(link);
                match self.caller_by_frame_pointer() {
                    Ok(caller) if caller.pc == link || is_lost => Ok(caller),
                    _ if size != 0 => self.caller_by_size(self.sp(), size),
                    _ if jumps => Ok(Caller::direct(link, sp.max(self.sp()))),
                    _ => Err(Step::Stuck),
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
