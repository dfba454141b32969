//! The program's maps and globals. The agent sets the sizes that depend on the host.

use crate::growth::Counter;
use crate::off_cpu::{Place, Stop};
use crate::scheduler::Clocks;
use crate::thread::Blocks;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_AVAIL_DATA};
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, LruHashMap, PerCpuArray, RingBuf};
use profiler_common::context::Context;
use profiler_common::record::{Miss, Sample};
use profiler_common::runtime::{ListCursor, Setup};
use profiler_common::settings::{MAX_CGROUPS, Orders, SYMBOL_SIZE, Settings};
use profiler_common::tables::{Chunk, NearRules, Process, Shared, Tables};
use profiler_common::wait::Bucket;
use profiler_common::{MAX_KERNEL_FRAMES, MAX_USER_WORDS};

#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(1 << 21, 0);
#[map]
pub static TABLES: Array<Tables> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static CHUNKS: Array<Chunk> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// In front of the cache in `TABLES`, where each rule of a stack is on another page, and so misses the TLB.
#[map]
pub static NEAR_RULES: PerCpuArray<NearRules> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static CHOSEN_PIDS: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);
#[map]
pub static CHOSEN_CGROUPS: CgroupArray = CgroupArray::with_max_entries(MAX_CGROUPS, 0);
/// Samples that found the ring full, under the keys of `SCRATCH`.
#[map]
pub static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static SYMBOL: Array<[u8; SYMBOL_SIZE]> = Array::with_max_entries(1, 0);
#[map]
pub static ORDERS: Array<Orders> = Array::with_max_entries(1, 0);
#[map]
pub static WAITS: Array<Bucket> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static PLACES: Array<Place> = Array::with_max_entries(1, 0);
/// By their addresses.
#[map]
pub static COUNTERS: LruHashMap<u64, Counter> = LruHashMap::with_max_entries(1, 0);
/// One for each program that takes samples.
#[map]
pub static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// The record being built. It is sent from `context`, `miss` or `sample` on.
#[repr(C)]
pub struct Scratch {
    /// Its own key in `SCRATCH`.
    pub key: u32,
    /// Of the process, in nanoseconds.
    pub age: u64,
    /// When the samples that the program has taken on this CPU will have been paid off.
    pub paid_at: u64,
    pub stop: Stop,
    pub clocks: Clocks,
    /// The address of this CPU's, once it has been seen.
    pub idle_task: u64,
    pub dice: u64,
    pub list: ListCursor,
    pub blocks: Blocks,
    pub runtime: Setup,
    pub context: Context,
    pub miss: Miss,
    pub sample: Sample,
    pub frames: [u64; MAX_KERNEL_FRAMES + MAX_USER_WORDS],
}

#[inline(always)]
pub fn scratch<'a>(key: u32) -> Option<&'a mut Scratch> {
    // SAFETY: the value belongs to one program on this CPU, and the kernel does not nest a program in
    // itself. A caller leaves it alone while a function that it calls has it.
    unsafe { SCRATCH.get_ptr_mut(key)?.as_mut() }
}

/// Calls a global function that finds the scratch space by its key, as old kernels pass no pointer to one.
#[inline(always)]
pub fn lend<T>(scratch: &mut Scratch, call: impl FnOnce(u32) -> T) -> T {
    // The compiler must not keep any of it in registers meanwhile.
    let result = call(core::hint::black_box(&mut *scratch).key);
    core::hint::black_box(scratch);
    result
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// What a walk needs at each frame.
pub struct Walk<'a> {
    pub scratch: &'a mut Scratch,
    pub tables: &'a Tables,
    pub process: &'a Process,
}

pub struct State {
    pub agent_task: Shared<u64>,
    pub namespace: Shared<u64>,
    pub namespace_level: Shared<u32>,
    /// Where a kernel stack holds the registers of user space, near its top.
    pub registers_in_stack: Shared<u32>,
    pub last_wake: Shared<u64>,
}

// SAFETY: zero is a valid value of each word.
pub static STATE: State = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: the settings are plain numbers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a setting in a way that the compiler cannot fold, but the verifier can.
macro_rules! setting {
    ($($field:ident).+) => {
        // SAFETY: a field of a static is valid and aligned.
        unsafe { (&raw const $crate::maps::SETTINGS.$($field).+).read_volatile() }
    };
}
pub(crate) use setting;

#[inline(always)]
pub fn ring_size() -> u64 {
    setting!(ring_size).into()
}

#[inline(always)]
pub fn ring_used() -> u64 {
    SAMPLES.query(BPF_RB_AVAIL_DATA.into())
}
