//! What the engine knows of the runtime in one process, and what it wants to know. Nothing here waits.

use super::{Job, Naming, Refusal, Report, Source, Sources, StackJob, Worker};
use crate::binary::Binary;
use crate::clock::SECOND;
use crate::profile::Code;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use profiler_common::record::{Miss, Sample};
use profiler_common::runtime::{Entries, Entry, RawFrame, Setup};
use profiler_common::tables::{CodeKey, RUNTIME_PENDING};
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

/// After so many, a runtime that seems to run and is never ready is left alone.
const MAX_ATTEMPTS: u32 = 200;
/// After this long, an attempt is taken to hang.
const PATIENCE: u64 = 2 * SECOND;
/// How long a name that no sample needs is kept.
const KEEP_NAME: u64 = 60 * SECOND;
const SWEEP_EVERY: u64 = 10 * SECOND;
/// Of a process with more names than this, the half that was used last is kept. They just fit a table.
const MANY_NAMES: usize = 13_000;

#[derive(Default)]
pub struct Attachment {
    state: State,
    attempts: u32,
    attempted_at: u64,
    /// The ID of the setup that the kernel chose by the process's executable.
    guess: u64,
    thread_pointer: u64,
    /// How many mappings there were when none of them held a runtime.
    pub searched_mappings: usize,
    pub searched_since: Option<u64>,
}

#[derive(Default)]
enum State {
    #[default]
    Untried,
    Attaching,
    Starting,
    Refused,
    Attached(Box<Attached>),
}

struct Attached {
    setup: Setup,
    id: u64,
    /// `None` while it is out with a job.
    worker: Option<Box<Worker>>,
    /// With the time of their last use.
    names: HashMap<RawFrame, (Name, u64)>,
    swept_at: u64,
    unnamed: Vec<RawFrame>,
    stacks: Vec<StackJob>,
}

enum Name {
    Asked,
    Nonsense,
    Known(Arc<Source>),
}

impl Attachment {
    fn attached(&self) -> Option<&Attached> {
        if let State::Attached(attached) = &self.state { Some(attached) } else { None }
    }

    fn attached_mut(&mut self) -> Option<&mut Attached> {
        if let State::Attached(attached) = &mut self.state { Some(attached) } else { None }
    }

    /// Roughly what it takes.
    pub fn bytes(&self) -> usize {
        self.attached().map_or(0, |attached| 4096 + 128 * attached.names.len())
    }

    pub fn is_untried(&self) -> bool {
        matches!(self.state, State::Untried)
            || self.attempts == 1 && matches!(self.state, State::Attaching)
    }

