//! Walks CPython's list of frames. It starts from the thread's own state, which the interpreter keeps
//! under a key of the C library, or since 3.15 in a thread-local variable, with or without the GIL.

mod code;
mod offsets;

pub use code::{Code, Heap, ObjectCopy};
pub use offsets::Offsets;

use super::{ListCursor, RawFrame, Walker};
use crate::step::{Step, Thread};
use bytemuck::{Pod, Zeroable};

/// From this value on, a frame's owner is the interpreter, which put it on the native stack.
const OWNED_BY_INTERPRETER: u8 = 3;

/// It holds no address, and so suits each process of one executable.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout {
    /// Where, from the thread pointer, the C library points to the values of a thread's keys, or to the
    /// table of its thread-local blocks.
    pub table_from_thread_pointer: i64,
    /// Where that table points to the interpreter's block, or 0 if it holds the state itself.
    pub block_in_table: u64,
    /// One of the two may only hold it along with the GIL.
    pub state_in_block: [u64; 2],
    /// How far below the thread pointer `pthread_self` lies.
    pub self_below_thread_pointer: u64,
    pub offsets: Offsets,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Position {
    is_begun: u64,
    frame: u64,
    /// In 3.11, the record on the native stack of the interpreter that runs `frame`.
    native_record: u64,
    /// 1 more than the place that is due, or 0.
    place: u64,
    code_type: u64,
    /// The last frame's file name, and its fingerprint.
    last_file: [u64; 2],
    object: ObjectCopy,
}

pub struct Cpython;

impl Walker for Cpython {
    type Layout = Layout;

    const HAS_LIST: bool = true;

    #[inline(always)]
    fn list(
        layout: &Layout,
        cursor: &mut ListCursor,
        thread: &impl Thread,
        frame: &mut RawFrame,
    ) -> Step {
        let position: &mut Position = bytemuck::must_cast_mut(cursor);
        if position.is_begun == 0 {
            position.is_begun = 1;
            position.frame = position.first_frame(layout, thread).unwrap_or(0);
        } else if position.place != 0 {
            *frame = RawFrame::place(core::mem::take(&mut position.place) - 1);
        } else if position.leave_frame(&layout.offsets, thread, frame).is_none() {
            return Step::Stuck;
        }
        if position.frame | position.place == 0 { Step::Root } else { Step::Caller }
    }
}

#[inline(always)]
fn field(thread: &impl Thread, object: u64, offset: u16) -> Option<u64> {
    thread.fetch(object.wrapping_add(offset.into()))
}

impl Position {
    /// `None` for a thread that runs no Python.
    #[inline(always)]
    fn first_frame(&mut self, layout: &Layout, thread: &impl Thread) -> Option<u64> {
        let (offsets, pointer) = (&layout.offsets, thread.thread_pointer());
        let mut block =
            field(thread, pointer.wrapping_add_signed(layout.table_from_thread_pointer), 0)?;
        if layout.block_in_table != 0 {
            block = field(thread, block.wrapping_add(layout.block_in_table), 0)?;
        }
        let [first, second] = layout.state_in_block;
        let state = match field(thread, block.wrapping_add(first), 0)? {
            0 if second != first => field(thread, block.wrapping_add(second), 0)?,
            state => state,
        };
        let own = pointer.wrapping_sub(layout.self_below_thread_pointer);
        if state == 0 || field(thread, state, offsets.thread_id)? != own {
            return None;
        }
        let frame = field(thread, state, offsets.thread_frame)?;
        if !matches!(offsets.minor, 11 | 12) {
            return Some(frame);
        }
        self.native_record = frame;
        field(thread, frame, offsets.record_frame)
    }

    #[inline(always)]
    fn leave_frame(
        &mut self,
        offsets: &Offsets,
        thread: &impl Thread,
        found: &mut RawFrame,
    ) -> Option<()> {
        let (address, frame) = (self.frame, &mut self.object);
        frame.load(thread, address, offsets.frame_size)?;
        self.frame = frame.word(offsets.frame_previous);
        let mark = frame.word(offsets.frame_mark) as u8;
        match offsets.minor {
            ..=10 => self.place = 1,
            11 if mark != 0 => {
                self.place = self.native_record.wrapping_add(1);
                self.native_record = field(thread, self.native_record, offsets.record_previous)?;
                // An interpreter that is just starting still holds the frame of an earlier call.
                (field(thread, self.native_record, offsets.record_frame)? == self.frame)
                    .then_some(())?;
            }
            // Each thread's list ends in a frame that lies in its state, and stands for nothing.
            15.. if self.frame == 0 && mark == OWNED_BY_INTERPRETER => return Some(()),
            12.. if mark >= OWNED_BY_INTERPRETER => {
                self.place = address.wrapping_add(1);
                return Some(());
            }
            _ => {}
        }

        // The low bits of a reference may be tags.
        let code_address = frame.word(offsets.frame_code) & !7;
        let position = frame.word(offsets.frame_position);
        let copy = if offsets.code_copies == 0 { 0 } else { frame.word(offsets.frame_copy) as u32 };
        let code = Code::load(&mut self.object, offsets, thread, code_address)?;
        if code.kind() != self.code_type {
            is_type_of_code(code.kind(), offsets, thread).then_some(())?;
            self.code_type = code.kind();
        }
        if !code.is_shim() {
            let instruction = instruction(&code, offsets, thread, (code_address, copy), position)?;
            let fingerprint = code.fingerprint(thread, &mut self.last_file);
            *found = RawFrame::new([code_address, fingerprint, instruction]);
        }
        Some(())
    }
}

/// Goes by the two sizes behind the type's name. The text of that lies in a page of the file, which is
/// not mapped after a fork, and which only a read from user space would bring in.
#[inline(always)]
fn is_type_of_code(kind: u64, offsets: &Offsets, thread: &impl Thread) -> bool {
    let sizes = thread.fetch::<[u64; 2]>(kind.wrapping_add(u64::from(offsets.type_name) + 8));
    let of_item = if offsets.minor >= 11 { 2 } else { 0 };
    sizes.is_some_and(|[fixed, item]| fixed == offsets.code_fixed_size.into() && item == of_item)
}

/// How many instructions the frame has begun. The threads of a free-threaded build each run a copy.
#[inline(always)]
fn instruction(
    code: &Code,
    offsets: &Offsets,
    thread: &impl Thread,
    (address, copy): (u64, u32),
    position: u64,
) -> Option<u64> {
    match offsets.minor {
        ..=9 => return Some((i64::from(position as i32) + 2) as u64 / 2),
        10 => return Some((i64::from(position as i32) + 1) as u64),
        _ => {}
    }
    let first = match copy {
        0 => address.wrapping_add(offsets.code_fixed_size.into()),
        _ => field(thread, code.copies().wrapping_add(8 * u64::from(copy)), 8)?,
    };
    Some(position.wrapping_sub(first).wrapping_add(2) / 2).filter(|begun| *begun <= code.length())
}
