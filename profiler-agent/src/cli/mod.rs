//! The command line. Each flag is also a `PROFILER_*` variable.

mod common;
mod config;
mod parse;
pub mod reload;
mod snapshot;
pub mod values;

pub use common::Common;

use crate::limits::CpuLimit;
use crate::status::{Listen, logging};
use crate::{deliver, page, reader};
use clap::{Args, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use values::{frequency, interval};

const DEFAULT_FREQUENCY: u32 = 19;
const DEFAULT_CPU_PERCENT: f64 = 1.0;

/// An always-on eBPF profiler for Linux
///
/// Samples kernel and native stacks with no need for frame pointers, names them on this host, and
/// shows them on a page of its own, exports them over OTLP or writes them to a file. Run it as root.
#[derive(Parser)]
#[command(name = "profiler-agent", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub mode: Mode,

    /// How much to log: off, error, warn, info or debug
    #[arg(long, env = "PROFILER_LOG_LEVEL", global = true, default_value = "info")]
    #[arg(value_name = "LEVEL", display_order = 100)]
    pub log_level: log::LevelFilter,

    /// How to log
    #[arg(long, env = "PROFILER_LOG_FORMAT", global = true, default_value = "text")]
    #[arg(value_name = "FORMAT", display_order = 101, ignore_case = true)]
    pub log_format: logging::Format,
}

#[derive(Subcommand)]
pub enum Mode {
    /// Profile continuously, and serve a flame graph of the last hour or export over OTLP
    #[command(after_help = "Examples:\n  \
        profiler-agent run\n  \
        profiler-agent run --otlp-endpoint http://localhost:4317 --cgroup /system.slice")]
    Run(Box<Run>),
    /// Profile a command, chosen processes or everything into a file
    #[command(after_help = "Examples:\n  \
        profiler-agent record -- make -j8\n  \
        profiler-agent record --pid 1234 --duration 30s -o server.pb.gz")]
    Record(Box<Record>),
    /// Check the host and the endpoint, or why frames of a process are missing. Takes run's flags
    #[command(after_help = "Examples:\n  \
        profiler-agent doctor --otlp-endpoint http://localhost:4317\n  \
        profiler-agent doctor --pid 1234")]
    #[command(mut_arg("pid", |pid| pid.help("Look at each file of this process")))]
    Doctor(Box<Run>),
    /// Have a running agent sample one process, container or trace more often for a while
    #[command(after_help = "Examples:\n  \
        profiler-agent snapshot --token-file token --pid 1234 -o server.pb.gz\n  \
        profiler-agent snapshot --token-file token --container cart --duration 30s")]
    Snapshot(Box<snapshot::Snapshot>),
    #[command(hide = true)]
    Reader(reader::Orders),
}

#[derive(Args)]
pub struct Run {
    /// Samples a second on each CPU [default: 19]
    #[arg(long, env = "PROFILER_FREQUENCY", value_name = "HZ")]
    #[arg(value_parser = frequency, allow_negative_numbers = true)]
    frequency: Option<u32>,

    /// The length of a window, such as 10s or 1m
    #[arg(long, env = "PROFILER_INTERVAL", default_value = "10s", value_name = "TIME")]
    #[arg(value_parser = interval)]
    pub interval: Duration,

    /// The share of the host's CPUs past which the agent gives up lines and then samples less often.
    /// It only lowers a --frequency that you set if you set this too [default: 1%]
    #[arg(long, env = "PROFILER_CPU_LIMIT", value_name = "PERCENT", value_parser = values::percent)]
    cpu_limit: Option<f64>,

    /// Where to serve the page, /healthz, /readyz and /metrics, or off [default: 127.0.0.1:7878]
    #[arg(long, env = "PROFILER_LISTEN", value_name = "ADDRESS", value_parser = Listen::parse)]
    pub listen: Option<Listen>,

    #[command(flatten)]
    pub common: Common,

    #[command(flatten)]
    pub page: page::Options,

    #[command(flatten)]
    pub delivery: deliver::Options,
}

impl Run {
    pub fn frequency(&self) -> u32 {
        self.frequency.unwrap_or(DEFAULT_FREQUENCY)
    }

    pub fn cpu_limit(&self) -> CpuLimit {
        CpuLimit {
            percent: self.cpu_limit.unwrap_or(DEFAULT_CPU_PERCENT),
            may_lower_frequency: self.frequency.is_none() || self.cpu_limit.is_some(),
        }
    }
}

#[derive(Args)]
pub struct Record {
    /// Samples a second on each CPU
    #[arg(long, env = "PROFILER_FREQUENCY", default_value = "99", value_name = "HZ")]
    #[arg(value_parser = frequency, allow_negative_numbers = true)]
    pub frequency: u32,

    /// The file to write. Its extension picks the format: .html (the viewer), .svg (a flame graph),
    /// .folded (folded stacks), .pb.gz (pprof) or .otlp (an OTLP export request) [default: print the
    /// hottest functions, and write profile.html or the next free name]
    #[arg(short, long, env = "PROFILER_OUTPUT", value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Under sudo, run the command as root and not as the user who called sudo
    #[arg(long, env = "PROFILER_AS_ROOT", value_parser = clap::builder::BoolishValueParser::new())]
    pub as_root: bool,

    #[command(flatten)]
    pub common: Common,

    /// A command to run and profile with all its children. Its exit status is passed on
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn a_frequency_that_was_asked_for_stays_unless_the_limit_was_too() {
        for (flags, may_lower) in
            [("", true), ("--frequency=19", false), ("--frequency=19 --cpu-limit=1", true)]
        {
            let arguments = ["profiler-agent", "run"].into_iter().chain(flags.split_whitespace());
            let Mode::Run(options) = Cli::parse_from(arguments).mode else { unreachable!() };
            assert_eq!(options.cpu_limit().may_lower_frequency, may_lower);
            assert_eq!(options.cpu_limit().percent, 1.0);
        }
    }

    #[test]
    fn every_flag_is_also_a_variable() {
        let command = Cli::command();
        let flags =
            command.get_subcommands().chain([&command]).flat_map(|mode| mode.get_arguments());
        for (flag, long) in flags.filter_map(|flag| Some((flag, flag.get_long()?))) {
            let expected = format!("PROFILER_{}", long.to_uppercase().replace('-', "_"));
            let variable = flag.get_env().and_then(|name| name.to_str()).unwrap();
            assert_eq!(variable.replace("_SNAPSHOT", ""), expected);
        }
    }
}
