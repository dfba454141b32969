//! The command line. Each flag is also a `PROFILER_*` variable.

use crate::export::{Endpoint, SampleAttribute};
use crate::reader::Role;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_TIME: Duration = Duration::from_secs(3650 * 24 * 3600);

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
}

#[derive(Subcommand)]
pub enum Mode {
    /// Profile continuously, and export or print each window
    #[command(after_help = "Examples:\n  \
        profiler-agent run\n  \
        profiler-agent run --otlp-endpoint http://localhost:4317 --cgroup /system.slice")]
    Run(Run),
    /// Profile a command, chosen processes or everything into a file
    #[command(after_help = "Examples:\n  \
        profiler-agent record -o build.folded -- make -j8\n  \
        profiler-agent record --pid 1234 --duration 30s -o server.pb.gz")]
    Record(Record),
    #[command(hide = true)]
    Reader { role: Role },
}

#[derive(Args)]
pub struct Run {
    /// Samples a second on each CPU
    #[arg(long, env = "PROFILER_FREQUENCY", default_value = "19", value_name = "HZ")]
    #[arg(value_parser = frequency, allow_negative_numbers = true)]
    pub frequency: u32,

    /// The length of a window, such as 10s or 1m
    #[arg(long, env = "PROFILER_INTERVAL", default_value = "10s", value_name = "TIME")]
    #[arg(value_parser = interval)]
    pub interval: Duration,

    /// The OTLP/gRPC receiver, such as http://localhost:4317. Without one, the hottest functions
    /// are printed
    #[arg(long, env = "PROFILER_OTLP_ENDPOINT", value_name = "URL", hide_env_values = true)]
    pub otlp_endpoint: Option<Endpoint>,

    #[command(flatten)]
    pub common: Common,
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
    pub sample_attributes: Vec<SampleAttribute>,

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
        value_name = "MIB",
        default_value = "2048"
    )]
    pub debuginfod_cache_size: u32,
}

#[derive(Clone)]
struct PidList(Vec<u32>);

impl Common {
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

fn frequency(text: &str) -> Result<u32, &'static str> {
    let number = text.trim().to_lowercase().trim_end_matches("hz").trim().parse();
    number.ok().filter(|hertz| *hertz > 0).ok_or("the frequency must be a whole number, at least 1")
}

/// A bare number counts seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| humantime::parse_duration(text).ok()) {
        None => Err("expected a time such as 500ms, 30s or 5m"),
        Some(Duration::ZERO) => Err("the time must be more than 0"),
        Some(time) => Ok(time.min(LONGEST_TIME)),
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|time| *time >= SHORTEST_INTERVAL)
        .ok_or("the shortest interval is 100ms")
}

/// Also takes what `pidof` and `pgrep` print.
fn pids(text: &str) -> Result<PidList, &'static str> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let pids: Option<Vec<_>> = words.map(|word| word.parse().ok()).collect();
    pids.filter(|pids| !pids.is_empty()).map(PidList).ok_or("expected a PID, such as 1234")
}

fn folder(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    if path.is_dir() { Ok(path) } else { Err("not a folder".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(frequency("99 Hz"), Ok(99));
        assert_eq!(duration("1.5"), duration("1500ms"));
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(pids("1, 2\n3 4").unwrap().0, [1, 2, 3, 4]);
        assert!(duration("-1").is_err() && interval("1ms").is_err() && pids("").is_err());
    }
}
