//! The frames of V8. All of them keep a frame pointer, and the slots below it tell what they run.

mod frame;

cfg_select! {
    any(target_arch = "aarch64", feature = "arm64") => {
        mod arm64;
        use arm64 as machine;
    }
    _ => {
        mod x86_64;
        use x86_64 as machine;
    }
}

pub use frame::{Frame, Function, Position, digest, digest_of_code, is_pointer};
pub use machine::CODE_ALIGNMENT;

use super::{RawFrame, Walker, Whereabouts};
use crate::arch::FP;
use crate::step::{Cursor, Step, Thread, read};
use bytemuck::{Pod, Zeroable};

/// A copy of the builtins starts at a multiple of this.
pub const LANDMARK_SPACING: u64 = 256 << 10;
/// The bytes by which a place in such a copy is known.
pub type Landmark = [u64; 4];

/// The whole stack of a thread is smaller, even with `--stack-size`.
const MAX_FRAME: u64 = 64 << 20;
/// A frame's type is a small number, shifted by one.
const MAX_MARKER: u64 = 128;
const MAX_BYTECODE: u64 = 1 << 26;
/// The builtins that need no frame are short, and jump only to their neighbours.
const NEAR: u64 = 1024;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    /// Where the loader put the builtins, which are V8's precompiled code.
    pub builtins: u64,
    pub builtins_in_file: u32,
    pub builtins_size: u32,
    /// The places of a `JSFunction`'s shared part, of its script there, and of that script's ID.
    pub shared: u16,
    pub script: u16,
    pub script_id: u16,
    /// Of the first instruction in a `BytecodeArray`.
    pub bytecode: u16,
    /// The markers of some types of frame.
    pub entry: u16,
    pub construct_entry: u16,
    pub wasm: u16,
    pub regexp: u16,
    /// The digest of the builtins at each multiple of [`LANDMARK_SPACING`], or 0.
    pub landmarks: [u32; 12],
}

/// The words around a frame pointer. All frames have the last three.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Slots {
    bytecode_offset: u64,
    bytecode: u64,
    argument_count: u64,
    function: u64,
    context_or_marker: u64,
    caller_fp: u64,
    return_address: u64,
}

/// A call that has not returned.
#[derive(Clone, Copy)]
struct Call {
    return_address: u64,
    sp: u64,
    fp: u64,
}

/// Compiled code on its way in or out, with no whole frame of its own.
struct Edge {
    /// What should be its `JSFunction`, or 0.
    function: u64,
    /// An address in its code.
    pc: u64,
    caller: Call,
}

pub struct V8;

impl Walker for V8 {
    type Layout = Layout;

    #[inline(always)]
    fn claims(layout: &Layout, _: u64, whereabouts: Whereabouts) -> bool {
        whereabouts == Whereabouts::Generated || layout.mapped_builtin(whereabouts).is_some()
    }

    #[inline(always)]
    fn step(
        layout: &Layout,
        cursor: &mut Cursor,
        whereabouts: Whereabouts,
        thread: &impl Thread,
        frame: &mut RawFrame,
    ) -> Step {
        match (Visit { layout, cursor, thread }).leave(whereabouts, frame) {
            Ok(Call { return_address, sp, fp }) => {
                cursor.resume(return_address & !thread.signature_bits(), sp, Some(fp));
                Step::Caller
            }
            Err(step) => step,
        }
    }
}

impl Layout {
    /// The offset among the builtins. Each isolate may map them again, to have them near its code.
    #[inline(always)]
    fn mapped_builtin(&self, whereabouts: Whereabouts) -> Option<u64> {
        let Whereabouts::Runtime(offset) = whereabouts else { return None };
        self.among_builtins(offset.wrapping_sub(self.builtins_in_file).into())
    }

    /// The same for an anonymous copy, which V8 makes when it cannot open its own file again.
    #[inline(always)]
    fn copied_builtin(&self, address: u64, thread: &impl Thread) -> Option<u64> {
        let rest = address % LANDMARK_SPACING;
        let found = digest(&thread.fetch::<Landmark>(address - rest)?);
        let index = self.landmarks.iter().position(|landmark| *landmark == found)?;
        self.among_builtins(index as u64 * LANDMARK_SPACING + rest)
    }

