//! How V8's code for x86-64 enters and leaves its frames.

use super::{Call, Edge, is_pointer};
use crate::step::{Cursor, Thread};

/// Of the first instruction of a function.
pub const CODE_ALIGNMENT: u64 = 64;
/// What the frames that C++ calls keep above their return address.
pub const ABOVE_ENTRY_FRAME: u64 = 0;
pub const ABOVE_REGEXP_FRAME: u64 = 0;

pub const BYTECODE: u8 = 12;
pub const BYTECODE_OFFSET: u8 = 9;
/// `rdi`.
const FUNCTION: u8 = 5;

/// `push %rbp; mov %rsp, %rbp`.
const ENTER: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
/// `push %rsi`, with which only JavaScript goes on.
const PUSH_CONTEXT: u8 = 0x56;

/// The builtins take less than this.
const ALL_BUILTINS: u64 = 4 << 20;

/// The start of a function, which is long enough for any prologue.
type Head = [u8; 32];

/// The head of the function that an address is in, if it is near the start, and how near.
#[inline(always)]
fn head(address: u64, thread: &impl Thread) -> Option<(Head, u64)> {
    let offset = Some(address % CODE_ALIGNMENT).filter(|at| *at < size_of::<Head>() as u64)?;
    Some((thread.fetch(address - offset)?, offset))
}

/// Baseline code loads its frame size and its bytecode, and then has a builtin make the frame.
/// Returns the place of that call.
#[inline(always)]
fn baseline_call(head: &Head) -> Option<u64> {
    let (start, first) = match head {
        [0xbb, _, _, _, _, 0x49, 0xbc, ..] => (15, head[15]),
        [0x33, 0xdb, 0x49, 0xbc, ..] => (12, head[12]),
        _ => return None,
    };
    // A far call loads its target first.
    Some(if first == 0x49 { start + 10 } else { start })
}

