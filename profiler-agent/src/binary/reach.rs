//! Finds the file behind a mapping, even if it was deleted, replaced, or its process is gone.
//!
//! All but [`reach_at_once`] may hang on a file system, and runs on expendable threads.

use super::{Backing, FileVersion, OpenFile, original_path, reopen};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::limits::Setback;
use crate::lock;
use foldhash::HashMap;
use rustix::fs::{AtFlags, FileType, MemfdFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

/// A device on which a call has taken this long is left alone until that call returns.
const STALL: u64 = 400 * MILLISECOND;
/// How long a container's root is kept after its last use, for its processes that are gone.
const ROOT_MEMORY: u64 = 10 * SECOND;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The root folder of a process.
pub struct Root(OwnedFd);

impl Root {
    pub fn at(path: &str) -> Option<Self> {
        handle(path).map(Self)
    }

    /// Symbolic links cannot lead out of the root.
    fn find(&self, path: &[u8]) -> Option<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        // A rename or mount anywhere on the host can make the kernel ask for another try.
        let mut tries =
            (0..8).map(|_| rustix::fs::openat2(&self.0, path, HANDLE, Mode::empty(), resolve));
        Setback::check(tries.find(|result| !matches!(result, Err(rustix::io::Errno::AGAIN)))?).ok()
    }

    /// Opens a regular file. Opening anything else could block, or have effects.
    pub fn open(&self, path: &[u8]) -> Option<File> {
        let handle = self.find(path)?;
        regular_version(&handle)?;
        reopen(&handle).ok()
    }
}

fn handle(path: &str) -> Option<OwnedFd> {
    Setback::check(rustix::fs::open(path, HANDLE, Mode::empty())).ok()
}

fn regular_version(handle: &OwnedFd) -> Option<FileVersion> {
    let stat = rustix::fs::fstat(handle).ok()?;
    (FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile).then(|| FileVersion::of(&stat))
}

/// Whether `stat` is answered from memory: on ext4, XFS, F2FS and tmpfs.
pub(super) fn is_local(handle: &OwnedFd) -> bool {
    const LOCAL: [i64; 4] = [0xef53, 0x5846_5342, 0xf2f5_2010, 0x0102_1994];
    rustix::fs::fstatfs(handle).is_ok_and(|system| LOCAL.contains(&system.f_type))
}

/// Returns whether the file could be had with no call that may hang. That spares the next run of a
/// program two wake-ups, and its first sample a copy of its stack.
pub fn reach_at_once(backing: &Backing) -> bool {
    let known = known_file(backing, |held| held.is_local);
    known.map(|file| backing.opened.get_or_init(|| file)).is_some()
}

/// The answer, if it takes no look at the process.
fn known_file(backing: &Backing, may_stat: fn(&OpenFile) -> bool) -> Option<Option<Arc<OpenFile>>> {
    if backing.file.id.is_vdso() {
        // 32-bit processes have another one.
        return Some(vdso().filter(|_| backing.addresses.start > u32::MAX.into()));
    }
    // While a file is held open, no other can get its inode.
    let held = lock(&backing.file.held).upgrade()?;
    let is_same = may_stat(&held)
        && held.version.device == backing.file.id.device
        && held.version.changed <= backing.mapped_at as i64 + clock::epoch_offset()
        && regular_version(&held.handle) == Some(held.version);
    is_same.then_some(Some(held))
}

/// A root's mount and inode.
type RootId = (u64, u64);

#[derive(Default)]
pub struct Reacher {
    /// The device and the starting time of each call under way.
    calls: Mutex<Vec<(u64, u64)>>,
    /// With the time of last use.
    roots: Mutex<HashMap<RootId, (Arc<Root>, u64)>>,
}

impl Reacher {
    /// `tasks` are a thread of the process, the process, and its ancestors.
    pub fn reach(&self, backing: &Backing, tasks: &[u32]) {
        let call = (backing.file.id.device, clock::now());
        let stalled = |(device, since): &(u64, u64)| *device == call.0 && since + STALL < call.1;
        if lock(&self.calls).iter().any(stalled) {
            backing.opened.get_or_init(|| None);
            return Setback::FileOverdue.note();
        }
        lock(&self.calls).push(call);
        let file = self.find(backing, tasks);
        lock(&self.calls).retain(|other| *other != call);
        backing.opened.get_or_init(|| file);
    }

