//! What the tracepoints of off-CPU time and memory cost the programs that pass them.

use crate::paired;
use crate::table::{print_head, print_row};
use profiler_tests::agent::{agent, start};
use profiler_tests::process::{Running, Signal, family};
use profiler_tests::receiver::Receiver;
use profiler_tests::wait_for;
use profiler_tests::workload::Workshop;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// For the agent to learn the rules of the workload's stacks, which it does at its first turn, after a second.
const WARM_UP: Duration = Duration::from_millis(1250);
/// It holds one turn, and lies before the first export, whose cost the scenarios measure.
const LENGTH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Work {
    /// Two processes on one CPU pass a byte through pipes
    Switch,
    /// A process touches new pages
    Fault,
    /// Requests from 50 clients, with no pipelining
    Redis,
    /// The same from one client, for which both sides sleep at each request
    RedisAlone,
}

impl Work {
    fn script(self) -> String {
        let clients = match self {
            Self::Switch => return "exec taskset -c 0 ./restless switch".into(),
            Self::Fault => return "exec ./restless fault".into(),
            Self::Redis => 50,
            Self::RedisAlone => 1,
        };
        format!(
            "redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
            until redis-cli -s redis.sock ping >/dev/null 2>&1; do sleep 0.05; done
            redis-benchmark -s redis.sock -q -n 2000000000 -c {clients} -t get >/dev/null"
        )
    }

    /// How often it has been done so far.
    fn count(self, workload: &Running, workshop: &Workshop) -> Option<u64> {
        let of_process = |pid: u32| {
            let process = procfs::process::Process::new(pid as i32).ok()?;
            let status = process.status().ok()?;
            let switches = status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?;
            Some(if matches!(self, Self::Fault) { process.stat().ok()?.minflt } else { switches })
        };
        if matches!(self, Self::Switch | Self::Fault) {
            return family(workload.pid()).into_iter().map(of_process).sum();
        }
        let mut server = UnixStream::connect(workshop.path("redis.sock")).ok()?;
        server.write_all(b"INFO stats\r\n").ok()?;
        let mut lines = BufReader::new(server).lines().map_while(Result::ok);
        lines.find_map(|line| line.strip_prefix("total_commands_processed:")?.parse().ok())
    }
}

pub fn report(works: &[Work], profiles: &[String], runs: u32) {
    let (workshop, receiver) = (Workshop::compile("restless"), Receiver::start(0));
    print_head(&["Work", "--profile"], &paired::COLUMNS);
    for work in works {
        let workload = Running::start(&mut workshop.command(&work.script()));
        let count = || wait_for("the workload", || work.count(&workload, &workshop));
        wait_for("its first steps", || (count() > 1000).then_some(()));
        let measure = || {
            let (before, start) = (count(), Instant::now());
            sleep(LENGTH);
            start.elapsed().as_nanos() as f64 / (count() - before) as f64
        };
        for profile in profiles {
            let options = ["run", "--listen=off", "--profile", profile];
            let [cells] = paired::compare(runs, |is_watched| {
                if !is_watched {
                    return [measure()];
                }
                let agent = start(agent(&options).args(["--otlp-endpoint", &receiver.url()]));
                sleep(WARM_UP);
                let watched = measure();
                agent.stop(Signal::TERM);
                [watched]
            });
            print_row(&[&format!("{work:?}"), profile], cells);
        }
    }
}
