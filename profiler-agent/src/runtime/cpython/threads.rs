//! Finds the way from a thread pointer to CPython's state of that thread.
//!
//! glibc and musl both keep the values of a thread's keys in an array that its control block points
//! to. Looking for a known state there tells which library it is, and which key. The same goes for
//! thread-local variables, with one more step.

use super::objects::Objects;
use crate::runtime::{Memory, Target};
use profiler_common::runtime::cpython::{Layout, Offsets};
use std::ops::Range;

/// The most that a control block takes.
const CONTROL_BLOCK: u64 = 2560;
/// Where musl, and where glibc, point to the values. Elsewhere lie pointers that lead to thread-local
/// variables, of which one holds the state too, but only along with the GIL.
const POINTERS: [Range<u64>; 2] =
    [if cfg!(target_arch = "x86_64") { 128..136 } else { 112..120 }, 256..1600];
/// glibc has 32 keys of two words in an array, and musl 128 of one.
const VALUES: u64 = 1024;
/// From this release on, the state is in thread-local variables alone.
const FIRST_WITHOUT_KEY: u16 = 15;
/// Where, from the thread pointer, glibc and musl point to the table of thread-local blocks.
const BLOCK_TABLES: &[i64] = if cfg!(target_arch = "x86_64") { &[8] } else { &[0, -8] };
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
        let (table_from_thread_pointer, block_in_table, state_in_block) =
            if offsets.minor >= FIRST_WITHOUT_KEY {
                find_variables(target.memory, own + below, state)?
            } else {
                let (values, place) = find_value(target.memory, own, state)?;
                (values as i64 - below as i64, 0, [place; 2])
            };
        Some(Layout {
            table_from_thread_pointer,
            block_in_table,
            state_in_block,
            self_below_thread_pointer: below,
            offsets,
        })
    })
}

/// Each with its offset, for as long as they can be read.
fn words(memory: &Memory, start: u64, offsets: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    offsets.step_by(8).map_while(move |at| Some((at, memory.read(start.wrapping_add(at))?)))
}

fn pointers(memory: &Memory, start: u64, offsets: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    words(memory, start, offsets).filter(|(_, word)| *word >= 1 << 16 && word % 8 == 0)
}

fn places_of(memory: &Memory, start: u64, value: u64) -> impl Iterator<Item = u64> {
    words(memory, start, 0..VALUES).filter(move |(_, word)| *word == value).map(|(at, _)| at)
}

/// The way to the first thread-local block that holds a value, and up to two places of it there.
fn find_variables(memory: &Memory, pointer: u64, value: u64) -> Option<(i64, u64, [u64; 2])> {
    BLOCK_TABLES.iter().find_map(|&to_table| {
        let table = memory.read(pointer.wrapping_add_signed(to_table))?;
        pointers(memory, table, 8..VALUES).find_map(|(to_block, block)| {
            let mut places = places_of(memory, block, value);
            let first = places.next()?;
            Some((to_table, to_block, [first, places.next().unwrap_or(first)]))
        })
    })
}

/// Where a control block points to an array, and where that holds a value. Other pointers may lead
/// near the array, but none nearer than its own.
fn find_value(memory: &Memory, block: u64, value: u64) -> Option<(u64, u64)> {
    POINTERS.into_iter().find_map(|offsets| {
        let holding = pointers(memory, block, offsets)
            .filter_map(|(at, array)| Some((at, places_of(memory, array, value).next()?)));
        holding.min_by_key(|(_, in_array)| *in_array)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    /// Like CPython, it keeps each thread's state under a key and in a thread-local variable.
    const PROGRAM: &str = r#"
        #include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        pthread_key_t key;
        __thread void *volatile state;
        void *run(void *is_main) {
          pthread_t other;
          pthread_setspecific(key, state = malloc(8));
          printf("%lu %lu\n", (unsigned long)pthread_self(), (unsigned long)state);
          fflush(stdout);
          if (is_main) pthread_create(&other, NULL, run, NULL);
          exit(getchar());
        }
        int main(int count, char **arguments) {
          for (int keys = atoi(arguments[1]); keys--;) pthread_key_create(&key, NULL);
          run(&key);
        }"#;

    #[test]
    fn the_way_to_a_keys_value_is_the_same_in_each_thread_with_glibc_and_musl() {
        let folder = tempfile::tempdir().unwrap();
        let (source, program) = (folder.path().join("keys.c"), folder.path().join("keys"));
        std::fs::write(&source, PROGRAM).unwrap();
        for (compiler, keys, place) in
            [("gcc", "1", 8), ("gcc", "35", 40), ("musl-gcc", "1", 0), ("musl-gcc", "40", 312)]
        {
            assert!(
                Command::new(compiler)
                    .arg(&source)
                    .arg("-o")
                    .arg(&program)
                    .status()
                    .unwrap()
                    .success()
            );
            let mut command = Command::new(&program);
            let mut child =
                command.arg(keys).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let memory = Memory::open(child.id()).unwrap();
            let lines: Vec<_> =
                BufReader::new(child.stdout.take().unwrap()).lines().take(2).collect();
            let find = |line: std::io::Result<String>| {
                let numbers: Vec<u64> =
                    line.unwrap().split(' ').map(|n| n.parse().unwrap()).collect();
                find_value(&memory, numbers[0], numbers[1]).unwrap()
            };
            let found: Vec<_> = lines.into_iter().map(find).collect();
            child.wait().unwrap();
            assert_eq!((found[0], found[0].1), (found[1], place), "{compiler} with {keys} keys");
        }
    }
}
