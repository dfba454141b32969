//! Keeps requests on disk, a file for each. docs/delivery.md has the format.

use super::Parcel;
use anyhow::{Context, Result, ensure};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A later format takes another folder.
const FOLDER: &str = "otlp-v1";
const UNFINISHED: &str = "unfinished";
const BLOCK: usize = 4096;
const MAX_FILE: u64 = 8 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spooled {
    serial: u64,
    pub samples: u64,
    /// What it takes of the disk.
    pub bytes: usize,
}

/// The file's name, which tells what is lost if its content is.
impl std::fmt::Display for Spooled {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:012}-{}.otlp.gz", self.serial, self.samples)
    }
}

impl Spooled {
    fn new(serial: u64, samples: u64, length: usize) -> Self {
        Self { serial, samples, bytes: length.max(1).next_multiple_of(BLOCK) }
    }

    fn of(file: &fs::DirEntry) -> Option<Self> {
        let name = file.file_name().into_string().ok()?;
        let (serial, samples) = name.strip_suffix(".otlp.gz")?.split_once('-')?;
        let (serial, samples) = (serial.parse::<i64>().ok()?, samples.parse::<u32>().ok()?);
        let length = file.metadata().ok()?.len().min(MAX_FILE) as usize;
        let spooled = Self::new(serial.try_into().ok()?, samples.into(), length);
        (spooled.to_string() == name).then_some(spooled)
    }
}

pub struct Spool {
    /// Locked. All paths lead through it, so that nobody can swap the folder.
    folder: File,
    next_serial: AtomicU64,
    pub max_bytes: usize,
}

impl Spool {
    /// The parent may be open to others, as volumes often are.
    pub fn open(parent: &Path, max_bytes: usize) -> Result<Self> {
        let path = parent.join(FOLDER);
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
            let folder = File::options().read(true).custom_flags(flags).open(&path)?;
            let owner = folder.metadata()?.uid();
            ensure!(owner == rustix::process::geteuid().as_raw(), "it belongs to user {owner}");
            folder.try_lock().ok().context("another agent is using it")?;
            folder.set_permissions(Permissions::from_mode(0o700))?;
            Ok(Self { folder, next_serial: 0.into(), max_bytes })
        };
        open().with_context(|| format!("cannot use the spool {path:?}"))
    }

    fn path(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    /// Oldest first. Call this before writing.
    pub fn contents(&self) -> Vec<Spooled> {
        let files = fs::read_dir(self.path("")).into_iter().flatten().flatten();
        let mut contents: Vec<_> = files.filter_map(|file| Spooled::of(&file)).collect();
        contents.sort_unstable();
        self.next_serial.store(contents.last().map_or(0, |last| last.serial + 1), Relaxed);
        contents
    }

    pub fn write(&self, parcel: &Parcel) -> io::Result<Spooled> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        let spooled = Spooled::new(serial, parcel.samples, parcel.gzip.len());
        let unfinished = self.path(UNFINISHED);
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished);
        let written = file.and_then(|mut file| file.write_all(&parcel.gzip));
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        fs::rename(&unfinished, self.path(&spooled)).map(|()| spooled)
    }

    pub fn read(&self, spooled: &Spooled) -> io::Result<Parcel> {
        let mut gzip = Vec::with_capacity(spooled.bytes);
        File::open(self.path(spooled))?.take(MAX_FILE).read_to_end(&mut gzip)?;
        let parcel = Parcel { samples: spooled.samples, gzip: gzip.into() };
        parcel.inflate().map(|_| parcel)
    }

    pub fn remove(&self, spooled: &Spooled) {
        // One that stays is sent again by the next run, under the same IDs.
        fs::remove_file(self.path(spooled)).ok();
    }
}
