//! Decides which mappings and rules the kernel holds. Evicting any of them only costs a miss.

use super::Row;
use foldhash::HashMap;
use memmap2::{MmapOptions, MmapRaw};
use profiler_common::context::Whereabouts;
use profiler_common::rule::Rule;
use profiler_common::runtime::Setup;
use profiler_common::tables::{
    CHUNK_ROWS, Chunk, CodeKey, DISTINCT_RULES, PROCESS_WAYS, Process, RUNTIME_WAYS,
    STRETCH_BUCKETS, STRETCH_SIZE, STRETCH_WAYS, Tables,
};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

/// So many stretches count as neighbours after a long run of misses in a file, while the tables have much
/// room, and after a short one. Around rare or late misses, little will run.
const FAR: u64 = 64;
const NEAR: u64 = 8;
const LONG_RUN: u32 = 8;
const SHORT_RUN: u32 = 3;
/// The samples of a run are less than this apart.
const PAUSE: u64 = crate::clock::SECOND;

/// The memory of the kernel's two table maps.
pub struct SharedTables {
    tables: MmapRaw,
    chunks: MmapRaw,
}

impl SharedTables {
    pub fn map(tables: BorrowedFd, chunks: BorrowedFd, chunk_count: u32) -> io::Result<Self> {
        Self::with(chunk_count, |index, options| {
            options.map_raw([tables, chunks][index].as_raw_fd())
        })
    }

    /// Tables that no kernel reads.
    pub fn private(chunk_count: u32) -> io::Result<Self> {
        Self::with(chunk_count, |_, options| options.map_anon().map(Into::into))
    }

    fn with(
        chunk_count: u32,
        map: impl Fn(usize, &MmapOptions) -> io::Result<MmapRaw>,
    ) -> io::Result<Self> {
        Ok(Self {
            tables: map(0, MmapOptions::new().len(size_of::<Tables>()))?,
            chunks: map(1, MmapOptions::new().len(size_of::<Chunk>() * chunk_count as usize))?,
        })
    }

    fn tables(&self) -> &Tables {
        // SAFETY: the mapping is aligned and that large, any bytes are valid, and all changes go
        // through `Shared`.
        unsafe { &*self.tables.as_ptr().cast() }
    }

    fn chunks(&self) -> &[Chunk] {
        let count = self.chunks.len() / size_of::<Chunk>();
        // SAFETY: as in `tables`.
        unsafe { std::slice::from_raw_parts(self.chunks.as_ptr().cast(), count) }
    }
}

pub struct KernelTables {
    shared: SharedTables,
    rule_indexes: HashMap<Rule, u16>,
    /// The chunk being filled. Chunks are reused in turn.
    chunk: usize,
    rows_used: usize,
    /// How many stretches have been loaded.
    loaded: usize,
    /// Whether new rules take the place of others.
    is_full: bool,
    next_serial: u32,
    /// By file, how many samples in a run have lacked a rule, and the time of the last.
    misses: HashMap<u32, (u32, u64)>,
}

impl KernelTables {
    pub fn new(shared: SharedTables) -> Self {
        Self {
            shared,
            rule_indexes: HashMap::default(),
            chunk: 0,
            rows_used: 0,
            loaded: 0,
            is_full: false,
            next_serial: 1,
            misses: HashMap::default(),
        }
    }

    pub fn rule(&self, key: CodeKey) -> Option<Rule> {
        self.shared.tables().rule(key, |index| self.shared.chunks().get(index as usize))
    }

    /// The stretch of a key that has no rule and, if code near it has run too, its neighbours in `code`: a
    /// miss costs much more than the rules of one more stretch, until they push out others.
    pub fn worth_loading(&mut self, key: CodeKey, code: Range<u64>, time: u64) -> Vec<CodeKey> {
        let (run, last) = self.misses.entry(key.file()).or_default();
        if time > *last {
            (*run, *last) = (if time - *last < PAUSE { run.saturating_add(1) } else { 1 }, time);
        }
        let has_room = self.chunk < self.shared.chunks().len() * 3 / 4
            && self.loaded < STRETCH_BUCKETS * STRETCH_WAYS / 2;
        let size = match *run {
            LONG_RUN.. if has_room => FAR * STRETCH_SIZE,
            SHORT_RUN.. => NEAR * STRETCH_SIZE,
            _ => STRETCH_SIZE,
        };
        let first = key.0 & !(size - 1);
        let around = (first..first + size).step_by(STRETCH_SIZE as usize).map(CodeKey);
        let around = around.filter(|s| s.0 < code.end && code.start < s.0 + STRETCH_SIZE);
        let (held, mut wanted): (Vec<_>, Vec<_>) = around.partition(|s| self.holds(*s));
        if held.is_empty() || self.is_full {
            wanted.clear();
        }
        wanted.retain(|stretch| *stretch != key.stretch());
        wanted.insert(0, key.stretch());
        wanted
    }

    pub fn sweep(&mut self, now: u64) {
        self.misses.retain(|_, (_, last)| now < *last + PAUSE);
    }

