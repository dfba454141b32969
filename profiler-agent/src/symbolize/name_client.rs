//! Gets names from the name reader. A file that fails loses its lines first, and then its names.

use super::debug_files::{Candidate, DebugFolders};
use super::debuginfod::Debuginfod;
use super::perf_map::Jit;
use crate::binary::{Binary, OpenFile};
use crate::expendable::Expendable;
use crate::limits::Setback;
use crate::reader::{Child, Detail, KEEP_PARSED, NameReply, NameRequest, Named, Orders, Role};
use foldhash::HashMap;
use rustix::fs::{Mode, OFlags};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a file that failed keeps its lower detail.
const PENALTY: Duration = Duration::from_secs(300);
/// Each open file takes the reader several descriptors and mappings.
const MAX_OPEN: usize = 256;
/// Unlike `/tmp`, it is on a disk.
const SCRATCH_FOLDER: &str = "/var/tmp";

/// What keeps a file open in the reader.
enum Holder {
    /// With the detail that it was opened for.
    File(Weak<OpenFile>, Detail),
    Jit(Weak<Jit>),
}

/// Where debug files come from, besides the usual places.
pub struct DebugSources {
    pub folders: Vec<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
}

pub struct NameClient {
    child: Option<Child>,
    orders: Orders,
    expendable: Expendable,
    folders: DebugFolders,
    debuginfod: Option<Debuginfod>,
    open: HashMap<u32, Holder>,
    penalties: HashMap<u32, (Detail, Instant)>,
    /// Until then, the reader may hold what it has parsed.
    busy_until: Option<Instant>,
}

impl NameClient {
    pub fn new(max_heap: usize, expendable: Expendable, sources: DebugSources) -> Self {
        let DebugSources { mut folders, debuginfod } = sources;
        folders.extend(debuginfod.as_ref().map(|debuginfod| debuginfod.folder().into()));
        let (folders, (open, penalties, busy_until)) =
            (DebugFolders::new(folders), Default::default());
        let orders = Orders { role: Role::Names, max_heap };
        Self { child: None, orders, expendable, folders, debuginfod, open, penalties, busy_until }
    }

    /// The binaries whose debug files have been downloaded, and that can be named better now.
    pub fn arrivals(&mut self, patience: Duration) -> Vec<u32> {
        let arrived = self.debuginfod.as_mut().map_or(Vec::new(), |d| d.arrivals(patience));
        self.close(arrived.clone());
        arrived
    }

    pub fn forget_failures(&mut self) {
        self.penalties.clear();
    }

    pub fn close_all(&mut self) {
        self.close(self.open.keys().copied().collect());
    }

    /// Their debug files have not been looked for.
    pub fn close_those_without_lines(&mut self) {
        let lacking =
            self.open.iter().filter(|(_, of)| matches!(of, Holder::File(_, Detail::Functions)));
        self.close(lacking.map(|(id, _)| *id).collect());
    }

    fn close(&mut self, mut ids: Vec<u32>) {
        ids.retain(|id| self.open.remove(id).is_some());
        if !ids.is_empty() {
            self.call(&NameRequest::Rest(ids), None).ok();
        }
    }

    /// `None` if the file cannot be read now.
    pub fn name(
        &mut self,
        binary: &Binary,
        file: &Arc<OpenFile>,
        addresses: Vec<u64>,
        wanted: Detail,
    ) -> Option<Named> {
        let (mut crashed_before, mut refused_before) = (false, false);
        loop {
            let detail =
                self.penalties.get(&binary.id).map_or(wanted, |(detail, _)| wanted.max(*detail));
            if detail == Detail::Nothing {
                return None;
            }
            let request = NameRequest::Name(binary.id, detail, addresses.clone());
            let error =
                match self.open(binary, file, detail).and_then(|_| self.call(&request, None)) {
                    Ok(NameReply::Named(named)) => return Some(named),
                    Ok(_) => {
                        // What the reader has open has changed, but may not be the file at hand.
                        self.close(vec![binary.id]);
                        if std::mem::replace(&mut refused_before, true) {
                            return None;
                        }
                        continue;
                    }
                    Err(error) => error,
                };
            log::debug!("cannot name {:?} with {detail:?}: {error}", binary.path);
            let lower = match error.kind() {
                io::ErrorKind::NotFound => Detail::Nothing,
                // One crash may be chance.
                kind if kind != io::ErrorKind::WouldBlock && !crashed_before => {
                    crashed_before = true;
                    continue;
                }
                _ if detail == Detail::Lines => Detail::Functions,
                _ => Detail::Nothing,
            };
            self.penalties.insert(binary.id, (lower, Instant::now()));
        }
    }

    pub fn name_generated(&mut self, jit: &Arc<Jit>, addresses: Vec<u64>) -> Option<Named> {
        let shared = jit.clone();
        let file = self.expendable.run(OPEN_TIMEOUT, move || shared.perf_map.get()?.open())?;
        let reply = self.call(&NameRequest::NameGenerated(jit.id, addresses), Some(file)).ok()?;
        self.open.insert(jit.id, Holder::Jit(Arc::downgrade(jit)));
        let NameReply::Named(named) = reply else { return None };
        Some(named)
    }

