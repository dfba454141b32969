//! Wires the parts together. The main thread has the signals, the command and the network, one
//! thread samples, and one names and encodes.

mod command;
mod pipeline;
mod sampling;

use crate::cli::{Record, Run};
use crate::export::{Delivery, OtlpEncoder, Output, TopPrinter};
use anyhow::Result;
use command::Command;
use pipeline::Started;
use rustix::process::{Resource, Signal};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

/// How long the last windows may take to be delivered.
const LAST_DELIVERY: Duration = Duration::from_secs(5);

pub async fn run(options: Run) -> Result<u8> {
    let mut signals = Signals::new()?;
    let started = Started::new(options.frequency, &options.common, false)?;
    let interval = Some(options.interval);
    let (_, result) = match options.otlp_endpoint {
        Some(endpoint) => {
            let encoder = OtlpEncoder::new(options.common.sample_attributes);
            let (delivery, sink) = Delivery::new(endpoint, encoder)?;
            let pipeline = started.publish(interval, Box::new(sink))?;
            delivery.run(pipeline.run_until(signals.next()), LAST_DELIVERY).await
        }
        None => started.publish(interval, Box::new(TopPrinter))?.run_until(signals.next()).await,
    };
    result.map(|()| 0)
}

pub async fn record(options: Record) -> Result<u8> {
    let mut signals = Signals::new()?;
    let descriptors = rustix::process::getrlimit(Resource::Nofile);
    let output =
        Box::new(Output::create(options.output, options.common.sample_attributes.clone())?);
    let started = Started::new(options.frequency, &options.common, !options.command.is_empty())?;
    let Some((program, arguments)) = options.command.split_first() else {
        let (_, result) = started.publish(None, output)?.run_until(signals.next()).await;
        return result.map(|()| 0);
    };

    let mut command = Command::start(program, arguments, descriptors)?;
    let (mut event, result) =
        started.publish(None, output)?.run_until(next(&mut command, &mut signals)).await;
    // The command outlives a recording that ended early, and is waited for.
    loop {
        match event {
            Some(Event::Exit(status)) => return result.map(|()| status),
            Some(Event::Signal(signal)) => command.signal(signal),
            None => {}
        }
        event = Some(next(&mut command, &mut signals).await);
    }
}

enum Event {
    Exit(u8),
    Signal(Signal),
}

async fn next(command: &mut Command, signals: &mut Signals) -> Event {
    tokio::select! {
        status = command.wait() => Event::Exit(status),
        signal = signals.next() => Event::Signal(signal),
    }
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
