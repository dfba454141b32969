//! Keeps few pages of mapped files in a reader's memory. Most are touched once.
//!
//! blazesym does not tell where its mappings are, and one call of it can read through a gigabyte.
//! So a timer interrupts long calls, and all that it runs here allocates nothing.

use crate::limits::MIB;
use crate::{clock, memory};
use rustix::mm::{Advice, madvise};
use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The bytes of files that may be in memory: within these bounds, a share of all that is mapped, as a
/// search in a larger file touches more pages.
const RESIDENT: RangeInclusive<usize> = 3 * MIB / 2..=3 * MIB;
const SHARE: usize = 128;
/// With more of its own program than this, much of it is code of work that is over.
const MAX_OWN: usize = 5 * MIB;
/// If that much comes back sooner than this, it is in use after all.
const KEEP_CODE: u64 = clock::SECOND;
/// Between two checks. A parser can map 4 MiB in a millisecond.
const MICROSECONDS: RangeInclusive<u64> = 300..=20_000;

static PAGES: OnceLock<FilePages> = OnceLock::new();
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

struct FilePages {
    maps: File,
    statm: File,
    /// The program's own mappings, some of which hold relocations.
    own: Vec<Range<usize>>,
    /// The bytes that stayed at the last release.
    own_resident: AtomicUsize,
    keep_code_until: AtomicU64,
}

/// Call this before the sandbox is entered.
pub fn prepare() -> anyhow::Result<()> {
    let (maps, statm) = (File::open("/proc/self/maps")?, File::open("/proc/self/statm")?);
    let mut own = Vec::new();
    for_mappings(&maps, |file| own.extend(file));
    let (own_resident, keep_code_until) = Default::default();
    PAGES.get_or_init(|| FilePages { maps, statm, own, own_resident, keep_code_until });
    shrink();
    super::sandbox::handle(libc::SIGALRM, check as *const () as usize)
}

/// Does work that reads mapped files.
pub fn watching<T>(work: impl FnOnce() -> T) -> T {
    IS_WATCHING.store(true, Relaxed);
    set_timer(*MICROSECONDS.start());
    let result = work();
    stop_watching();
    check();
    result
}

fn stop_watching() {
    if IS_WATCHING.swap(false, Relaxed) {
        set_timer(0);
    }
}

fn set_timer(microseconds: u64) {
    let time = |microseconds| libc::timeval { tv_sec: 0, tv_usec: microseconds as i64 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(microseconds) };
    // SAFETY: the call only reads the timer.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0usize) };
}

extern "C" fn check() {
    let start = clock::now();
    let are_many = PAGES.get().is_some_and(FilePages::are_many);
    // On a very slow machine, checks at the full rate would leave no time for the work.
    let pause = 20 * clock::now().saturating_sub(start) / 1000;
    if are_many {
        shrink();
    }
    if IS_WATCHING.load(Relaxed) {
        set_timer(pause.clamp(*MICROSECONDS.start(), *MICROSECONDS.end()));
    }
}

/// Gives back all that an idle reader can do without. The code that comes back with its next work
/// takes no room from that work's files.
pub fn rest() {
    // A check in between would lose the place in the list of mappings.
    stop_watching();
    memory::release_free_heap();
    PAGES.get().inspect(|pages| pages.release());
    memory::release_code();
}

fn shrink() {
    let Some(pages) = PAGES.get() else { return };
    pages.release();
    let [_, mut resident] = pages.sizes();
    let now = clock::now();
    if resident > MAX_OWN && pages.keep_code_until.load(Relaxed) <= now {
        pages.keep_code_until.store(now + KEEP_CODE, Relaxed);
        memory::release_code();
        [_, resident] = pages.sizes();
    }
    pages.own_resident.store(resident, Relaxed);
}

impl FilePages {
    fn release(&self) {
        let release = |run: Range<usize>| {
            // SAFETY: all mappings there are of files and were never writable, so they read the same
            // after. No other thread can put one into the gaps, which the call passes over.
            unsafe { madvise(run.start as _, run.len(), Advice::LinuxDontNeed) }.ok();
        };
        let mut run = None::<Range<usize>>;
        for_mappings(&self.maps, |file| match file.filter(|range| !self.own.contains(range)) {
            Some(range) => run.get_or_insert(range.clone()).end = range.end,
            None => run.take().into_iter().for_each(release),
        });
        run.into_iter().for_each(release);
    }

    fn are_many(&self) -> bool {
        let [mapped, resident] = self.sizes();
        let room = (mapped / SHARE).clamp(*RESIDENT.start(), *RESIDENT.end());
        resident > self.own_resident.load(Relaxed) + room
    }

    /// The bytes of all mappings, and those of files that are in memory.
    fn sizes(&self) -> [usize; 2] {
        let mut text = [0; 128];
        let length = rustix::io::pread(&self.statm, &mut text, 0).unwrap_or(0);
        let count = |index| fields(&text[..length]).nth(index)?.parse().ok();
        [0, 2].map(|index| count(index).unwrap_or(0) * rustix::param::page_size())
    }
}

fn fields(line: &[u8]) -> impl Iterator<Item = &str> {
    line.split(|byte| *byte == b' ').map_while(|field| str::from_utf8(field).ok())
}

/// Only read-only files come with their addresses.
fn for_mappings(maps: &File, mut each: impl FnMut(Option<Range<usize>>)) {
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
        text[..end].split(|byte| *byte == b'\n').map(range).for_each(&mut each);
        position += end as u64 + 1;
    }
}
