//! Wires the parts together. The main thread has the signals, the command and the network, one
//! thread samples, and one names and encodes.

mod command;
mod sampling;

use crate::cli::{Common, Record, Run};
use crate::expendable::Expendable;
use crate::export::{Delivery, OtlpEncoder, Output, Sink, TopPrinter};
use crate::profile::{Schedule, Window};
use crate::sampler::{self, Sampler, Selection};
use crate::symbolize::Symbolizer;
use crate::{clock, memory};
use anyhow::{Context, Result};
use command::Command;
use rustix::process::{Resource, Rlimit, Signal};
use sampling::{Mailbox, Sampling};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// How long the last windows may take to be delivered.
const LAST_DELIVERY: Duration = Duration::from_secs(5);
/// Windows that wait for their names.
const MAX_QUEUED_WINDOWS: usize = 64;

pub async fn run(options: Run) -> Result<u8> {
    let selection = select(&options.common, false)?;
    let interval = options.interval.as_nanos() as u64;
    let (sink, delivery): (Box<dyn Sink>, _) = match options.otlp_endpoint {
        Some(endpoint) => {
            let encoder = OtlpEncoder::new(options.common.sample_attributes.clone());
            let (delivery, sink) = Delivery::new(endpoint, encoder)?;
            (Box::new(sink), Some(delivery))
        }
        None => (Box::new(TopPrinter), None),
    };
    let mut signals = Signals::new()?;
    let pipeline = Pipeline::start(options.frequency, interval, selection, options.common, sink)?;
    let end = pipeline.run_until(signals.next());
    match delivery {
        Some(delivery) => delivery.run(end, LAST_DELIVERY).await?,
        None => end.await?,
    };
    Ok(0)
}

pub async fn record(options: Record) -> Result<u8> {
    let selection = select(&options.common, !options.command.is_empty())?;
    let output = Output::create(options.output, options.common.sample_attributes.clone())?;
    let mut signals = Signals::new()?;
    let descriptors = rustix::process::getrlimit(Resource::Nofile);
    let Some((program, arguments)) = options.command.split_first() else {
        let pipeline = Pipeline::start(
            options.frequency,
            u64::MAX,
            selection,
            options.common,
            Box::new(output),
        )?;
        return pipeline.run_until(signals.next()).await.map(|_| 0);
    };

    let start = || Command::start(program, arguments, descriptors);
    let (pipeline, mut command) = Pipeline::start_with(
        options.frequency,
        u64::MAX,
        selection,
        options.common,
        Box::new(output),
        start,
    )?;
    let ended = pipeline.run_until(async {
        tokio::select! {
            status = command.wait() => Ok(status),
            signal = signals.next() => Err(signal),
        }
    });
    let ended = ended.await;
    // The command outlives a recording that ended early, and is waited for.
    let status = match ended {
        Ok(Some(Ok(status))) => status,
        _ => {
            let mut signal = ended.as_ref().ok().and_then(|ended| (*ended)?.err());
            loop {
                signal.into_iter().for_each(|signal| command.signal(signal));
                tokio::select! {
                    status = command.wait() => break status,
                    next = signals.next() => signal = Some(next),
                }
            }
        }
    };
    ended.map(|_| status)
}

fn select(options: &Common, descendants: bool) -> Result<Selection> {
    sampler::check_privileges()?;
    Selection::new(&options.pids(), &options.cgroup, descendants)
}

struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    fn new() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) -> Signal {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
        }
    }
}

struct Pipeline {
    mailbox: Arc<Mailbox>,
    done: oneshot::Receiver<Result<()>>,
}

impl Pipeline {
    fn start(
        frequency: u32,
        interval: u64,
        selection: Selection,
        options: Common,
        sink: Box<dyn Sink>,
    ) -> Result<Self> {
        Ok(Self::start_with(frequency, interval, selection, options, sink, || Ok(()))?.0)
    }

    /// Calls `first` as soon as samples are being taken. If that fails, the sink gets nothing.
    fn start_with<T>(
        frequency: u32,
        interval: u64,
        selection: Selection,
        options: Common,
        sink: Box<dyn Sink>,
        first: impl FnOnce() -> Result<T>,
    ) -> Result<(Self, T)> {
        // Each mapped file of a sampled process takes a descriptor.
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let (sampler, tables) = Sampler::load(frequency, selection)?;
        memory::release_free_heap();
        let start = clock::now();
        sampler.start()?;
        let value = first()?;
        log::info!("{sampler}");

        let end = options.duration.map_or(u64::MAX, |duration| start + duration.as_nanos() as u64);
        let expendable = Expendable(tokio::runtime::Handle::current());
        let (sampling, mailbox) = Sampling::new(sampler, expendable.clone())?;
        let (sender, windows) = mpsc::sync_channel(MAX_QUEUED_WINDOWS);
        let (report, done) = oneshot::channel();
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        let schedule = Schedule { start, interval, end };
        let sampling = thread("sampling").spawn(move || sampling.run(tables, schedule, sender))?;
        let to_stop = mailbox.clone();
        thread("naming").spawn(move || {
            let symbolizer =
                Symbolizer::new(expendable, options.debug_dir, clock::period(frequency));
            let result = publish(windows, symbolizer, sink);
            to_stop.stop();
            let sampled = sampling.join().ok().context("the sampling thread failed");
            report.send(result.and(sampled)).ok();
        })?;
        Ok((Self { mailbox, done }, value))
    }

    /// Returns when the last window is in the sink, with the outcome of `stop` if that ended it.
    async fn run_until<T>(mut self, stop: impl Future<Output = T>) -> Result<Option<T>> {
        let (outcome, done) = tokio::select! {
            done = &mut self.done => (None, done),
            outcome = stop => {
                self.mailbox.stop();
                (Some(outcome), self.done.await)
            }
        };
        done.context("the naming thread failed")?.map(|()| outcome)
    }
}

fn publish(
    windows: mpsc::Receiver<Window>,
    mut symbolizer: Symbolizer,
    mut sink: Box<dyn Sink>,
) -> Result<()> {
    for window in windows {
        sink.take(&symbolizer.name(&window))?;
        drop(window);
        symbolizer.rest();
        memory::release_free_heap();
    }
    Ok(())
}
