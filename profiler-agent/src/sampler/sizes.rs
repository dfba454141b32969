//! How large the kernel's rings and tables are made for a host.

use crate::limits::MIB;
use crate::profile::SampleType;
use profiler_common::tables::{Chunk, NearRules, Tables};
use profiler_common::wait::{Bucket, PLACES, THREAD_BUCKETS};

/// What a sample takes of the ring on average: 40 frames, and one copy of 32 KiB in 50 samples.
const BYTES_A_SAMPLE: usize = 1100;
/// The record that a CPU is building.
const BYTES_A_CPU: usize = 31 << 10;

/// Three for each process.
const COUNTERS: u32 = 1 << 13;
/// With what the kernel adds to an entry of a hash map.
const BYTES_A_COUNTER: usize = 96;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub cpus: usize,
    pub ring: u32,
    /// For each CPU.
    pub side_band: usize,
    pub chunks: u32,
    /// The entries of maps that only some sample types need.
    pub scratches: u32,
    pub waits: u32,
    pub places: u32,
    pub counters: u32,
}

impl Sizes {
    pub fn new(cpus: usize, frequency: u32) -> Self {
        // Room for half a second of samples, and at least for a few copies of deep stacks.
        let ring = (cpus * frequency as usize * BYTES_A_SAMPLE / 2).next_power_of_two();
        Self {
            cpus,
            ring: ring.clamp(2 * MIB, 16 * MIB) as u32,
            side_band: if cpus <= 32 { 256 << 10 } else { 64 << 10 },
            chunks: (24 + 4 * cpus).min(128) as u32,
            scratches: 1,
            waits: 1,
            places: 1,
            counters: 1,
        }
    }

    pub fn with(mut self, sample_type: SampleType) -> Self {
        match sample_type {
            SampleType::OffCpu => (self.waits, self.places) = (THREAD_BUCKETS, PLACES),
            SampleType::Memory => self.counters = COUNTERS,
            SampleType::Cpu | SampleType::Snapshot => return self,
        }
        Self { scratches: self.scratches.max(sample_type as u32 + 1), ..self }
    }

    pub fn bytes(&self) -> usize {
        self.ring as usize
            + self.cpus * (self.side_band + rustix::param::page_size())
            + self.cpus * self.scratches as usize * BYTES_A_CPU
            + self.cpus * size_of::<NearRules>()
            + self.waits as usize * size_of::<Bucket>()
            + self.counters as usize * BYTES_A_COUNTER
            + self.places as usize * 8
            + size_of::<Tables>()
            + self.chunks as usize * size_of::<Chunk>()
    }
}
