//! Reads the ring of samples. A stack copy is many records, of which a walk reads a few words. So
//! they stay in the ring until their sample is done with, which aya's reader does not allow.

use crate::engine::{Intake, Taken};
use crate::process::{Cgroup, Change, Event};
use memmap2::{MmapOptions, MmapRaw};
use profiler_common::context::Context;
use profiler_common::record::{Miss, Page, Record, Sample};
use profiler_common::{MAX_KERNEL_FRAMES, MAX_USER_WORDS};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

const HEADER: usize = 8;
const LARGEST_RECORD: usize = size_of::<Context>()
    + size_of::<Miss>()
    + size_of::<Sample>()
    + 8 * (MAX_KERNEL_FRAMES + MAX_USER_WORDS);
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

pub struct Ring {
    fd: OwnedFd,
    consumer: MmapRaw,
    /// A page with its position, the records, and their start again, so that none wraps around.
    producer: MmapRaw,
    size: usize,
    /// Pages whose sample had not come when the last drain ended.
    early_pages: Vec<Page>,
}

impl Ring {
    pub fn map(fd: OwnedFd, size: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let consumer = MmapOptions::new().len(page).map_raw(&fd)?;
        let length = page + size + HEADER + LARGEST_RECORD;
        let producer = MmapOptions::new().offset(page as u64).len(length).map_raw_read_only(&fd)?;
        Ok(Self { fd, consumer, producer, size, early_pages: Vec::new() })
    }

    /// Goes on while there are samples and `take` returns true.
    pub fn drain<I: Intake>(&mut self, to: &mut I, mut take: impl FnMut(&mut I, Taken) -> bool) {
        let early_pages = std::mem::take(&mut self.early_pages);
        let (mut waiting, mut pages) = (Vec::from_iter(&early_pages), Vec::<&Page>::new());
        let consumed = position(&self.consumer);
        let (mut read, mut goes_on) = (consumed.load(Ordering::Relaxed), true);
        while goes_on && let Some(bytes) = self.next(&mut read) {
            match Record::parse(bytes) {
                Some(Record::Cgroup(paths)) => {
                    let change = Change::Cgroup(paths.key, Cgroup::from(paths).into());
                    to.take_events(
                        crate::clock::now(),
                        [Event { time: 0, pid: 0, change }].into_iter(),
                    );
                }
                Some(Record::Page(page)) => waiting.push(page),
                Some(Record::Wait(wait)) => to.take_wait(wait),
                Some(Record::Sample { context, miss, sample, kernel, user }) => {
                    // The others of this lane belong to a sample that was itself lost.
                    let of_lane = waiting.extract_if(.., |page| page.lane == sample.lane());
                    pages.extend(of_lane.filter(|page| page.time == sample.time));
                    pages.sort_by_key(|page| page.address);
                    goes_on =
                        take(to, Taken { sample, kernel, user, miss, pages: &pages, context });
                    pages.clear();
                }
                None => {}
            }
            if waiting.is_empty() {
                consumed.store(read, Ordering::Release);
            }
        }
        let early_pages = waiting.into_iter().copied().collect();
        consumed.store(read, Ordering::Release);
        self.early_pages = early_pages;
    }

    /// Moves past the record at `read`, which must not lie before the consumer's position. The bytes
    /// must not be used once that position has passed them. A discarded record has none.
    fn next(&self, read: &mut u64) -> Option<&[u8]> {
        if *read == position(&self.producer).load(Ordering::Acquire) {
            return None;
        }
        let offset = rustix::param::page_size() + *read as usize % self.size;
        // SAFETY: a record starts at this aligned offset of the mapping.
        let (start, header) = unsafe {
            let start = self.producer.as_mut_ptr().add(offset);
            (start, AtomicU32::from_ptr(start.cast()).load(Ordering::Acquire))
        };
        if header & BUSY != 0 {
            return None;
        }
        let length = (header & !DISCARDED) as usize;
        *read += (HEADER + length).next_multiple_of(8) as u64;
        let length = if header & DISCARDED == 0 { length.min(LARGEST_RECORD) } else { 0 };
        // SAFETY: the bytes lie in the mapping, and the kernel leaves a finished record alone until
        // it has been consumed.
        Some(unsafe { std::slice::from_raw_parts(start.add(HEADER), length) })
    }
}

fn position(mapping: &MmapRaw) -> &AtomicU64 {
    // SAFETY: both mappings start with a position, which the kernel too only uses atomically.
    unsafe { AtomicU64::from_ptr(mapping.as_mut_ptr().cast()) }
}

/// It signals, by an edge, that it is time to drain.
impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
