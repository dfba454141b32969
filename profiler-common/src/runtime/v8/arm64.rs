//! How V8's code for arm64 enters and leaves its frames.

use super::{Call, Edge, is_pointer};
use crate::arch::EXTRA;
use crate::step::{Cursor, Thread};

/// Of the first instruction of a function.
pub const CODE_ALIGNMENT: u64 = 32;
/// The frames that C++ calls keep its registers above their return address.
pub const ABOVE_ENTRY_FRAME: u64 = 18 * 8;
pub const ABOVE_REGEXP_FRAME: u64 = 10 * 8;

pub const BYTECODE: u8 = 20;
pub const BYTECODE_OFFSET: u8 = 19;
const FUNCTION: u8 = 1;

/// `stp x29, x30, [sp, #-16]!`.
const PUSH_RECORD: u32 = 0xa9bf_7bfd;
/// `mov x29, sp`.
const SET_FP: u32 = 0x9100_03fd;
/// `ldp x29, x30, [sp], #16`.
const POP_RECORD: u32 = 0xa8c1_7bfd;

/// As long as any prologue or epilogue.
type Run = [u32; 8];

/// Whether the frame record has been popped, with no `b`, `br` or `ret` since.
#[inline(always)]
fn is_leaving(pc: u64, thread: &impl Thread) -> bool {
    let is_jump = |word: u32| word >> 26 == 0b101 || word & 0xffbf_fc1f == 0xd61f_0000;
    let before: Run = thread.fetch(pc.wrapping_sub(size_of::<Run>() as u64)).unwrap_or_default();
    for instruction in before.into_iter().rev() {
        if instruction == POP_RECORD {
            return true;
        }
        if is_jump(instruction) {
            break;
        }
    }
    false
}

/// Whether the frame record is yet to be pushed, in what can only be the start of a function.
#[inline(always)]
fn is_entering(pc: u64, thread: &impl Thread) -> bool {
    let head: Run = thread.fetch(pc - pc % CODE_ALIGNMENT).unwrap_or_default();
    let push = head.into_iter().position(|instruction| instruction == PUSH_RECORD);
    push.is_some_and(|index| pc % CODE_ALIGNMENT <= 4 * index as u64)
}

#[inline(always)]
pub fn at_edge(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Edge> {
    let (pc, sp) = (cursor.program_counter(), cursor.stack_pointer());
    let mut function = cursor.register(FUNCTION, thread).ok()?;
    let [last, next]: [u32; 2] = thread.fetch(pc.wrapping_sub(4))?;
    let depth = fp.wrapping_sub(sp);
    let word = |offset| thread.read(fp.wrapping_add_signed(offset)).unwrap_or(0);
    let pushed = if last == PUSH_RECORD {
        16
    } else if is_entering(pc, thread) {
        0
    } else if is_leaving(pc, thread) {
        function = 0;
        0
    } else if depth == 0 || is_filling_frame(cursor, depth, thread) {
        if next == POP_RECORD {
            function = if is_pointer(word(-8)) { word(-16) } else { 0 };
        }
        let caller = Call { return_address: word(8), sp: fp.wrapping_add(16), fp: word(0) };
        return Some(Edge { function, pc, caller });
    } else {
        return None;
    };
    let return_address = cursor.register(EXTRA, thread).ok()?;
    Some(Edge { function, pc, caller: Call { return_address, sp: sp.wrapping_add(pushed), fp } })
}

/// Baseline code has a frame record before it calls the builtin that makes the rest.
#[inline(always)]
pub fn in_baseline_prologue(_: &Cursor, _fp: u64, _: &impl Thread) -> Option<Edge> {
    None
}

/// Whether the frame has room for its function and context, which the next instruction stores.
#[inline(always)]
pub fn is_filling_frame(cursor: &Cursor, depth: u64, thread: &impl Thread) -> bool {
    depth == 32 && thread.fetch(cursor.program_counter().wrapping_sub(8)) == Some(SET_FP)
}

/// The call that a builtin would return from if it had no frame.
#[inline(always)]
pub fn pending_call(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Call> {
    let return_address = cursor.register(EXTRA, thread).ok()? & !thread.signature_bits();
    // The link register also serves as a scratch register.
    let instruction: u32 = thread.fetch(return_address.wrapping_sub(4))?;
    let is_call = instruction >> 26 == 0b10_0101 || instruction & 0xffff_fc1f == 0xd63f_0000;
    is_call.then_some(Call { return_address, sp: cursor.stack_pointer(), fp })
}

/// Of the direct call that ends at an address.
#[inline(always)]
pub fn target_of_call(return_address: u64, thread: &impl Thread) -> Option<u64> {
    let address = (return_address & !thread.signature_bits()).wrapping_sub(4);
    let call = thread.fetch::<u32>(address).filter(|instruction| instruction >> 26 == 0b10_0101)?;
    Some(address.wrapping_add_signed(((call << 6) as i32 >> 4).into()))
}
