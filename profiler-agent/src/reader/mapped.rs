//! The files that a reader has mapped.

use crate::binary::Stamp;
use memmap2::Mmap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;

/// A file that has come over the socket.
pub struct Source {
    file: File,
    pub data: Mmap,
}

impl Source {
    pub fn new(file: File) -> Option<Self> {
        // SAFETY: another process can change or truncate the file, which can at worst garble what is
        // read from it or end this process. That is what a reader is a sandboxed process for.
        Some(Self { data: unsafe { Mmap::map(&file) }.ok()?, file })
    }

    /// `None` if the file, before or after `read`, does not hold what it did when a process mapped it.
    pub fn while_unchanged<T>(&self, stamp: Stamp, read: impl FnOnce() -> T) -> Option<T> {
        let unchanged =
            || rustix::fs::fstat(&self.file).is_ok_and(|stat| Stamp::of(&stat) == stamp);
        unchanged().then(read).filter(|_| unchanged())
    }

    pub fn path(&self) -> std::path::PathBuf {
        super::sandbox::path_of(&self.file)
    }
}

/// Gives back the pages of mapped files, most of which are touched once. blazesym does not tell
/// where its own mappings are.
pub struct FilePages {
    maps: File,
    /// The program's own, some of which hold relocations.
    own: Vec<Range<usize>>,
}

impl FilePages {
    pub fn open() -> io::Result<Self> {
        let mut pages = Self { maps: File::open("/proc/self/maps")?, own: Vec::new() };
        pages.own = pages.read_only_files();
        Ok(pages)
    }

    fn read_only_files(&mut self) -> Vec<Range<usize>> {
        let mut maps = Vec::new();
        self.maps.rewind().and_then(|()| self.maps.read_to_end(&mut maps)).ok();
        let range = |line: &str| {
            let (start, end) =
                line.split_once(" r--").filter(|_| line.contains('/'))?.0.split_once('-')?;
            Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
        };
        String::from_utf8_lossy(&maps).lines().filter_map(range).collect()
    }

    pub fn release(&mut self) {
        for range in self.read_only_files().iter().filter(|range| !self.own.contains(range)) {
            // SAFETY: the mapping is of a file and was never writable, so it reads the same after.
            unsafe { libc::madvise(range.start as _, range.len(), libc::MADV_DONTNEED) };
        }
    }
}
