//! The tables of mappings and rules, in memory that the kernel and the agent share.
//!
//! The agent writes them without a lock while the kernel reads on other CPUs. So each entry has a
//! key that the writer clears first and sets last, and a reader checks it again when it is done.

use crate::arch::{KEEPS_ORDER, order_accesses};
use crate::rule::Rule;
use crate::runtime::Setup;
use core::cell::UnsafeCell;

/// Rules are loaded for this many bytes of a file at a time.
pub const STRETCH_SIZE: u64 = 1 << 14;
/// A chunk holds the rows of the densest possible stretch.
pub const CHUNK_ROWS: usize = STRETCH_SIZE as usize;
pub const DISTINCT_RULES: usize = 1 << 13;
pub const STRETCH_BUCKETS: usize = 1 << 11;
pub const STRETCH_WAYS: usize = 4;
pub const PROCESS_BUCKETS: usize = 1 << 7;
pub const PROCESS_WAYS: usize = 8;
pub const PROCESS_MAPPINGS: usize = 30;
pub const CGROUP_WAYS: usize = 8;
pub const RUNTIME_WAYS: usize = 8;
/// In the place of a setup's ID, for a runtime that is still starting.
pub const RUNTIME_PENDING: u64 = 1;
const RUNTIME_BUCKETS: usize = 1 << 5;
const CONTEXTS: usize = 1 << 8;
const EXECUTABLES: usize = 1 << 8;
const CGROUP_BUCKETS: usize = 1 << 8;
const CACHE_ENTRIES: usize = 1 << 14;

/// A word that another CPU may be reading or writing.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: it only ever holds a word, which is read and written whole.
unsafe impl<T: Copy> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the word is aligned and plain data, so a concurrent write cannot tear it.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // Nothing depends on the order of what the kernel writes.
        #[cfg(not(target_arch = "bpf"))]
        order_accesses();
        // SAFETY: as in `get`.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// A byte of code: the number that the agent gave its file, and its offset there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeKey(pub u64);

impl CodeKey {
    /// The file number of generated code.
    pub const GENERATED: u32 = 1;
    /// The file number of all files that cannot be read.
    pub const UNREADABLE: u32 = 2;

    pub fn new(file: u32, offset: u32) -> Self {
        Self(u64::from(file) << 32 | u64::from(offset))
    }

    #[inline(always)]
    pub fn file(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The key of the first byte of its stretch.
    #[inline(always)]
    pub fn stretch(self) -> Self {
        Self(self.0 & !(STRETCH_SIZE - 1))
    }
}

/// Up to 4 GiB of executable pages.
#[repr(C)]
pub struct Mapping {
    /// The first page's number, above 20 bits of page count.
    pages: Shared<u64>,
    address_to_key: Shared<u64>,
}

impl Mapping {
    const COUNT_BITS: u64 = 20;
    const MAX_COUNT: u64 = (1 << Self::COUNT_BITS) - 1;

    pub fn set(&self, start: u64, end: u64, first: CodeKey) {
        let count = ((end - start) >> 12).min(Self::MAX_COUNT);
        self.pages.set((start >> 12) << Self::COUNT_BITS | count);
        self.address_to_key.set(first.0.wrapping_sub(start));
    }

    #[inline(always)]
    fn contains(&self, address: u64) -> bool {
        let pages = self.pages.get();
        (address >> 12).wrapping_sub(pages >> Self::COUNT_BITS) < pages & Self::MAX_COUNT
    }
}

/// The mappings of one process that samples have touched. They are only ever added to: any other
/// change takes a new serial.
#[repr(C)]
pub struct Process {
    pub serial: Shared<u32>,
    pub count: Shared<u32>,
    /// The key of the cgroup in which it is not profiled, or 0.
    pub excluded_in: Shared<u64>,
    /// The ID of its runtime's setup, or 0.
    pub runtime: Shared<u64>,
    /// The bytes of a [`crate::context::Whereabouts`].
    pub context: Shared<u64>,
    pub mappings: [Mapping; PROCESS_MAPPINGS],
}

impl Process {
    #[inline(always)]
    pub fn key(&self, address: u64) -> Option<CodeKey> {
        let count = self.count.get() as usize;
        order_accesses();
        // `find` would yield a pointer that may be null, which the verifier cannot follow.
        for mapping in self.mappings.iter().take(count) {
            if mapping.contains(address) {
                return Some(CodeKey(address.wrapping_add(mapping.address_to_key.get())));
            }
        }
        None
    }
}

/// Where the rows of a stretch are.
#[repr(C)]
pub struct Stretch {
    pub key: Shared<u64>,
    pub chunk: Shared<u32>,
    pub first_row: Shared<u16>,
    pub rows: Shared<u16>,
}

/// A row is an offset in its stretch above a 16-bit index into [`Tables::rules`]. The rows of a
/// stretch ascend from offset 0.
#[repr(C)]
pub struct Chunk(pub [Shared<u32>; CHUNK_ROWS]);

/// Any CPU may write an entry at any time: halves of two writes do not add up to a key.
#[repr(C)]
pub struct CacheEntry {
    key_xor_value: Shared<u64>,
    value: Shared<u64>,
}

impl CacheEntry {
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u64> {
        let value = self.value.get();
        (self.key_xor_value.get() ^ value == key).then_some(value)
    }