    /// Until then, any sample in the runtime's file is worth an attempt.
    pub fn may_be_starting(&self) -> bool {
        !self.is_settled() && self.attempts < MAX_ATTEMPTS / 8
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Refused | State::Attached(_))
    }

    /// Whether it has been seen to run, and still is not ready.
    pub fn is_stalled(&self) -> bool {
        matches!(self.state, State::Starting) && self.attempts > 2
    }

    pub fn is_attaching(&self, now: u64) -> bool {
        matches!(self.state, State::Attaching) && now < self.attempted_at + PATIENCE
    }

    /// Whether the kernel must not walk this code yet, as it would take a runtime's frames for native.
    pub fn holds_back(&self, code: &Code) -> bool {
        match code {
            Code::Elf { binary, .. } => binary.facts.runtime.is_some() && self.is_untried(),
            Code::Generated(_) => matches!(self.state, State::Attaching | State::Starting),
            Code::Unreadable { .. } => false,
        }
    }

    pub fn setup(&self) -> Option<&Setup> {
        self.attached().map(|attached| &attached.setup)
    }

    pub fn id_for_kernel(&self) -> u64 {
        match &self.state {
            State::Untried => self.guess,
            State::Attaching | State::Starting => self.guess.max(RUNTIME_PENDING),
            State::Refused => 0,
            State::Attached(attached) => attached.id,
        }
    }

    pub fn claims(&self, address: u64, key: CodeKey) -> bool {
        self.setup().is_some_and(|setup| setup.claims(address, key))
    }

    /// Whether the kernel walked a sample with the right setup.
    pub fn has_walked(&self, sample: &Sample) -> bool {
        self.attached().is_some_and(|attached| attached.id == sample.runtime)
    }

    pub fn may_have_list(&self) -> bool {
        self.setup().map_or(!self.is_settled(), Setup::has_list)
    }

    pub fn note_miss(&mut self, sample: &Sample, miss: &Miss) {
        (self.guess, self.thread_pointer) = (sample.runtime, miss.thread_pointer);
    }

    /// The job, if an attempt is due for a sample of this time.
    pub fn attempt(
        &mut self,
        binary: &Arc<Binary>,
        bias: impl FnOnce() -> u64,
        time: u64,
        now: u64,
    ) -> Option<Job> {
        let is_due =
            matches!(self.state, State::Untried | State::Starting) && self.attempted_at <= time;
        is_due.then(|| {
            (self.state, self.attempted_at) = (State::Attaching, now.max(time + 1));
            self.attempts += 1;
            Job::Attach {
                binary: binary.clone(),
                bias: bias(),
                thread_pointer: self.thread_pointer,
                is_last: self.attempts == MAX_ATTEMPTS,
            }
        })
    }

    /// `None` while its name is not known, and `Some(None)` if it makes no sense.
    pub fn source(&mut self, frame: RawFrame, now: u64) -> Option<Option<&Arc<Source>>> {
        let Some(Attached { names, unnamed, .. }) = self.attached_mut() else { return Some(None) };
        let (name, used_at) = names.entry(frame).or_insert_with(|| {
            unnamed.push(frame);
            (Name::Asked, now)
        });
        *used_at = now;
        match name {
            Name::Asked => None,
            Name::Nonsense => Some(None),
            Name::Known(source) => Some(Some(source)),
        }
    }

    /// Asks for all names that are missing.
    pub fn has_names(&mut self, words: &[u64], now: u64) -> bool {
        let lacks =
            |entry: &Entry| matches!(entry, Entry::Runtime(f) if self.source(*f, now).is_none());
        Entries(words).filter(lacks).count() == 0
    }

    pub fn ask_to_step(&mut self, job: StackJob) {
        if let Some(attached) = self.attached_mut() {
            attached.stacks.retain(StackJob::is_wanted);
            attached.stacks.push(job);
        }
    }

    pub fn take_job(&mut self) -> Option<Job> {
        let Attached { worker, unnamed, stacks, .. } = self.attached_mut()?;
        let worker = worker.take_if(|_| !unnamed.is_empty() || !stacks.is_empty())?;
        Some(Job::Work { worker, unnamed: std::mem::take(unnamed), stacks: std::mem::take(stacks) })
    }

    pub fn learn(&mut self, report: Report, sources: &mut Sources, now: u64) {
        match report {
            Report::Attached(Ok(worker)) => {
                self.state = State::Attached(Attached::new(worker, now))
            }
            Report::Attached(Err(Refusal::NotYet)) => self.state = State::Starting,
            Report::Attached(Err(_)) => self.state = State::Refused,
            Report::Worked(worker, names) => {
                let Some(attached) = self.attached_mut() else { return };
                for (frame, naming) in names {
                    let name = match naming {
                        Naming::Lines(lines) => Name::Known(sources.add(worker.runtime, lines)),
                        Naming::Unknown => Name::Known(sources.add(worker.runtime, Vec::new())),
                        Naming::Nonsense => Name::Nonsense,
                    };
                    attached.names.insert(frame, (name, now));
                }
                attached.worker = Some(worker);
            }
        }
    }

    pub fn sweep(&mut self, now: u64) {
        let Some(Attached { names, swept_at, unnamed, .. }) = self.attached_mut() else { return };
        let are_many = names.len() > MANY_NAMES;
        if !are_many && now < *swept_at + SWEEP_EVERY {
            return;
        }
        *swept_at = now;
        let mut since = now.saturating_sub(KEEP_NAME);
        if are_many {
            let mut uses: Vec<_> = names.values().map(|(_, used_at)| Reverse(*used_at)).collect();
            since = since.max(uses.select_nth_unstable(MANY_NAMES / 2).1.0);
        }
        names.retain(|_, (name, used_at)| match name {
            // A read that failed may have met a change in the middle, so it is tried again.
            Name::Nonsense => false,
            Name::Known(source) if source.lines.is_empty() => false,
            _ => *used_at >= since,
        });
        unnamed.retain(|frame| names.contains_key(frame));
        names.shrink_to(3 * names.len() / 2);
    }
}

impl Attached {
    fn new(worker: Box<Worker>, now: u64) -> Box<Self> {
        let setup = worker.setup;
        let id = FixedState::default().hash_one(setup) | 1 << 63;
        let (names, unnamed, stacks) = Default::default();
        Box::new(Self { setup, id, worker: Some(worker), names, swept_at: now, unnamed, stacks })
    }
}
