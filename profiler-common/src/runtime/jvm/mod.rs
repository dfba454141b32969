//! The frames of HotSpot. All of them lie on the native stack, and their code in its code cache.
//!
//! A frame that has made a call is whole: the interpreter's hang on the frame pointer, and others
//! have the size that their blob of code states. One that was interrupted may be half built, which
//! only its instructions tell. That part is in the file of each architecture.

mod blob;
mod frame;
mod interpreter;
mod layout;

cfg_select! {
    any(target_arch = "aarch64", feature = "arm64") => {
        mod arm64;
        use arm64 as arch;
    }
    _ => {
        mod x86_64;
        use x86_64 as arch;
    }
}

pub use arch::{call_stub_frame, entry_stages};
pub use frame::{Frame, Position};
pub use layout::{Heap, Layout, MethodEntry, Offsets, Span};

use super::{RawFrame, Walker, Whereabouts};
use crate::arch::FP;
use crate::step::{Cursor, Step, Thread, read};

/// No method has more locals and operands than fit in this.
const MAX_FRAME: u64 = 2 << 20;

/// The notes that tell a frame what it has called. Native code leaves none.
const CALLED_JAVA: u64 = 1;
const CALLED_STUB: u64 = 2;

pub struct Jvm;

impl Walker for Jvm {
    type Layout = Layout;

    #[inline(always)]
    fn claims(layout: &Layout, address: u64, _: Whereabouts) -> bool {
        layout.code.contains(address)
    }

    #[inline(always)]
    fn epoch_address(layout: &Layout) -> u64 {
        layout.unloadings
    }

    #[inline(always)]
    fn step(
        layout: &Layout,
        cursor: &mut Cursor,
        _: Whereabouts,
        thread: &impl Thread,
        frame: &mut RawFrame,
    ) -> Step {
        let here = Here { layout, cursor, thread };
        let caller = if layout.interpreter.contains(here.pc()) {
            here.leave_interpreter(frame)
        } else {
            here.leave_blob(frame)
        };
        let Caller { pc, sp, fp_at, note } = match caller {
            Ok(caller) => caller,
            Err(step) => return step,
        };
        // Only code that was interrupted can have an empty frame, so no walk goes round in circles.
        if sp.wrapping_sub(here.sp()) > MAX_FRAME || sp == here.sp() && !cursor.is_interrupted() {
            return Step::Stuck;
        }
        // Zeros would be written with a call to `memset`, byte by byte.
        let fp = if fp_at == Caller::FP_KEPT { here.fp().ok() } else { Some(fp_at) };
        cursor.resume(pc & !thread.signature_bits(), sp, fp);
        if fp_at != Caller::FP_KEPT {
            cursor.find_frame_pointer_at(fp_at);
        }
        cursor.note = note;
        Step::Caller
    }
}

#[derive(Clone, Copy)]
struct Caller {
    pc: u64,
    sp: u64,
    /// Where its frame pointer is saved.
    fp_at: u64,
    note: u64,
}

impl Caller {
    const FP_KEPT: u64 = 0;

    /// Of code that has left the frame pointer alone.
    #[inline(always)]
    fn direct(pc: u64, sp: u64) -> Self {
        Self { pc, sp, fp_at: Self::FP_KEPT, note: CALLED_STUB }
    }

    #[inline(always)]
    fn of_java(self) -> Self {
        Self { note: CALLED_JAVA, ..self }
    }
}

/// The frame that is being left.
struct Here<'a, T> {
    layout: &'a Layout,
    cursor: &'a Cursor,
    thread: &'a T,
}

impl<T: Thread> Here<'_, T> {
    #[inline(always)]
    fn pc(&self) -> u64 {
        self.cursor.program_counter()
    }

    #[inline(always)]
    fn sp(&self) -> u64 {
        self.cursor.stack_pointer()
    }

    #[inline(always)]
    fn fp(&self) -> Result<u64, Step> {
        self.register(FP)
    }

    #[inline(always)]
    fn register(&self, number: u8) -> Result<u64, Step> {
        self.cursor.register(number, self.thread)
    }

    /// The word of the stack that lies so many words above an address.
    #[inline(always)]
    fn slot(&self, base: u64, words: i64) -> Result<u64, Step> {
        read(self.thread, base.wrapping_add_signed(8 * words))
    }

    #[inline(always)]
    fn field<V: bytemuck::Pod>(&self, object: u64, offset: u16) -> Result<V, Step> {
        self.thread.fetch_near(object.wrapping_add(offset.into())).ok_or(Step::Stuck)
    }

    /// The caller of a frame that ends in a saved frame pointer, at this address, and a return address.
    #[inline(always)]
    fn caller_by_record(&self, record: u64) -> Result<Caller, Step> {
        let pc = self.slot(record, 1)? & !self.thread.signature_bits();
        Ok(Caller { fp_at: record, ..Caller::direct(pc, record.wrapping_add(16)) })
    }

    /// Whether an address lies in the stack above this frame's start, and no further than this.
    #[inline(always)]
    fn is_above(&self, address: u64, reach: u64) -> bool {
        address & 7 == 0 && address.wrapping_sub(self.sp()) <= reach
    }
}