/// The call whose return address lies under so many words, the last of which is the saved `rbp`.
#[inline(always)]
fn call_under(pushed: u64, cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Call> {
    let slot = cursor.stack_pointer().wrapping_add(8 * pushed);
    let fp = if pushed == 0 { fp } else { thread.read(slot.wrapping_sub(8))? };
    Some(Call { return_address: thread.read(slot)?, sp: slot.wrapping_add(8), fp })
}

#[inline(always)]
pub fn at_edge(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Edge> {
    in_prologue(cursor, fp, thread).or_else(|| in_epilogue(cursor, fp, thread))
}

#[inline(always)]
fn in_prologue(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Edge> {
    let pc = cursor.program_counter();
    let (head, offset) = head(pc, thread)?;
    let (pushed, is_javascript) = match baseline_call(&head) {
        Some(call) => ((offset <= call).then_some(0)?, true),
        None => {
            let (start, next) = find_enter(&head)?;
            match offset.saturating_sub(start) {
                0 => (0, next == PUSH_CONTEXT),
                1 | 4 => (1, next == PUSH_CONTEXT),
                5 if next == PUSH_CONTEXT => (2, true),
                _ => return None,
            }
        }
    };
    let function = if is_javascript { cursor.register(FUNCTION, thread).ok()? } else { 0 };
    Some(Edge { function, pc, caller: call_under(pushed, cursor, fp, thread)? })
}

/// Its place, and the byte behind it. A check for deoptimization, near or far, may come first.
#[inline(always)]
fn find_enter(head: &Head) -> Option<(u64, u8)> {
    let at = |start: usize| {
        let is_there = [head[start], head[start + 1], head[start + 2], head[start + 3]] == ENTER;
        is_there.then_some((start as u64, head[start + 4]))
    };
    at(0).or_else(|| at(14)).or_else(|| at(23))
}

/// An epilogue is `mov %rbp, %rsp; pop %rbp; cmp; jg; ret $n`. If more arguments were passed than
/// declared, the `jg` leads to `pop %r; lea …, %rsp; push %r; ret`.
#[inline(always)]
fn in_epilogue(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Edge> {
    let pc = cursor.program_counter();
    let code: [u8; 24] = thread.fetch(pc.wrapping_sub(8))?;
    let (before, here) = code.split_at(8);
    let pushed = match (before, here) {
        (_, [0x5d, ..]) => 1,
        ([.., 0x48, 0x8b, 0xe5, 0x5d], _)
        | ([0x48, 0x8b, 0xe5, 0x5d, _, 0x83, ..], [0x7f | 0x0f, ..])
        | (_, [0xc2, ..] | [0x41, 0x58..=0x5f, _, 0x8d, 0x24, _, 0x41, _, 0xc3, ..]) => 0,
        (_, [0xc3, ..]) => {
            return Some(Edge { function: 0, pc, caller: call_under(0, cursor, fp, thread)? });
        }
        (
            _,
            [0x41, push @ 0x50..=0x57, 0xc3, ..]
            | [_, 0x8d, 0x24, _, 0x41, push @ 0x50..=0x57, 0xc3, ..],
        ) => {
            let return_address = cursor.register(8 | (push & 7), thread).ok()?;
            return Some(Edge {
                function: 0,
                pc,
                caller: Call { return_address, sp: cursor.stack_pointer(), fp },
            });
        }
        _ => return None,
    };
    // The frame that has just been given up is still in the red zone.
    let caller = call_under(pushed, cursor, fp, thread)?;
    let below = |bytes| thread.read(caller.sp.wrapping_sub(bytes)).unwrap_or(0);
    Some(Edge { function: if is_pointer(below(24)) { below(32) } else { 0 }, pc, caller })
}

/// In the builtin that makes a baseline frame, before it has: two return addresses lie on top.
#[inline(always)]
pub fn in_baseline_prologue(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Edge> {
    let inner = thread.read(cursor.stack_pointer())?;
    let (head, offset) = head(inner, thread)?;
    let call = baseline_call(&head).filter(|call| offset.wrapping_sub(*call) < 8)?;
    let slot = cursor.stack_pointer().wrapping_add(8);
    let caller =
        Call { return_address: return_address_in(slot, thread)?, sp: slot.wrapping_add(8), fp };
    Some(Edge {
        function: cursor.register(FUNCTION, thread).ok()?,
        pc: inner - offset + call,
        caller,
    })
}

/// The slots of a frame are pushed one by one, so its depth tells which are there.
#[inline(always)]
pub fn is_filling_frame(_: &Cursor, _depth: u64, _: &impl Thread) -> bool {
    false
}

/// The call that a builtin would return from if it had no frame.
#[inline(always)]
pub fn pending_call(cursor: &Cursor, fp: u64, thread: &impl Thread) -> Option<Call> {
    let sp = cursor.stack_pointer();
    let slot = if thread.read(sp)? == fp { sp.wrapping_add(8) } else { sp };
    let return_address = return_address_in(slot, thread)?;
    // In one process of 256, the bytes before an object look like a call, which leads anywhere.
    let is_astray = |target: u64| target.abs_diff(cursor.address()) > ALL_BUILTINS;
    if is_pointer(return_address) && target_of_call(return_address, thread).is_some_and(is_astray) {
        return None;
    }
    Some(Call { return_address, sp: slot.wrapping_add(8), fp })
}

/// The word in a slot, if it points behind a call.
#[inline(always)]
fn return_address_in(slot: u64, thread: &impl Thread) -> Option<u64> {
    let address = thread.read(slot)?;
    let is_behind_call = matches!(
        thread.fetch::<[u8; 8]>(address.wrapping_sub(8))?,
        [_, _, _, 0xe8, ..]
            | [.., 0xff, 0xd0..=0xd7]
            | [.., 0x41, 0xff, 0x55, _]
            | [_, 0x41, 0xff, 0x95, ..]
    );
    is_behind_call.then_some(address)
}

/// Of the direct call that ends at an address.
#[inline(always)]
pub fn target_of_call(return_address: u64, thread: &impl Thread) -> Option<u64> {
    let [0xe8, distance @ ..] = thread.fetch::<[u8; 5]>(return_address.wrapping_sub(5))? else {
        return None;
    };
    Some(return_address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}
