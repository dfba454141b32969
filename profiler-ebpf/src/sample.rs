//! The sampling routine.

use crate::cgroup::Cgroups;
use crate::maps::{LOST, SAMPLES, STATE, Scratch, TABLES, now, ring_size, ring_used};
use crate::task::Task;
use crate::{context, copy, maps, runtime, snapshot, walk};
use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{
    bpf_get_current_comm, bpf_get_smp_processor_id, bpf_get_stack, bpf_ringbuf_output,
};
use core::mem::offset_of;
use profiler_common::arch::Registers;
use profiler_common::record::sample_type::{CPU, SNAPSHOT};
use profiler_common::record::{self, KERNEL_CGROUP, ending};
use profiler_common::runtime::RawFrame;
use profiler_common::step::Cursor;
use profiler_common::tables::{Process, RUNTIME_PENDING, Tables};
use profiler_common::{MAX_KERNEL_FRAMES, MAX_USER_WORDS};

/// How long the agent may be left asleep after its last wake-up, in nanoseconds.
mod patience {
    /// A new process may be gone soon, and a filling ring loses samples.
    pub const SHORT: u64 = 2_000_000;
    /// An old process is likely to stay. A broken walk may mean that code was replaced.
    pub const LONG: u64 = 250_000_000;
    /// A missing rule only costs further copies, which wake the agent when they fill the ring.
    pub const ENDLESS: u64 = u64::MAX;

    /// For a new process whose files the agent holds. A wake-up costs as much as a few small copies.
    #[inline(always)]
    pub fn for_familiar() -> u64 {
        crate::maps::ORDERS.get(0).map_or(SHORT, |orders| LONG.min(orders.period * 4).max(SHORT))
    }

    /// A runtime can only be read while its process lives. With a share of its age, no more than that
    /// share of its samples can come too late. An older one has fewer new frames.
    #[inline(always)]
    pub fn for_runtime(age: u64) -> u64 {
        let share = (age / 128).max(age.saturating_sub(48 * LONG) / 32);
        if share > 4 * LONG { ENDLESS } else { SHORT.max(share) }
    }
}

/// In the place of a patience: the sample is not wanted.
const EXCLUDED: u64 = 0;

/// The most pages of a small copy.
const SMALL_COPY: u32 = 16;

/// The age, in nanoseconds, from which a process is old.
const OLD: u64 = 5_000_000_000;

/// Returns whether a sample was sent. `UNWIND` is set on kernels that have `bpf_loop`. The event is the
/// clock's if the type is `CPU`, and with a value a snapshot's. Any other is a tracepoint.
#[inline(always)]
pub fn take<const UNWIND: bool, const TYPE: u32>(
    event: &impl EbpfContext,
    value: u32,
) -> Option<()> {
    let task = Task::current();
    let (pid, tid) = task.visible_ids()?;
    if !task.is_chosen(pid) {
        return None;
    }
    let scratch = maps::scratch(TYPE)?;
    if TYPE == CPU {
        let registers = &mut scratch.miss.registers;
        copy_registers(event, registers);
        if tid == 0 && !task.is_interrupted(registers.0[Registers::SP]) {
            return None;
        }
    } else if task.flags()?.kernel_thread() {
        return None;
    }

    scratch.key = TYPE;
    scratch.sample.value = value;
    scratch.sample.sample_type = if TYPE == CPU { SNAPSHOT * value.min(1) } else { TYPE } as u16;
    begin(scratch, pid, tid);
    let tables = TABLES.get(0)?;
    let Some(patience) = identify(task, tables, scratch) else { return count_lost(TYPE) };
    // The verifier refuses the undefined registers that a `None` would leave.
    let (process, serial) =
        tables.process(scratch.sample.token).unwrap_or((&tables.processes[0], 0));
    scratch.sample.serial = core::hint::black_box(serial);
    let is_known = scratch.sample.serial != 0;
    if patience == EXCLUDED || (is_known && process.excluded_in.get() == scratch.sample.cgroup) {
        return None;
    }
    if TYPE == CPU
        && core::hint::black_box(&*scratch).sample.value != 0
        && snapshot::snapshot_wants_process(process.context.get()) == 0
    {
        return None;
    }
    let patience = if is_known { patience::ENDLESS } else { patience };
    match add_stacks::<UNWIND, TYPE>(event, task, scratch, tables, process, patience) {
        Some(EXCLUDED) => None,
        Some(patience) => send(scratch, patience),
        None => {
            aya_log_ebpf::debug!(event, "the task of thread {} cannot be read", tid);
            count_lost(TYPE)
        }
    }
}

