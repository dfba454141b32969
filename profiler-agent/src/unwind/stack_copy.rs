//! A stack that the kernel copied. Its bytes never leave the agent.

use profiler_common::record::{Miss, PAGE_SIZE, Page};
use profiler_common::step::Thread;
use profiler_common::x86_64::Registers;

/// The pages of one sample.
#[derive(Default)]
pub struct Pages {
    time: u64,
    pages: Vec<(u64, Box<[u8]>)>,
}

impl Pages {
    /// Pages of an earlier sample, which was itself lost, make way.
    pub fn add(&mut self, page: &Page) {
        if std::mem::replace(&mut self.time, page.time) != page.time {
            self.pages.clear();
        }
        self.pages.push((page.address, bytemuck::bytes_of(&page.words).into()));
    }

    pub fn take(&mut self, miss: &Miss, time: u64) -> StackCopy {
        let mut pages = std::mem::take(&mut self.pages);
        pages.sort_by_key(|(address, _)| *address);
        StackCopy { miss: *miss, pages: if self.time == time { pages } else { Vec::new() } }
    }
}

pub struct StackCopy {
    pub miss: Miss,
    pages: Vec<(u64, Box<[u8]>)>,
}

impl StackCopy {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.pages.len() * PAGE_SIZE
    }

    /// Gives up the bytes. The frame at the cursor can still be named.
    pub fn discard(&mut self) {
        (self.pages, self.miss.capped) = (Vec::new(), 1);
    }
}

impl Thread for StackCopy {
    fn read(&self, address: u64) -> Option<u64> {
        let after = self.pages.partition_point(|(start, _)| *start <= address);
        let (start, bytes) = &self.pages[after.checked_sub(1)?];
        Some(u64::from_ne_bytes(
            *bytes.get(usize::try_from(address - start).ok()?..)?.first_chunk()?,
        ))
    }

    fn registers(&self) -> &Registers {
        &self.miss.registers
    }

    fn thread_pointer(&self) -> u64 {
        self.miss.thread_pointer
    }
}