    #[inline(always)]
    pub fn set(&self, key: u64, value: u64) {
        self.value.set(value);
        self.key_xor_value.set(key ^ value);
    }
}

/// The rules that one CPU has used last. They take one page.
pub type NearRules = [CacheEntry; 256];

/// The setups of runtimes, by a hash of their content.
#[repr(C)]
pub struct RuntimeBucket {
    pub ids: [Shared<u64>; RUNTIME_WAYS],
    pub setups: [[Shared<u64>; size_of::<Setup>() / 8]; RUNTIME_WAYS],
}

/// Valid, and empty, when all zero.
#[repr(C)]
pub struct Tables {
    pub tokens: [[Shared<u64>; PROCESS_WAYS]; PROCESS_BUCKETS],
    pub processes: [Process; PROCESS_BUCKETS * PROCESS_WAYS],
    pub stretches: [[Stretch; STRETCH_WAYS]; STRETCH_BUCKETS],
    pub rules: [Shared<u64>; DISTINCT_RULES],
    /// Keys, plus 1 for those that are not profiled.
    cgroups: [[Shared<u64>; CGROUP_WAYS]; CGROUP_BUCKETS],
    cache: [CacheEntry; CACHE_ENTRIES],
    runtimes: [RuntimeBucket; RUNTIME_BUCKETS],
    executables: [CacheEntry; EXECUTABLES],
    familiar: [Shared<u64>; EXECUTABLES],
    /// By token. They hold while a process is out of the table.
    contexts: [CacheEntry; CONTEXTS],
}

impl Tables {
    #[inline(always)]
    pub fn process_bucket(token: u64) -> usize {
        spread(token, PROCESS_BUCKETS)
    }

    #[inline(always)]
    pub fn stretch_bucket(&self, key: CodeKey) -> &[Stretch; STRETCH_WAYS] {
        &self.stretches[spread(key.stretch().0, STRETCH_BUCKETS)]
    }

    #[inline(always)]
    pub fn cgroup_bucket(&self, key: u64) -> &[Shared<u64>; CGROUP_WAYS] {
        &self.cgroups[spread(key, CGROUP_BUCKETS)]
    }

    #[inline(always)]
    pub fn runtime_bucket(&self, id: u64) -> &RuntimeBucket {
        &self.runtimes[spread(id, RUNTIME_BUCKETS)]
    }

    /// Holds the ID of the setup that is likely to suit a new process of an executable.
    #[inline(always)]
    pub fn runtime_of_executable(&self, key: u64) -> &CacheEntry {
        &self.executables[spread(key, EXECUTABLES)]
    }

    /// Holds an executable's key while the agent need not hear of its new processes at once.
    #[inline(always)]
    pub fn familiar(&self, key: u64) -> &Shared<u64> {
        &self.familiar[spread(key, EXECUTABLES)]
    }

    /// As in [`Process::context`].
    #[inline(always)]
    pub fn whereabouts(&self, token: u64) -> u64 {
        self.contexts[spread(token, CONTEXTS)].get(token).unwrap_or(0)
    }

    pub fn set_whereabouts(&self, token: u64, whereabouts: u64) {
        self.contexts[spread(token, CONTEXTS)].set(token, whereabouts);
        self.process(token).inspect(|(process, _)| process.context.set(whereabouts));
    }

