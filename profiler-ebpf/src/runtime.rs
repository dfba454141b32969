//! Runs the walker of a process's runtime. Each way in is a global function, which the verifier
//! checks once.

use crate::maps::{Scratch, lend, scratch};
use crate::thread::CurrentThread;
use crate::walk::ending_of;
use profiler_common::record::ending;
use profiler_common::runtime::RawFrame;
use profiler_common::tables::CodeKey;
use profiler_common::{MAX_LISTED_WORDS, MAX_USER_WORDS};

/// In the place of an ending.
pub const GOES_ON: u32 = u32::MAX;

/// Adds a frame to the sample, if there is room.
#[inline(always)]
pub fn push(scratch: &mut Scratch, frame: RawFrame) -> Option<()> {
    let (words, count) = frame.encoded();
    let sample = &mut scratch.sample;
    if sample.user_words as usize >= MAX_USER_WORDS - words.len() {
        return None;
    }
    let index = core::hint::black_box(sample.kernel_frames as usize + sample.user_words as usize);
    *scratch.frames.get_mut(index..)?.first_chunk_mut()? = words;
    sample.user_words += count;
    Some(())
}

/// Adds the frames that the runtime keeps on a list of its own. It needs no `bpf_loop`.
#[inline(always)]
pub fn add_list(scratch: &mut Scratch) {
    if scratch.runtime.has_list() {
        scratch.list = [0; _];
        scratch.sample.list_ending = lend(scratch, |key| walk_list(key));
        scratch.sample.listed_words = scratch.sample.user_words;
    }
}

/// The verifier goes through each round of a loop, so there are two short ones.
const BATCH: usize = 32;

#[inline(always)]
fn repeat(rounds: usize, mut step: impl FnMut() -> u32) -> u32 {
    (0..rounds).map(|_| step()).find(|ending| *ending != GOES_ON).unwrap_or(GOES_ON)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_list(scratch_key: u32) -> u32 {
    // A frame and its place take four words.
    match repeat(MAX_LISTED_WORDS / 2 / BATCH, || add_batch(scratch_key)) {
        GOES_ON => ending::TOO_DEEP,
        ending => ending,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_batch(scratch_key: u32) -> u32 {
    repeat(BATCH, || add_listed(scratch_key))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_listed(scratch_key: u32) -> u32 {
    let Some(scratch) = scratch(scratch_key) else { return ending::STUCK };
    if scratch.sample.user_words as usize >= MAX_LISTED_WORDS {
        return ending::TOO_DEEP;
    }
    let (thread, mut frame) = (CurrentThread::new(&scratch.miss.registers), RawFrame::NOTHING);
    let step = scratch.runtime.list(&mut scratch.list, &thread, &mut frame);
    push(scratch, frame).map_or(ending::TOO_DEEP, |()| ending_of(step))
}

/// Adds the frame at the cursor, which the walker has claimed. Returns the ending.
#[inline(always)]
pub fn add_claimed(scratch: &mut Scratch, key: CodeKey) -> u32 {
    // SAFETY: the pointer is made of a reference.
    unsafe { step_runtime(scratch, key.0) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn step_runtime(scratch: *mut Scratch, key: u64) -> u32 {
    // SAFETY: see `add_claimed`. The verifier cannot tell that it is not null.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else { return ending::STUCK };
    let thread = CurrentThread::walked(&scratch.miss.registers, &scratch.blocks);
    let mut frame = RawFrame::NOTHING;
    // If no walker used it, callers would leave its register unset, which the verifier refuses.
    let key = CodeKey(core::hint::black_box(key));
    let step = scratch.runtime.step(&mut scratch.miss.cursor, key, &thread, &mut frame);
    push(scratch, frame).map_or(ending::TOO_DEEP, |()| ending_of(step))
}
