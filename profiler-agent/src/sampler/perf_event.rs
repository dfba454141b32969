//! One CPU's clock event: it runs the sampling program, and carries side-band records in its ring.

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use profiler_common::settings::SNAPSHOT_MARK;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

/// A mapping record with the longest path, and the notice of a loss.
const LARGEST_RECORD: usize = libc::PATH_MAX as usize + 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Continuous,
    /// For the side-band records, when CPU time is not profiled.
    SideBand,
    /// Has no side-band records.
    Snapshot,
}

pub struct PerfEvent {
    fd: OwnedFd,
    ring: MmapRaw,
    ring_size: usize,
}

impl PerfEvent {
    pub fn open(
        cpu: u32,
        role: Role,
        period: u64,
        skip_idle: bool,
        ring_size: usize,
    ) -> io::Result<Self> {
        let mut attr = bindings::perf_event_attr {
            type_: bindings::PERF_TYPE_SOFTWARE,
            size: size_of::<bindings::perf_event_attr>() as u32,
            config: match role {
                Role::SideBand => bindings::PERF_COUNT_SW_DUMMY.into(),
                _ => bindings::PERF_COUNT_SW_CPU_CLOCK.into(),
            },
            sample_type: bindings::PERF_SAMPLE_TIME.into(),
            read_format: bindings::PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        let mark = if role == Role::Snapshot { SNAPSHOT_MARK } else { 0 };
        attr.__bindgen_anon_1.sample_period = period & !SNAPSHOT_MARK | mark;
        attr.__bindgen_anon_2.wakeup_watermark = ring_size as u32 / 4;
        attr.set_watermark(1);
        attr.set_disabled(1);
        attr.set_exclude_idle(skip_idle.into());
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        if role != Role::Snapshot {
            attr.set_task(1);
            attr.set_comm(1);
            attr.set_comm_exec(1);
            attr.set_mmap(1);
            attr.set_mmap2(1);
            attr.set_ksymbol(1);
        }
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are initialised, and state their own size.
        let fd = check(unsafe { perf_event_open(&mut attr, -1, cpu as i32, -1, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        let ring = MmapOptions::new().len(rustix::param::page_size() + ring_size).map_raw(&fd)?;
        Ok(Self { fd, ring, ring_size })
    }

    pub fn attach(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: both descriptors are open.
        check(unsafe { ioctls::SET_BPF(self.fd.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is an open perf event.
        check(unsafe { request(self.fd.as_raw_fd(), 0) }).map(drop)
    }

    pub fn set_period(&self, period: u64) -> io::Result<()> {
        let period = period & !SNAPSHOT_MARK;
        // SAFETY: the descriptor is an open perf event, and the call reads one word at the address.
        check(unsafe { ioctls::PERIOD(self.fd.as_raw_fd(), (&raw const period) as u64) }).map(drop)
    }

    /// Whether its time still runs. It must have been enabled.
    pub fn is_alive(&self) -> bool {
        let read = || {
            let mut count_and_time = [0; 16];
            rustix::io::read(&self.fd, &mut count_and_time).map(|_| count_and_time)
        };
        let first = read();
        first.is_ok() && read() != first
    }

    /// Replaces `records` with the ring's content. Returns false if the ring was so full that
    /// records may have been lost, of which the kernel itself only tells with its next one.
    pub fn drain(&self, records: &mut Vec<u8>) -> bool {
        let head = self.position(offset_of!(bindings::perf_event_mmap_page, data_head));
        let tail = self.position(offset_of!(bindings::perf_event_mmap_page, data_tail));
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        records.clear();
        if start == end {
            return true;
        }
        let length = ((end - start) as usize).min(self.ring_size);
        let offset = start as usize % self.ring_size;
        let before_wrap = length.min(self.ring_size - offset);
        for (offset, length) in [(offset, before_wrap), (0, length - before_wrap)] {
            // SAFETY: the range lies in the ring, between tail and head, where the kernel does not
            // write.
            records.extend_from_slice(unsafe {
                let data = self.ring.as_ptr().add(self.ring.len() - self.ring_size);
                std::slice::from_raw_parts(data.add(offset), length)
            });
        }
        tail.store(end, Ordering::Release);
        length + LARGEST_RECORD < self.ring_size
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the ring's control page.
        unsafe { AtomicU64::from_ptr(self.ring.as_mut_ptr().add(offset).cast()) }
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