    fn holds(&self, stretch: CodeKey) -> bool {
        self.shared
            .tables()
            .stretch_bucket(stretch)
            .iter()
            .any(|entry| entry.key.get() == stretch.0)
    }

    /// Loads the rows of a stretch. They come from a reader, and are not trusted.
    pub fn load(&mut self, stretch: CodeKey, rows: &[Row]) {
        let usable = rows.first().is_some_and(|row| row.offset == 0) && rows.len() <= CHUNK_ROWS;
        let rows = if usable { rows } else { &[Row::UNKNOWN] };
        let rules = self.rule_indexes(rows);
        self.loaded += 1;
        if self.rows_used + rows.len() > CHUNK_ROWS {
            (self.chunk, self.rows_used) = ((self.chunk + 1) % self.shared.chunks().len(), 0);
            self.is_full |= self.chunk == 0;
            self.evict(|chunk| chunk == self.chunk);
        }
        let places = &self.shared.chunks()[self.chunk].0[self.rows_used..];
        for ((place, row), rule) in places.iter().zip(rows).zip(rules) {
            place.set(u32::from(row.offset) << 16 | u32::from(rule));
        }

        let bucket = self.shared.tables().stretch_bucket(stretch);
        let free = bucket.iter().find(|entry| entry.key.get() == 0);
        let entry = free.unwrap_or_else(|| &bucket[fastrand::usize(..STRETCH_WAYS)]);
        entry.key.set(0);
        entry.chunk.set(self.chunk as u32);
        entry.first_row.set(self.rows_used as u16);
        entry.rows.set(rows.len() as u16);
        entry.key.set(stretch.0);
        self.rows_used += rows.len();
    }

    fn rule_indexes(&mut self, rows: &[Row]) -> Vec<u16> {
        let mut indexes: Vec<_> = rows.iter().map_while(|row| self.index(Rule(row.rule))).collect();
        if indexes.len() < rows.len() {
            self.evict(|_| true);
            self.rule_indexes.clear();
            let unknown = self.index(Rule::UNKNOWN).unwrap_or_default();
            indexes =
                rows.iter().map(|row| self.index(Rule(row.rule)).unwrap_or(unknown)).collect();
        }
        indexes
    }

    fn index(&mut self, rule: Rule) -> Option<u16> {
        let next = self.rule_indexes.len();
        if next == DISTINCT_RULES {
            return self.rule_indexes.get(&rule).copied();
        }
        Some(*self.rule_indexes.entry(rule).or_insert_with(|| {
            self.shared.tables().rules[next].set(rule.0);
            next as u16
        }))
    }

    fn evict(&self, from_chunk: impl Fn(usize) -> bool) {
        let stretches = self.shared.tables().stretches.as_flattened().iter();
        stretches.filter(|entry| from_chunk(entry.chunk.get() as usize)).for_each(|e| e.key.set(0));
    }

    /// All mappings that the kernel gets from now on have this serial or a later one.
    pub fn next_serial(&self) -> u32 {
        self.next_serial
    }

    /// Makes a process known to the kernel, in the place of the oldest if need be.
    pub fn announce(&mut self, token: u64) -> &Process {
        let tables = self.shared.tables();
        if let Some((process, _)) = tables.process(token) {
            return process;
        }
        let bucket = Tables::process_bucket(token);
        let processes = &tables.processes[bucket * PROCESS_WAYS..];
        let way = (0..PROCESS_WAYS).min_by_key(|way| processes[*way].serial.get()).unwrap_or(0);
        tables.tokens[bucket][way].set(0);
        processes[way].serial.set(0);
        processes[way].count.set(0);
        processes[way].excluded_in.set(0);
        processes[way].runtime.set(0);
        processes[way].context.set(tables.whereabouts(token));
        processes[way].serial.set(self.next_serial);
        tables.tokens[bucket][way].set(token);
        self.next_serial = self.next_serial.wrapping_add(1).max(1);
        &processes[way]
    }

    /// Returns false if the process has no room for another mapping.
    pub fn publish(&mut self, token: u64, addresses: &Range<u64>, first: CodeKey) -> bool {
        let process = self.announce(token);
        if process.key(addresses.start).and(process.key(addresses.end - 1)).is_some() {
            return true;
        }
        let count = process.count.get();
        let Some(mapping) = process.mappings.get(count as usize) else { return false };
        mapping.set(addresses.start, addresses.end, first);
        process.count.set(count + 1);
        true
    }

    pub fn hold_runtime(&mut self, id: u64, setup: &Setup) {
        let bucket = self.shared.tables().runtime_bucket(id);
        let holding = |id| bucket.ids.iter().position(|held| held.get() == id);
        if holding(id).is_none() {
            let way = holding(0).unwrap_or_else(|| fastrand::usize(..RUNTIME_WAYS));
            bucket.ids[way].set(0);
            let words: &[u64] = bytemuck::cast_slice(std::slice::from_ref(setup));
            bucket.setups[way].iter().zip(words).for_each(|(held, word)| held.set(*word));
            bucket.ids[way].set(id);
        }
    }

