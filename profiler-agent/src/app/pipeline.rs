//! The sampling and naming threads, from their start until the last window is in its sink.

use super::backlog;
use super::daemon::Daemon;
use super::errands::{Errands, Mailbox};
use super::sampling::Sampling;
use crate::cli::Common;
use crate::cli::reload::Reloader;
use crate::engine::Engine;
use crate::expendable::Expendable;
use crate::export::Sink;
use crate::limits::{Budget, Governor, usage};
use crate::process::{Filter, PodWatch, Pods};
use crate::profile::Schedule;
use crate::sampler::{self, Sampler, Selection};
use crate::snapshot::Order;
use crate::status::Ledger;
use crate::symbolize::{Cache, DebugSources, Debuginfod, Symbolizer};
use crate::unwind::SharedTables;
use crate::{clock, memory};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// How long a recording waits for debug files, as no later window could use them.
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60);

/// Samples are being taken, and wait in the ring.
pub struct Started {
    sampler: Sampler,
    tables: SharedTables,
    debug_folders: Vec<PathBuf>,
    debuginfod_cache: Cache,
    schedule: Schedule,
    filter: Filter,
    pod_watch: Option<PodWatch>,
    pub budget: Budget,
}

impl Started {
    /// `descendants` chooses all that the main thread starts from now on.
    pub fn new(frequency: u32, options: &Common, descendants: bool) -> Result<Self> {
        let (filter, pod_watch) = (options.filter(), options.pod_watch());
        filter.check(pod_watch.is_some())?;
        sampler::check_privileges()?;
        // Each mapped file of a sampled process takes a descriptor.
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let mut selection = Selection::new(&options.pids(), &options.cgroup, descendants)?;
        selection.types = options.sample_types();
        memory::release_code();
        let (mut sampler, tables) = Sampler::load(frequency, selection, options.btf.as_deref())?;
        if !options.trust_kernel {
            sampler.check_for_deadlock()?;
        }
        let budget = Budget::new(options.memory_limit, sampler.sizes.bytes())?;
        memory::release_free_heap();
        memory::release_code();

        let max_bytes = options.debuginfod_cache_size as u64;
        let debuginfod_cache = Cache { folder: options.debuginfod_cache.clone(), max_bytes };
        let debug_folders = options.debug_dir.clone();

        let start = clock::now();
        let end = options.duration.map_or(u64::MAX, |duration| start + duration.as_nanos() as u64);
        let (epoch_offset, max_bytes) = (clock::epoch_offset(), budget.window);
        let schedule = Schedule { start, epoch_offset, interval: None, end, frequency, max_bytes };
        sampler.start()?;
        Ok(Self {
            sampler,
            tables,
            debug_folders,
            debuginfod_cache,
            schedule,
            filter,
            pod_watch,
            budget,
        })
    }

    pub fn publish(
        self,
        daemon: Option<Daemon>,
        sink: Box<dyn Sink>,
        ledger: Arc<Ledger>,
    ) -> Result<Pipeline> {
        let Self {
            sampler,
            tables,
            debug_folders,
            debuginfod_cache,
            mut schedule,
            filter,
            pod_watch,
            budget,
        } = self;
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        if let Some(daemon) = &daemon {
            // Capabilities belong to threads, so this comes before any other starts.
            sampler::drop_privileges(daemon.has_spool || !urls.trim().is_empty())?;
        }
        let debuginfod = Debuginfod::start(&urls, debuginfod_cache).unwrap_or_else(|error| {
            log::warn!("not using debuginfod: {error:#}");
            None
        });
        let sources = DebugSources { folders: debug_folders, debuginfod };
        let waits = daemon.is_none() && sources.debuginfod.is_some();
        let expendable = Expendable(tokio::runtime::Handle::current());
        let errands = Errands::new(&budget, expendable.clone())?;
        let (mailbox, watches_pods) = (errands.mailbox(), pod_watch.is_some());
        let to_sampling = mailbox.clone();
        let report = move |clock| to_sampling.tell(|news| news.clock_steps.push(clock));
        tokio::spawn(clock::watch_wall_clock(report)?);
        if let Some(watch) = pod_watch {
            let mailbox = mailbox.clone();
            let report = move |pods| mailbox.tell(|news| news.pods = Some(pods));
            report(Pods::default());
            tokio::spawn(watch.run(ledger.clone(), report));
        }
        let mut governor = None;
        if let Some(Daemon { interval, tuning, config, .. }) = daemon {
            schedule.interval = Some(interval.as_nanos() as u64);
            let cpus = sampler.sizes.cpus;
            governor = Some(Governor::new(tuning.cpu_limit, cpus, &schedule, usage::cpu_time()));
            if let Some(path) = config {
                let mailbox = mailbox.clone();
                Reloader { path, tuning, watches_pods, ledger: ledger.clone() }
                    .start(move |tuning| mailbox.tell(|news| news.tuning = Some(tuning)))?;
            }
        }
        let (sender, windows) = backlog::new(budget.backlog);
        let started = sampler.to_string();
        let sampling = Sampling::new(sampler, errands, governor, sender, ledger.clone())?;
        log::info!("{started}");
        let (report, done) = oneshot::channel();

        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        let sample = move || {
            let mut engine = Engine::new(tables, schedule, budget);
            engine.set_filter(filter);
            sampling.run(engine, schedule.end);
        };
        let sampling = thread("sampling").spawn(sample)?;
        let to_stop = mailbox.clone();
        thread("naming").spawn(move || {
            let symbolizer = Symbolizer::new(expendable, sources, &budget);
            let result = name_windows(windows, symbolizer, waits, sink, &ledger);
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
    /// A function that ends the open window now.
    pub fn window_splitter(&self) -> impl Fn() + Send + Sync + use<> {
        let mailbox = self.mailbox.clone();
        move || mailbox.tell(|news| news.split = true)
    }

    /// A function that hands the sampling thread an order for a snapshot.
    pub fn snapshot_taker(&self) -> impl Fn(Order) + Send + Sync + use<> {
        let mailbox = self.mailbox.clone();
        move |order| mailbox.tell(|news| news.snapshot = news.snapshot.take().or(Some(order)))
    }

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
    windows: backlog::Receiver,
    mut symbolizer: Symbolizer,
    waits_for_downloads: bool,
    mut sink: Box<dyn Sink>,
    ledger: &Ledger,
) -> Result<()> {
    while let Some(window) = windows.next() {
        if waits_for_downloads {
            symbolizer.wait_for_downloads(&window, DOWNLOAD_PATIENCE);
        }
        let profile = symbolizer.name(&window, || windows.is_filling());
        let (frames, named) = profile.count_frames();
        ledger.update(|totals| {
            totals.frames += frames;
            totals.named_frames += named;
        });
        sink.take(&profile)?;
        drop(profile);
        drop(window);
        symbolizer.rest();
        memory::release_free_heap();
    }
    Ok(())
}
