//! The sampling and naming threads, from their start until the last window is in its sink.

use super::sampling::{Mailbox, Sampling};
use crate::cli::Common;
use crate::expendable::Expendable;
use crate::export::Sink;
use crate::profile::{Schedule, Window};
use crate::sampler::{self, Sampler, Selection};
use crate::symbolize::{Cache, DebugSources, Debuginfod, Symbolizer};
use crate::unwind::SharedTables;
use crate::{clock, memory};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::sync::oneshot;

/// Windows that wait for their names.
const MAX_QUEUED_WINDOWS: usize = 64;
/// How long a recording waits for debug files, as no later window could use them.
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60);

/// Samples are being taken, and wait in the ring.
pub struct Started {
    sampler: Sampler,
    tables: SharedTables,
    sources: DebugSources,
    frequency: u32,
    start: u64,
    end: u64,
}

impl Started {
    /// `descendants` chooses all that the main thread starts from now on.
    pub fn new(frequency: u32, options: &Common, descendants: bool) -> Result<Self> {
        sampler::check_privileges()?;
        // Each mapped file of a sampled process takes a descriptor.
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let selection = Selection::new(&options.pids(), &options.cgroup, descendants)?;
        let (sampler, tables) = Sampler::load(frequency, selection)?;
        memory::release_free_heap();

        let max_bytes = u64::from(options.debuginfod_cache_size) << 20;
        let cache = Cache { folder: options.debuginfod_cache.clone(), max_bytes };
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let debuginfod = Debuginfod::start(&urls, cache).unwrap_or_else(|error| {
            log::warn!("not using debuginfod: {error:#}");
            None
        });
        let sources = DebugSources { folders: options.debug_dir.clone(), debuginfod };

        let start = clock::now();
        let end = options.duration.map_or(u64::MAX, |duration| start + duration.as_nanos() as u64);
        sampler.start()?;
        Ok(Self { sampler, tables, sources, frequency, start, end })
    }

    /// With no interval, all samples make one window.
    pub fn publish(self, interval: Option<Duration>, sink: Box<dyn Sink>) -> Result<Pipeline> {
        let Self { sampler, tables, sources, frequency, start, end } = self;
        log::info!("{sampler}");
        let waits = interval.is_none() && sources.debuginfod.is_some();
        let interval = interval.map_or(u64::MAX, |interval| interval.as_nanos() as u64);
        let expendable = Expendable(tokio::runtime::Handle::current());
        let (sampling, mailbox) = Sampling::new(sampler, expendable.clone())?;
        let (sender, windows) = mpsc::sync_channel(MAX_QUEUED_WINDOWS);
        let (report, done) = oneshot::channel();

        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        let schedule = Schedule { start, interval, end };
        let sampling = thread("sampling").spawn(move || sampling.run(tables, schedule, sender))?;
        let to_stop = mailbox.clone();
        thread("naming").spawn(move || {
            let symbolizer = Symbolizer::new(expendable, sources, clock::period(frequency));
            let result = name_windows(windows, symbolizer, waits, sink);
            to_stop.stop();
            let sampled = sampling.join().ok().context("the sampling thread failed");
            report.send(result.and(sampled)).ok();
        })?;
        Ok(Pipeline { mailbox, done })
    }
}

pub struct Pipeline {
    mailbox: Arc<Mailbox>,
    done: oneshot::Receiver<Result<()>>,
}

impl Pipeline {
    /// Returns when the last window is in the sink. The first part is the outcome of `stop`, if that
    /// is what ended the sampling.
    pub async fn run_until<T>(mut self, stop: impl Future<Output = T>) -> (Option<T>, Result<()>) {
        let (outcome, done) = tokio::select! {
            done = &mut self.done => (None, done),
            outcome = stop => {
                self.mailbox.stop();
                (Some(outcome), self.done.await)
            }
        };
        (outcome, done.context("the naming thread failed").flatten())
    }
}

fn name_windows(
    windows: mpsc::Receiver<Window>,
    mut symbolizer: Symbolizer,
    waits_for_downloads: bool,
    mut sink: Box<dyn Sink>,
) -> Result<()> {
    for window in windows {
        if waits_for_downloads {
            symbolizer.wait_for_downloads(&window, DOWNLOAD_PATIENCE);
        }
        sink.take(&symbolizer.name(&window))?;
        drop(window);
        symbolizer.rest();
        memory::release_free_heap();
    }
    Ok(())
}
