//! A real OpenTelemetry Collector on loopback.

use crate::process::{Running, free_port, wait_for_port};
use crate::receiver::Receiver;
use crate::tool;
use serde_json::{Value, json};
use std::process::Command;

#[derive(Clone, Copy)]
pub struct Ports {
    pub grpc: u16,
    pub http: u16,
}

impl Ports {
    pub fn free() -> Self {
        let grpc = free_port();
        Self { grpc, http: std::iter::repeat_with(free_port).find(|port| *port != grpc).unwrap() }
    }
}

/// It passes all that it accepts on to the receiver, before it answers.
pub fn start(next: &Receiver, ports: Ports, tls: Option<Value>) -> Running {
    let server = |port| {
        let mut server = json!({"endpoint": format!("127.0.0.1:{port}")});
        tls.iter().for_each(|tls| server["tls"] = tls.clone());
        server
    };
    let config = json!({
        "receivers": {"otlp": {"protocols": {"grpc": server(ports.grpc), "http": server(ports.http)}}},
        "exporters": {"otlp_grpc": {
            "endpoint": format!("127.0.0.1:{}", next.port),
            "tls": {"insecure": true},
            "sending_queue": {"enabled": false},
        }},
        "service": {
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {"profiles": {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}},
        },
    });
    let mut command = Command::new(tool("TEST_COLLECTOR"));
    command.args(["--feature-gates=service.profilesSupport", &format!("--config=yaml:{config}")]);
    let process = Running::start(&mut command);
    process.wait_for("Everything is ready");
    [ports.grpc, ports.http].into_iter().for_each(wait_for_port);
    process
}
