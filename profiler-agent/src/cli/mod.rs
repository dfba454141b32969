//! The command line. Each flag is also a `PROFILER_*` variable.

pub mod values;

use crate::export::{OtlpEncoder, SampleAttribute};
use crate::limits::CpuLimit;
use crate::status::{Listen, logging};
use crate::{deliver, reader};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use values::{Attributes, PidList, duration, folder, frequency, interval, pids};

const DEFAULT_FREQUENCY: u32 = 19;
const DEFAULT_CPU_PERCENT: f64 = 1.0;

/// An always-on eBPF profiler for Linux
///
/// Samples kernel and native stacks with no need for frame pointers, names them on this host, and
/// exports them over OTLP or writes them to a file. Run it as root.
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
    /// Profile continuously, and export or print each window
    #[command(after_help = "Examples:\n  \
        profiler-agent run\n  \
        profiler-agent run --otlp-endpoint http://localhost:4317 --cgroup /system.slice")]
    Run(Box<Run>),
    /// Profile a command, chosen processes or everything into a file
    #[command(after_help = "Examples:\n  \
        profiler-agent record -o build.folded -- make -j8\n  \
        profiler-agent record --pid 1234 --duration 30s -o server.pb.gz")]
    Record(Box<Record>),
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

    /// Where to serve /healthz, /readyz and /metrics, or off [default: 127.0.0.1:7878]
    #[arg(long, env = "PROFILER_LISTEN", value_name = "ADDRESS", value_parser = Listen::parse)]
    pub listen: Option<Listen>,

    #[command(flatten)]
    pub common: Common,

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

    /// The file to write. Its extension picks the format: .folded (folded stacks), .pb.gz (pprof)
    /// or .otlp (an OTLP export request)
    #[arg(short, long, env = "PROFILER_OUTPUT", value_name = "FILE")]
    pub output: PathBuf,

    #[command(flatten)]
    pub common: Common,

    /// A command to run and profile with all its children. Its exit status is passed on
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Common {
    /// Stop sampling after this long, such as 30s or 5m [default: no limit]
    #[arg(long, env = "PROFILER_DURATION", value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,

    /// Profile only this process, until it ends. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_PID", value_name = "PID", value_parser = pids)]
    pid: Vec<PidList>,

    /// Profile only this cgroup v2 and those below it. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_CGROUP", value_name = "PATH", value_delimiter = ',')]
    pub cgroup: Vec<PathBuf>,

    /// Label samples with these too. Each multiplies the series in a backend
    #[arg(long, env = "PROFILER_SAMPLE_ATTRIBUTES", value_name = "NAMES", value_delimiter = ',')]
    #[arg(ignore_case = true)]
    sample_attributes: Vec<SampleAttribute>,

    /// Label all profiles with these, on top of OTEL_RESOURCE_ATTRIBUTES
    #[arg(long, env = "PROFILER_RESOURCE_ATTRIBUTES", value_name = "KEY=VALUE")]
    #[arg(value_parser = values::attributes)]
    resource_attributes: Vec<Attributes>,

    /// The memory for the agent, its readers and its maps. Near it, files give up their lines
    #[arg(long, env = "PROFILER_MEMORY_LIMIT", value_name = "SIZE", default_value = "200MiB")]
    #[arg(value_parser = values::size)]
    pub memory_limit: usize,

    /// Look for separate debug files here first. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_DEBUG_DIR", value_name = "FOLDER", value_delimiter = ',')]
    #[arg(value_parser = folder)]
    pub debug_dir: Vec<PathBuf>,

    /// Where files from the servers in DEBUGINFOD_URLS are kept
    #[arg(long, env = "PROFILER_DEBUGINFOD_CACHE", value_name = "FOLDER")]
    #[arg(default_value = "/var/cache/profiler-agent/debuginfod")]
    pub debuginfod_cache: PathBuf,

    /// How large that cache may grow. A file of more than half of it is skipped
    #[arg(
        long,
        env = "PROFILER_DEBUGINFOD_CACHE_SIZE",
        value_name = "SIZE",
        default_value = "2GiB"
    )]
    #[arg(value_parser = values::size)]
    pub debuginfod_cache_size: usize,
}

impl Common {
    pub fn encoder(&self) -> OtlpEncoder {
        const VARIABLE: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let standard = values::attributes(&std::env::var(VARIABLE).unwrap_or_default());
        let standard = standard.inspect_err(|fault| log::warn!("ignoring {VARIABLE}: {fault}"));
        let given =
            standard.iter().chain(&self.resource_attributes).flat_map(|list| list.0.clone());
        OtlpEncoder::new(self.sample_attributes.clone(), &given.collect::<Vec<_>>())
    }

    pub fn pids(&self) -> Vec<u32> {
        self.pid.iter().flat_map(|list| list.0.iter().copied()).collect()
    }
}

impl Cli {
    /// Prints help or one line of error, and exits, if that is called for.
    pub fn from_environment() -> Self {
        // Deployment templates leave variables that are not used empty.
        let skip_empty = |arg: clap::Arg| {
            let empty =
                arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
            if empty { arg.env(None) } else { arg }
        };
        let command =
            Self::command().mut_args(skip_empty).mut_subcommands(|mode| mode.mut_args(skip_empty));
        let parsed = command.try_get_matches().and_then(|matches| Self::from_arg_matches(&matches));
        parsed.unwrap_or_else(|error| {
            let text = error.to_string();
            let Some(text) = text.strip_prefix("error: ") else { error.exit() };
            let useful =
                text.lines().take_while(|l| !l.starts_with("Usage:") && !l.starts_with("For more"));
            let words: Vec<_> = useful.flat_map(str::split_whitespace).collect();
            eprintln!("profiler-agent: error: {}", words.join(" "));
            std::process::exit(error.exit_code())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert_eq!(flag.get_env(), Some(expected.as_ref()));
        }
    }
}
