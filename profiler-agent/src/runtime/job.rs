//! All that reads a process's memory. It can hang, and so runs on expendable threads.

use super::stepping::{StackJob, Stepper};
use super::{Memory, Naming, Recognition, Refusal, RuntimeId, Session, Target};
use crate::binary::Binary;
use crate::lock;
use profiler_common::runtime::{RawFrame, Setup};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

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
    stepper: Stepper,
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
        let stepper = Stepper::new(&setup, &memory);
        Ok(Box::new(Self { runtime: *id, session, setup, memory, stepper }))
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
                let Worker { session, setup, memory, stepper, .. } = &mut *worker;
                stepper.run(stacks, setup, memory);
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
