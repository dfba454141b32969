//! The rule reader: describes files, and makes the rules for stretches of them.

use super::Channel;
use super::mapped::{self, FilePages};
use crate::binary::{Description, Stamp, elf};
use crate::unwind::{Row, RuleSource, Storage};
use anyhow::Result;
use foldhash::HashMap;
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

/// Files are named by their serial. Each request gets one reply.
#[derive(Serialize, Deserialize)]
pub enum RuleRequest {
    /// Comes with the descriptor.
    Open(u64, Stamp),
    Describe(u64),
    Rules {
        file: u64,
        offset: u32,
    },
    /// Closes these files, and gives back what memory it can.
    Rest(Vec<u64>),
}

#[derive(Serialize, Deserialize)]
pub enum RuleReply {
    Done,
    Described(Description),
    Rules(Option<Vec<Row>>),
}

type Source<'a> = Option<RuleSource<'a>>;

self_cell::self_cell!(
    struct Opened {
        owner: (Mmap, Storage),
        #[not_covariant]
        dependent: Source,
    }
);

pub fn serve(mut channel: Channel, mut pages: FilePages) -> Result<()> {
    let mut files: HashMap<u64, Opened> = HashMap::default();
    while let Ok(request) = channel.receive() {
        let reply = match request {
            RuleRequest::Open(serial, stamp) => {
                let file = channel.take_file()?;
                let map = mapped::map(&file).filter(|_| mapped::is_unchanged(&file, stamp));
                let open =
                    |map| Opened::new((map, Storage::new()), |(map, s)| RuleSource::new(map, s));
                files.extend(map.map(|map| (serial, open(map))));
                RuleReply::Done
            }
            RuleRequest::Describe(serial) => RuleReply::Described(
                files
                    .get(&serial)
                    .map_or(Description::Unreadable, |f| elf::describe(&f.borrow_owner().0)),
            ),
            RuleRequest::Rules { file, offset } => RuleReply::Rules(files.get(&file).map(|file| {
                file.with_dependent(|_, source| {
                    source.as_ref().map_or(vec![], |s| s.stretch(offset.into()))
                })
            })),
            RuleRequest::Rest(closed) => {
                files.retain(|serial, _| !closed.contains(serial));
                pages.release();
                crate::memory::release_free_heap();
                RuleReply::Done
            }
        };
        channel.send(&reply, None)?;
    }
    Ok(())
}
