//! A real OpenTelemetry Collector on loopback.

use crate::process::{Running, free_port, wait_for_port};
use crate::receiver::Receiver;
use crate::tool;
use std::process::Command;

pub struct Collector {
    pub url: String,
    pub process: Running,
}

impl Collector {
    /// It passes all that it accepts on to the receiver, before it answers.
    pub fn start(next: &Receiver) -> Self {
        let (port, next) = (free_port(), next.port);
        let config = format!(
            "yaml:{{receivers: {{otlp: {{protocols: {{grpc: {{endpoint: '127.0.0.1:{port}'}}}}}}}}, \
             exporters: {{otlp_grpc: {{endpoint: '127.0.0.1:{next}', tls: {{insecure: true}}, \
             sending_queue: {{enabled: false}}}}}}, \
             service: {{telemetry: {{metrics: {{level: none}}}}, \
             pipelines: {{profiles: {{receivers: [otlp], exporters: [otlp_grpc]}}}}}}}}"
        );
        let mut command = Command::new(tool("TEST_COLLECTOR"));
        let process = Running::start(command.args([
            "--feature-gates=service.profilesSupport",
            "--config",
            &config,
        ]));
        process.wait_for("Everything is ready");
        wait_for_port(port);
        Self { url: format!("http://127.0.0.1:{port}"), process }
    }
}
