//! Finds the way from a thread pointer to CPython's state of that thread.
//!
//! glibc and musl both keep the values of a thread's keys in an array that its control block points
//! to. Looking for a known state there needs no knowledge of either's layout.

use super::objects::Objects;
use crate::runtime::Target;
use profiler_common::runtime::cpython::{Layout, Offsets};

/// The most that a control block takes.
const CONTROL_BLOCK: u64 = 2560;
/// How much of musl's, and of glibc's, is searched. Behind them lie pointers to thread-local
/// variables, of which one holds the state too, but only along with the GIL.
const SMALL_BLOCK: u64 = 200;
const LARGE_BLOCK: u64 = 1600;
/// glibc has 32 keys of two words in an array, and musl 128 of one.
const VALUES: u64 = 1024;
const MAX_LISTED: usize = 1 << 14;
/// A thread may be starting or ending.
const THREADS_TRIED: usize = 4;

pub fn find_layout(offsets: Offsets, runtime: u64, target: &Target) -> Option<Layout> {
    let objects = Objects { memory: target.memory, offsets: &offsets };
    let list = |holder, first, next| {
        let follow = move |object, offset| objects.field(object, offset).filter(|next| *next != 0);
        std::iter::successors(follow(holder, first), move |object| follow(*object, next))
            .take(MAX_LISTED)
    };
    let interpreters = list(runtime, offsets.runtime_interpreters, offsets.interpreter_next);
    let states =
        interpreters.flat_map(|i| list(i, offsets.interpreter_threads, offsets.thread_next));
    let with_distance = |state| {
        let own = objects.field(state, offsets.thread_id)?;
        // On x86-64 the two are the same. Elsewhere only the sampled thread tells.
        let pointer =
            target.thread_pointer.filter(|_| !cfg!(target_arch = "x86_64")).unwrap_or(own);
        Some((state, own, pointer.checked_sub(own).filter(|below| *below <= CONTROL_BLOCK)?))
    };
    let mut threads = states.take(MAX_LISTED).filter_map(with_distance).take(THREADS_TRIED);
    threads.find_map(|(state, own, below)| {
        let (values, state_in_values) = find_value(objects, own, state, SMALL_BLOCK)
            .or_else(|| find_value(objects, own, state, LARGE_BLOCK))?;
        let values_from_thread_pointer = values as i64 - below as i64;
        Some(Layout {
            values_from_thread_pointer,
            state_in_values,
            self_below_thread_pointer: below,
            offsets,
        })
    })
}

/// Where a control block points to an array, and where that holds a value. Other pointers may lead
/// near the array, but none nearer than its own.
fn find_value(objects: Objects, block: u64, value: u64, size: u64) -> Option<(u64, u64)> {
    let words = |start: u64, size: u64| {
        (0..size)
            .step_by(8)
            .map_while(move |at| Some((at, objects.field(start.wrapping_add(at), 0)?)))
    };
    let arrays = words(block, size).filter(|(_, array)| *array >= 1 << 16 && array % 8 == 0);
    let holding = arrays.filter_map(|(at, array)| {
        Some((at, words(array, VALUES.min(size)).find(|(_, word)| *word == value)?.0))
    });
    holding.min_by_key(|(_, in_array)| *in_array)
}
