//! All that reads a process's memory. It can hang, and so runs on expendable threads.

use super::{Memory, Naming, Recognition, Refusal, RuntimeId, Session, Target};
use crate::binary::Binary;
use crate::lock;
use crate::unwind::StackCopy;
use bytemuck::Pod;
use profiler_common::MAX_USER_FRAMES;
use profiler_common::arch::{RED_ZONE, Registers};
use profiler_common::record::{Miss, PAGE_SIZE, Page};
use profiler_common::runtime::{RawFrame, Setup};
use profiler_common::step::{Cursor, Step, Thread};
use profiler_common::tables::CodeKey;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

/// Of the reasons for a refusal, so many are logged.
const MAX_REASONS: usize = 16;

static UNSUPPORTED: AtomicU64 = AtomicU64::new(0);

pub fn count_unsupported() -> u64 {
    UNSUPPORTED.load(Ordering::Relaxed)
}

/// It goes with each job, and comes back with the report.
pub struct Worker {
    pub runtime: RuntimeId,
    pub session: Box<dyn Session>,
    pub setup: Setup,
    memory: Memory,
}

pub enum Job {
    Attach { binary: Arc<Binary>, bias: u64, thread_pointer: u64, is_last: bool },
    Work { worker: Box<Worker>, unnamed: Vec<RawFrame>, stacks: Vec<StackJob> },
}

pub enum Report {
    Attached(Result<Box<Worker>, Refusal>),
    Worked(Box<Worker>, Vec<(RawFrame, Naming)>),
}

impl Worker {
    /// Through the first of these threads that is still there.
    pub fn attach(
        Recognition { id, found }: &Recognition,
        file: u32,
        tasks: &[u32],
        bias: u64,
        thread_pointer: Option<u64>,
    ) -> Result<Box<Self>, Refusal> {
        let mut opened = tasks.iter().map(|task| Memory::open(*task));
        let is_denied =
            |error: &std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
        let memory = match opened.find(|memory| memory.as_ref().map_or_else(is_denied, |_| true)) {
            Some(Ok(memory)) => memory,
            Some(Err(_)) => {
                return Err(Refusal::Unsupported(
                    "its memory cannot be read without CAP_SYS_PTRACE".into(),
                ));
            }
            None => return Err(Refusal::NotYet),
        };
        let session =
            id.runtime().attach(found, &Target { memory: &memory, bias, thread_pointer })?;
        memory.forget();
        // A setup that suits any process of an executable should not depend on which file it has.
        let setup = session.setup();
        let setup = if setup.has_list() { setup } else { setup.in_file(file) };
        Ok(Box::new(Self { runtime: *id, session, setup, memory }))
    }
}

impl Job {
    pub fn is_urgent(&self) -> bool {
        !matches!(self, Self::Work { stacks, .. } if stacks.is_empty())
    }

    pub fn run(self, pid: u32, tid: u32) -> Report {
        match self {
            Self::Attach { binary, bias, thread_pointer, is_last } => {
                let recognition = binary.facts.runtime.as_ref().ok_or(Refusal::NotYet);
                let worker = recognition.and_then(|r| {
                    Worker::attach(r, binary.id, &[tid, pid], bias, Some(thread_pointer))
                });
                let worker = worker.map_err(|refusal| match refusal {
                    Refusal::NotYet if is_last => {
                        Refusal::Unsupported("its runtime never became ready to be read".into())
                    }
                    refusal => refusal,
                });
                match &worker {
                    Ok(worker) => log::debug!("process {pid} runs {}", worker.session.version()),
                    Err(Refusal::Unsupported(reason)) => note_unsupported(pid, reason),
                    Err(Refusal::NotYet) => {}
                }
                Report::Attached(worker)
            }
            Self::Work { mut worker, unnamed, stacks } => {
                let Worker { session, setup, memory, .. } = &mut *worker;
                stacks.into_iter().for_each(|stack| stack.run(setup, memory));
                let names = unnamed.into_iter().map(|frame| (frame, session.name(memory, frame)));
                let names = names.collect();
                memory.forget();
                Report::Worked(worker, names)
            }
        }
    }
}

