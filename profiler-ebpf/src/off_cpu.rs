//! Follows the waits of threads through the scheduler. `profiler_common::wait` tells how they count.

use crate::maps::{PLACES, SAMPLES, STATE, Scratch, WAITS, lend, now, scratch, setting};
use crate::pace::{Pace, draw, random};
use crate::sample::{self, count_lost};
use crate::scheduler::EXTRAPOLATED;
use crate::task::{Task, read};
use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::programs::RawTracePointContext;
use core::hint::cold_path;
use core::sync::atomic::{Ordering::Release, compiler_fence};
use profiler_common::arch::Registers;
use profiler_common::record::{self, sample_type::OFF_CPU};
use profiler_common::tables::{bounded, spread};
use profiler_common::wait::{self, Bucket, Followed, ONCE, Wait};

const TASK_RUNNING: u32 = 0;
const TASK_DEAD: u32 = 0x80;

/// The times of a [`Place`] are in these many nanoseconds.
const TICK: u64 = 1024;
/// Also what a place starts with, so that the first waits there are all sampled.
const LONGEST_GAP: u32 = 1 << 22;
/// A wait's limit, in mean gaps.
const PATIENCE: u64 = 8;
/// A thread with a shorter mean gap is in a hurry: to look at each of its stops would slow it by 1%.
const HURRIED: u32 = 20_000;
/// Then one stop in so many is looked at, and weighs as much more.
const THINNING: u32 = 128;
/// A wait without a stack is always reported if it outlasts its limit by so many nanoseconds.
const NOTABLE: u64 = 20_000_000;

/// A woken thread that was queued for less is not blamed on a throttling during its wait.
const LEAST_THROTTLED: u64 = 1_000_000;

/// When a thread last stopped at some place, and how much time tends to lie between. Places that share
/// an entry are sampled less often, and weigh more.
#[repr(C)]
pub struct Place {
    last: u32,
    mean_gap: u32,
}

/// What is known of a wait before its stack is taken.
#[derive(Clone, Copy)]
pub struct Stop {
    mean_gap: u64,
    weight: u32,
    is_runnable: u16,
    is_throttled: u16,
}

/// The place in a task's bucket that holds a key: its address, or 0 for a free one.
#[inline(always)]
fn slot(task: Task, key: u64) -> Option<(&'static mut u64, &'static mut Followed)> {
    let index = spread(task.0, wait::THREAD_BUCKETS as usize) as u32;
    // SAFETY: the scheduler holds the lock of the task's run queue. If two CPUs take a free place in the
    // same instant, one thread loses a wait.
    let Bucket { tasks, entries } = unsafe { WAITS.get_ptr_mut(index)?.as_mut() }?;
    // Most buckets hold one thread.
    if tasks[0] == key {
        return Some((&mut tasks[0], &mut entries[0]));
    }
    let way = bounded(tasks.iter().position(|held| *held == key)?, wait::THREAD_WAYS);
    Some((&mut tasks[way], &mut entries[way]))
}

#[inline(always)]
fn entry_of(task: Task) -> Option<&'static mut Followed> {
    Some(slot(task, task.0)?.1)
}

#[inline(always)]
fn forget(task: Task) -> Option<()> {
    let (key, entry) = slot(task, task.0)?;
    (entry.wait.start, entry.wait.tid) = (0, 0);
    *core::hint::black_box(key) = 0;
    Some(())
}

/// A call costs as much as all else that most switches need, so that part makes none. The rare parts are
/// global functions, which leave the sampling routine the stack.
#[inline(always)]
pub fn switch<const UNWIND: bool>(context: &RawTracePointContext) {
    let state = match setting!(offsets.task_state) {
        // SAFETY: on such a kernel the tracepoint has a fourth argument.
        0 => unsafe { context.as_ptr().cast::<u64>().add(3).read_volatile() as u32 },
        offset => read(context.arg(1), offset).unwrap_or(TASK_RUNNING),
    };
    if note_switch(context, state) {
        begin_sampled(sample::take::<UNWIND, OFF_CPU>(context, 0).is_some().into());
    }
}

