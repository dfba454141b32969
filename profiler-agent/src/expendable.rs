//! Threads for calls that a file system can hold up for ever. Nothing waits for them to end.

use std::fs::File;
use std::sync::mpsc;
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
