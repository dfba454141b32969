//! Makes off-CPU samples of the waits that the kernel reports, and of the stacks with which they began.

use super::{Frame, Outcome, Owner, SampleRow, Window};
use foldhash::HashMap;
use profiler_common::wait::Wait;

/// A sample that was taken as a wait began. It has no value yet.
#[derive(Clone, Copy)]
pub(super) struct WaitStack {
    /// The thread and the time.
    pub key: (u32, u64),
    pub cgroup: u64,
    pub row: SampleRow,
}

#[derive(Default)]
pub struct Waits {
    /// `None` if no waits are followed.
    seen_at: Option<u64>,
    /// The kernel's entries at that time, by thread.
    threads: HashMap<u32, Wait>,
    ended: Vec<Wait>,
    /// Holds the samples that later windows need.
    carried: Window,
}

impl Waits {
    /// A window can only be settled if it has ended by then.
    pub fn known_until(&self) -> u64 {
        self.seen_at.unwrap_or(u64::MAX)
    }

    /// The entries must be read after `now`, and before the records of ended waits are.
    pub fn take_threads(&mut self, now: u64, entries: impl Iterator<Item = Wait>) {
        self.seen_at = Some(now);
        self.threads = entries.map(|wait| (wait.tid, Wait { end: now, ..wait })).collect();
    }

    pub fn take_ended(&mut self, wait: &Wait) {
        self.ended.push(*wait);
    }

    /// Adds the parts of all waits that fall into a window. `is_wanted` gets the key of a cgroup.
    pub fn settle(&mut self, window: &mut Window, mut is_wanted: impl FnMut(u64, &Owner) -> bool) {
        let Self { threads, ended, carried, .. } = self;
        let earlier = std::mem::take(carried);
        for stack in &earlier.wait_stacks {
            if is_wanted(stack.cgroup, &earlier.threads[stack.row.thread as usize].owner) {
                window.adopt(&earlier, *stack);
            }
        }
        let stacks = std::mem::take(&mut window.wait_stacks).into_iter();
        let mut stacks: HashMap<_, _> = stacks.map(|stack| (stack.key, stack)).collect();

        let is_listed =
            |wait: &&Wait| threads.get(&wait.tid).is_some_and(|t| t.start == wait.start);
        let lasting = threads.values().filter(|wait| wait.start != 0);
        for wait in lasting.chain(ended.iter().filter(|wait| !is_listed(wait))) {
            if let Some(stack) = stacks.get(&(wait.tid, wait.sampled_at)) {
                add_parts(wait, stack.row, window);
            }
        }

        ended.retain(|wait| wait.end > window.end);
        let mut unfinished: Vec<_> = ended.iter().chain(threads.values()).collect();
        // A later wait that was not sampled only needs to know whose it is.
        let needs_frames = |wait: &Wait| wait.start != 0 && wait.weight != 0;
        unfinished.sort_by_key(|wait| !needs_frames(wait));
        for wait in unfinished {
            if let Some(mut stack) = stacks.remove(&(wait.tid, wait.sampled_at)) {
                if !needs_frames(wait) {
                    (stack.row.stack, stack.row.context) = (0, 0);
                }
                carried.adopt(window, stack);
            }
        }
    }
}

fn add_parts(wait: &Wait, mut row: SampleRow, window: &mut Window) {
    let mut start = wait.start;
    if wait.weight == 0 {
        let unknown = window.frames.insert_full(Frame::NOT_TAKEN).0 as u32;
        (row.stack, row.context) = (window.stacks.intern(&[unknown]), 0);
        (row.outcome, start) = (Outcome::NoUserStack, wait.limit);
    }
    let woken = if wait.woken == 0 { u64::MAX } else { wait.woken };
    let runnable = if wait.is_throttled != 0 { Frame::THROTTLED } else { Frame::RUNNABLE };
    for (from, to, cause) in
        [(start, woken, Frame::BLOCKED), (start.max(woken), u64::MAX, runnable)]
    {
        let time = from.max(window.start);
        let value = wait.value(time, to.min(window.end));
        if value > 0 {
            let stack = window.below_tracepoint(row.stack, Some(cause));
            window.push(SampleRow { time, value, stack, ..row });
        }
    }
}
