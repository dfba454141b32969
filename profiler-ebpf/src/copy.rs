//! Copies the part of a stack that the kernel could not walk.

use crate::maps::{SAMPLES, Scratch, ring_size, ring_used};
use crate::task::Task;
use crate::walk::CurrentThread;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::record::{self, PAGE_SIZE, Page};
use profiler_common::x86_64::RED_ZONE;

const PAGE: u64 = PAGE_SIZE as u64;
const MAX_PAGES: u64 = 256;
/// How much is copied of a stack whose top is not known, such as a coroutine's.
const BLIND_PAGES: u64 = 16;
/// A top further away than this belongs to some other stack.
const MAX_STACK: u64 = 64 << 20;

/// Sends the stack page by page, and completes the miss record.
#[inline(always)]
pub fn send_stack(task: Task, scratch: &mut Scratch) {
    let miss = &mut scratch.miss;
    miss.kind = record::MISS;
    miss.thread_pointer = task.thread_pointer();
    miss.cursor.detach(&CurrentThread(&miss.registers));

    // C libraries put a thread's control block just above its stack.
    let sp = miss.cursor.stack_pointer();
    let height = task.start_of_stack().wrapping_sub(sp).min(miss.thread_pointer.wrapping_sub(sp));
    let top = sp.wrapping_add(if height < MAX_STACK { height } else { BLIND_PAGES * PAGE });
    let first = sp.wrapping_sub(RED_ZONE) & !(PAGE - 1);
    let wanted = top.wrapping_sub(first) / PAGE + 1;

    // Copies leave the ring's last eighth to the samples themselves.
    let room = (ring_size() / 8 * 7).saturating_sub(ring_used()) / PAGE;
    let pages = wanted.min(room / 2).min(MAX_PAGES);
    miss.capped = u32::from(pages < wanted);

    for index in 0..MAX_PAGES {
        if index >= pages {
            break;
        }
        send_page(scratch, first.wrapping_add(index * PAGE));
    }
}

/// A page that was never touched cannot be read, and is left out.
#[inline(always)]
fn send_page(scratch: &Scratch, address: u64) {
    let Some(mut entry) = SAMPLES.reserve::<Page>(0) else { return };
    let page = entry.as_mut_ptr();
    // SAFETY: `page` points to room for a `Page`, and the helper checks the source.
    let status = unsafe {
        (*page).kind = record::PAGE;
        (*page).cpu = scratch.sample.cpu;
        (*page).time = scratch.sample.time;
        (*page).address = address;
        bpf_probe_read_user((&raw mut (*page).words).cast(), PAGE_SIZE as u32, address as _)
    };
    if status == 0 {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
}
