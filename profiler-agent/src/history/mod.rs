//! The recent past, in memory. One thread owns it, and takes in windows and answers queries in
//! turn, so that nothing else ever waits for a query.

mod labels;
mod query;
mod retention;
mod slice;
mod store;
#[cfg(test)]
mod tests;
mod texts;
mod thin;
mod tree;

pub use labels::{CONTAINER, Filter, KEYS, PID, TRACE, is_in_container, labels_of};
pub use query::{Dump, GRAPH_NODES, Graph, Query};
pub use store::{Detail, Store};
pub use tree::{Kind, LEAVES, RARE, ROOT};

use crate::export::Sink;
use crate::memory;
use crate::symbolize::Profile;
use retention::{Retention, STEPS};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::sync::oneshot;

enum Job {
    Add(Box<Store>),
    Read(Box<dyn FnOnce(&Store) + Send>),
}

#[derive(Clone)]
pub struct History {
    jobs: mpsc::Sender<Job>,
    /// Of the windows among the jobs.
    waiting_bytes: Arc<AtomicUsize>,
    max_waiting_bytes: usize,
}

/// The other end of a [`History`].
pub struct Keeper {
    jobs: mpsc::Receiver<Job>,
    waiting_bytes: Arc<AtomicUsize>,
    retention: Retention,
}

impl Keeper {
    pub fn start(mut self) -> std::io::Result<()> {
        let keep = move || {
            let mut store = Store::default();
            for job in self.jobs {
                match job {
                    Job::Add(window) => {
                        self.waiting_bytes.fetch_sub(window.bytes(), Relaxed);
                        self.retention.add(&mut store, *window);
                    }
                    Job::Read(read) => read(&store),
                }
                memory::release_free_heap();
            }
        };
        std::thread::Builder::new().name("history".into()).spawn(keep).map(drop)
    }
}

impl History {
    pub fn new(length: Duration, max_bytes: usize) -> (Self, Keeper) {
        let ((sender, jobs), waiting_bytes) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let retention = Retention::new(length, max_bytes);
        let keeper = Keeper { jobs, waiting_bytes: waiting_bytes.clone(), retention };
        (Self { jobs: sender, waiting_bytes, max_waiting_bytes: max_bytes / 2 }, keeper)
    }

    /// Runs a function on the history's thread, unless the caller has given up by then.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = oneshot::channel();
        let job = move |store: &Store| {
            if !sender.is_closed() {
                sender.send(read(store)).ok();
            }
        };
        self.jobs.send(Job::Read(Box::new(job))).ok()?;
        result.await.ok()
    }
}

impl Sink for History {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()> {
        if self.waiting_bytes.load(Relaxed) > self.max_waiting_bytes {
            log::warn!("leaving windows out of the history, which does not keep up");
            return Ok(());
        }
        let window = Box::new(Store::of(profile, STEPS[0]));
        self.waiting_bytes.fetch_add(window.bytes(), Relaxed);
        self.jobs.send(Job::Add(window)).ok();
        Ok(())
    }
}
