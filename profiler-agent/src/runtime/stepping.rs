//! Steps through a runtime's frames in a stack copy, with the memory of its process as it is now.

use super::Memory;
use crate::clock;
use crate::unwind::StackCopy;
use bytemuck::Pod;
use profiler_common::MAX_USER_FRAMES;
use profiler_common::arch::{RED_ZONE, Registers};
use profiler_common::record::{Miss, PAGE_SIZE, Page};
use profiler_common::runtime::{RawFrame, Setup};
use profiler_common::step::{Cursor, Step, Thread};
use profiler_common::tables::CodeKey;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Gets `None` if other code may have taken the addresses in the copy.
pub type Slot = Arc<OnceLock<Option<Stepped>>>;

/// Follows [`Setup::epoch`] in one process.
pub struct Stepper {
    epoch: u64,
    /// When it was first seen, or 0 if no other was.
    since: u64,
}

impl Stepper {
    pub fn new(setup: &Setup, memory: &Memory) -> Self {
        Self { epoch: epoch_now(setup, memory), since: 0 }
    }

    pub fn run(&mut self, jobs: Vec<StackJob>, setup: &Setup, memory: &Memory) {
        if jobs.is_empty() {
            return;
        }
        let results = Vec::from_iter(jobs.iter().map(|job| job.step(setup, memory)));
        let epoch = epoch_now(setup, memory);
        if epoch != self.epoch {
            *self = Self { epoch, since: clock::now() };
        }
        for (job, stepped) in jobs.into_iter().zip(results) {
            let holds = match job.miss.epoch {
                // The kernel did not know the process.
                0 => self.since <= job.time,
                of_copy => of_copy == epoch,
            };
            job.result.get_or_init(|| holds.then_some(stepped));
        }
    }
}

fn epoch_now(setup: &Setup, memory: &Memory) -> u64 {
    setup.epoch(|address| {
        let mut count = [0; 4];
        memory.reread(address, &mut count).map(|()| u32::from_ne_bytes(count))
    })
}

/// A stack copy whose cursor stands at a runtime's frame.
pub struct StackJob {
    /// Of the sample.
    time: u64,
    miss: Miss,
    pages: Vec<Page>,
    /// The generated code and the runtime's file, each mapping with the key of its first byte.
    mappings: Vec<(Range<u64>, CodeKey)>,
    result: Slot,
}

/// The frames up to the next native one.
pub struct Stepped {
    pub words: Vec<u64>,
    pub cursor: Cursor,
    pub step: Step,
}

impl StackJob {
    pub fn new(
        time: u64,
        miss: &Miss,
        pages: &[&Page],
        mappings: Vec<(Range<u64>, CodeKey)>,
        result: Slot,
    ) -> Self {
        let mut cursor = miss.cursor;
        cursor.detach(&StackCopy { miss, pages });
        let lowest = miss.cursor.stack_pointer().saturating_sub(RED_ZONE + PAGE_SIZE as u64);
        let pages = pages.iter().filter(|page| page.address > lowest).map(|page| **page).collect();
        Self { time, miss: Miss { cursor, ..*miss }, pages, mappings, result }
    }

    /// Whether a sample still waits for it.
    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.result) > 1
    }

    fn step(&self, setup: &Setup, memory: &Memory) -> Stepped {
        let pages = &Vec::from_iter(&self.pages);
        let thread = &Afterwards(StackCopy { miss: &self.miss, pages }, memory);
        let (mut words, mut cursor, mut step) = (Vec::new(), self.miss.cursor, Step::Caller);
        for _ in 0..MAX_USER_FRAMES {
            let address = cursor.address();
            let mapping = self.mappings.iter().find(|(addresses, _)| addresses.contains(&address));
            let key =
                CodeKey(mapping.map_or(0, |(range, first)| first.0 + (address - range.start)));
            if step != Step::Caller || !setup.claims(address, key) {
                break;
            }
            let mut frame = RawFrame::NOTHING;
            step = setup.step(&mut cursor, key, thread, &mut frame);
            let (encoded, count) = frame.encoded();
            words.extend(&encoded[..count as usize]);
        }
        Stepped { words, cursor, step }
    }
}

/// The stack as it was, and all other memory as it is.
struct Afterwards<'a>(StackCopy<'a>, &'a Memory);

impl Thread for Afterwards<'_> {
    fn read(&self, address: u64) -> Option<u64> {
        self.0.read(address)
    }

    /// What was copied is taken from the copy, so several words of a frame can be had at once.
    fn fetch<T: Pod>(&self, address: u64) -> Option<T> {
        if self.0.read(address & !7).is_none() {
            return self.1.read(address);
        }
        let mut value = T::zeroed();
        for (at, part) in
            (address..).step_by(8).zip(bytemuck::bytes_of_mut(&mut value).chunks_mut(8))
        {
            part.copy_from_slice(&self.0.read(at)?.to_ne_bytes()[..part.len()]);
        }
        Some(value)
    }

    fn registers(&self) -> &Registers {
        self.0.registers()
    }

    fn thread_pointer(&self) -> u64 {
        self.0.thread_pointer()
    }

    fn signature_bits(&self) -> u64 {
        self.0.signature_bits()
    }
}
