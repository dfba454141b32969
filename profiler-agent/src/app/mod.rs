//! Wires the parts together. The main thread has the signals, the command and the network, one
//! thread samples, and one names and encodes.

mod backlog;
mod caller;
mod command;
mod daemon;
mod errands;
mod pipeline;
mod progress;
mod sampling;
mod snapshots;

pub use errands::Errands;

use crate::cli::{Record, Run};
use crate::deliver::{Delivery, OtlpSink, Queue, Spool, Transport};
use crate::export::{Output, Sink, TopPrinter};
use crate::page::Page;
use crate::status::{self, Ledger, Listen};
use anyhow::Result;
use caller::Caller;
use command::Command;
use daemon::Daemon;
use pipeline::Started;
use progress::Progress;
use rustix::process::{Resource, Signal};
use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

/// How long the last windows may take to be delivered.
const LAST_DELIVERY: Duration = Duration::from_secs(5);

pub async fn run(options: Run) -> Result<u8> {
    let mut signals = Signals::new()?;
    let ledger = Arc::<Ledger>::default();
    let transport = options.delivery.settings()?.map(Transport::new).transpose()?;
    let spool = options.delivery.spool_dir.as_ref().filter(|_| transport.is_some());
    let spool = spool.map(|folder| Spool::open(folder, options.delivery.spool_size)).transpose()?;
    let mut started = Started::new(options.frequency(), &options.common, false)?;

    let encoder = options.common.encoder();
    let (listens, exports) = (!matches!(options.listen, Some(Listen::Off)), transport.is_some());
    let attributes = encoder.sample_attributes();
    let page = Page::new(&options.page, listens, exports, attributes, &mut started.budget)?;
    let page = page.map(Arc::new);
    let address = status::serve(options.listen, ledger.clone(), page.clone()).await?;
    let invitation = page.as_ref().zip(address).map(|(page, address)| page.invitation(address));
    invitation.iter().for_each(|line| log::info!("{line}"));

    let mut sinks = page.as_ref().map_or(Vec::new(), |page| page.sinks());
    let delivery = transport.map(|transport| {
        let queue = Arc::new(Queue::new(started.budget.export_queue, spool, ledger.clone()));
        sinks.push(Box::new(OtlpSink { encoder, queue: queue.clone() }));
        Delivery::new(transport, queue, ledger.clone())
    });
    if delivery.is_none() {
        // On a terminal, the tables would soon push the link out of sight.
        let footer = invitation.filter(|_| stdout().is_terminal()).map(|line| line + "\n");
        sinks.push(Box::new(TopPrinter {
            ledger: ledger.clone(),
            footer: footer.unwrap_or_default(),
        }));
    }
    let pipeline = started.publish(Some(Daemon::new(&options)), Box::new(sinks), ledger)?;
    page.iter().try_for_each(|page| page.start(pipeline.window_splitter()))?;
    page.iter().for_each(|page| page.offer_snapshots(pipeline.snapshot_taker()));
    let sampling = pipeline.run_until(signals.next());
    let (_, result) = match delivery {
        Some(delivery) => delivery.run(sampling, LAST_DELIVERY).await,
        None => sampling.await,
    };
    result.map(|()| 0)
}

fn outputs(options: &Record, caller: Option<&Caller>) -> Result<Vec<Box<dyn Sink>>> {
    let (encoder, types) = (options.common.encoder(), options.common.sample_types());
    // Standard output is the command's.
    let table: Box<dyn Write + Send> =
        if options.command.is_empty() { Box::new(stdout()) } else { Box::new(stderr()) };
    let outputs = match &options.output {
        Some(path) => Output::create(path, encoder, &types)?,
        None => vec![Output::create_default(table, encoder, types)?],
    };
    caller
        .inspect(|caller| outputs.iter().for_each(|output| output.give_to(caller.uid, caller.gid)));
    Ok(outputs.into_iter().map(|output| Box::new(output) as _).collect())
}

pub async fn record(options: Record) -> Result<u8> {
    let mut signals = Signals::new()?;
    let descriptors = rustix::process::getrlimit(Resource::Nofile);
    let caller = Caller::of_sudo();
    let output = Box::new(outputs(&options, caller.as_ref())?);
    let started = Started::new(options.frequency, &options.common, !options.command.is_empty())?;
    let user = caller.as_ref().filter(|_| !options.as_root);
    let start = |(program, arguments)| Command::start(program, arguments, descriptors, user);
    let command = options.command.split_first().map(start).transpose()?;

    let ledger = Arc::<Ledger>::default();
    let pipeline = started.publish(None, output, ledger.clone())?;
    let progress = Progress::start(ledger, options.common.duration);
    let Some(mut command) = command else {
        return pipeline.run_until(signals.next()).await.1.map(|()| 0);
    };
    let (mut event, result) = pipeline.run_until(next(&mut command, &mut signals)).await;
    drop(progress);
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
