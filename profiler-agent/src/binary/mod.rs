//! Files of code: reaching them, and what all processes that map one share.

mod catalog;
pub mod elf;
mod facts;
mod reach;

pub use catalog::Catalog;
pub use facts::{DebugLink, Description, Facts, Segment};
pub use reach::{Reacher, Root, reach_at_once};

use crate::limits::Setback;
use crate::profile::Code;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// A file as the kernel names it in a mapping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    pub path: Box<[u8]>,
}

impl FileId {
    pub fn is_vdso(&self) -> bool {
        *self.path == *b"[vdso]"
    }

    pub fn is_anonymous(&self) -> bool {
        self.inode == 0 && !self.is_vdso()
    }
}

/// The path without the mark that the kernel adds to a deleted file's.
pub fn original_path(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Shared by all mappings with one [`FileId`].
pub struct MappedFile {
    pub id: FileId,
    /// The file that the ID stood for last time, as long as anything keeps it open.
    held: Mutex<Weak<OpenFile>>,
}

impl MappedFile {
    pub fn new(id: FileId) -> Self {
        Self { id, held: Mutex::default() }
    }

    pub fn path(&self) -> String {
        String::from_utf8_lossy(original_path(&self.id.path)).into()
    }
}

/// What lies behind one `mmap`, found out when a sample needs it. Forks share it.
pub struct Backing {
    pub file: Arc<MappedFile>,
    pub addresses: Range<u64>,
    pub mapped_at: u64,
    /// When the file was last asked for, or 0.
    pub asked_at: AtomicU64,
    /// `None` if the file is out of reach.
    pub opened: OnceLock<Option<Arc<OpenFile>>>,
    pub code: OnceLock<Arc<Code>>,
}

impl Backing {
    pub fn new(file: Arc<MappedFile>, addresses: Range<u64>, mapped_at: u64) -> Self {
        let (asked_at, opened, code) = Default::default();
        Self { file, addresses, mapped_at, asked_at, opened, code }
    }

    /// Whether its file is known to have been made or changed after this time of the samples' clock.
    pub fn is_newer_than(&self, time: i64) -> bool {
        let file = self.opened.get().and_then(Option::as_ref).filter(|_| !self.file.id.is_vdso());
        file.is_some_and(|file| file.version.changed > time + crate::clock::epoch_offset())
    }
}

/// Changes whenever a file's content can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    device: u64,
    inode: u64,
    content: Stamp,
    changed: i64,
}

/// Tells whether a file that was kept open has been written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: i64,
}

impl Stamp {
    pub fn of(stat: &rustix::fs::Stat) -> Self {
        Self { size: stat.st_size as u64, modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec) }
    }
}

fn nanoseconds(seconds: i64, fraction: u64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add_unsigned(fraction)
}

impl FileVersion {
    fn of(stat: &rustix::fs::Stat) -> Self {
        let changed = nanoseconds(stat.st_ctime, stat.st_ctime_nsec);
        Self { device: stat.st_dev, inode: stat.st_ino, content: Stamp::of(stat), changed }
    }
}

/// A regular file, held by an `O_PATH` descriptor: closing that never waits for a file system.
pub struct OpenFile {
    /// Names the file to the readers.
    pub serial: u64,
    handle: OwnedFd,
    is_local: bool,
    pub version: FileVersion,
    /// Its path below `root`.
    pub path: Box<[u8]>,
    pub root: Option<Arc<Root>>,
}

impl OpenFile {
    fn new(handle: OwnedFd, version: FileVersion, path: &[u8], root: Option<Arc<Root>>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let is_local = reach::is_local(&handle);
        Self { serial, handle, is_local, version, path: original_path(path).into(), root }
    }

    pub fn stamp(&self) -> Stamp {
        self.version.content
    }

    /// May hang, and so may closing the result.
    pub fn open(&self) -> io::Result<File> {
        reopen(&self.handle)
    }
}

fn reopen(handle: &OwnedFd) -> io::Result<File> {
    Setback::check(File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())))
}

/// The content of an ELF file, wherever it was found.
pub struct Binary {
    pub id: u32,
    pub path: String,
    pub facts: Facts,
}
