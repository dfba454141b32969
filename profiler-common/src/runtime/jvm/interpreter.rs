//! The frames of the interpreter.

use super::arch::{BYTECODE, BYTECODE_SLOT, METHOD};
use super::{Caller, Frame, Here, MAX_FRAME, MethodEntry};
use crate::runtime::RawFrame;
use crate::step::{Step, Thread};

/// In words from the frame pointer.
pub(super) const SENDER_SP_SLOT: i64 = -1;
const LAST_SP_SLOT: i64 = -2;
const METHOD_SLOT: i64 = -3;

impl<T: Thread> Here<'_, T> {
    #[inline(always)]
    pub(super) fn leave_interpreter(&self, frame: &mut RawFrame) -> Result<Caller, Step> {
        let (method, bytecode, caller) = if let Some(entry) = self.unfinished_entry() {
            (self.register(METHOD)?, 0, self.caller_of_entry(entry)?)
        } else if self.is_intrinsic(self.pc()) {
            return self.caller_of_intrinsic();
        } else if let Some(caller) = self.caller_of_removed_frame() {
            return Ok(caller);
        } else {
            let fp = self.fp()?;
            if !self.is_above(fp, MAX_FRAME) {
                return Err(Step::Stuck);
            }
            let method = self.slot(fp, METHOD_SLOT)?;
            let bytecode = match self.bytecode_in_register(method) {
                Some(bytecode) => bytecode,
                None => self.slot(fp, BYTECODE_SLOT)?,
            };
            (method, bytecode, self.caller_of_whole_frame(fp)?)
        };
        let fingerprint = self.layout.fingerprint(method, |address| self.thread.fetch(address));
        let fingerprint = fingerprint.ok_or(Step::Stuck)?;
        *frame = Frame::Interpreted { method, fingerprint, bytecode }.raw();
        Ok(caller.of_java())
    }

    #[inline(always)]
    pub(super) fn caller_of_whole_frame(&self, fp: u64) -> Result<Caller, Step> {
        let caller = self.caller_by_record(fp)?;
        // Locals lie between the two frames, which only matters to a caller that has a fixed size.
        if self.layout.interpreter.contains(caller.pc) {
            return Ok(caller);
        }
        Ok(Caller { sp: self.slot(fp, SENDER_SP_SLOT)?, ..caller })
    }

    /// How far the program counter is into the entries.
    #[inline(always)]
    pub(super) fn entry_offset(&self) -> u64 {
        self.pc().wrapping_sub(self.layout.entries.start)
    }

    #[inline(always)]
    pub(super) fn is_intrinsic(&self, pc: u64) -> bool {
        self.layout.entries.contains(pc) && self.framed_entry(pc).is_none()
    }

    #[inline(always)]
    fn framed_entry(&self, pc: u64) -> Option<&MethodEntry> {
        let offset = pc.wrapping_sub(self.layout.entries.start);
        let mut entries = self.layout.framed_entries.iter();
        entries.find(|entry| u64::from(entry.start) <= offset && offset < entry.end.into())
    }

    #[inline(always)]
    fn unfinished_entry(&self) -> Option<&MethodEntry> {
        if !self.cursor.is_interrupted() {
            return None;
        }
        self.framed_entry(self.pc()).filter(|entry| self.is_building_frame(entry))
    }

    /// The frame pointer is the caller's already when a method returns, and while the handler of an
    /// exception is looked up in the caller.
    #[inline(always)]
    fn caller_of_removed_frame(&self) -> Option<Caller> {
        if self.cursor.is_interrupted() {
            return self.caller_being_returned_to();
        }
        if self.cursor.note != 0 {
            return None;
        }
        // A frame marks its stack pointer only for a call to Java, which this one has not made.
        let fp = self.fp().ok().filter(|fp| self.is_above(*fp, MAX_FRAME));
        if fp.is_some_and(|fp| self.slot(fp, LAST_SP_SLOT) == Ok(0) && self.returns_to_java(fp)) {
            return None;
        }
        self.caller_being_thrown_to().ok().filter(|caller| self.layout.code.contains(caller.pc))
    }

    /// Compiled code keeps any value in the frame pointer, such as that of the call stub.
    #[inline(always)]
    fn returns_to_java(&self, fp: u64) -> bool {
        self.slot(fp, 1)
            .is_ok_and(|pc| self.layout.code.contains(pc & !self.thread.signature_bits()))
    }

    /// The frame's own copy is only brought up to date for calls.
    #[inline(always)]
    fn bytecode_in_register(&self, method: u64) -> Option<u64> {
        if !self.cursor.is_interrupted() {
            return None;
        }
        let offsets = &self.layout.offsets;
        let bytecode = self.register(BYTECODE).ok()?;
        let constant: u64 = self.field(method, offsets.const_method).ok()?;
        let size: u16 = self.field(constant, offsets.code_size).ok()?;
        let index = bytecode.wrapping_sub(constant).wrapping_sub(offsets.const_method_size.into());
        (index < size.into()).then_some(bytecode)
    }
}
