//! The one frame-stepping function. The kernel runs it on live memory, the agent on a stack copy.

use crate::arch::{EXTRA, FP, RESULT, Registers, SP, signal_context};
use crate::rule::{Kind, Rule, Slot};
use bytemuck::{Pod, Zeroable};

/// A frame pointer further than this above the stack pointer is taken for other data.
const MAX_GUESSED_FRAME: u64 = 256 << 10;
/// Where Go's `g` points to its `m`.
pub const GO_M_IN_G: u64 = 48;
/// Where a `g` keeps its saved registers.
pub const GO_SCHED_IN_G: u64 = 56;

/// A thread, stopped at the moment of a sample.
pub trait Thread {
    /// Whether `fetch` sees the moment of the sample.
    const IS_LIVE: bool = false;

    /// A word of the stack.
    fn read(&self, address: u64) -> Option<u64>;

    /// Any other memory. With a stack copy, that is read as it is now, some time after the sample.
    #[inline(always)]
    fn fetch<T: Pod>(&self, _address: u64) -> Option<T> {
        None
    }

    /// Like `fetch`, for one of several values in a row that lie close together.
    #[inline(always)]
    fn fetch_near<T: Pod>(&self, address: u64) -> Option<T> {
        self.fetch(address)
    }

    /// Like `fetch`, for a length that is not fixed.
    #[inline(always)]
    fn fetch_into(&self, _address: u64, _into: &mut [u8]) -> bool {
        false
    }

    fn registers(&self) -> &Registers;
    fn thread_pointer(&self) -> u64;

    /// The bits of a return address in which pointer authentication keeps its signature.
    fn signature_bits(&self) -> u64 {
        0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor now stands at the caller.
    Caller,
    Root,
    /// No rule leads on from here, or the one that does leads to nonsense.
    Stuck,
    /// The rule needs memory that cannot be read.
    Unreadable,
}

/// A callee-saved register. Few rules need its value, so it is only read when one does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Saved {
    word: u64,
    state: u64,
}

impl Saved {
    const LOST: u64 = 0;
    const VALUE: u64 = 1;
    const ADDRESS: u64 = 2;

    #[inline(always)]
    pub fn lose(&mut self) {
        self.state = Self::LOST;
    }

    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self { word: address, state: Self::ADDRESS }
    }

    #[inline(always)]
    pub fn value(&self, thread: &impl Thread) -> Result<u64, Step> {
        match self.state {
            Self::VALUE => Ok(self.word),
            Self::ADDRESS => read(thread, self.word),
            _ => Err(Step::Stuck),
        }
    }

    #[inline(always)]
    fn load(&mut self, thread: &impl Thread) {
        if let Ok(word) = self.value(thread) {
            *self = Self { word, state: Self::VALUE };
        }
    }

    #[inline(always)]
    pub fn restore(&mut self, slot: Slot, top: u64) {
        if slot == Slot::LOST || slot == Slot::AT_FRAME_POINTER {
            self.lose();
        } else if slot != Slot::UNCHANGED {
            *self = Self::at(top.wrapping_add_signed(slot.bytes()));
        }
    }
}

/// The position of a walk: what is known of the registers in one frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursor {
    pc: u64,
    /// An address inside the instruction being run. A return address lies behind it.
    address: u64,
    pub(crate) sp: u64,
    pub(crate) fp: Saved,
    /// The one other register that is followed from frame to frame.
    pub(crate) extra: Saved,
    /// Where the other registers are: gone, in the sample, or in a signal context at this address.
    pub(crate) others: u64,
    /// Whether `pc` is a return address.
    behind_call: u64,
    /// What a runtime's walker wants to know at its next step. Each move clears it.
    pub note: u64,
}

impl Cursor {
    pub(crate) const OTHERS_GONE: u64 = 0;
    const OTHERS_SAMPLED: u64 = 1;

    #[inline(always)]
    pub fn at_leaf(registers: &Registers) -> Self {
        let pc = registers.0[Registers::PC];
        Self {
            pc,
            address: pc.wrapping_sub(registers.in_system_call().into()),
            sp: registers.0[Registers::SP],
            fp: Saved { word: registers.general(FP), state: Saved::VALUE },
            extra: Saved { word: registers.general(EXTRA), state: Saved::VALUE },
            others: Self::OTHERS_SAMPLED,
            behind_call: 0,
            note: 0,
        }
    }

    /// The address whose rule applies to this frame.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address that names this frame. No call stands before the signal trampoline.
    #[inline(always)]
    pub fn frame_address(&self, rule: Rule) -> u64 {
        if rule.is(Kind::Signal) && self.behind_call != 0 { self.pc } else { self.address }
    }