    fn find(&self, backing: &Backing, tasks: &[u32]) -> Option<Arc<OpenFile>> {
        let (id, mapped_at) = (&backing.file.id, backing.mapped_at as i64 + clock::epoch_offset());
        if let Some(known) = known_file(backing, |_| true) {
            return known;
        }

        let own_root = tasks.iter().take(2).find_map(|task| self.root_of(*task));
        let with_inode = |handle: OwnedFd| {
            let version = regular_version(&handle).filter(|version| version.inode == id.inode)?;
            Some((handle, version))
        };
        let still_mapped = |task: &u32| {
            let (start, end) = (backing.addresses.start, backing.addresses.end);
            let found = with_inode(handle(&format!("/proc/{task}/map_files/{start:x}-{end:x}"))?)?;
            Some((found, own_root.clone()))
        };
        let below = |root: Arc<Root>| {
            let (handle, version) = with_inode(root.find(original_path(&id.path))?)?;
            // overlayfs and btrfs report one device in mappings and another to `stat`.
            let same_device = version.device == id.device
                || own_root.as_ref().is_some_and(|own| Arc::ptr_eq(own, &root))
                || rustix::fs::fstatfs(&handle).ok()?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
            (same_device && version.changed <= mapped_at).then_some(((handle, version), Some(root)))
        };
        let executable = |task: &u32| {
            let found = with_inode(handle(&format!("/proc/{task}/exe"))?)?;
            (found.1.device == id.device).then(|| (found, own_root.clone()))
        };
        let ((handle, version), root) = (tasks.iter().take(2).find_map(still_mapped))
            .or_else(|| below(own_root.clone()?))
            .or_else(|| tasks.iter().find_map(executable))
            .or_else(|| self.other_roots(tasks).into_iter().find_map(below))?;

        let file = Arc::new(OpenFile::new(handle, version, &id.path, root));
        *lock(&backing.file.held) = Arc::downgrade(&file);
        Some(file)
    }

    pub fn root_of(&self, task: u32) -> Option<Arc<Root>> {
        let root = Root::at(&format!("/proc/{task}/root"))?;
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat =
            rustix::fs::statx(&root.0, "", flags, StatxFlags::INO | StatxFlags::MNT_ID).ok()?;
        let mut roots = lock(&self.roots);
        let entry = roots.entry((stat.stx_mnt_id, stat.stx_ino)).or_insert((Arc::new(root), 0));
        entry.1 = clock::now();
        Some(entry.0.clone())
    }

    /// The roots of a process's ancestors, the agent's own, and those used lately.
    fn other_roots(&self, tasks: &[u32]) -> Vec<Arc<Root>> {
        for task in tasks.iter().skip(2).chain([&std::process::id()]) {
            self.root_of(*task);
        }
        let mut roots: Vec<_> = lock(&self.roots).values().cloned().collect();
        roots.sort_by_key(|(_, last_used)| std::cmp::Reverse(*last_used));
        roots.into_iter().map(|(root, _)| root).collect()
    }

    pub fn sweep(&self, now: u64) {
        lock(&self.roots).retain(|_, (root, last_used)| {
            Arc::strong_count(root) > 1 || now.saturating_sub(*last_used) < ROOT_MEMORY
        });
    }
}

/// All 64-bit processes have the same vDSO, so the agent's own stands for it.
fn vdso() -> Option<Arc<OpenFile>> {
    static VDSO: Mutex<Option<Arc<OpenFile>>> = Mutex::new(None);
    let mut vdso = lock(&VDSO);
    *vdso = vdso.take().or_else(copy_vdso);
    vdso.clone()
}

fn copy_vdso() -> Option<Arc<OpenFile>> {
    let regions = crate::process::read_regions(std::process::id())?;
    let addresses = regions.into_iter().find(|region| region.file.is_vdso())?.addresses;
    let mut image = vec![0; (addresses.end - addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, addresses.start).ok()?;
    let mut copy = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&image).ok()?;
    let handle = OwnedFd::from(copy);
    let version = regular_version(&handle)?;
    Some(Arc::new(OpenFile::new(handle, version, b"[vdso]", None)))
}
