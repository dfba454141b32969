//! Processes over time: their address spaces, and who they are.

mod address_space;
mod cgroup;
mod familiar;
mod filter;
mod groups;
mod identity;
mod image;
mod inspect;
mod pods;
mod snapshot;

pub use address_space::{AddressSpace, Mapping};
pub use cgroup::Cgroup;
pub use filter::{Filter, Rule, Verdict};
pub use groups::{Group, Groups, Origin};
pub use identity::Identity;
pub use image::{Image, ImageRef, Keepsake};
pub use inspect::{Findings, Inspection, Inspector};
pub use pods::{PodWatch, Pods};
pub use snapshot::read_regions;

use crate::binary::{Backing, FileId, MappedFile};
use crate::clock::SECOND;
use crate::unwind::KernelTables;
use familiar::Familiar;
use foldhash::HashMap;
use image::Past;
use profiler_common::record::{Sample, ending};
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

/// Samples keep coming while a process is torn down, or after only its main thread has left.
const KEEP_EXITED: u64 = SECOND;
/// Whatever is forgotten of a process can be read again from `/proc`.
const KEEP_IDLE: u64 = 300 * SECOND;
/// The kernel does not tell of `munmap`. Reading a process again lets go of what it has unloaded.
const KEEP_BUSY: u64 = 600 * SECOND;

/// A side-band record.
pub struct Event {
    pub time: u64,
    pub pid: u32,
    pub change: Change,
}

pub enum Change {
    Fork {
        parent: u32,
    },
    Exec {
        name: Box<[u8]>,
    },
    Rename {
        name: Box<[u8]>,
    },
    Map(Region),
    MainThreadExit,
    /// The next sample is from a cgroup with this key.
    Cgroup(u64, Box<Cgroup>),
    /// Records of any process may be missing from now until then.
    Lost {
        until: u64,
    },
}

pub struct Region {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileId,
}

#[derive(Default)]
pub struct Processes {
    pub groups: Groups,
    images: HashMap<u32, ImageRef>,
    files: HashMap<FileId, Arc<MappedFile>>,
    pub familiar: Familiar,
    last_id: u64,
    /// Nothing is known of the mappings before this time.
    lost_until: u64,
    /// The kernel's walks with older serials may have missed changes.
    first_serial: u32,
}

impl Processes {
    pub fn apply(&mut self, Event { time, pid, change }: Event, tables: &mut KernelTables) {
        match change {
            Change::Lost { until } => {
                self.forget_all(tables);
                (self.lost_until, self.first_serial) = (until, tables.next_serial());
            }
            Change::Cgroup(key, cgroup) => {
                self.groups.learn(key, *cgroup, crate::clock::now(), tables)
            }
            _ if time < self.lost_until => {}
            Change::Fork { parent } => {
                let child = self.fork(parent, time);
                self.begin(Image { pid, ..child }, time, tables);
            }
            Change::Exec { name } => {
                let ancestors = self.images.get(&pid).map_or([0; 3], |old| old.borrow().ancestors);
                let image =
                    Image { pid, ancestors, name: Some(name), past: Past::Known, ..<_>::default() };
                self.begin(image, time, tables);
            }
            Change::Rename { name } => {
                let mut image = self.image(pid, time).borrow_mut();
                (image.name, image.owner) = (Some(name), None);
            }
            Change::Map(region) => {
                let mapping = self.mapping(region, time, time);
                let image = &mut *self.image(pid, time).borrow_mut();
                // exec maps the executable first.
                if matches!(image.past, Past::Known) && image.space.mappings().len() == 0 {
                    image.executable = mapping.backing.as_ref().map(|b| b.file.path().into());
                    image.owner = None;
                }
                let token = image.token;
                image.map(mapping, || {
                    tables.withdraw(token);
                    tables.next_serial()
                });
            }
            Change::MainThreadExit => {
                if let Some(image) = self.images.get(&pid) {
                    let mut image = image.borrow_mut();
                    (image.exited, image.last_seen) = (true, time);
                }
            }
        }
    }

    pub fn forget_all(&mut self, tables: &mut KernelTables) {
        log::debug!("reading all processes again");
        self.images.drain().for_each(|(_, image)| retire(&image, tables));
    }

    fn fork(&mut self, parent_pid: u32, time: u64) -> Image {
        if parent_pid == 0 {
            return Image::default();
        }
        let shared = self.image(parent_pid, time);
        let mut parent = shared.borrow_mut();
        parent.last_seen = time;
        Image {
            ancestors: [parent_pid, parent.ancestors[0], parent.ancestors[1]],
            past: match &parent.past {
                Past::Unread | Past::AskedAt(_) => Past::ForkedFrom(shared.clone(), time),
                Past::Gone => Past::Unread,
                past => past.clone(),
            },
            space: parent.space.clone(),
            name: parent.name.clone(),
            executable: parent.executable.clone(),
            ..Image::default()
        }
    }

    fn begin(&mut self, image: Image, time: u64, tables: &mut KernelTables) {
        self.last_id += 1;
        let image =
            Image { id: self.last_id, began: time, first_seen: time, last_seen: time, ..image };
        if let Some(old) = self.images.insert(image.pid, ImageRef::new(image.into())) {
            retire(&old, tables);
        }
    }

    /// The present image of a process, which may be older than the agent.
    fn image(&mut self, pid: u32, time: u64) -> &ImageRef {
        self.images.entry(pid).or_insert_with(|| {
            self.last_id += 1;
            let (id, first_seen, last_seen) = (self.last_id, time, time);
            ImageRef::new(Image { id, pid, first_seen, last_seen, ..<_>::default() }.into())
        })
    }

