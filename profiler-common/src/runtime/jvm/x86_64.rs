//! Frames that are half built, or larger than their code states, on x86-64.
//!
//! Compiled code keeps its stack aligned to 16 bytes, so a frame that is not aligned holds nothing but
//! its return address. A stub's return address is known by the call that stands before it.

use super::blob::MAX_STUB_FRAME;
use super::{Caller, Here, MethodEntry};
use crate::step::{Step, Thread};

const RAX: u8 = 0;
const RBX: u8 = 3;
const RDI: u8 = 5;
const R11: u8 = 11;
const R13: u8 = 13;
pub(super) const METHOD: u8 = RBX;
pub(super) const BYTECODE: u8 = R13;
/// On the way into the interpreter.
const SENDER_SP: u8 = R13;

pub(super) const BYTECODE_SLOT: i64 = -8;
/// The bytes that every frame of the interpreter has below its frame pointer.
const FIXED_FRAME: u64 = 72;
/// Of 255 arguments, which an adapter copies.
const MAX_ARGUMENTS: u64 = 2064;
/// A barrier may restore every register.
const MAX_INSTRUCTIONS: usize = 48;
/// How many pairs of words a stub with no frame pointer may have put on the stack.
const MAX_SEARCH: usize = 20;
/// How many of those may point to code.
const MAX_CANDIDATES: usize = 3;
/// In words, from where a barrier has saved `r13` to its return address.
const R13_TO_RETURN: i64 = 16;

const PUSH_RAX: &[u8] = &[0x50];
const PUSH_RBP: &[u8] = &[0x55];
const POP_RBP: &[u8] = &[0x5d];
const POP_R13: &[u8] = &[0x41, 0x5d];
const RETURN: &[u8] = &[0xc3];
const SET_RBP: &[u8] = &[0x48, 0x8b, 0xec];
const ENTER: &[u8] = &[0x55, 0x48, 0x8b, 0xec];
const SUB_RSP_BYTE: &[u8] = &[0x48, 0x83, 0xec];
const SUB_RSP_LONG: &[u8] = &[0x48, 0x81, 0xec];
const ADD_RSP_BYTE: &[u8] = &[0x48, 0x83, 0xc4];
const ADD_RSP_LONG: &[u8] = &[0x48, 0x81, 0xc4];
const CALL_R10: &[u8] = &[0x41, 0xff, 0xd2];

fn find(code: &[u8], pattern: &[u8]) -> Option<usize> {
    code.windows(pattern.len()).position(|window| window == pattern)
}

/// How far into a method entry its return address has been popped, and its frame pointer set.
pub fn entry_stages(code: &[u8]) -> Option<[usize; 2]> {
    // `pop rax`, and `lea r14, [rsp + 8 * rcx - 8]`.
    let popped = find(code, &[0x58, 0x4c, 0x8d, 0x74, 0xcc, 0xf8])? + 1;
    let linked = find(code, &[0x50, 0x55, 0x48, 0x8b, 0xec, 0x41, 0x55])? + 5;
    Some([popped, linked])
}

/// For how many bytes before and after its return address the call stub has its frame pointer.
pub fn call_stub_frame(before: &[u8], after: &[u8]) -> Option<[usize; 2]> {
    // Behind the `ret`, results of four types are stored.
    const STORES: usize = 22;
    let entered = before.windows(ENTER.len()).rev().position(|window| window == ENTER)?;
    Some([entered, find(after, &[0x5d, 0xc3])? + 2 + STORES])
}

/// Eight bytes of code.
#[derive(Clone, Copy)]
struct Code(u64);

impl Code {
    #[inline(always)]
    fn starts_with(self, pattern: &[u8]) -> bool {
        let expected = pattern.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        self.0 << (64 - 8 * pattern.len()) >> (64 - 8 * pattern.len()) == expected
    }

    #[inline(always)]
    fn ends_with(self, pattern: &[u8]) -> bool {
        self.skip(8 - pattern.len() as u64).starts_with(pattern)
    }

    #[inline(always)]
    fn skip(self, bytes: u64) -> Self {
        Self(self.0 >> (8 * bytes))
    }

    #[inline(always)]
    fn byte(self, index: u64) -> u8 {
        self.skip(index).0 as u8
    }

    /// The number behind an instruction that has a short form and a long one.
    #[inline(always)]
    fn operand(self, short: &[u8], long: &[u8]) -> Option<u64> {
        let rest = self.skip(short.len() as u64).0;
        if self.starts_with(short) {
            Some(rest & 0xff)
        } else {
            self.starts_with(long).then_some(rest & 0xffff_ffff)
        }
    }