    pub fn set_runtime_of_executable(&mut self, key: u64, id: u64) {
        self.shared.tables().runtime_of_executable(key).set(key, id);
    }

    pub fn set_familiar(&mut self, executable: u64, is_familiar: bool) {
        let place = self.shared.tables().familiar(executable);
        if is_familiar || place.get() == executable {
            place.set(executable * u64::from(is_familiar));
        }
    }

    pub fn set_whereabouts(&mut self, token: u64, whereabouts: Whereabouts) {
        self.shared.tables().set_whereabouts(token, bytemuck::must_cast(whereabouts));
    }

    pub fn exclude_process(&mut self, token: u64, cgroup: u64) {
        self.announce(token).excluded_in.set(cgroup);
    }

    pub fn readmit_processes(&mut self) {
        let processes = self.shared.tables().processes.iter();
        processes.for_each(|process| process.excluded_in.set(0));
    }

    pub fn set_cgroup(&mut self, key: u64, is_excluded: bool) {
        let bucket = self.shared.tables().cgroup_bucket(key);
        let holding = |key| bucket.iter().find(|entry| entry.get() & !1 == key);
        let entry = holding(key).or_else(|| holding(0));
        let entry = entry.unwrap_or_else(|| &bucket[fastrand::usize(..bucket.len())]);
        entry.set(key | u64::from(is_excluded));
    }

    pub fn withdraw_cgroup(&mut self, key: u64) {
        let bucket = self.shared.tables().cgroup_bucket(key).iter();
        bucket.filter(|entry| entry.get() & !1 == key).for_each(|entry| entry.set(0));
    }

    pub fn withdraw(&mut self, token: u64) {
        let tables = self.shared.tables();
        let bucket = Tables::process_bucket(token);
        if let Some(way) = tables.tokens[bucket].iter().position(|held| held.get() == token) {
            tables.tokens[bucket][way].set(0);
            tables.processes[bucket * PROCESS_WAYS + way].serial.set(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_loaded_near_code_that_has_run_and_only_within_the_code() {
        let mut tables = KernelTables::new(SharedTables::private(8).unwrap());
        let key = |stretch: u64| CodeKey(CodeKey::new(10, 0).0 + stretch * STRETCH_SIZE);
        let code = key(2).0 + 9..key(6).0 + 9;
        for time in 1..=SHORT_RUN.into() {
            assert_eq!(tables.worth_loading(CodeKey(key(3).0 + 1), code.clone(), time), [key(3)]);
        }
        tables.load(key(3), &[]);
        assert_eq!(tables.worth_loading(key(5), code, 9), [5, 2, 4, 6].map(key));
    }

    #[test]
    fn a_file_is_read_further_ahead_the_longer_samples_keep_missing() {
        let mut tables = KernelTables::new(SharedTables::private(8).unwrap());
        let first = CodeKey::new(10, 0);
        tables.load(first, &[]);
        let mut count = |time| {
            tables.worth_loading(CodeKey(first.0 + STRETCH_SIZE), 0..u64::MAX, time).len() as u64
        };
        // The frames of one sample count once, and the first stretch is there already.
        assert_eq!([1, 1, 1, 2, 3].map(&mut count), [1, 1, 1, 1, NEAR - 1]);
        assert_eq!([4, 5, 6, 7].map(&mut count), [NEAR - 1; 4]);
        assert_eq!([8, 2 * PAUSE].map(&mut count), [FAR - 1, 1]);
    }

    #[test]
    fn a_rule_is_right_or_missing_whatever_is_evicted() {
        let mut tables = KernelTables::new(SharedTables::private(2).unwrap());
        let mut random = fastrand::Rng::with_seed(5);
        let mut loaded: Vec<(CodeKey, Vec<Row>)> = Vec::new();
        let (mut hits, mut misses) = (0, 0);
        for file in 10..400 {
            let step = random.usize(1..400);
            let offsets = (0..STRETCH_SIZE as u16).step_by(step);
            let rows: Vec<_> =
                offsets.map(|offset| Row { offset, rule: random.u64(..8300) }).collect();
            let stretch = CodeKey::new(file, random.u32(..)).stretch();
            tables.load(stretch, &rows);
            assert_eq!(tables.rule(stretch), Some(Rule(rows[0].rule).at(0)));
            loaded.push((stretch, rows));
            for _ in 0..100 {
                let (stretch, rows) = &loaded[random.usize(..loaded.len())];
                let offset = random.u16(..STRETCH_SIZE as u16);
                let expected = rows.iter().rfind(|row| row.offset <= offset).unwrap();
                let expected = Rule(expected.rule).at((offset - expected.offset).into()).0;
                match tables.rule(CodeKey(stretch.0 + u64::from(offset))) {
                    Some(rule) => (hits, _) = (hits + 1, assert_eq!(rule.0, expected)),
                    None => misses += 1,
                }
            }
        }
        assert!(hits > 1000 && misses > 1000, "{hits} hits, {misses} misses");
    }
}