    #[inline(always)]
    pub fn stack_pointer(&self) -> u64 {
        self.sp
    }

    #[inline(always)]
    pub fn program_counter(&self) -> u64 {
        self.pc
    }

    /// Whether the frame was stopped by the sample or by a signal, and so may be half built.
    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.behind_call == 0
    }

    /// Moves to a caller that a runtime's walker has found. Its other registers are lost.
    #[inline(always)]
    pub fn resume(&mut self, return_address: u64, sp: u64, fp: Option<u64>) {
        self.enter(return_address, true, sp);
        self.fp = Saved { word: fp.unwrap_or(0), state: fp.map_or(Saved::LOST, |_| Saved::VALUE) };
        self.extra.lose();
    }

    /// Tells the caller's frame pointer by its place on the stack, which is only read if need be.
    #[inline(always)]
    pub fn find_frame_pointer_at(&mut self, address: u64) {
        self.fp = Saved::at(address);
    }

    /// Reads what the cursor still needs from frames that it has left, which no copy will hold.
    #[inline(always)]
    pub fn detach(&mut self, thread: &impl Thread) {
        self.fp.load(thread);
        self.extra.load(thread);
    }

    /// Moves to the caller of the present frame, whose rule this is.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, thread: &impl Thread) -> Step {
        let outcome = if rule.is(Kind::Root) {
            Err(Step::Root)
        } else if rule.is(Kind::Signal) {
            self.leave_signal_frame(thread)
        } else if rule.is(Kind::Goroutine) {
            self.leave_system_stack(rule, thread)
        } else {
            self.leave_frame(rule, thread)
        };
        outcome.err().unwrap_or(Step::Caller)
    }

    #[inline(always)]
    fn leave_frame(&mut self, rule: Rule, thread: &impl Thread) -> Result<(), Step> {
        if rule.is(Kind::Unknown) {
            return Err(Step::Stuck);
        }
        let base = self.register(rule.base(), thread)?;
        if rule.is(Kind::FramePointer) {
            if base & 7 != 0 || base.wrapping_sub(self.sp) > MAX_GUESSED_FRAME {
                return Err(Step::Stuck);
            }
        } else if rule.is(Kind::Clone) && self.other_register(RESULT, thread)? == 0 {
            return Err(Step::Root);
        }
        self.return_from(rule, base, thread)
    }

    #[inline(always)]
    fn leave_signal_frame(&mut self, thread: &impl Thread) -> Result<(), Step> {
        let context = self.sp.wrapping_add(signal_context::START);
        let saved = |number| context.wrapping_add(signal_context::offset(number));
        let pc = read(thread, context.wrapping_add(signal_context::PC))?;
        self.enter(pc, false, read(thread, saved(SP))?);
        self.fp = Saved::at(saved(FP));
        self.extra = Saved::at(saved(EXTRA));
        self.others = context;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn enter(&mut self, pc: u64, behind_call: bool, sp: u64) {
        self.pc = pc;
        self.address = pc.wrapping_sub(behind_call.into());
        self.behind_call = behind_call.into();
        self.sp = sp;
        self.note = 0;
        self.others = Self::OTHERS_GONE;
    }

    /// Any but `SP`, `FP` and `EXTRA` is only known in a frame that was interrupted, or near one.
    #[inline(always)]
    pub fn register(&self, number: u8, thread: &impl Thread) -> Result<u64, Step> {
        match number {
            SP => Ok(self.sp),
            FP => self.fp.value(thread),
            EXTRA => self.extra.value(thread),
            _ => self.other_register(number, thread),
        }
    }

    #[inline(always)]
    pub(crate) fn other_register(&self, number: u8, thread: &impl Thread) -> Result<u64, Step> {
        match self.others {
            Self::OTHERS_GONE => Err(Step::Stuck),
            Self::OTHERS_SAMPLED => Ok(thread.registers().general(number)),
            context => read(thread, context.wrapping_add(signal_context::offset(number))),
        }
    }
}

/// The saved registers of the goroutine that a Go thread has stepped away from.
#[inline(always)]
pub(crate) fn suspended_goroutine(
    rule: Rule,
    machine: u64,
    thread: &impl Thread,
) -> Result<u64, Step> {
    match read(thread, machine.wrapping_add_signed(rule.offset()))? {
        // The goroutine has been put aside, and this thread now runs the scheduler.
        0 => Err(Step::Root),
        goroutine => Ok(goroutine.wrapping_add(GO_SCHED_IN_G)),
    }
}

#[inline(always)]
pub(crate) fn read(thread: &impl Thread, address: u64) -> Result<u64, Step> {
    thread.read(address).ok_or(Step::Unreadable)
}