    /// The length of an instruction whose ModRM byte comes after so many, and that has no immediate.
    #[inline(always)]
    fn length_from(self, modrm: u64) -> u64 {
        let (mode, base) = (self.byte(modrm) >> 6, self.byte(modrm) & 7);
        let has_index = mode != 3 && base == 4;
        let base = if has_index { self.byte(modrm + 1) & 7 } else { base };
        let displacement = match mode {
            0 if base == 5 => 4,
            1 => 1,
            2 => 4,
            _ => 0,
        };
        modrm + 1 + u64::from(has_index) + displacement
    }

    /// Whether it moves a register to or from a place that is counted from the stack pointer.
    #[inline(always)]
    fn is_stack_move(self) -> bool {
        let modrm = match self.byte(0) {
            0x89 | 0x8b => 1,
            0x40..=0x4f if self.byte(1) & 0xfd == 0x89 => 2,
            0xc5 if self.byte(2) == 0x11 => 3,
            _ => return false,
        };
        self.byte(modrm) & 7 == 4 && self.byte(modrm) < 0xc0 && self.byte(modrm + 1) == 0x24
    }

    /// The length of one of the instructions that surround a call, and what it adds to the stack pointer.
    #[inline(always)]
    fn effect(self) -> Option<(u64, i64)> {
        let long = self.skip(3).0 as i32 as i64;
        let modrm = match self.byte(0) {
            0x55 | 0x5d => return None,
            0x50..=0x57 => return Some((1, -8)),
            0x58..=0x5f | 0x9d => return Some((1, 8)),
            0x41 if self.byte(1) & 0xf8 == 0x50 => return Some((2, -8)),
            0x41 if self.byte(1) & 0xf8 == 0x58 => return Some((2, 8)),
            0x41 if self.starts_with(CALL_R10) => return Some((3, 0)),
            0x8f => return Some((self.length_from(1), 8)),
            0xe8 => return Some((5, 0)),
            0x48 if self.starts_with(ADD_RSP_BYTE) => return Some((4, long as i8 as i64)),
            0x48 if self.starts_with(SUB_RSP_BYTE) => return Some((4, -(long as i8 as i64))),
            0x48 if self.starts_with(ADD_RSP_LONG) => return Some((7, long)),
            0x48 if self.starts_with(SUB_RSP_LONG) => return Some((7, -long)),
            // `fxrstor`
            0x48 if self.starts_with(&[0x48, 0x0f, 0xae]) => 3,
            0x48..=0x4f if self.byte(1) & 0xf8 == 0xb8 => return Some((10, 0)),
            0x48..=0x4f if matches!(self.byte(1), 0x89 | 0x8b | 0x8d) => 2,
            // A long `nop`, and `vzeroupper`.
            0x0f if self.byte(1) == 0x1f => 2,
            0xc5 if self.byte(2) == 0x77 => return Some((3, 0)),
            0xc5 if is_vector_move(self.byte(2)) => 3,
            0xc4 if is_vector_move(self.byte(3)) => 4,
            0x62 if is_vector_move(self.byte(4)) => 5,
            _ => return None,
        };
        Some((self.length_from(modrm), 0))
    }
}

/// [`Code::effect`], with the length in the lowest byte, or 0. In the kernel it is a global function,
/// which is verified once, and not for each turn of a loop.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle), inline(never))]
extern "C" fn jvm_effect(code: u64) -> i64 {
    Code(code).effect().map_or(0, |(length, change)| change << 8 | length as i64)
}

#[inline(always)]
fn is_vector_move(opcode: u8) -> bool {
    matches!(opcode & !1, 0x10 | 0x6e | 0x7e | 0x90 | 0xd6)
}

