//! Keeps few pages of mapped files in a reader's memory. Most are touched once.
//!
//! blazesym does not tell where its mappings are, and one call of it can read through a gigabyte.
//! So a timer interrupts long calls, and all that it runs here allocates nothing.

use crate::limits::MIB;
use rustix::mm::{Advice, madvise};
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_RESIDENT: usize = 4 * MIB;
const CHECK_MICROSECONDS: i64 = 1000;

static PAGES: OnceLock<FilePages> = OnceLock::new();

struct FilePages {
    maps: File,
    statm: File,
    /// The program's own mappings, some of which hold relocations.
    own: Vec<Range<usize>>,
    /// The bytes that stayed at the last release.
    own_resident: AtomicUsize,
}

/// Call this before the sandbox is entered.
pub fn prepare() -> anyhow::Result<()> {
    let (maps, statm) = (File::open("/proc/self/maps")?, File::open("/proc/self/statm")?);
    let mut own = Vec::new();
    for_read_only_files(&maps, |range| own.push(range));
    PAGES.get_or_init(|| FilePages { maps, statm, own, own_resident: 0.into() });
    release();
    super::sandbox::handle(libc::SIGALRM, release_if_many as *const () as usize)
}

/// Does work that reads mapped files.
pub fn watching<T>(work: impl FnOnce() -> T) -> T {
    set_timer(CHECK_MICROSECONDS);
    let result = work();
    set_timer(0);
    release_if_many();
    result
}

fn set_timer(microseconds: i64) {
    let time = libc::timeval { tv_sec: 0, tv_usec: microseconds };
    let timer = libc::itimerval { it_interval: time, it_value: time };
    // SAFETY: the call only reads the timer.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0usize) };
}

extern "C" fn release_if_many() {
    if PAGES.get().is_some_and(|p| p.resident() > p.own_resident.load(Relaxed) + MAX_RESIDENT) {
        release();
    }
}

pub fn release() {
    let Some(pages) = PAGES.get() else { return };
    for_read_only_files(&pages.maps, |range| {
        if !pages.own.contains(&range) {
            // SAFETY: the mapping is of a file and was never writable, so it reads the same after.
            unsafe { madvise(range.start as _, range.len(), Advice::LinuxDontNeed) }.ok();
        }
    });
    pages.own_resident.store(pages.resident(), Relaxed);
}

impl FilePages {
    fn resident(&self) -> usize {
        let mut text = [0; 128];
        let length = rustix::io::pread(&self.statm, &mut text, 0).unwrap_or(0);
        let count = fields(&text[..length]).nth(2).and_then(|count| count.parse().ok());
        count.unwrap_or(0) * rustix::param::page_size()
    }
}

fn fields(line: &[u8]) -> impl Iterator<Item = &str> {
    line.split(|byte| *byte == b' ').map_while(|field| str::from_utf8(field).ok())
}

fn for_read_only_files(maps: &File, mut each: impl FnMut(Range<usize>)) {
    let range = |line: &[u8]| {
        let mut fields = fields(line);
        let (start, end) = fields.next()?.split_once('-')?;
        fields.next().filter(|permissions| permissions.starts_with("r--"))?;
        fields.nth(2).filter(|inode| *inode != "0")?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let (mut text, mut position) = ([0; 32 << 10], 0);
    while let Ok(length) = rustix::io::pread(maps, &mut text, position)
        && let Some(end) = text[..length].iter().rposition(|byte| *byte == b'\n')
    {
        text[..end].split(|byte| *byte == b'\n').filter_map(range).for_each(&mut each);
        position += end as u64 + 1;
    }
}
