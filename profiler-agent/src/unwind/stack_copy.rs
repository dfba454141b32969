//! A stack that the kernel copied. Its bytes never leave the agent.

use profiler_common::record::{Miss, PAGE_SIZE, Page};
use profiler_common::step::Thread;
use profiler_common::x86_64::Registers;

/// One allocation serves nearly any copy. What is not used of it is never touched.
const USUAL_ROOM: usize = 128 * PAGE_SIZE;

/// The pages of one sample.
#[derive(Default)]
pub struct Pages {
    time: u64,
    /// The address of each page, and where it is in `bytes`.
    places: Vec<(u64, usize)>,
    bytes: Vec<u8>,
}

impl Pages {
    /// Pages of an earlier sample, which was itself lost, make way.
    pub fn add(&mut self, page: &Page) {
        if self.time != page.time {
            *self = Self { time: page.time, places: vec![], bytes: Vec::with_capacity(USUAL_ROOM) };
        }
        self.places.push((page.address, self.bytes.len()));
        self.bytes.extend_from_slice(bytemuck::bytes_of(&page.words));
    }

    pub fn take(&mut self, miss: &Miss, time: u64) -> StackCopy {
        let mut pages = Some(std::mem::take(self)).filter(|p| p.time == time).unwrap_or_default();
        pages.places.sort_unstable();
        StackCopy { miss: *miss, pages }
    }
}

pub struct StackCopy {
    pub miss: Miss,
    pages: Pages,
}

impl StackCopy {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.pages.bytes.len()
    }

    /// Gets ready to wait. Without room it gives up the bytes, and can only name the cursor's frame.
    pub fn fit_into(&mut self, room: usize) {
        if self.size() > room {
            (self.pages, self.miss.capped) = (Pages::default(), 1);
        }
        self.pages.bytes.shrink_to_fit();
    }
}

impl Thread for StackCopy {
    fn read(&self, address: u64) -> Option<u64> {
        let Pages { places, bytes, .. } = &self.pages;
        let after = places.partition_point(|(start, _)| *start <= address);
        let (start, place) = places[after.checked_sub(1)?];
        let rest = bytes[place..][..PAGE_SIZE].get(usize::try_from(address - start).ok()?..)?;
        Some(u64::from_ne_bytes(*rest.first_chunk()?))
    }

    fn registers(&self) -> &Registers {
        &self.miss.registers
    }

    fn thread_pointer(&self) -> u64 {
        self.miss.thread_pointer
    }
}
