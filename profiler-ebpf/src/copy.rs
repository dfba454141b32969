//! Copies the part of a stack that the kernel could not walk.

use crate::go::{self, GoThread};
use crate::maps::{self, SAMPLES, Scratch, ring_size, ring_used};
use crate::task::Task;
use crate::thread::CurrentThread;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::arch::RED_ZONE;
use profiler_common::record::{self, PAGE_SIZE, Page};
use profiler_common::step::{GO_M_IN_G, Thread};

const PAGE: u64 = PAGE_SIZE as u64;
const MAX_PAGES: u64 = 256;
/// How much is copied of a stack whose top is not known, such as a coroutine's.
const BLIND_PAGES: u64 = 16;
/// How much is copied of a goroutine's stack while its thread runs on another.
const GOROUTINE_PAGES: u64 = 16;
const ENVIRONMENT_PAGES: u64 = 8;
/// A top further away than this belongs to some other stack.
const MAX_STACK: u64 = 64 << 20;

/// Sends the stack page by page, and completes the miss record. Returns how many pages that took.
#[inline(always)]
pub fn send_stack(scratch: &mut Scratch) -> u32 {
    maps::lend(scratch, |key| copy_stack(key))
}

/// A global function, which the verifier checks once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn copy_stack(scratch_key: u32) -> u32 {
    let (task, Some(scratch)) = (Task::current(), maps::scratch(scratch_key)) else { return 0 };
    let miss = &mut scratch.miss;
    miss.kind = record::MISS;
    miss.thread_pointer = task.thread_pointer();
    let thread = &CurrentThread::new(&miss.registers);
    miss.cursor.detach(thread);
    miss.epoch = scratch.runtime.epoch(|address| thread.fetch(address));

    // C libraries put a thread's control block just above its stack.
    let sp = miss.cursor.stack_pointer();
    let mut height =
        task.start_of_stack().wrapping_sub(sp).min(miss.thread_pointer.wrapping_sub(sp));
    let room = room();
    if room > 2 * GOROUTINE_PAGES {
        height = height.min(send_go_pages(scratch).wrapping_sub(sp));
    }
    let top = sp.wrapping_add(if height < MAX_STACK { height } else { BLIND_PAGES * PAGE });
    let first = sp.wrapping_sub(RED_ZONE) & !(PAGE - 1);
    let wanted = top.wrapping_sub(first) / PAGE + 1;
    let pages = wanted.min(room).min(MAX_PAGES);
    scratch.miss.capped = u32::from(pages < wanted);
    send(scratch, first, pages);
    scratch.miss.environment = send_environment(task, scratch, room - pages).unwrap_or([0; 2]);
    pages as u32
}

/// To read it from `/proc` would be a sixth of what a short process costs, and may come too late.
#[inline(always)]
fn send_environment(task: Task, scratch: &Scratch, room: u64) -> Option<[u64; 2]> {
    let [start, end] = (scratch.sample.serial == 0).then(|| task.environment())??;
    let first = start & !(PAGE - 1);
    let pages = end.wrapping_sub(first).wrapping_add(PAGE - 1) / PAGE;
    (pages <= room.min(ENVIRONMENT_PAGES)).then(|| send(scratch, first, pages))?;
    Some([start, end])
}

/// The pages that one copy may take. Copies leave the ring's last eighth to the samples themselves.
#[inline(always)]
fn room() -> u64 {
    (ring_size() / 8 * 7).saturating_sub(ring_used()) / PAGE / 2
}

/// Sends what leads from Go's system stack to a goroutine's. Returns the top of the stack in use, or
/// 0 if the thread is not Go's.
#[inline(never)]
fn send_go_pages(scratch: &Scratch) -> u64 {
    let (thread, thread_pointer) =
        (&CurrentThread::new(&scratch.miss.registers), scratch.miss.thread_pointer);
    let Some(go) = GoThread::find(thread, thread_pointer) else { return 0 };
    let stack = go::stack_bounds(thread, go.running).unwrap_or(0..0);
    let top = stack.end;
    // For a call into the vDSO, a goroutine moves to the system stack and stays the running one.
    let moved = !stack.contains(&scratch.miss.cursor.stack_pointer());
    let suspended = go.suspended(thread).or(moved.then_some(go.running));
    if thread.read(go.machine) != Some(go.running) && suspended.is_none() {
        return top;
    }
    if let Some(address) = go.found_at {
        send(scratch, address & !(PAGE - 1), 1);
    }
    for address in [go.running.wrapping_add(GO_M_IN_G), go.machine, go.end_of_machine()] {
        send(scratch, address & !(PAGE - 1), 1);
    }
    if let Some(goroutine) = suspended
        && let Some(stack) = go::stack_bounds(thread, goroutine)
    {
        // A signal handler's goroutine was interrupted, and saved no stack pointer.
        let near_top = stack.end.wrapping_sub(4 * PAGE).max(stack.start);
        let saved = go::saved_stack_pointer(thread, goroutine).filter(|sp| stack.contains(sp));
        let first = saved.map_or(near_top, |sp| sp.wrapping_sub(8).min(near_top)) & !(PAGE - 1);
        for address in [goroutine, goroutine.wrapping_add(128)] {
            send(scratch, address & !(PAGE - 1), 1);
        }
        let pages = stack.end.wrapping_sub(first).wrapping_add(PAGE - 1) / PAGE;
        send(scratch, first, pages.min(GOROUTINE_PAGES));
    }
    top
}

#[inline(always)]
fn send(Scratch { sample, .. }: &Scratch, first: u64, count: u64) {
    send_pages(sample.lane(), sample.time, first, count);
}

/// A global function, whose loop the verifier checks once, and not for each way that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_pages(lane: u32, time: u64, first: u64, count: u64) -> i32 {
    let count = core::hint::black_box(count);
    for index in (0..MAX_PAGES).take_while(|index| *index < count) {
        send_page(lane, time, first.wrapping_add(index * PAGE));
    }
    0
}

/// A page that was never touched cannot be read, and is left out.
#[inline(always)]
fn send_page(lane: u32, time: u64, address: u64) {
    let Some(mut entry) = SAMPLES.reserve::<Page>(0) else { return };
    let page = entry.as_mut_ptr();
    // SAFETY: `page` points to room for a `Page`, and the helper checks the source.
    let status = unsafe {
        (*page).kind = record::PAGE;
        (*page).lane = lane;
        (*page).time = time;
        (*page).address = address;
        bpf_probe_read_user((&raw mut (*page).words).cast(), PAGE_SIZE as u32, address as _)
    };
    if status == 0 {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
}
