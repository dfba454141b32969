//! The profilers that are compared.

use crate::quality::Quality;
use crate::scenario::Scenario;
use profiler_agent::limits::prime_up_to;
use profiler_tests::agent::agent;
use profiler_tests::process::family;
use profiler_tests::receiver::Call;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

pub enum Contender {
    Ours,
    OpenTelemetry(PathBuf),
    Lightswitch(PathBuf),
    ProfileBee(PathBuf),
    Perf,
}

/// What a profiler is told.
pub struct Orders<'a> {
    pub frequency: u32,
    /// In seconds.
    pub interval: u32,
    /// Of the receiver, on loopback.
    pub port: u16,
    /// The root of the workload's processes.
    pub workload: u32,
    /// An empty folder.
    pub scratch: &'a Path,
}

/// Names the stacks of each interval's file. Inlined calls would take it minutes.
const PERF: &str = r#"
    perf record --quiet --event cpu-clock --call-graph dwarf --switch-output="$1" --freq "$2" \
        --pid "$3" --no-buildid --no-buildid-cache --output data &
    while sleep 1; do for file in data.*; do
        [ -e "$file" ] || continue
        perf script --input "$file" --no-inline --fields time,ip,sym >"$file.tmp" || true
        mv "$file.tmp" "stacks.$file"; rm "$file"
    done; done"#;

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ours => "profiler-agent",
            Self::OpenTelemetry(_) => "OpenTelemetry",
            Self::Lightswitch(_) => "lightswitch",
            Self::ProfileBee(_) => "profile-bee",
            Self::Perf => "perf",
        }
    }

    /// profile-bee knows no PID namespaces, and can only be kept to one process.
    pub fn can_run(&self, scenario: Scenario, frequency: u32) -> bool {
        match self {
            Self::Ours => true,
            Self::ProfileBee(_) if scenario != Scenario::Python => false,
            _ => frequency < 100,
        }
    }

    pub fn command(&self, orders: &Orders) -> Command {
        let Orders { frequency, interval, port, workload, scratch } = *orders;
        let address = format!("127.0.0.1:{port}");
        let (mut command, arguments) = match self {
            Self::Ours => (
                agent(&["run"]),
                format!("--frequency {frequency} --interval {interval} --otlp-endpoint {address}"),
            ),
            Self::OpenTelemetry(path) => (
                with_tracefs(path),
                format!(
                    "-samples-per-second {frequency} -reporter-interval {interval}s \
                     -collection-agent {address} -disable-tls -reporter-jitter=0 -send-error-frames"
                ),
            ),
            // It always sends every 5 s, and only takes a prime.
            Self::Lightswitch(path) => (
                with_tracefs(path),
                format!(
                    "--sample-freq {} --sender remote --server-url http://{address} \
                     --cache-dir-base . --logging error",
                    prime_up_to(frequency)
                ),
            ),
            Self::ProfileBee(path) => (
                with_host_pid(path, workload),
                format!(
                    "--frequency {frequency} --flush-interval {interval}000 --time 0 --dwarf true \
                     --skip-idle --otlp-endpoint {address} --otlp-insecure"
                ),
            ),
            Self::Perf => {
                let mut perf = Command::new("sh");
                perf.args(["-c", PERF, "sh"]);
                let pids: Vec<_> = family(workload).iter().map(u32::to_string).collect();
                (perf, format!("{interval}s {frequency} {}", pids.join(",")))
            }
        };
        command.args(arguments.split(' ')).current_dir(scratch);
        command
    }

    /// Of the samples from this stretch of time, which is given by two clocks.
    pub fn quality(
        &self,
        orders: &Orders,
        calls: &[Call],
        unix_times: Range<u64>,
        instants: Range<Instant>,
    ) -> Quality {
        // Where samples have no times, as many whole intervals stand for them.
        let whole = calls.iter().filter(|call| instants.contains(&call.time));
        match self {
            Self::Ours | Self::OpenTelemetry(_) => Quality::of_otlp(calls.iter(), Some(unix_times)),
            Self::ProfileBee(_) => Quality::of_otlp(whole, None),
            Self::Lightswitch(_) => Quality::of_pprof(whole),
            Self::Perf => Quality::of_perf(orders.scratch, instants.end - instants.start),
        }
    }
}

fn with_mounts(program: &Path, script: &str) -> Command {
    let mounts =
        "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{mounts}; {script}"), "sh"]).arg(program);
    command
}

fn with_tracefs(program: &Path) -> Command {
    with_mounts(program, r#"exec "$@""#)
}

/// Passes `--pid` with the number that the kernel itself has for a process. Given the one in this
/// namespace, profile-bee would profile a stranger.
fn with_host_pid(program: &Path, pid: u32) -> Command {
    let pidfd = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let inherited = rustix::io::dup(pidfd).unwrap().into_raw_fd();
    // Below the namespace's own /proc lies the one outside, which has to be the host's.
    let script = format!(
        r#"umount /proc; [ "$(cat /proc/2/comm)" = kthreadd ]
        pid=$(sed -n 's/^Pid:\s*//p' /proc/self/fdinfo/{inherited}); [ "$pid" -gt 0 ]
        exec "$@" --pid "$pid""#
    );
    with_mounts(program, &script)
}
