//! How large the kernel's rings and tables are made for a host.

use crate::limits::MIB;
use profiler_common::tables::{Chunk, Tables};

/// What a sample takes of the ring on average: 40 frames, and one copy of 32 KiB in 50 samples.
const BYTES_A_SAMPLE: usize = 1100;
/// The record that a CPU is building.
const BYTES_A_CPU: usize = 30 << 10;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub cpus: usize,
    pub ring: u32,
    /// For each CPU.
    pub side_band: usize,
    pub chunks: u32,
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
        }
    }

    pub fn bytes(&self) -> usize {
        self.ring as usize
            + self.cpus * (self.side_band + rustix::param::page_size() + BYTES_A_CPU)
            + size_of::<Tables>()
            + self.chunks as usize * size_of::<Chunk>()
    }
}