    fn mapping(&mut self, region: Region, mapped_at: u64, since: u64) -> Mapping {
        let Region { addresses, offset, file } = region;
        let backing = (!file.is_anonymous()).then(|| {
            let file =
                self.files.entry(file).or_insert_with_key(|id| MappedFile::new(id.clone()).into());
            Arc::new(Backing::new(file.clone(), addresses.clone(), mapped_at))
        });
        Mapping { addresses, offset, backing, since, first_serial: self.first_serial }
    }

    /// The image that a sample was taken in. All earlier events have been applied.
    pub fn sampled(&mut self, sample: &Sample, tables: &mut KernelTables) -> ImageRef {
        let Sample { pid, time, token, .. } = *sample;
        let shared = self.image(pid, time).clone();
        let mut image = shared.borrow_mut();
        if time < image.began {
            // A sample from another CPU has overtaken this one, and brought an exec with it.
            let identity = Some(image.identity.clone().unwrap_or_default());
            let gone =
                Image { pid, identity, past: Past::Gone, superseded: true, ..<_>::default() };
            return ImageRef::new(gone.into());
        }
        image.last_seen = time;
        // The token changes in the middle of an exec.
        if sample.ending != ending::IN_EXEC && image.token != token {
            if image.token != 0 {
                drop(image);
                self.begin(Image { pid, token, ..Image::default() }, time, tables);
                return self.image(pid, time).clone();
            }
            image.token = token;
        }
        drop(image);
        shared
    }

    /// Whether all is known that can be of an image's mappings. If not, it has been asked for.
    pub fn recall(
        &self,
        image: &mut Image,
        tid: u32,
        now: u64,
        asks: &mut Vec<Inspection>,
    ) -> bool {
        if let Past::ForkedFrom(parent, forked_at) = image.past.clone() {
            let parent = &mut *parent.borrow_mut();
            if !self.recall(parent, parent.pid, now, asks) {
                return false;
            }
            image.past = Past::Unread;
            if matches!(parent.past, Past::Known) {
                let older = parent.space.mappings().filter(|mapping| mapping.since <= forked_at);
                older.for_each(|mapping| image.space.fill(mapping));
                image.name = image.name.take().or_else(|| parent.name.clone());
                (image.executable, image.past) = (parent.executable.clone(), Past::Known);
            }
        }
        match image.past {
            Past::Unread | Past::AskedAt(_) if image.superseded => image.past = Past::Gone,
            Past::Unread => {
                asks.push(Inspection { snapshot: true, ..image.inspection(tid) });
                image.past = Past::AskedAt(now);
            }
            _ => {}
        }
        !matches!(image.past, Past::AskedAt(_))
    }

    /// The image that findings are about, if it still has its PID.
    pub fn inspected(&self, findings: &Findings) -> Option<&ImageRef> {
        self.images.get(&findings.pid).filter(|image| image.borrow().id == findings.image)
    }

    /// All events from before the findings have been applied. So if the image still has its PID, it
    /// is the one that was looked at.
    pub fn learn(&mut self, findings: Findings, image: &mut Image, now: u64) {
        if findings.identity.is_some() {
            (image.identity, image.owner) = (findings.identity, None);
        }
        let Some(snapshot) = findings.snapshot else { return };
        image.past = Past::Gone;
        if let Some(snapshot) = snapshot.filter(|_| !image.superseded) {
            for region in snapshot.regions {
                image.space.fill(&self.mapping(region, now, self.lost_until));
            }
            image.name.get_or_insert(snapshot.name);
            image.executable =
                snapshot.executable.map(|path| String::from_utf8_lossy(&path).into());
            (image.past, image.owner) = (Past::Known, None);
        } else {
            image.degraded_at = Some(now);
        }
    }

    pub fn sweep(&mut self, now: u64, max_bytes: usize, tables: &mut KernelTables) {
        // To forget a process that is running would only have it read again at once.
        let no_room = self.room_since(max_bytes).min(now.saturating_sub(KEEP_EXITED));
        self.images.retain(|_, shared| {
            let mut image = shared.borrow_mut();
            image.runtime.sweep(now);
            let keep_for = if image.exited { KEEP_EXITED } else { KEEP_IDLE };
            let keep = now.saturating_sub(image.last_seen) < keep_for
                && image.last_seen >= no_room
                && now.saturating_sub(image.first_seen) < KEEP_BUSY
                && image.degraded_at.is_none_or(|since| now.saturating_sub(since) < KEEP_IDLE);
            if !keep && image.exited {
                self.familiar.note_ended(&image, now, tables);
            }
            drop(image);
            if !keep {
                retire(shared, tables);
            }
            keep
        });
        self.familiar.sweep(now, tables);
        self.groups.sweep(now, tables);
        self.files.retain(|_, file| Arc::strong_count(file) > 1);
    }

    /// The images that were seen since this time fit into so many bytes.
    fn room_since(&self, mut bytes: usize) -> u64 {
        let images = self.images.values().map(|image| image.borrow());
        let sizes = images.map(|image| (Reverse(image.last_seen), image.bytes()));
        if sizes.clone().map(|(_, size)| size).sum::<usize>() <= bytes {
            return 0;
        }
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable();
        let first_without = sizes.into_iter().find(|(_, size)| {
            bytes = bytes.saturating_sub(*size);
            bytes == 0
        });
        first_without.map_or(0, |(Reverse(last_seen), _)| last_seen + 1)
    }
}

fn retire(image: &ImageRef, tables: &mut KernelTables) {
    let mut image = image.borrow_mut();
    image.superseded = true;
    tables.withdraw(image.token);
}
