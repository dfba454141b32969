//! Reads the agent's health and metrics.

use crate::process::Running;
use crate::wait_for;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

/// Has the agent take a free port.
pub const LISTEN: &str = "--listen=127.0.0.1:0";

pub struct Status(pub String);

/// By name, without its prefix and with its labels.
#[derive(Debug)]
pub struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    /// Of all series that start so.
    #[track_caller]
    pub fn sum(&self, start: &str) -> f64 {
        let series = self.0.iter().filter(|(name, _)| name.starts_with(start));
        series.map(|(_, value)| *value).reduce(|a, b| a + b).expect(start)
    }

    pub fn dropped(&self, reason: &str) -> f64 {
        self.sum(&format!("samples_dropped_total{{reason=\"{reason}"))
    }
}

impl Status {
    pub fn of(agent: &Running) -> Self {
        let log = agent.stderr();
        let (_, address) = log.split_once("metrics on http://").unwrap();
        Self(address.split(['\n', '"']).next().unwrap().into())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.0).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    /// Asserts that they account for every sample.
    pub fn metrics(&self) -> Metrics {
        let (_, page) = self.get("/metrics");
        let lines = page.lines().filter_map(|line| line.strip_prefix("profiler_")?.split_once(' '));
        let metrics =
            Metrics(lines.map(|(name, value)| (name.into(), value.parse().unwrap())).collect());
        let places =
            ["samples_exported", "samples_queued", "samples_dropped"].map(|p| metrics.sum(p));
        assert_eq!(metrics.sum("samples_taken"), places.iter().sum::<f64>(), "{page}");
        metrics
    }

    pub fn wait_for(&self, what: &str, condition: impl Fn(&Metrics) -> bool) -> Metrics {
        wait_for(what, || Some(self.metrics()).filter(&condition))
    }
}
