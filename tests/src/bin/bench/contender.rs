//! The profilers that are compared.

use profiler_tests::agent::agent;
use std::path::PathBuf;
use std::process::Command;

pub enum Contender {
    Ours,
    OpenTelemetry(PathBuf),
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ours => "profiler-agent",
            Self::OpenTelemetry(_) => "OpenTelemetry",
        }
    }

    /// Profiles the whole PID namespace into a receiver on loopback.
    pub fn command(&self, frequency: u32, interval: u32, port: u16) -> Command {
        let (frequency, interval) = (frequency.to_string(), format!("{interval}s"));
        let address = format!("127.0.0.1:{port}");
        match self {
            Self::Ours => agent(&[
                "run",
                "--frequency",
                &frequency,
                "--interval",
                &interval,
                "--otlp-endpoint",
                &address,
            ]),
            Self::OpenTelemetry(path) => {
                let mounts = "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug; exec \"$@\"";
                let mut command = Command::new("unshare");
                command.args(["--mount", "sh", "-c", mounts, "sh"]).arg(path);
                command.args(["-samples-per-second", &frequency, "-reporter-interval", &interval]);
                command.args([
                    "-collection-agent",
                    &address,
                    "-disable-tls",
                    "-reporter-jitter=0",
                    "-send-error-frames",
                ]);
                command
            }
        }
    }
}