/// Returns whether the stack of the running task is to be taken.
#[inline(always)]
fn note_switch(context: &RawTracePointContext, state: u32) -> bool {
    let (task, next) = (Task(context.arg(1)), context.arg(2));
    let is_runnable = context.arg::<u64>(0) as u8 != 0 || state == TASK_RUNNING;
    let (glance, Some(scratch)) = (task.glance(is_runnable), scratch(OFF_CPU)) else {
        return false;
    };
    // A sampled wait has exact times. Any other only counts once it has grown long.
    let time = glance.rough_time(&mut scratch.clocks);
    if let Some(Followed { wait, .. }) = entry_of(Task(next)).filter(|entry| entry.wait.start != 0)
    {
        if wait.weight != 0 || time > wait.limit {
            cold_path();
            lend(scratch, |_| report_wait(next));
        }
        // The agent must find a wait either here or in the ring.
        compiler_fence(Release);
        wait.start = 0;
    }
    // A woken thread is waiting for this switch to end.
    if task.0 == scratch.idle_task {
        return false;
    }
    if state & TASK_DEAD != 0 {
        cold_path();
        forget(task);
        return false;
    }
    stop(task, scratch, is_runnable, glance.is_throttled, time) == Some(true)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_wait(task: u64) -> u32 {
    let (task, time) = (Task(task), now());
    let (Some(entry), Some(scratch)) = (entry_of(task), scratch(OFF_CPU)) else { return 0 };
    let Followed { wait, when_sampled, .. } = entry;
    if wait.weight == 0 {
        let late = time.saturating_sub(wait.limit);
        wait.late_weight = draw(random(scratch, time), late, NOTABLE);
    }
    if wait.late_weight != 0 {
        let present = task.accounts();
        let before = if wait.weight != 0 { *when_sampled } else { present };
        if wait.woken == 0 {
            // A task that was moved has been in other queues before.
            let queued = task.time_in(present.queue) + present.queued.saturating_sub(before.queued);
            wait.woken = time.saturating_sub(queued).max(wait.start);
        }
        let was_throttled = present.queue == before.queue && present.throttled > before.throttled;
        wait.is_throttled |= u32::from(was_throttled && time > wait.woken + LEAST_THROTTLED);
        wait.end = time;
        if SAMPLES.output::<Wait>(&*wait, BPF_RB_NO_WAKEUP.into()).is_err() {
            count_lost(OFF_CPU);
        }
    }
    0
}

/// Returns whether the wait is sampled. If not, it has begun.
#[inline(always)]
fn stop(
    task: Task,
    scratch: &mut Scratch,
    is_runnable: bool,
    is_throttled: bool,
    time: u64,
) -> Option<bool> {
    let passed = Stop {
        mean_gap: HURRIED.into(),
        weight: 0,
        is_runnable: is_runnable.into(),
        is_throttled: is_throttled.into(),
    };
    let mut entry = entry_of(task);
    let is_hurried = entry.as_mut().is_some_and(|entry| note_haste(entry, time as u32));
    if is_hurried && spread(time, THINNING as usize) != 0 {
        begin(&mut entry?.wait, passed, time);
        return Some(false);
    }
    cold_path();
    let place = match &entry {
        None if Task::is_idle() => {
            scratch.idle_task = task.0;
            return None;
        }
        _ if is_runnable => is_throttled.into(),
        Some(entry) => user_place(entry.kernel_stack)?,
        None => user_place(task.kernel_stack()?)?,
    };
    let (mean_gap, pace) = (note_stop(task.0 ^ place, time)?, Pace::at(time)?);
    let weight = draw(random(scratch, time), mean_gap, pace.distance(scratch, pace.period));
    let stop = match is_hurried {
        // It must have the same limit as those that it stands for.
        true => Stop { weight: weight.min(u32::MAX / THINNING) * THINNING, ..passed },
        false => Stop { weight, mean_gap, ..passed },
    };
    match weight {
        0 => begin(&mut entry?.wait, stop, time),
        _ => scratch.stop = stop,
    }
    Some(weight != 0)
}

/// Returns whether the thread is in a hurry, which takes a few dozen short gaps in a row.
#[inline(always)]
fn note_haste(Followed { stopped_at, mean_gap, .. }: &mut Followed, time: u32) -> bool {
    let gap = time.wrapping_sub(*stopped_at).min(100 * HURRIED);
    (*stopped_at, *mean_gap) = (time, (7 * *mean_gap + gap) / 8);
    *mean_gap < HURRIED
}

/// A hash of the program counter and the stack pointer with which a task entered the kernel.
#[inline(always)]
fn user_place(kernel_stack: u64) -> Option<u64> {
    const FIRST: usize = if Registers::PC < Registers::SP { Registers::PC } else { Registers::SP };
    const COUNT: usize = Registers::PC.abs_diff(Registers::SP) + 1;
    let words: [u64; COUNT] =
        read(kernel_stack, STATE.registers_in_stack.get() + 8 * FIRST as u32)?;
    Some(words[0].rotate_left(24) ^ words[COUNT - 1])
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin_sampled(is_sent: u32) -> u32 {
    // The waits that this one stands for did not have their stacks taken, so it only starts now.
    let (task, time) = (Task::current(), now());
    let follow = || {
        if is_sent == 0 {
            // The entry of a thread that is no longer wanted would go on reporting.
            return forget(task);
        }
        let scratch = scratch(OFF_CPU)?;
        Pace::at(time)?.charge(scratch);
        let Some((key, entry)) = slot(task, task.0).or_else(|| slot(task, 0)) else {
            return count_lost(OFF_CPU);
        };
        *key = task.0;
        let Followed { wait, kernel_stack, when_sampled, .. } = core::hint::black_box(entry);
        (*kernel_stack, *when_sampled) = (task.kernel_stack()?, task.accounts());
        (wait.kind, wait.tid, wait.sampled_at) =
            (record::WAIT, scratch.sample.tid, scratch.sample.time);
        begin(wait, scratch.stop, time);
        Some(())
    };
    follow().is_some().into()
}

#[inline(always)]
fn begin(wait: &mut Wait, stop: Stop, time: u64) {
    (wait.weight, wait.late_weight, wait.is_throttled) =
        (stop.weight, ONCE, stop.is_throttled.into());
    (wait.limit, wait.woken) =
        (time + PATIENCE * stop.mean_gap, time * u64::from(stop.is_runnable));
    compiler_fence(Release);
    wait.start = time;
}

/// Returns the mean gap at the place, in nanoseconds.
#[inline(always)]
fn note_stop(key: u64, time: u64) -> Option<u64> {
    let index = spread(key, wait::PLACES as usize) as u32;
    // SAFETY: two CPUs that share an entry only disturb an estimate.
    let place = unsafe { PLACES.get_ptr_mut(index)?.as_mut() }?;
    let tick = (time / TICK) as u32;
    // The rough time can step back.
    const SLACK: u32 = (EXTRAPOLATED / TICK) as u32 + 1;
    let gap =
        tick.wrapping_sub(place.last).wrapping_add(SLACK).saturating_sub(SLACK).min(LONGEST_GAP);
    *place = Place { last: tick, mean_gap: (place.mean_gap + gap) / 2 + 1 };
    Some(u64::from(place.mean_gap) * TICK)
}