impl<T: Thread> Here<'_, T> {
    /// Code that cannot be read matches nothing.
    #[inline(always)]
    fn code(&self, address: u64) -> Code {
        Code(self.thread.fetch(address).unwrap_or(0))
    }

    #[inline(always)]
    fn code_before(&self, address: u64) -> Code {
        self.code(address.wrapping_sub(8))
    }

    /// The stack pointer, once the next instructions have taken off what lies below the frame.
    #[inline(always)]
    fn settled_sp(&self) -> u64 {
        let (mut pc, mut sp, mut earlier) = (self.pc(), self.sp(), self.sp());
        for _ in 0..MAX_INSTRUCTIONS {
            let code = self.code(pc);
            // `mov rsp, r13` undoes the alignment that an adapter needed for a call.
            if code.starts_with(&[0x49, 0x8b, 0xe5]) {
                return sp.wrapping_add(8);
            }
            // What comes off just before the frame pointer is the frame itself.
            if code.starts_with(POP_RBP) {
                sp = earlier;
                break;
            }
            let effect = jvm_effect(code.0);
            if effect == 0 {
                break;
            }
            pc = pc.wrapping_add(effect as u64 & 0xff);
            (earlier, sp) = (sp, sp.wrapping_add_signed(effect >> 8));
        }
        sp.max(self.sp())
    }

    /// The target of the call before a return address, if the code states it.
    #[inline(always)]
    fn call_before(&self, return_address: u64) -> Option<u64> {
        let code = self.code_before(return_address);
        if code.byte(3) == 0xe8 {
            return Some(return_address.wrapping_add_signed((code.skip(4).0 as i32).into()));
        }
        code.ends_with(CALL_R10).then(|| self.code(return_address.wrapping_sub(11)).0)
    }

    /// The interpreter makes up its return addresses, and so does a virtual thread.
    #[inline(always)]
    fn is_return_address(&self, address: u64) -> bool {
        if self.layout.interpreter.contains(address) || self.layout.thawing.contains(address) {
            return true;
        }
        let code = self.code_before(address);
        let is_call = |at, modrm| code.byte(at) == 0xff && code.byte(at + 1) & 0xf8 == modrm;
        let is_short = is_call(6, 0xd0) || is_call(6, 0x10) || is_call(5, 0x50);
        code.byte(3) == 0xe8 || is_short || is_call(2, 0x90) || is_call(2, 0x10)
    }

    /// The caller whose return address lies at an address, if that leads to generated code.
    #[inline(always)]
    fn caller_at(&self, address: u64) -> Option<Caller> {
        let pc = self.slot(address, 0).ok().filter(|pc| self.layout.code.contains(*pc))?;
        Some(Caller::direct(pc, address.wrapping_add(8)))
    }

    /// Where a caller has entered this blob, if it has.
    #[inline(always)]
    fn entry_of(&self, caller: &Caller, blob: u64) -> Option<u64> {
        // Stubs jump to each other, also forwards.
        const REACH: u64 = 32 << 10;
        let mut target =
            self.layout.code.contains(caller.pc).then(|| self.call_before(caller.pc))??;
        // A call to interpreted code goes through `mov rbx, method` and a jump.
        if self.code(target).starts_with(&[0x48, 0xbb]) {
            let distance = self.code(target.wrapping_add(11)).0 as i32;
            target = target.wrapping_add_signed(15 + i64::from(distance));
        }
        (blob < target && target.abs_diff(self.pc()) < REACH).then_some(target)
    }

    /// Otherwise the frame pointer is that of a frame further up, or any value.
    #[inline(always)]
    fn caller_by_own_frame_pointer(&self, blob: u64) -> Option<Caller> {
        let mut caller = self.caller_by_frame_pointer().ok()?;
        // The barrier at the entry of a method pushes -1 first.
        let is_barrier = caller.pc == u64::MAX;
        if is_barrier {
            caller = Caller { fp_at: caller.fp_at, ..self.caller_at(caller.sp)? };
        }
        let entry = self.entry_of(&caller, blob)?;
        (is_barrier || self.code(entry).starts_with(PUSH_RBP)).then_some(caller)
    }

    /// Whether the frame is nothing but its record. `size` is that of the whole frame.
    #[inline(always)]
    fn has_only_record(&self, code: Code, size: u64) -> bool {
        let before = self.code_before(self.pc());
        let is_next = code.starts_with(SET_RBP)
            || code.operand(SUB_RSP_BYTE, SUB_RSP_LONG) == Some(size.wrapping_sub(16));
        code.starts_with(POP_RBP)
            || is_next && (before.ends_with(PUSH_RBP) || before.ends_with(ENTER))
    }

    #[inline(always)]
    pub(super) fn is_returning(&self) -> bool {
        self.cursor.is_interrupted() && self.code(self.pc()).starts_with(RETURN)
    }

    #[inline(always)]
    pub(super) fn caller_of_frameless(&self) -> Result<Caller, Step> {
        Ok(Caller::direct(self.slot(self.sp(), 0)?, self.sp().wrapping_add(8)))
    }

    #[inline(always)]
    pub(super) fn caller_of_method(&self, size: u64) -> Result<Caller, Step> {
        let sp = self.settled_sp();
        if self.cursor.is_interrupted() {
            self.caller_by_alignment(sp, size)
        } else {
            self.caller_by_size(sp, size)
        }
    }

    #[inline(always)]
    fn caller_by_alignment(&self, sp: u64, size: u64) -> Result<Caller, Step> {
        let code = self.code(self.pc());
        let caller = if sp & 15 != 0 || size == 0 {
            return self.caller_at(sp).ok_or(Step::Stuck);
        } else if self.has_only_record(code, size) {
            self.caller_by_record(self.sp())?
        } else {
            self.caller_by_size(sp, size)?
        };
        // A method that makes no calls takes its whole frame at once, and then saves `rbp`.
        let saves_at = code.operand(&[0x48, 0x89, 0x6c, 0x24], &[0x48, 0x89, 0xac, 0x24]);
        if saves_at == Some(size.wrapping_sub(16)) {
            return Ok(Caller::direct(caller.pc, caller.sp));
        }
        Ok(caller)
    }

    #[inline(always)]
    pub(super) fn caller_of_interrupted_upcall(&self) -> Result<Caller, Step> {
        let code = self.code(self.pc());
        if code.starts_with(PUSH_RBP) || code.starts_with(RETURN) {
            self.caller_of_frameless()
        } else if code.starts_with(SET_RBP) {
            self.caller_by_record(self.sp())
        } else {
            self.caller_by_frame_pointer()
        }
    }

    #[inline(always)]
    pub(super) fn caller_of_stub(&self, blob: u64, size: u64) -> Result<Caller, Step> {
        if let Some(caller) = self.caller_by_own_frame_pointer(blob) {
            return Ok(caller);
        }
        let code = self.code(self.pc());
        let caller = if !self.cursor.is_interrupted() {
            self.caller_at(self.settled_sp()).ok_or(Step::Stuck)
        } else if size != 0 {
            self.caller_by_alignment(self.sp(), size)
        } else if self.has_only_record(code, 0) {
            return self.caller_by_record(self.sp());
        } else {
            self.caller_of_adapter(code)
        };
        match caller {
            Ok(caller) if self.is_return_address(caller.pc) => Ok(caller),
            _ => self.search_caller(blob).ok_or(Step::Stuck),
        }
    }

    /// For a stub that has pushed registers and has no frame pointer.
    #[inline(always)]
    fn search_caller(&self, blob: u64) -> Option<Caller> {
        // The stack was aligned for the call.
        let mut at = (self.sp() & !15).wrapping_sub(8);
        let mut found: Option<Caller> = None;
        for _ in 0..MAX_CANDIDATES {
            let next = (0..MAX_SEARCH).find_map(|_| {
                at = at.wrapping_add(16);
                self.caller_at(at)
            });
            let Some(caller) = next else { break };
            match found {
                // An adapter leaves a copy of its return address further down each time it runs.
                Some(copy) if copy.pc == caller.pc => return Some(caller),
                Some(_) => break,
                None => {}
            }
            let Some(entry) = self.entry_of(&caller, blob) else { continue };
            // A barrier saves the flags and all registers, and the interpreter returns through `r13`.
            let is_flags = |word: u64| word & !0x20_0cd5 == 0x202;
            if self.slot(at, R13_TO_RETURN) == Ok(caller.pc)
                && self.slot(at, R13_TO_RETURN - 1).is_ok_and(is_flags)
            {
                return self.caller_at(at.wrapping_add(8 * R13_TO_RETURN as u64));
            }
            if self.code(entry).starts_with(PUSH_RBP) {
                return Some(Caller { fp_at: at.wrapping_sub(8), ..caller });
            }
            found = Some(caller);
        }
        found
    }

    /// An adapter moves the return address out of the way of the arguments. For other code that has
    /// no frame, this comes to the top of the stack.
    #[inline(always)]
    fn caller_of_adapter(&self, code: Code) -> Result<Caller, Step> {
        let rax = self.register(RAX)?;
        let is_moving = code.starts_with(PUSH_RAX)
            || code.operand(SUB_RSP_BYTE, SUB_RSP_LONG).is_some()
            // `and rsp, -16`, `mov r13, rsp` and `mov [rsp], rax`
            || code.starts_with(&[0x48, 0x83, 0xe4, 0xf0])
            || code.starts_with(&[0x4c, 0x8b, 0xec])
            || code.starts_with(&[0x48, 0x89, 0x04, 0x24]);
        let caller = if is_moving && self.layout.code.contains(rax) {
            Caller::direct(rax, self.sp())
        } else {
            self.caller_of_frameless()?
        };
        // It ends in `mov rcx, [rbx + n]` and `jmp rcx`.
        let has_made_room = is_moving
            || code.is_stack_move()
            || code.starts_with(&[0x48, 0x8b, 0x4b])
            || code.starts_with(&[0xff, 0xe1]);
        let sp = self.register(SENDER_SP)?;
        let is_sender = has_made_room && sp & 15 == 0 && self.is_above(sp, MAX_ARGUMENTS);
        Ok(if is_sender { Caller { sp, ..caller } } else { caller })
    }

    #[inline(always)]
    pub(super) fn is_building_frame(&self, entry: &MethodEntry) -> bool {
        const LAST_PUSH: u64 = 160;
        let Some(since_linked) = self.entry_offset().checked_sub(entry.stages[1].into()) else {
            return true;
        };
        since_linked < LAST_PUSH && self.fp().is_ok_and(|fp| self.is_above(fp, FIXED_FRAME - 8))
    }

    #[inline(always)]
    pub(super) fn caller_of_entry(&self, entry: &MethodEntry) -> Result<Caller, Step> {
        let (offset, [popped, linked]) = (self.entry_offset(), entry.stages.map(u64::from));
        // A method handle's adapter may have dropped an argument.
        let sp = self.register(SENDER_SP)?.max(self.sp());
        if offset > linked {
            self.caller_of_whole_frame(self.fp()?)
        } else if offset == linked {
            Ok(Caller { sp, ..self.caller_by_record(self.sp())? })
        } else if offset >= popped {
            Ok(Caller::direct(self.register(RAX)?, sp))
        } else {
            Ok(Caller::direct(self.slot(self.sp(), 0)?, sp))
        }
    }

    /// An intrinsic of the interpreter may have aligned the stack for a call, or be on its way back.
    #[inline(always)]
    pub(super) fn caller_of_intrinsic(&self) -> Result<Caller, Step> {
        let is_real = |caller: &Caller| self.is_return_address(caller.pc);
        let at = |bytes| self.caller_at(self.sp().wrapping_add(bytes)).filter(is_real);
        let caller = at(0).or_else(|| at(8)).ok_or(Step::Stuck)?;
        if self.layout.interpreter.contains(caller.pc) {
            return Ok(caller);
        }
        Ok(Caller { sp: self.register(SENDER_SP)?, ..caller })
    }

    /// After its `leave`, a method pops its return address, sets the stack pointer and jumps.
    #[inline(always)]
    pub(super) fn caller_being_returned_to(&self) -> Option<Caller> {
        let code = self.code(self.pc());
        // `pop rdi`, `mov rsp, r11` and `jmp rdi` end a native method.
        let is_native = code.starts_with(&[0x5f, 0x49, 0x8b, 0xe3])
            || code.starts_with(&[0x49, 0x8b, 0xe3])
            || code.starts_with(&[0xff, 0xe7]);
        let (pc, sp) = if is_native {
            (self.register(RDI).ok()?, self.register(R11).ok()?)
        } else {
            (self.register(R13).ok()?, self.register(RBX).ok()?)
        };
        if !self.is_above(sp, MAX_STUB_FRAME) {
            return None;
        }
        // Before the pop, a flag in the thread may be cleared.
        let is_before_pop = code.starts_with(POP_R13)
            || code.starts_with(&[0x5f, 0x49])
            || code.starts_with(&[0x41, 0xc6, 0x87]);
        let pc = if is_before_pop && self.slot(self.sp(), -2) == Ok(sp) {
            self.slot(self.sp(), 0).ok()?
        } else if sp == self.sp() || self.slot(self.sp(), -1) == Ok(pc) {
            pc
        } else {
            return None;
        };
        self.layout.code.contains(pc).then_some(Caller::direct(pc, sp))
    }

    /// The exception and then the return address were pushed, and perhaps a word for alignment.
    #[inline(always)]
    pub(super) fn caller_being_thrown_to(&self) -> Result<Caller, Step> {
        let is_padded = self.code(self.pc()).starts_with(ADD_RSP_BYTE);
        let at = self.sp().wrapping_add(if is_padded { 8 } else { 0 });
        Ok(Caller::direct(self.slot(at, 0)?, at.wrapping_add(16)))
    }
}
