//! The name reader: functions, files, lines and inlined calls for addresses.

use super::Channel;
use super::mapped::{FilePages, Source};
use crate::binary::Stamp;
use crate::symbolize::{ElfNames, NameCollector, PerfMap};
use crate::{clock, memory};
use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Above this, what has been parsed of the files used longest ago is dropped.
const HEAP_BUDGET: usize = 64 << 20;
/// So it is for a file that has had no new addresses for this long.
const IDLE: u64 = 25 * clock::SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    Lines,
    Functions,
    Nothing,
}

/// Files are named by the ID of their code. Each request gets one reply.
#[derive(Serialize, Deserialize)]
pub enum NameRequest {
    /// Comes with the descriptor, as do the next four.
    Open(u32, Stamp),
    /// A file that may be the separate debug file of an open one.
    OfferDebugFile(u32),
    /// A file that may be the one with which its DWARF shares parts.
    OfferSupplement(u32),
    /// An empty file that it may write to.
    OfferScratch(u32),
    /// The present perf map of a process, and addresses in that process.
    NameGenerated(u32, Vec<u64>),
    /// ELF addresses in an open file.
    Name(u32, Detail, Vec<u64>),
    /// Closes these files, and gives back what memory it can.
    Rest(Vec<u32>),
}

#[derive(Serialize, Deserialize)]
pub enum NameReply {
    Refused,
    Accepted(Wants),
    Named(Named),
}

/// What else an open file could use.
#[derive(Serialize, Deserialize)]
pub struct Wants {
    /// Its path and build ID.
    pub supplement: Option<(Vec<u8>, Vec<u8>)>,
    pub scratch: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Named {
    pub functions: Vec<NamedFunction>,
    /// For each address, from the innermost inlined call outwards: a function's index and a line.
    pub frames: Vec<Vec<(u32, u32)>>,
}

#[derive(Serialize, Deserialize)]
pub struct NamedFunction {
    pub name: String,
    pub file: String,
    pub is_go: bool,
}

pub fn serve(mut channel: Channel, mut pages: FilePages) -> Result<()> {
    // With the time of their last use.
    let mut files: HashMap<u32, (ElfNames, Stamp, u64)> = HashMap::default();
    let mut perf_maps: HashMap<u32, PerfMap> = HashMap::default();
    while let Ok(request) = channel.receive() {
        let now = clock::now();
        let reads_much = matches!(request, NameRequest::Name(..) | NameRequest::OfferScratch(_));
        let accepted = |names: &ElfNames| NameReply::Accepted(names.wants());
        let reply = match request {
            NameRequest::Open(id, stamp) => {
                let names = Source::new(channel.take_file()?).map(ElfNames::new);
                names.map(|names| {
                    accepted(&files.entry(id).insert_entry((names, stamp, now)).get().0)
                })
            }
            NameRequest::OfferDebugFile(id) => {
                let offer = Source::new(channel.take_file()?).zip(files.get_mut(&id));
                offer.and_then(|(file, (names, ..))| {
                    names.offer_debug_file(file).then(|| accepted(names))
                })
            }
            NameRequest::OfferSupplement(id) => {
                let offer = Source::new(channel.take_file()?).zip(files.get_mut(&id));
                offer.and_then(|(file, (names, ..))| {
                    names.offer_supplement(file).then(|| accepted(names))
                })
            }
            NameRequest::OfferScratch(id) => {
                let scratch = channel.take_file()?;
                files.get_mut(&id).map(|(names, ..)| {
                    names.offer_scratch(scratch);
                    accepted(names)
                })
            }
            NameRequest::NameGenerated(id, addresses) => {
                let perf_map = perf_maps.entry(id).or_default();
                perf_map.catch_up(&channel.take_file()?);
                Some(NameReply::Named(NameCollector::name_all(&addresses, |a, to| {
                    perf_map.name(a, to)
                })))
            }
            NameRequest::Name(id, detail, addresses) => {
                files.get_mut(&id).and_then(|(names, stamp, used)| {
                    *used = now;
                    names.name_all(&addresses, detail, *stamp).map(NameReply::Named)
                })
            }
            NameRequest::Rest(closed) => {
                files.retain(|id, _| !closed.contains(id));
                perf_maps.retain(|id, _| !closed.contains(id));
                let idle = files.values_mut().filter(|(.., used)| used + IDLE < now);
                idle.for_each(|(names, ..)| names.forget_parsed());
                memory::release_free_heap();
                None
            }
        };
        channel.send(&reply.unwrap_or(NameReply::Refused), None)?;
        if reads_much {
            pages.release();
        }

        while memory::heap_in_use() > HEAP_BUDGET
            && let Some((names, ..)) = files
                .values_mut()
                .filter(|(names, ..)| names.is_parsed())
                .min_by_key(|(.., used)| *used)
        {
            names.forget_parsed();
        }
    }
    Ok(())
}
