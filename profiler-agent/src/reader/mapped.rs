//! A file that a reader has mapped.

use crate::binary::Stamp;
use memmap2::Mmap;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// It has come over the socket.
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

    /// Fills a buffer, which for a few bytes here and there costs less than the mapping does.
    pub fn read_at<'a>(&self, buffer: &'a mut [u8], offset: u64) -> Option<&'a [u8]> {
        self.file.read_exact_at(buffer, offset).ok().map(|()| &*buffer)
    }

    pub fn path(&self) -> std::path::PathBuf {
        super::sandbox::path_of(&self.file)
    }
}