fn note_unsupported(pid: u32, reason: &str) {
    static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    UNSUPPORTED.fetch_add(1, Ordering::Relaxed);
    let mut logged = lock(&LOGGED);
    if logged.len() < MAX_REASONS && !logged.iter().any(|old| old == reason) {
        log::warn!("process {pid} and its like show native frames only: {reason}");
        logged.push(reason.into());
    }
}

/// A stack copy whose cursor stands at a runtime's frame.
pub struct StackJob {
    miss: Miss,
    pages: Vec<Page>,
    /// The generated code and the runtime's file, each mapping with the key of its first byte.
    mappings: Vec<(Range<u64>, CodeKey)>,
    result: Arc<OnceLock<Stepped>>,
}

/// The frames up to the next native one.
pub struct Stepped {
    pub words: Vec<u64>,
    pub cursor: Cursor,
    pub step: Step,
}

impl StackJob {
    pub fn new(
        miss: &Miss,
        pages: &[&Page],
        mappings: Vec<(Range<u64>, CodeKey)>,
        result: Arc<OnceLock<Stepped>>,
    ) -> Self {
        let mut cursor = miss.cursor;
        cursor.detach(&StackCopy { miss, pages });
        let lowest = miss.cursor.stack_pointer().saturating_sub(RED_ZONE + PAGE_SIZE as u64);
        let pages = pages.iter().filter(|page| page.address > lowest).map(|page| **page).collect();
        Self { miss: Miss { cursor, ..*miss }, pages, mappings, result }
    }

    /// Whether a sample still waits for it.
    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.result) > 1
    }

    fn run(self, setup: &Setup, memory: &Memory) {
        let pages = &Vec::from_iter(&self.pages);
        let thread = &Afterwards(StackCopy { miss: &self.miss, pages }, memory);
        let (mut words, mut cursor, mut step) = (Vec::new(), self.miss.cursor, Step::Caller);
        for _ in 0..MAX_USER_FRAMES {
            let address = cursor.address();
            let mapping = self.mappings.iter().find(|(addresses, _)| addresses.contains(&address));
            let key =
                CodeKey(mapping.map_or(0, |(range, first)| first.0 + (address - range.start)));
            if step != Step::Caller || !setup.claims(address, key) {
                break;
            }
            let mut frame = RawFrame::NOTHING;
            step = setup.step(&mut cursor, key, thread, &mut frame);
            let (encoded, count) = frame.encoded();
            words.extend(&encoded[..count as usize]);
        }
        self.result.get_or_init(|| Stepped { words, cursor, step });
    }
}

/// The stack as it was, and all other memory as it is.
struct Afterwards<'a>(StackCopy<'a>, &'a Memory);

impl Thread for Afterwards<'_> {
    fn read(&self, address: u64) -> Option<u64> {
        self.0.read(address)
    }

    /// What was copied is taken from the copy, so several words of a frame can be had at once.
    fn fetch<T: Pod>(&self, address: u64) -> Option<T> {
        if self.0.read(address & !7).is_none() {
            return self.1.read(address);
        }
        let mut value = T::zeroed();
        for (at, part) in
            (address..).step_by(8).zip(bytemuck::bytes_of_mut(&mut value).chunks_mut(8))
        {
            part.copy_from_slice(&self.0.read(at)?.to_ne_bytes()[..part.len()]);
        }
        Some(value)
    }

    fn registers(&self) -> &Registers {
        self.0.registers()
    }

    fn thread_pointer(&self) -> u64 {
        self.0.thread_pointer()
    }

    fn signature_bits(&self) -> u64 {
        self.0.signature_bits()
    }
}
