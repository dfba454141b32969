//! Walks a native stack in the kernel, as far as the loaded rules go.

use crate::maps::{CHUNKS, NEAR_RULES, Scratch, Walk};
use crate::runtime::{self, GOES_ON};
use crate::thread::CurrentThread;
use aya_ebpf::helpers::bpf_loop;
use profiler_common::MAX_USER_FRAMES;
use profiler_common::record::ending;
use profiler_common::rule::Rule;
use profiler_common::runtime::RawFrame;
use profiler_common::step::Step;
use profiler_common::tables::{CodeKey, Process, Tables, spread};

/// Adds user frames to the sample, and sets its ending.
#[inline(always)]
pub fn run(scratch: &mut Scratch, tables: &Tables, process: &Process) {
    // SAFETY: the pointers are made of references.
    unsafe { walk_stack(scratch, tables, process) };
}

/// A global function, which the verifier checks once, and not for each way that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn walk_stack(
    scratch: *mut Scratch,
    tables: *const Tables,
    process: *const Process,
) -> i32 {
    // SAFETY: see `run`. The verifier cannot tell that they are not null.
    let arguments = unsafe { (scratch.as_mut(), tables.as_ref(), process.as_ref()) };
    let (Some(scratch), Some(tables), Some(process)) = arguments else { return 0 };
    let walk = &mut Walk { scratch, tables, process };
    walk.scratch.sample.ending = ending::TOO_DEEP;
    walk.scratch.blocks.clear();
    // SAFETY: the callback has the signature that the helper expects, and gets the only
    // reference to the walk.
    unsafe { bpf_loop(MAX_USER_FRAMES as u32, each_frame as _, (&raw mut *walk).cast(), 0) };
    0
}

/// Returns 1 to end the loop.
#[inline(never)]
extern "C" fn each_frame(_: u64, walk: &mut Walk) -> i64 {
    let ending = add_frame(walk);
    if ending == GOES_ON {
        return 0;
    }
    walk.scratch.sample.ending = ending;
    1
}

/// Returns the ending.
#[inline(always)]
fn add_frame(Walk { scratch, tables, process }: &mut Walk) -> u32 {
    let cursor = &mut scratch.miss.cursor;
    let key = process.key(cursor.address());
    if scratch.runtime.claims(cursor.address(), key.unwrap_or(CodeKey(0))) {
        return runtime::add_claimed(scratch, key.unwrap_or(CodeKey(0)));
    }
    let Some(key) = key else { return ending::UNKNOWN_CODE };
    let Some(rule) = rule(tables, key) else { return ending::UNKNOWN_RULE };

    let frame = RawFrame::native(cursor.frame_address(rule));
    let thread = &CurrentThread::walked(&scratch.miss.registers, &scratch.blocks);
    let ending = ending_of(cursor.step(rule, thread));
    if scratch.sample.listed_words != 0 {
        runtime::push(scratch, RawFrame::place(scratch.miss.cursor.stack_pointer()));
    }
    runtime::push(scratch, frame).map_or(ending::TOO_DEEP, |()| ending)
}

#[inline(always)]
fn rule(tables: &Tables, key: CodeKey) -> Option<Rule> {
    let all = NEAR_RULES.get(0)?;
    let near = &all[spread(key.0, all.len())];
    let find = || tables.rule(key, |index| CHUNKS.get(index));
    near.get(key.0).map(Rule).or_else(|| find().inspect(|rule| near.set(key.0, rule.0)))
}

#[inline(always)]
pub fn ending_of(step: Step) -> u32 {
    match step {
        Step::Caller => GOES_ON,
        Step::Root => ending::ROOT,
        Step::Stuck => ending::STUCK,
        Step::Unreadable => ending::UNREADABLE,
    }
}
