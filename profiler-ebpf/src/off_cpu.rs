//! Follows the waits of threads through the scheduler. `profiler_common::wait` tells how they count.

use crate::maps::{PLACES, SAMPLES, WAITS, now, scratch};
use crate::pace::{Pace, draw};
use crate::sample::{self, count_lost};
use crate::task::Task;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::{self, sample_type::OFF_CPU};
use profiler_common::tables::spread;
use profiler_common::wait::{self, ONCE, Wait};

const TASK_RUNNING: u32 = 0;
const TASK_DEAD: u32 = 0x80;

/// The times of a [`Place`] are in these many nanoseconds.
const TICK: u64 = 1024;
/// Also what a place starts with, so that the first waits there are all sampled.
const LONGEST_GAP: u32 = 1 << 22;
/// A wait's limit, in mean gaps.
const PATIENCE: u64 = 8;
/// A wait without a stack is always reported if it outlasts its limit by so many nanoseconds.
const NOTABLE: u64 = 20_000_000;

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
    is_runnable: u32,
}

#[inline(always)]
fn wait_of(task: Task) -> Option<&'static mut Wait> {
    // SAFETY: the scheduler holds the lock of the task's run queue at both tracepoints.
    unsafe { WAITS.get_ptr_mut(task.0)?.as_mut() }
}

#[inline(always)]
pub fn wake(context: &RawTracePointContext) -> Option<()> {
    let task = Task(context.arg(0));
    let wait = wait_of(task).filter(|wait| wait.start != 0 && wait.woken == 0)?;
    note_woken(wait, task, now());
    Some(())
}

#[inline(always)]
fn note_woken(wait: &mut Wait, task: Task, time: u64) {
    wait.is_throttled = task.is_throttled().into();
    wait.woken = time;
}

/// What comes before and after the sample is in global functions. So the verifier has one way to the
/// sampling routine, and that has all of the stack.
#[inline(always)]
pub fn switch<const UNWIND: bool>(context: &RawTracePointContext) {
    if note_switch(context.arg(0), context.arg(2)) != 0 {
        begin_sampled(sample::take::<UNWIND, OFF_CPU>(context, 0).is_some().into());
    }
}

/// Returns 1 if the stack of the running task is to be taken.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_switch(is_preempted: u64, next: u64) -> u32 {
    let time = now();
    if let Some(wait) = wait_of(Task(next)).filter(|wait| wait.start != 0) {
        end(wait, time);
    }
    (!Task::is_idle() && stop(is_preempted as u8 != 0, time) == Some(true)).into()
}

#[inline(always)]
fn end(wait: &mut Wait, time: u64) {
    wait.end = time;
    if wait.weight == 0 {
        wait.late_weight = if time > wait.limit { draw(time - wait.limit, NOTABLE) } else { 0 };
    }
    if wait.late_weight != 0 && SAMPLES.output::<Wait>(&*wait, BPF_RB_NO_WAKEUP.into()).is_err() {
        count_lost(OFF_CPU);
    }
    // The agent must find a wait either here or in the ring.
    core::hint::black_box(wait).start = 0;
}

/// Returns whether the wait is sampled. If not, it has begun.
#[inline(always)]
fn stop(is_preempted: bool, time: u64) -> Option<bool> {
    let task = Task::current();
    let state = task.state()?;
    if state & TASK_DEAD != 0 {
        WAITS.remove(task.0).ok();
        return None;
    }
    let is_runnable = is_preempted || state == TASK_RUNNING;
    let mean_gap = note_stop(task.0 ^ if is_runnable { 0 } else { task.user_place()? }, time)?;
    let (scratch, pace) = (scratch(OFF_CPU)?, Pace::at(time)?);
    let weight = draw(mean_gap, pace.distance(scratch, pace.period));
    scratch.stop = Stop { mean_gap, weight, is_runnable: is_runnable.into() };
    if weight == 0 {
        begin(wait_of(task)?, task, scratch.stop, time);
    }
    Some(weight != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin_sampled(is_sent: u32) -> u32 {
    // The waits that this one stands for did not have their stacks taken, so it only starts now.
    let (task, time) = (Task::current(), now());
    let follow = || {
        if is_sent == 0 {
            // The entry of a thread that is no longer wanted would go on reporting.
            return wait_of(task).and_then(|_| WAITS.remove(task.0).ok());
        }
        let scratch = scratch(OFF_CPU)?;
        Pace::at(time)?.charge(scratch);
        let (tid, sampled_at) = (scratch.sample.tid, scratch.sample.time);
        let mut new = Wait { kind: record::WAIT, tid, sampled_at, ..bytemuck::Zeroable::zeroed() };
        match wait_of(task) {
            Some(wait) => {
                wait.sampled_at = sampled_at;
                // An exec makes any thread the main one.
                wait.tid = tid;
                begin(wait, task, scratch.stop, time);
                Some(())
            }
            None => {
                begin(&mut new, task, scratch.stop, time);
                WAITS.insert(task.0, new, 0).ok().or_else(|| count_lost(OFF_CPU))
            }
        }
    };
    follow().is_some().into()
}

#[inline(always)]
fn begin(wait: &mut Wait, task: Task, stop: Stop, time: u64) {
    (wait.weight, wait.late_weight, wait.woken) = (stop.weight, ONCE, 0);
    wait.limit = time + PATIENCE * stop.mean_gap;
    if stop.is_runnable != 0 {
        note_woken(wait, task, time);
    }
    core::hint::black_box(wait).start = time;
}

/// Returns the mean gap at the place, in nanoseconds.
#[inline(always)]
fn note_stop(key: u64, time: u64) -> Option<u64> {
    let index = spread(key, wait::PLACES as usize) as u32;
    // SAFETY: two CPUs that share an entry only disturb an estimate.
    let place = unsafe { PLACES.get_ptr_mut(index)?.as_mut() }?;
    let tick = (time / TICK) as u32;
    let gap = tick.wrapping_sub(place.last).min(LONGEST_GAP);
    *place = Place { last: tick, mean_gap: (place.mean_gap + gap) / 2 + 1 };
    Some(u64::from(place.mean_gap) * TICK)
}