    #[inline(always)]
    fn among_builtins(&self, offset: u64) -> Option<u64> {
        (offset < self.builtins_size.into()).then_some(offset)
    }
}

impl Slots {
    const BELOW: u64 = 40;

    #[inline(always)]
    fn read<T: Thread>(fp: u64, thread: &T) -> Result<Self, Step> {
        let start = fp.wrapping_sub(Self::BELOW);
        if T::IS_LIVE {
            return thread.fetch(start).ok_or(Step::Unreadable);
        }
        // A copy can start inside a small frame.
        read(thread, fp.wrapping_add(8))?;
        let word = |index| thread.read(start.wrapping_add(8 * index as u64)).unwrap_or(0);
        Ok(bytemuck::cast(core::array::from_fn::<u64, 7, _>(word)))
    }
}

/// The look at one frame.
struct Visit<'a, T> {
    layout: &'a Layout,
    cursor: &'a Cursor,
    thread: &'a T,
}

impl<T: Thread> Visit<'_, T> {
    #[inline(always)]
    fn leave(&self, whereabouts: Whereabouts, frame: &mut RawFrame) -> Result<Call, Step> {
        let Self { layout, cursor, thread } = *self;
        let (address, is_interrupted) = (cursor.address(), cursor.is_interrupted());
        let fp = cursor.register(FP, thread)?;
        let mut builtin = layout.mapped_builtin(whereabouts);
        if is_interrupted {
            builtin = builtin.or_else(|| layout.copied_builtin(address, thread));
            let edge = match builtin {
                Some(_) => machine::in_baseline_prologue(cursor, fp, thread),
                None => machine::at_edge(cursor, fp, thread),
            };
            if let Some(edge) = edge {
                *frame = self.edge_frame(&edge);
                return Ok(edge.caller);
            }
        }

        let depth = fp.wrapping_sub(cursor.stack_pointer());
        if fp & 7 != 0 || depth > MAX_FRAME {
            *frame = self.native(builtin);
            return Err(Step::Stuck);
        }
        let slots = Slots::read(fp, thread)?;
        let mut caller = Call {
            return_address: slots.return_address,
            sp: fp.wrapping_add(16),
            fp: slots.caller_fp,
        };
        let marker = slots.context_or_marker;
        let is_built =
            depth >= 16 && !(is_interrupted && machine::is_filling_frame(cursor, depth, thread));
        let is_javascript = is_built && is_pointer(marker);
        let function =
            if is_javascript { self.function(slots.function) } else { Function::UNREADABLE };
        // Later on, the closure of a builtin may lie where the frame's own was.
        let is_builtin = function.is_builtin()
            && (T::IS_LIVE
                || builtin.is_some()
                || layout.copied_builtin(address, thread).is_some());
        let is_program = is_javascript && !is_builtin;
        let saved_offset = self.bytecode_offset(slots.bytecode_offset.rotate_left(32));
        let saved_offset =
            saved_offset.filter(|_| depth >= Slots::BELOW && is_pointer(slots.bytecode));
        if builtin.is_none() && !is_interrupted && (!is_program || saved_offset.is_some()) {
            builtin = layout.copied_builtin(address, thread);
        }

        *frame = self.native(builtin);
        if is_program && !is_pointer(slots.function) {
            return Err(Step::Stuck);
        }
        if !is_program {
            if builtin.is_none() && (depth == 0 || is_javascript || marker <= MAX_MARKER) {
                *frame = self.unnamed_code(marker, depth);
            } else if is_interrupted
                && is_built
                && let Some(call) = self.call_of_frameless(fp, &slots)
            {
                return Ok(call);
            }
            if marker == layout.entry.into() || marker == layout.construct_entry.into() {
                caller.sp = caller.sp.wrapping_add(machine::ABOVE_ENTRY_FRAME);
            } else if marker == layout.regexp.into() {
                caller.sp = caller.sp.wrapping_add(machine::ABOVE_REGEXP_FRAME);
            }
            return Ok(caller);
        }

        let interpreted = |offset| Position::Interpreted { bytecode: slots.bytecode, offset };
        let position = match builtin {
            None => self.compiled(cursor.program_counter(), !is_interrupted),
            Some(_) if !is_interrupted => saved_offset.map_or(Position::Unknown, interpreted),
            Some(offset) => {
                // The builtin has no frame, or works on that of the function.
                let call = machine::pending_call(cursor, fp, thread);
                let call = call.filter(|call| call.return_address != slots.return_address);
                let is_from_builtin = call.is_none_or(|call| {
                    let from =
                        |start: u64| layout.among_builtins(call.return_address.wrapping_sub(start));
                    from(layout.builtins).or(from(address.wrapping_sub(offset))).is_some()
                });
                match self
                    .running_bytecode(&slots)
                    .filter(|_| saved_offset.is_some() && is_from_builtin)
                {
                    Some(offset) => interpreted(offset),
                    // With no call to go by, the next step takes the same frame as the function's.
                    None => {
                        return Ok(call.unwrap_or(Call {
                            return_address: address.wrapping_add(1),
                            sp: cursor.stack_pointer(),
                            fp,
                        }));
                    }
                }
            }
        };
        *frame = Frame::JavaScript { function, position, is_sure: T::IS_LIVE }.raw();
        Ok(caller)
    }

    #[inline(always)]
    fn native(&self, builtin: Option<u64>) -> RawFrame {
        let original = builtin.map(|offset| self.layout.builtins.wrapping_add(offset));
        RawFrame::native(original.unwrap_or(self.cursor.address()))
    }

    /// The wrappers around WebAssembly are not shown.
    #[inline(always)]
    fn unnamed_code(&self, marker: u64, depth: u64) -> RawFrame {
        if depth != 0 && marker == self.layout.wasm.into() {
            Frame::WebAssembly.raw()
        } else if depth != 0 && marker == self.layout.regexp.into() {
            Frame::RegularExpression.raw()
        } else {
            RawFrame::NOTHING
        }
    }

    #[inline(always)]
    fn edge_frame(&self, edge: &Edge) -> RawFrame {
        if !is_pointer(edge.function) {
            return RawFrame::NOTHING;
        }
        let (function, position) = (self.function(edge.function), self.compiled(edge.pc, false));
        Frame::JavaScript { function, position, is_sure: false }.raw()
    }

    #[inline(always)]
    fn function(&self, closure: u64) -> Function {
        let shared = self.thread.fetch(frame::field(closure, self.layout.shared)).unwrap_or(0);
        Function::read(shared, self.layout, |at| self.thread.fetch(at), |at| self.thread.fetch(at))
            .unwrap_or(Function::UNREADABLE)
    }

    #[inline(always)]
    fn compiled(&self, pc: u64, is_behind_call: bool) -> Position {
        let digest = digest_of_code(pc, |at| self.thread.fetch(at)).unwrap_or(0);
        Position::Compiled { pc, is_behind_call, digest }
    }

    /// The interpreter counts from the tagged pointer to the array, and starts just before its bytes.
    #[inline(always)]
    fn bytecode_offset(&self, from_pointer: u64) -> Option<u32> {
        let biased = from_pointer.wrapping_add(2).wrapping_sub(self.layout.bytecode.into());
        (biased < MAX_BYTECODE).then_some(biased.saturating_sub(1) as u32)
    }

    /// The interpreter's registers are newer than its frame, which it only updates before a call.
    #[inline(always)]
    fn running_bytecode(&self, slots: &Slots) -> Option<u32> {
        let register = |number| self.cursor.register(number, self.thread).ok();
        let offset = self.bytecode_offset(register(machine::BYTECODE_OFFSET)?)?;
        (register(machine::BYTECODE)? == slots.bytecode).then_some(offset)
    }

    /// The call of this builtin, if the frame belongs to the one that made it. A return address can
    /// also be left over from an earlier call, so it only counts if no other explains the frame.
    #[inline(always)]
    fn call_of_frameless(&self, fp: u64, slots: &Slots) -> Option<Call> {
        let is_near = |address: u64| address.abs_diff(self.cursor.address()) < NEAR;
        let leads_here =
            |address| machine::target_of_call(address, self.thread).is_some_and(is_near);
        let call = machine::pending_call(self.cursor, fp, self.thread)?;
        (!is_near(call.return_address)
            && leads_here(call.return_address)
            && !leads_here(slots.return_address))
        .then_some(call)
    }
}