/// Sets the sample's token and cgroup. Returns how long it can wait if its process is unknown.
#[inline(always)]
fn identify(task: Task, tables: &Tables, scratch: &mut Scratch) -> Option<u64> {
    let Scratch { sample, age, .. } = scratch;
    if task.flags()?.kernel_thread() {
        let is_excluded = tables.excludes_cgroup(KERNEL_CGROUP) == Some(true);
        return Some(if is_excluded { EXCLUDED } else { patience::ENDLESS });
    }
    let leader = task.leader()?;
    let cgroups = Cgroups::of(leader)?;
    sample.cgroup = cgroups.key();
    match tables.excludes_cgroup(sample.cgroup) {
        Some(true) => return Some(EXCLUDED),
        Some(false) => {}
        None => cgroups.send_paths(sample.cgroup)?,
    }
    let start_time = leader.start_time()?;
    sample.token = task.token(sample.pid, start_time)?;
    *age = sample.time.wrapping_sub(start_time);
    Some(if *age > OLD { patience::LONG } else { patience::SHORT })
}

#[inline(always)]
fn copy_registers(event: &impl EbpfContext, into: &mut Registers) {
    // The verifier only allows reads of the context at constant offsets.
    macro_rules! copy {
        ($($index:literal)+) => {$(
            if let Some(word) = into.0.get_mut($index) {
                *word = match Registers::SAMPLED & (1 << $index) {
                    0 => 0,
                    // SAFETY: the context starts with the interrupted registers.
                    _ => unsafe { event.as_ptr().cast::<u64>().add($index).read_volatile() },
                };
            }
        )+};
    }
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17);
    copy!(18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35);
}

#[inline(always)]
fn begin(Scratch { sample, .. }: &mut Scratch, pid: u32, tid: u32) {
    sample.kind = record::SAMPLE;
    sample.pid = pid;
    sample.tid = tid;
    sample.token = 0;
    sample.cgroup = KERNEL_CGROUP;
    sample.ending = ending::NO_USER_STACK;
    sample.kernel_frames = 0;
    sample.user_words = 0;
    sample.listed_words = 0;
    sample.list_ending = ending::ROOT;
    sample.runtime = 0;
    sample.has_context = 0;
    sample.time = now();
    // SAFETY: the helpers have no preconditions, but for the size of the name's buffer.
    unsafe {
        sample.cpu = bpf_get_smp_processor_id();
        bpf_get_current_comm(sample.thread_name.as_mut_ptr().cast(), 16);
    }
}

/// Returns how long the sample can wait for the agent.
#[inline(always)]
fn add_stacks<const UNWIND: bool, const TYPE: u32>(
    event: &impl EbpfContext,
    task: Task,
    scratch: &mut Scratch,
    tables: &Tables,
    process: &Process,
    mut patience: u64,
) -> Option<u64> {
    let mut has_user_stack = true;
    if TYPE != CPU || !scratch.miss.registers.in_user_mode() {
        add_kernel_stack::<TYPE>(event, scratch);
        let flags = task.flags()?;
        if flags.kernel_thread() {
            return Some(patience::ENDLESS);
        }
        task.read_user_registers(&mut scratch.miss.registers)?;
        // The workers of io_uring and vhost have no program counter.
        has_user_stack = !flags.exiting() && scratch.miss.registers.0[Registers::PC] != 0;
        if task.is_in_exec() {
            scratch.sample.ending = ending::IN_EXEC;
            has_user_stack = false;
        }
    }

    if !has_user_stack {
        return Some(patience);
    }

    if !context::add(scratch, process.context.get()) {
        return Some(EXCLUDED);
    }

    scratch.miss.cursor = Cursor::at_leaf(&scratch.miss.registers);
    if !scratch.miss.registers.in_64_bit_code() {
        scratch.sample.ending = ending::NOT_64_BIT;
        runtime::push(scratch, RawFrame::native(scratch.miss.cursor.address()));
        return Some(patience);
    }

    scratch.sample.ending = ending::UNKNOWN_PROCESS;
    let is_prepared = choose_runtime(task, scratch, tables, process);
    runtime::add_list(scratch);
    if scratch.sample.runtime != 0 || !is_prepared {
        patience = patience.min(patience::for_runtime(scratch.age));
    }
    let serial = scratch.sample.serial;
    if UNWIND && serial != 0 && is_prepared {
        walk::run(scratch, tables, process);
        if !tables.still_holds(scratch.sample.token, process, serial) {
            // The agent changed the mappings under the walk.
            scratch.miss.cursor = Cursor::at_leaf(&scratch.miss.registers);
            scratch.sample.user_words = scratch.sample.listed_words;
            scratch.sample.ending = ending::UNKNOWN_CODE;
        }
        if !matches!(scratch.sample.ending, ending::ROOT | ending::UNKNOWN_RULE) {
            patience = patience.min(patience::LONG);
        }
        // A process that was first sampled in the dynamic loader has yet to show its runtime.
        if scratch.sample.ending == ending::UNKNOWN_CODE {
            patience = patience.min(patience::for_runtime(scratch.age));
        }
        if !scratch.sample.is_miss() {
            return Some(patience);
        }
    }
    if copy::send_stack(scratch) <= SMALL_COPY && is_familiar(scratch, tables) {
        patience = patience.max(patience::for_familiar());
    }
    // The agent walks such a copy with the live heap, whose objects move and whose addresses are reused.
    let needs_heap = scratch.sample.runtime != 0 && !scratch.runtime.has_list();
    Some(if scratch.miss.capped != 0 || needs_heap { patience::SHORT } else { patience })
}

