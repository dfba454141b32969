//! The name reader: functions, files, lines and inlined calls for addresses.

use super::{Channel, Source, pages};
use crate::binary::{Description, Stamp, elf};
use crate::memory;
use crate::symbolize::{ElfNames, NameCollector, PerfMap};
use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::time::{Duration, Instant};

/// What has been parsed of a file is dropped when it has had no new addresses for this long.
pub const KEEP_PARSED: Duration = Duration::from_secs(25);

/// The most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    Lines,
    Functions,
    Nothing,
}

/// Files are named by the ID of their code. Each request gets one reply.
#[derive(Serialize, Deserialize)]
pub enum NameRequest {
    /// Comes with the descriptor, as do the next six.
    Open(u32, Stamp),
    Describe,
    /// A file that may be the separate debug file of an open one.
    OfferDebugFile(u32),
    /// A file that may be the one with which its DWARF shares parts.
    OfferSupplement(u32),
    /// An empty file that it may write to.
    OfferScratch(u32),
    /// Another, for its symbols.
    OfferRoomForIndex(u32),
    /// The present perf map of a process, and addresses in that process.
    NameGenerated(u32, Vec<u64>),
    /// ELF addresses in an open file.
    Name(u32, Detail, Vec<u64>),
    /// What an open file and its debug file hold.
    Examine(u32),
    /// Closes these files, and gives back what memory it can.
    Rest(Vec<u32>),
}

#[derive(Serialize, Deserialize)]
pub enum NameReply {
    Refused,
    Accepted(Wants),
    Named(Named),
    Described(Description),
    Examined(Contents),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Contents {
    pub is_native: bool,
    pub is_go: bool,
    /// Unwind tables of any kind.
    pub has_rules: bool,
    /// Those of local functions too.
    pub has_symbols: bool,
    pub has_dwarf: bool,
    pub dwarf_fits: bool,
}

/// What else an open file could use.
#[derive(Serialize, Deserialize)]
pub struct Wants {
    /// Its path and build ID.
    pub supplement: Option<(Vec<u8>, Vec<u8>)>,
    pub scratch: bool,
    pub index: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Named {
    pub functions: Vec<NamedFunction>,
    /// For each address, from the innermost inlined call outwards: a function's index and a line.
    pub frames: Vec<Vec<(u32, u32)>>,
    /// For some of those, by their index, all addresses that have the same.
    pub extents: Vec<(u32, std::ops::Range<u64>)>,
}

#[derive(Serialize, Deserialize)]
pub struct NamedFunction {
    pub name: String,
    pub file: String,
    pub is_go: bool,
}

struct Opened {
    names: ElfNames,
    stamp: Stamp,
    last_use: Instant,
}

#[derive(Default)]
struct Server {
    files: HashMap<u32, Opened>,
    perf_maps: HashMap<u32, PerfMap>,
}

pub fn serve(mut channel: Channel, max_heap: usize) -> Result<()> {
    let mut server = Server::default();
    while let Ok(request) = channel.receive() {
        let file = channel.take_file().ok();
        let reply = pages::watching(|| server.answer(request, file));
        channel.send(&reply.unwrap_or(NameReply::Refused), None)?;
        // The other half is room for the next file.
        server.shrink_to(max_heap / 2);
    }
    Ok(())
}

impl Server {
    fn answer(&mut self, request: NameRequest, file: Option<File>) -> Option<NameReply> {
        let Self { files, perf_maps } = self;
        let now = Instant::now();
        let (id, taken) = match request {
            NameRequest::Open(id, stamp) => {
                let names = ElfNames::new(Source::new(file?)?);
                files.insert(id, Opened { names, stamp, last_use: now });
                (id, true)
            }
            NameRequest::Describe => {
                return Some(NameReply::Described(elf::describe(&Source::new(file?)?.data)));
            }
            NameRequest::Examine(id) => {
                return files.get(&id)?.names.contents().map(NameReply::Examined);
            }
            NameRequest::OfferDebugFile(id) => {
                (id, files.get_mut(&id)?.names.offer_debug_file(Source::new(file?)?))
            }
            NameRequest::OfferSupplement(id) => {
                (id, files.get_mut(&id)?.names.offer_supplement(Source::new(file?)?))
            }
            NameRequest::OfferScratch(id) => {
                files.get_mut(&id)?.names.offer_scratch(file?);
                (id, true)
            }
            NameRequest::OfferRoomForIndex(id) => {
                files.get_mut(&id)?.names.offer_room_for_index(file?);
                (id, true)
            }
            NameRequest::NameGenerated(id, addresses) => {
                let perf_map = perf_maps.entry(id).or_default();
                perf_map.catch_up(&file?);
                let named = NameCollector::name_all(&addresses, |a, to| perf_map.name(a, to));
                return Some(NameReply::Named(named));
            }
            NameRequest::Name(id, detail, addresses) => {
                let Opened { names, stamp, last_use } = files.get_mut(&id)?;
                *last_use = now;
                return names.name_all(&addresses, detail, *stamp).map(NameReply::Named);
            }
            NameRequest::Rest(closed) => {
                files.retain(|id, _| !closed.contains(id));
                perf_maps.retain(|id, _| !closed.contains(id));
                let idle = files.values_mut().filter(|file| file.last_use + KEEP_PARSED < now);
                idle.for_each(|file| file.names.forget_parsed());
                pages::rest();
                return None;
            }
        };
        taken.then(|| NameReply::Accepted(files[&id].names.wants()))
    }

    /// Drops what has been parsed of the files used longest ago.
    fn shrink_to(&mut self, bytes: usize) {
        while memory::heap_in_use() > bytes
            && let parsed = self.files.values_mut().filter(|file| file.names.is_parsed())
            && let Some(file) = parsed.min_by_key(|file| file.last_use)
        {
            file.names.forget_parsed();
        }
    }
}
