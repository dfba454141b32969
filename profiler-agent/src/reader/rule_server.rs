//! The rule reader: describes files, and makes the rules for stretches of them.

use super::{Channel, Source, pages};
use crate::binary::{Description, Stamp, elf};
use crate::clock::{self, MILLISECOND};
use crate::unwind::{Row, RuleSource, Storage};
use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Code that has to be disassembled is too slow to read ahead, while samples wait.
const READ_AHEAD_TIME: u64 = 5 * MILLISECOND;

/// Files are named by their serial. Each request gets one reply.
#[derive(Serialize, Deserialize)]
pub enum RuleRequest {
    /// Comes with the descriptor.
    Open(u64, Stamp),
    Describe(u64),
    Rules {
        file: u64,
        offsets: Vec<u32>,
    },
    Close(Vec<u64>),
    /// Gives back what memory it can.
    Rest,
}

#[derive(Serialize, Deserialize)]
pub enum RuleReply {
    Done,
    Described(Description),
    /// For the first stretch and as many more as were quick. Empty if the file cannot be read.
    Rules(Vec<Vec<Row>>),
}

type Parsed<'a> = Option<RuleSource<'a>>;

self_cell::self_cell!(
    struct Opened {
        owner: (Source, Stamp, Storage),
        #[not_covariant]
        dependent: Parsed,
    }
);

impl Opened {
    /// `None` if the file has been written to, and so no longer holds the code that was sampled.
    fn read<T>(&self, read: impl FnOnce(&[u8], &Parsed) -> T) -> Option<T> {
        self.with_dependent(|(source, stamp, _), parsed| {
            source.while_unchanged(*stamp, || pages::watching(|| read(&source.data, parsed)))
        })
    }
}

pub fn serve(mut channel: Channel) -> Result<()> {
    let mut files: HashMap<u64, Opened> = HashMap::default();
    while let Ok(request) = channel.receive() {
        let reply = match request {
            RuleRequest::Open(serial, stamp) => {
                if let Some(source) = Source::new(channel.take_file()?) {
                    let owner = (source, stamp, Storage::new());
                    let open = || Opened::new(owner, |(file, _, s)| RuleSource::new(&file.data, s));
                    files.insert(serial, pages::watching(open));
                }
                RuleReply::Done
            }
            RuleRequest::Describe(serial) => {
                let description =
                    files.get(&serial).and_then(|file| file.read(|data, _| elf::describe(data)));
                RuleReply::Described(description.unwrap_or(Description::Unreadable))
            }
            RuleRequest::Rules { file, offsets } => {
                let make = |_: &[u8], parsed: &Parsed| {
                    let rows =
                        |offset: u32| parsed.as_ref().map_or(vec![], |p| p.stretch(offset.into()));
                    let deadline = clock::now() + READ_AHEAD_TIME;
                    let in_time =
                        |(index, _): &(usize, u32)| *index == 0 || clock::now() < deadline;
                    let offsets = offsets.into_iter().enumerate().take_while(in_time);
                    offsets.map(|(_, offset)| rows(offset)).collect()
                };
                RuleReply::Rules(
                    files.get(&file).and_then(|file| file.read(make)).unwrap_or_default(),
                )
            }
            RuleRequest::Close(closed) => {
                closed.iter().for_each(|serial| drop(files.remove(serial)));
                RuleReply::Done
            }
            RuleRequest::Rest => {
                pages::rest();
                RuleReply::Done
            }
        };
        channel.send(&reply, None)?;
    }
    Ok(())
}