/// Whether the sample is of a new process, and loses nothing if that ends before the agent wakes.
#[inline(always)]
fn is_familiar(Scratch { miss, sample, .. }: &Scratch, tables: &Tables) -> bool {
    let has_environment = miss.environment[1] != 0;
    has_environment
        && sample.runtime == 0
        && tables.familiar(miss.executable).get() == miss.executable
}

/// Returns false if the process has a runtime whose setup the tables have lost.
#[inline(always)]
fn choose_runtime(task: Task, scratch: &mut Scratch, tables: &Tables, process: &Process) -> bool {
    scratch.runtime.clear();
    scratch.miss.executable = 0;
    let mut id = process.runtime.get();
    if scratch.sample.serial == 0 {
        let executable = task.executable().unwrap_or(0);
        scratch.miss.executable = executable;
        id = tables.runtime_of_executable(executable).get(executable).unwrap_or(0);
    }
    let is_prepared = id <= RUNTIME_PENDING || tables.copy_runtime(id, &mut scratch.runtime);
    scratch.sample.runtime = if is_prepared { id } else { 0 };
    is_prepared
}

#[inline(always)]
fn add_kernel_stack<const TYPE: u32>(event: &impl EbpfContext, scratch: &mut Scratch) {
    let room = (MAX_KERNEL_FRAMES as u32 - 1) * 8;
    // SAFETY: the frames have that much room.
    let size =
        unsafe { bpf_get_stack(event.as_ptr(), scratch.frames.as_mut_ptr().cast(), room, 0) };
    if size > 0 {
        scratch.sample.kernel_frames = size as u32 / 8;
    } else if TYPE == CPU {
        scratch.frames[0] = scratch.miss.registers.0[Registers::PC];
        scratch.sample.kernel_frames = 1;
    }
}

#[inline(always)]
fn send(scratch: &mut Scratch, mut patience: u64) -> Option<()> {
    if ring_used() > ring_size() / 4 {
        patience = patience::SHORT;
    }
    let mut flags = BPF_RB_NO_WAKEUP;
    if patience != patience::ENDLESS
        && scratch.sample.time.saturating_sub(STATE.last_wake.get()) > patience
    {
        STATE.last_wake.set(scratch.sample.time);
        flags = BPF_RB_FORCE_WAKEUP;
    }

    scratch.sample.cost = now().wrapping_sub(scratch.sample.time);
    let frames = u64::from(scratch.sample.kernel_frames) + u64::from(scratch.sample.user_words);
    let frames = core::hint::black_box(frames).min((MAX_KERNEL_FRAMES + MAX_USER_WORDS) as u64);
    let end = offset_of!(Scratch, frames) as u64 + frames * 8;
    let start = match &scratch.sample {
        sample if sample.has_context != 0 => offset_of!(Scratch, context),
        sample if sample.is_miss() => offset_of!(Scratch, miss),
        _ => offset_of!(Scratch, sample),
    };
    let ring = (&raw const SAMPLES).cast_mut().cast();
    let record = (&raw mut *scratch).wrapping_byte_add(start).cast();
    // SAFETY: the parts of the record lie one behind the other in the scratch space.
    let status = unsafe { bpf_ringbuf_output(ring, record, end - start as u64, flags.into()) };
    if status == 0 { Some(()) } else { count_lost(scratch.key) }
}

#[inline(always)]
pub fn count_lost(scratch_key: u32) -> Option<()> {
    // SAFETY: as for the scratch record.
    unsafe { *LOST.get_ptr_mut(scratch_key)? += 1 };
    None
}
