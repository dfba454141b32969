//! The rule reader: describes files, and makes the rules for stretches of them.

use super::{Channel, Source, pages};
use crate::binary::{Description, Stamp, elf};
use crate::clock::{self, MILLISECOND};
use crate::unwind::{Row, RuleSource, Storage};
use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Samples wait while the reader reads ahead, and their process may end. So it does that for so long at
/// most, and only for requests that have not had to queue for long.
const READ_AHEAD_TIME: u64 = 5 * MILLISECOND;
const MAX_BACKLOG: u64 = 15 * MILLISECOND;

/// Files are named by their serial. Each request gets one reply.
#[derive(Serialize, Deserialize)]
pub enum RuleRequest {
    /// Comes with the descriptor.
    Open(u64, Stamp),
    Describe(u64),
    Rules {
        file: u64,
        /// A sample waits for the first.
        offsets: Vec<u32>,
        sent_at: u64,
    },
    Close(Vec<u64>),
    /// Gives back what memory it can.
    Rest,
}

#[derive(Serialize, Deserialize)]
pub enum RuleReply {
    Done,
    Described(Description),
    /// For the first stretches, with no rows for one that was passed over. Empty if the file cannot be read.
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
            RuleRequest::Rules { file, offsets, sent_at } => {
                let make = |_: &[u8], parsed: &Parsed| rules(parsed, &offsets, sent_at);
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

fn rules(parsed: &Parsed, offsets: &[u32], sent_at: u64) -> Vec<Vec<Row>> {
    let (Some(source), [first, ahead @ ..]) = (parsed, offsets) else {
        return vec![vec![Row::UNKNOWN]; offsets.len()];
    };
    let deadline = (clock::now() + READ_AHEAD_TIME).min(sent_at + MAX_BACKLOG);
    let ahead = ahead.iter().take_while(|_| clock::now() < deadline);
    let ahead = ahead.map(|offset| source.quick_stretch((*offset).into()).unwrap_or_default());
    [source.stretch((*first).into())].into_iter().chain(ahead).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use profiler_common::tables::STRETCH_SIZE;

    #[test]
    fn a_request_that_has_queued_gets_only_what_a_sample_waits_for() {
        let (data, storage) = (std::fs::read("/proc/self/exe").unwrap(), Storage::new());
        let parsed = RuleSource::new(&data, &storage);
        let code = elf::Elf::parse(&data).unwrap().code_segments().next().unwrap();
        let offsets = [1, 2, 3].map(|n| (code.offset + n * STRETCH_SIZE) as u32);
        let first = parsed.as_ref().unwrap().stretch(offsets[0].into());
        assert_eq!(rules(&parsed, &offsets, clock::now() - MAX_BACKLOG), [first]);
    }
}