    /// Returns false, and clears the setup, if the tables lack it.
    #[inline(always)]
    pub fn copy_runtime(&self, id: u64, into: &mut Setup) -> bool {
        let bucket = self.runtime_bucket(id);
        let way = bucket.ids.iter().position(|held| held.get() == id).unwrap_or(0);
        let way = bounded(way, RUNTIME_WAYS);
        order_accesses();
        let words: &mut [u64; size_of::<Setup>() / 8] = bytemuck::must_cast_mut(into);
        words.iter_mut().zip(&bucket.setups[way]).for_each(|(word, held)| *word = held.get());
        order_accesses();
        let holds = bucket.ids[way].get() == id;
        if !holds {
            into.clear();
        }
        holds
    }

    /// `None` if the agent has yet to learn of the cgroup.
    #[inline(always)]
    pub fn excludes_cgroup(&self, key: u64) -> Option<bool> {
        let mut differences = self.cgroup_bucket(key).iter().map(|entry| entry.get() ^ key);
        differences.find(|difference| *difference <= 1).map(|difference| difference == 1)
    }

    /// The process with this token, and the serial of its mappings.
    #[inline(always)]
    pub fn process(&self, token: u64) -> Option<(&Process, u32)> {
        let bucket = Self::process_bucket(token);
        let way = self.tokens[bucket].iter().position(|held| held.get() == token)?;
        let way = bounded(way, PROCESS_WAYS);
        let process = &self.processes[bucket * PROCESS_WAYS + way];
        let serial = process.serial.get();
        (serial != 0 && self.tokens[bucket][way].get() == token).then_some((process, serial))
    }

    /// Whether a walk that is over had the right mappings all along.
    #[inline(always)]
    pub fn still_holds(&self, token: u64, process: &Process, serial: u32) -> bool {
        order_accesses();
        // Where reads can overtake each other, the serial may have been that of a newer process.
        process.serial.get() == serial
            && (KEEPS_ORDER
                || self.tokens[Self::process_bucket(token)].iter().any(|t| t.get() == token))
    }

    /// The rule for a byte of code, if its stretch is loaded.
    #[inline(always)]
    pub fn rule<'a>(
        &self,
        key: CodeKey,
        chunk: impl FnOnce(u32) -> Option<&'a Chunk>,
    ) -> Option<Rule> {
        match key.file() {
            CodeKey::GENERATED => return Some(Rule::FRAME_POINTER),
            CodeKey::UNREADABLE => return Some(Rule::UNKNOWN),
            _ => {}
        }
        let cached = &self.cache[spread(key.0, CACHE_ENTRIES)];
        if let Some(rule) = cached.get(key.0) {
            return Some(Rule(rule));
        }

        let wanted = key.stretch().0;
        let stretch =
            self.stretch_bucket(key).iter().find(|stretch| stretch.key.get() == wanted)?;
        order_accesses();
        let offset = key.0 & (STRETCH_SIZE - 1);
        let row = search(chunk(stretch.chunk.get())?, stretch, offset);
        let rule = self.rules[bounded(row as usize, DISTINCT_RULES)].get();
        order_accesses();
        if stretch.key.get() != wanted {
            return None;
        }
        let Rule(rule) = Rule(rule).at(offset.wrapping_sub((row >> 16).into()));
        cached.set(key.0, rule);
        Some(Rule(rule))
    }
}

/// The last row at or before an offset. It does not branch on the rows, so the verifier has only
/// one path to check.
#[inline(always)]
fn search(chunk: &Chunk, stretch: &Stretch, offset: u64) -> u32 {
    let row = |index: usize| chunk.0[bounded(index, CHUNK_ROWS)].get();
    let mut first = usize::from(stretch.first_row.get());
    let mut count = usize::from(stretch.rows.get());
    for _ in 0..CHUNK_ROWS.ilog2() {
        let half = count / 2;
        let beyond = offset.wrapping_sub((row(first + half) >> 16).into()) as i64 >> 63;
        first += half & !core::hint::black_box(beyond) as usize;
        count -= half;
    }
    row(first)
}

/// An index below `size`, a power of two, by Fibonacci hashing.
#[inline(always)]
pub fn spread(key: u64, size: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - size.ilog2())) as usize
}

/// Masks an index where the verifier can see it. `size` is a power of two.
#[inline(always)]
pub fn bounded(index: usize, size: usize) -> usize {
    core::hint::black_box(index) & (size - 1)
}
