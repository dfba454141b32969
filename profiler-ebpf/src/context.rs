//! Copies what the running thread says that it is working on: its span, or its goroutine's labels.

use crate::go::GoThread;
use crate::maps::{Scratch, TABLES, lend, scratch};
use crate::snapshot;
use crate::task::Task;
use crate::thread::CurrentThread;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::context::{CONTEXT_BYTES, GO_LABELS, GoLabel, SpanHead, Whereabouts};
use profiler_common::record::{self, Sample};
use profiler_common::step::Thread;

/// From the thread pointer to the pointer to the thread's vector of blocks, with glibc and musl.
const VECTOR: [i64; 2] = if cfg!(feature = "arm64") { [0, -8] } else { [8, 8] };
const STRING: u64 = 16;

/// `in_table` is the word in the process's entry. Returns whether the sample is still wanted.
#[inline(always)]
pub fn add(scratch: &mut Scratch, in_table: u64) -> bool {
    lend(scratch, |key| add_context(key, in_table)) != 0
}

/// A global function, which the verifier checks once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_context(scratch_key: u32, in_table: u64) -> u32 {
    let Some(scratch) = scratch(scratch_key) else { return 0 };
    let whereabouts = whereabouts(&scratch.sample, in_table);
    if whereabouts != 0 {
        scratch.sample.has_context = copy_context(scratch, whereabouts).into();
    }
    snapshot::wants_context(scratch).into()
}

/// The entry that comes with an unknown process is another's.
#[inline(always)]
pub fn whereabouts(sample: &Sample, in_table: u64) -> u64 {
    match sample.serial {
        0 => TABLES.get(0).map_or(0, |tables| tables.whereabouts(sample.token)),
        _ => in_table,
    }
}

/// Returns whether there is any.
#[inline(always)]
fn copy_context(scratch: &mut Scratch, whereabouts: u64) -> bool {
    let whereabouts: Whereabouts = bytemuck::must_cast(whereabouts);
    let is_from_go = whereabouts.way >= Whereabouts::GO_SLICE;
    (scratch.context.kind, scratch.context.is_from_go) = (record::CONTEXT, is_from_go.into());
    let copied = if is_from_go {
        copy_labels(scratch, whereabouts)
    } else {
        copy_span(scratch, whereabouts)
    };
    copied.is_some()
}

#[inline(always)]
fn copy_span(
    scratch: &mut Scratch,
    Whereabouts { offset, module, way }: Whereabouts,
) -> Option<()> {
    let thread = CurrentThread::new(&scratch.miss.registers);
    let mut block = thread.thread_pointer();
    if way != Whereabouts::STATIC {
        let is_musl = way == Whereabouts::MUSL;
        let (pointer, entry, length) =
            if is_musl { (VECTOR[1], 8, 0) } else { (VECTOR[0], 16, -16) };
        let vector = thread.read(block.wrapping_add_signed(pointer))?;
        // glibc gives a thread its block, and room for it in the vector, when it first uses it.
        thread.read(vector.wrapping_add_signed(length)).filter(|last| *last >= module.into())?;
        block = thread.read(vector.wrapping_add(entry * u64::from(module)))?;
        if block.wrapping_add(1) <= 1 {
            return None;
        }
    }
    let record = thread.read(block.wrapping_add_signed(offset.into())).filter(|at| *at != 0)?;
    let head = thread.fetch::<SpanHead>(record).filter(|head| head.valid == 1)?;
    let size = size_of::<SpanHead>() as u64 + u64::from(head.attribute_bytes);
    copy::<CONTEXT_BYTES>(&mut scratch.context.bytes, record, size).map(drop)
}

#[inline(always)]
fn copy_labels(scratch: &mut Scratch, Whereabouts { offset, way, .. }: Whereabouts) -> Option<()> {
    let thread = &CurrentThread::new(&scratch.miss.registers);
    let go = GoThread::find(thread, Task::current().thread_pointer())?;
    let labels = |goroutine: u64| thread.read(goroutine.wrapping_add_signed(offset.into()));
    // Work on the system stack is done for the goroutine that the thread has stepped away from.
    let labels = match labels(go.running)? {
        0 => labels(go.suspended(thread)?)?,
        own => own,
    };
    let (first, count, stride, to_value) = if way == Whereabouts::GO_SLICE {
        let [first, count]: [u64; 2] = thread.fetch(labels)?;
        (first, count, 2 * STRING, STRING)
    } else {
        // The map's first bucket: eight bytes of hashes, eight keys and eight values.
        let bucket = thread.read(thread.read(labels)?.wrapping_add(16))?;
        (bucket.wrapping_add(8), 8, STRING, 8 * STRING)
    };
    for index in 0..GO_LABELS as u64 {
        let key = if index < count { first.wrapping_add(index * stride) } else { 0 };
        copy_label(scratch.key, index, key, key.wrapping_add(to_value));
    }
    Some(())
}

/// Takes the addresses of two of Go's strings. A key must be whole, while a value may be cut.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn copy_label(scratch_key: u32, index: u64, key: u64, value: u64) -> u32 {
    let copy = || {
        let Scratch { context, miss, .. } = scratch(scratch_key)?;
        let labels: &mut [GoLabel; GO_LABELS] = bytemuck::must_cast_mut(&mut context.bytes);
        let (label, thread) =
            (labels.get_mut(index as usize)?, CurrentThread::new(&miss.registers));
        label.key_length = 0;
        let [key, key_length]: [u64; 2] = thread.fetch(Some(key).filter(|key| *key != 0)?)?;
        let [value, value_length]: [u64; 2] = thread.fetch(value)?;
        label.value_length = copy(&mut label.value, value, value_length)? as u8;
        let copied = copy(&mut label.key, key, key_length).filter(|size| *size == key_length)?;
        label.key_length = copied as u8;
        Some(())
    };
    copy().is_some().into()
}

/// Returns how much of it fits.
#[inline(always)]
fn copy<const ROOM: usize>(into: &mut [u8; ROOM], from: u64, size: u64) -> Option<u64> {
    let size = core::hint::black_box(size).min(ROOM as u64);
    // SAFETY: the destination has that much room, and the helper checks the source.
    let status = unsafe { bpf_probe_read_user(into.as_mut_ptr().cast(), size as u32, from as _) };
    (status == 0).then_some(size)
}
