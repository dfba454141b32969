//! Threads for calls that a file system can hold up for ever. Nothing waits for them to end.

use crate::lock;
use std::collections::VecDeque;
use std::fs::File;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

#[derive(Clone)]
pub struct Expendable(pub tokio::runtime::Handle);

impl Expendable {
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(job);
    }

    /// `None` if the job takes too long.
    pub fn run<T: Send + 'static>(
        &self,
        timeout: Duration,
        job: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = mpsc::channel();
        self.spawn(move || drop(sender.send(job())));
        result.recv_timeout(timeout).ok()?
    }

    /// FUSE waits for its server when a file is closed.
    pub fn close(&self, file: File) {
        self.spawn(move || drop(file));
    }
}

/// It returns whether anything waits for it.
type Job = Box<dyn FnOnce() -> bool + Send>;

/// Jobs that one thread takes in turn, as waking it costs more than most do.
#[derive(Clone)]
pub struct Line {
    pub threads: Expendable,
    jobs: Arc<Mutex<VecDeque<Job>>>,
}

impl Line {
    pub fn new(threads: Expendable) -> Self {
        Self { threads, jobs: Arc::default() }
    }

    pub fn push(&self, job: impl FnOnce() -> bool + Send + 'static) {
        lock(&self.jobs).push_back(Box::new(job));
    }

    pub fn close(&self, file: File) {
        self.push(move || (drop(file), false).1);
    }

    /// If the thread hangs, the next call gives the rest to another. It ends in `wake` if anything waited.
    pub fn start(&self, wake: impl FnOnce() + Send + 'static) {
        if lock(&self.jobs).is_empty() {
            return;
        }
        let jobs = self.jobs.clone();
        self.threads.spawn(move || {
            let jobs = std::iter::from_fn(|| lock(&jobs).pop_front());
            if jobs.fold(false, |is_awaited, job| job() | is_awaited) {
                wake();
            }
        });
    }
}
