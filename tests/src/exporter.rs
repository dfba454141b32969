//! A daemon that exports the samples of a busy program.

use crate::agent::{Counts, FAST, agent, start};
use crate::process::{Running, Signal};
use crate::status::{LISTEN, Status};
use crate::workload::Workshop;
use std::process::Command;

pub const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];

/// Keeps one CPU busy until it is dropped.
pub fn busy() -> (Running, Workshop) {
    let workshop = Workshop::compile("split");
    (Running::start(&mut workshop.command("exec ./split")), workshop)
}

pub struct Exporter {
    pub agent: Running,
    pub status: Status,
}

impl Exporter {
    /// The options are separated by spaces.
    #[track_caller]
    pub fn start(options: &str) -> Self {
        Self::start_with(options, |agent| agent)
    }

    #[track_caller]
    pub fn start_with(options: &str, configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = agent(&["run", "--log-level=debug", "--cpu-limit=100%", LISTEN]);
        command.args(FAST).args(options.split_whitespace()).env("PROFILER_INTERVAL", "200ms");
        let agent = start(configure(&mut command));
        Self { status: Status::of(&agent), agent }
    }

    /// Until so many more samples have arrived.
    pub fn let_export(&self, samples: f64) {
        let until = self.status.metrics().sum("samples_exported") + samples;
        self.status.wait_for("an export", |metrics| metrics.sum("samples_exported") >= until);
    }

    /// Returns how many samples it took, and its log.
    #[track_caller]
    pub fn stop(self) -> (u64, String) {
        let agent = self.agent.stop(Signal::TERM);
        assert!(agent.status.success(), "{}", agent.stderr);
        (Counts::all_in(&agent.stderr).iter().map(|counts| counts.samples).sum(), agent.stderr)
    }
}
