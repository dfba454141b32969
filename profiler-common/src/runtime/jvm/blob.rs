//! The frames of compiled methods and stubs, each of which is a blob in the code cache.

use super::{CALLED_JAVA, Caller, Frame, Here, MAX_FRAME, Position};
use crate::runtime::RawFrame;
use crate::step::{Step, Thread};

/// In the map of a heap. Any other byte tells how many segments to go back.
const FREE_SEGMENT: u8 = 0xff;
/// A hop crosses up to 254 segments, or one of the blobs that had the place before.
const MAX_HOPS: usize = 24;
/// Of a stub that does not state its size.
pub(super) const MAX_STUB_FRAME: u64 = 16 << 10;

/// The frame through which a virtual thread was entered, without its frame record.
const CONTINUATION_ENTRY: u64 = 64;
const CONTINUATION_SLOT: i64 = 2;
const CONTINUATION_FLAGS_SLOT: i64 = 4;
/// In steps of 16 bytes, how many arguments may lie before it.
const MAX_ARGUMENT_PAIRS: u64 = 16;

impl<T: Thread> Here<'_, T> {
    #[inline(always)]
    pub(super) fn leave_blob(&self, frame: &mut RawFrame) -> Result<Caller, Step> {
        if self.layout.call_stub.contains(self.pc()) && !self.is_returning() {
            return self.caller_by_frame_pointer();
        }
        if self.layout.thawing.contains(self.pc()) {
            *frame = Frame::Frozen.raw();
            return self.caller_of_virtual_thread().ok_or(Step::Stuck);
        }
        let offsets = &self.layout.offsets;
        let blob = self.find_blob()?;
        let header_size: u16 = self.field(blob, offsets.blob_header_size)?;
        // Some stubs state -1.
        let size = 8 * self.field::<i32>(blob, offsets.blob_frame_size)?.max(0) as u64;
        if header_size == offsets.nmethod_size {
            return self.leave_compiled(blob, size, frame);
        }

        let name = self.field(blob, offsets.blob_name)?;
        *frame = Frame::Stub { name, address: self.cursor.address() }.raw();
        if size != 0 && !self.cursor.is_interrupted() {
            self.caller_by_size(self.sp(), size)
        } else if size != 0 || header_size == offsets.plain_blob_size {
            self.caller_of_stub(blob, size)
        } else if self.cursor.is_interrupted() {
            // Only the stubs through which foreign functions call Java have a header of their own.
            self.caller_of_interrupted_upcall()
        } else {
            self.caller_by_frame_pointer()
        }
    }

    #[inline(always)]
    fn find_blob(&self) -> Result<u64, Step> {
        let (address, offsets) = (self.cursor.address(), &self.layout.offsets);
        let [first, second, third] = &self.layout.heaps;
        let heap = match address {
            _ if address >= third.start => third,
            _ if address >= second.start => second,
            _ => first,
        };
        let shift = offsets.segment_shift & 31;
        let mut segment = address.wrapping_sub(heap.start) >> shift;
        for _ in 0..MAX_HOPS {
            match self.field(heap.map.wrapping_add(segment), 0)? {
                0 => {
                    let block = heap.start.wrapping_add(segment << shift);
                    let is_used = self.field::<u8>(block, offsets.block_used)? == 1;
                    let blob = block.wrapping_add(offsets.block_size.into());
                    return if is_used { Ok(blob) } else { Err(Step::Stuck) };
                }
                FREE_SEGMENT => break,
                back => segment = segment.wrapping_sub(back.into()),
            }
        }
        Err(Step::Stuck)
    }

    #[inline(always)]
    fn leave_compiled(
        &self,
        nmethod: u64,
        size: u64,
        frame: &mut RawFrame,
    ) -> Result<Caller, Step> {
        let compile_id = self.field(nmethod, self.layout.offsets.compile_id)?;
        let compiled = |position| Frame::Compiled { nmethod, compile_id, position }.raw();
        if self.cursor.is_interrupted() {
            // Behind a method lie the jumps through which it calls code that is interpreted or far.
            let stubs: u32 = self.field(nmethod, self.layout.offsets.call_stubs)?;
            if self.pc().wrapping_sub(nmethod) >= stubs.into() {
                let caller = self.caller_of_frameless()?;
                let is_own = nmethod < caller.pc && caller.pc <= self.pc();
                return if is_own { Ok(caller) } else { Err(Step::Stuck) };
            }
            *frame = compiled(Position::Within(self.pc()));
        } else {
            let call = self.original_pc(nmethod)?.wrapping_sub(1);
            if self.cursor.note == CALLED_JAVA {
                *frame = compiled(Position::Call(call));
                return Ok(self.caller_by_size(self.sp(), size)?.of_java());
            }
            *frame = compiled(Position::Within(call));
        }
        // The slow paths of the collectors' barriers save registers below the frame.
        let caller = self.caller_of_method(size)?;
        if caller.fp_at == Caller::FP_KEPT || caller.sp.wrapping_sub(self.sp()) < size {
            *frame = compiled(Position::Edge);
        }
        Ok(caller.of_java())
    }

    /// A frame that is to be deoptimised returns to a handler, and keeps its true place in a slot.
    #[inline(always)]
    fn original_pc(&self, nmethod: u64) -> Result<u64, Step> {
        let offsets = &self.layout.offsets;
        let base = if offsets.handlers_are_relative != 0 { nmethod } else { 0 };
        let pc = self.pc().wrapping_sub(base) as u32;
        // The second handler is for calls of method handles. Its field follows the first's.
        let [first, near, far]: [u32; 3] = self.field(nmethod, offsets.deopt_handler)?;
        if pc != first && pc != if offsets.handlers_are_relative != 0 { near } else { far } {
            return Ok(self.pc());
        }
        let slot: i32 = self.field(nmethod, offsets.original_pc)?;
        self.slot(self.sp().wrapping_add_signed(slot.into()), 0)
    }

    #[inline(always)]
    pub(super) fn caller_by_size(&self, sp: u64, size: u64) -> Result<Caller, Step> {
        self.caller_by_record(sp.wrapping_add(size).wrapping_sub(16))
    }

    #[inline(always)]
    pub(super) fn caller_by_frame_pointer(&self) -> Result<Caller, Step> {
        let fp = self.fp()?;
        if self.is_above(fp, MAX_STUB_FRAME) { self.caller_by_record(fp) } else { Err(Step::Stuck) }
    }

    /// The last of its frames on the stack returns to a stub that fetches more from the heap.
    #[inline(always)]
    fn caller_of_virtual_thread(&self) -> Option<Caller> {
        if self.cursor.note == CALLED_JAVA {
            let mut entries = (0..MAX_ARGUMENT_PAIRS).map(|pair| self.sp().wrapping_add(16 * pair));
            return entries.find_map(|entry| self.caller_of_continuation(entry));
        }
        let fp = self.fp().ok().filter(|fp| self.is_above(*fp, MAX_FRAME))?;
        self.caller_of_continuation(fp.wrapping_sub(CONTINUATION_ENTRY))
    }

    /// `None` if no `ContinuationEntry` lies at this address.
    #[inline(always)]
    fn caller_of_continuation(&self, entry: u64) -> Option<Caller> {
        let caller = self.caller_by_record(entry.wrapping_add(CONTINUATION_ENTRY)).ok()?;
        let is_entry = self.layout.code.contains(caller.pc)
            && self.slot(entry, CONTINUATION_FLAGS_SLOT).ok()? as u32 <= 1
            && self.slot(entry, CONTINUATION_SLOT).ok()? != 0;
        is_entry.then_some(caller.of_java())
    }
}
