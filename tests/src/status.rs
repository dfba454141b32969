//! Reads the agent's health, metrics and page.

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
    /// Asserts that they account for every sample.
    pub fn parse(page: &str) -> Self {
        let lines = page.lines().filter_map(|line| line.strip_prefix("profiler_")?.split_once(' '));
        let metrics =
            Self(lines.map(|(name, value)| (name.into(), value.parse().unwrap())).collect());
        let places =
            ["samples_exported", "samples_queued", "samples_dropped"].map(|p| metrics.sum(p));
        assert_eq!(metrics.sum("samples_taken"), places.iter().sum::<f64>(), "{page}");
        metrics
    }

    pub fn setbacks(&self, kind: &str) -> f64 {
        self.sum(&format!("setbacks_total{{kind=\"{kind}"))
    }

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

    /// To the page, as the agent logged it.
    pub fn link(agent: &Running) -> String {
        agent.stderr().split_once("graph is at ").unwrap().1.lines().next().unwrap().into()
    }

    pub fn token(agent: &Running) -> String {
        Self::link(agent).split_once("token=").unwrap().1.into()
    }

    pub fn json(&self, agent: &Running, name: &str, query: &str) -> serde_json::Value {
        let text = self.get(&format!("/api/{name}?token={}&{query}", Self::token(agent))).1;
        serde_json::from_str(&text).expect(&text)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.ask(&format!("GET {path}"), &format!("Host: {}", self.0))
    }

    /// `request` is a method and a path.
    pub fn ask(&self, request: &str, headers: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.0).unwrap(), Vec::new());
        stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&self.get("/metrics").1)
    }

    pub fn wait_for(&self, what: &str, condition: impl Fn(&Metrics) -> bool) -> Metrics {
        wait_for(what, || Some(self.metrics()).filter(&condition))
    }
}

pub fn thread_named(pid: u32, name: &str) -> Option<i32> {
    let mut tasks = procfs::process::Process::new(pid as i32).unwrap().tasks().unwrap().flatten();
    tasks.find(|task| task.stat().is_ok_and(|stat| stat.comm == name)).map(|task| task.tid)
}

/// Keeps one thread of a process from running for a while.
pub fn hold_thread(pid: u32, name: &str, meanwhile: impl FnOnce()) {
    const WAITS: [libc::c_long; 3] =
        [libc::SYS_futex, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];
    let thread = wait_for(name, || thread_named(pid, name));
    // SAFETY: these requests take no addresses.
    let trace = |request| assert_eq!(unsafe { libc::ptrace(request, thread, 0usize, 0usize) }, 0);
    // At work, it might hold a lock that the other threads need, such as the allocator's.
    wait_for("the thread to wait", || {
        [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT].into_iter().for_each(trace);
        // SAFETY: the status may be null.
        assert_eq!(unsafe { libc::waitpid(thread, std::ptr::null_mut(), libc::__WALL) }, thread);
        let call = std::fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap();
        let is_waiting = WAITS.iter().any(|number| call.starts_with(&format!("{number} ")));
        if !is_waiting {
            trace(libc::PTRACE_DETACH);
        }
        is_waiting.then_some(())
    });
    meanwhile();
    trace(libc::PTRACE_DETACH);
}