    pub(super) fn descriptor(&self, file: &Arc<OpenFile>) -> Option<File> {
        let shared = file.clone();
        self.expendable.run(OPEN_TIMEOUT, move || shared.open().ok())
    }

    /// Returns the path of the debug file, if one was taken just now.
    pub(super) fn open(
        &mut self,
        binary: &Binary,
        file: &Arc<OpenFile>,
        detail: Detail,
    ) -> io::Result<Option<PathBuf>> {
        if let Some(Holder::File(holder, _)) = self.open.get_mut(&binary.id) {
            *holder = Arc::downgrade(file);
            return Ok(None);
        }
        if self.open.len() >= MAX_OPEN {
            self.close(self.open.keys().copied().filter(|_| fastrand::bool()).collect());
        }
        let descriptor = self.descriptor(file).ok_or(io::ErrorKind::NotFound)?;
        let mut reply = self.call(&NameRequest::Open(binary.id, file.stamp()), Some(descriptor))?;
        let mut debug_path = None;
        if detail == Detail::Lines && !binary.facts.has_dwarf {
            let candidates = self.folders.for_debug_file(file, &binary.facts);
            if let Some(taken) = self.offer(&NameRequest::OfferDebugFile(binary.id), candidates)? {
                (reply, debug_path) = (taken.0, Some(taken.1));
            } else if let Some((debuginfod, id)) =
                self.debuginfod.as_mut().zip(binary.facts.gnu_build_id.as_ref())
            {
                debuginfod.ask(binary.id, id);
            }
        }
        if let NameReply::Accepted(wants) = reply {
            let has_lines = detail == Detail::Lines;
            if let Some((path, id)) = wants.supplement.filter(|_| has_lines) {
                let linker =
                    debug_path.as_deref().unwrap_or(OsStr::from_bytes(&file.path).as_ref());
                let candidates = self.folders.for_supplement(file, linker, &path, &id);
                self.offer(&NameRequest::OfferSupplement(binary.id), candidates)?;
            }
            for (is_wanted, offer) in [
                (wants.scratch && has_lines, NameRequest::OfferScratch(binary.id)),
                (wants.index, NameRequest::OfferRoomForIndex(binary.id)),
            ] {
                if is_wanted && let Some(scratch) = self.expendable.run(OPEN_TIMEOUT, scratch_file)
                {
                    self.call(&offer, Some(scratch))?;
                }
            }
        }
        self.open.insert(binary.id, Holder::File(Arc::downgrade(file), detail));
        Ok(debug_path)
    }

    /// Offers the candidates that exist, until the reader takes one.
    fn offer(
        &mut self,
        request: &NameRequest,
        candidates: Vec<Candidate>,
    ) -> io::Result<Option<(NameReply, PathBuf)>> {
        let mut untried = candidates.into_iter();
        let next = |mut untried: std::vec::IntoIter<Candidate>| {
            move || Some((untried.find_map(|found| Some((found.open()?, found.path)))?, untried))
        };
        while let Some(((file, path), rest)) = self.expendable.run(OPEN_TIMEOUT, next(untried)) {
            match self.call(request, Some(file))? {
                NameReply::Refused => untried = rest,
                reply => return Ok(Some((reply, path))),
            }
        }
        Ok(None)
    }

    /// After a failure, the next call starts a new reader.
    pub(super) fn call(
        &mut self,
        request: &NameRequest,
        file: Option<File>,
    ) -> io::Result<NameReply> {
        let start = || Child::start(self.orders, Some(REPLY_TIMEOUT), &self.expendable);
        let child = self.child.take().map_or_else(start, Ok);
        let sent =
            child.and_then(|child| child.channel.send(request, file.as_ref()).map(|()| child));
        file.into_iter().for_each(|file| self.expendable.close(file));
        let reply = sent.and_then(|mut child| Ok((child.channel.receive()?, child)));
        let (reply, child) = reply.inspect_err(|_| self.open.clear())?;
        self.child = Some(child);
        if !matches!(request, NameRequest::Rest(_)) {
            self.busy_until = Some(Instant::now() + KEEP_PARSED);
        }
        Ok(reply)
    }

    /// Lets go of the files that no process maps any more.
    pub fn rest(&mut self) {
        self.penalties.retain(|_, (_, since)| since.elapsed() < PENALTY);
        let unused = self.open.extract_if(|_, holder| match holder {
            Holder::File(file, _) => file.strong_count() == 0,
            Holder::Jit(jit) => jit.strong_count() == 0,
        });
        let closed: Vec<_> = unused.map(|(id, _)| id).collect();
        let holds_memory = self.busy_until.is_some();
        self.busy_until.take_if(|time| *time < Instant::now());
        if self.child.is_some() && (holds_memory || !closed.is_empty()) {
            self.call(&NameRequest::Rest(closed), None).ok();
        }
    }
}

/// A file with no name, which is gone when the reader closes it.
fn scratch_file() -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
    Setback::check(rustix::fs::open(SCRATCH_FOLDER, flags, Mode::empty())).ok().map(File::from)
}
