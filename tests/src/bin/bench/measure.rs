//! One run of one profiler on one workload.

use crate::contender::{Contender, Orders};
use crate::table::median;

use profiler_tests::process::{Running, Signal};
use profiler_tests::receiver::Receiver;
use profiler_tests::usage::{self, MIB, Others, WakeUps, family_cpu_time};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

#[derive(Clone, Copy, clap::Args)]
pub struct Timing {
    /// The export interval, in seconds
    #[arg(long, default_value = "10", global = true)]
    pub interval: u32,
    /// How many intervals, and a bit, count as start-up
    #[arg(long, default_value = "3", global = true)]
    pub warm_up: u32,
    /// How many intervals are measured after that
    #[arg(long, default_value = "2", global = true)]
    pub windows: u32,
}

pub const COLUMNS: [&str; 13] = [
    "CPU ms/s",
    "Held MiB",
    "Peak MiB",
    "eBPF µs/sample",
    "Agent µs/sample",
    "Start-up CPU ms",
    "Wake-ups/s",
    "Sent KiB/s",
    "Samples/s",
    "Delivered %",
    "Complete %",
    "Named %",
    "Lines %",
];
/// So many of the first columns are what profilers are judged by.
pub const COSTS: usize = 3;

pub type Figures = [f64; COLUMNS.len()];

/// CPU times in seconds, at one moment.
struct Reading {
    instant: Instant,
    unix_time: u64,
    ebpf: f64,
    profiler: f64,
    workload: f64,
}

pub fn measure(
    contender: &Contender,
    workload: &mut Command,
    frequency: u32,
    Timing { interval, warm_up, windows }: Timing,
) -> Figures {
    let workload = Running::start(workload);
    sleep(Duration::from_secs(2));
    let (receiver, others, scratch) =
        (Receiver::start(0), Others::now(), tempfile::tempdir().unwrap());
    let (port, scratch) = (receiver.port, scratch.path());
    let orders = Orders { frequency, interval, port, workload: workload.pid(), scratch };
    let profiler = Running::start(&mut contender.command(&orders));
    let read = || Reading {
        instant: Instant::now(),
        unix_time: UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64,
        ebpf: others.ebpf_time(),
        profiler: family_cpu_time(profiler.pid()),
        workload: family_cpu_time(workload.pid()),
    };

    // Whole intervals are measured, from well between two exports.
    let length = Duration::from_secs(interval.into());
    sleep(length.mul_f64(f64::from(warm_up) + 0.4));
    let first = read();
    let (mut memory, mut wake_ups) = (Vec::new(), WakeUps::default());
    let earlier_wake_ups = wake_ups.total(profiler.pid());
    let sleep_until = |second: f64| {
        sleep(Duration::from_secs_f64(second).saturating_sub(first.instant.elapsed()))
    };
    for second in 0..windows * interval {
        // On the second, these readings would be sampled each time or never, and so differ between runs.
        sleep_until(f64::from(second) + 0.9 * fastrand::f64());
        wake_ups.total(profiler.pid());
        memory.push(usage::memory(profiler.pid(), &others));
    }
    sleep_until((windows * interval).into());
    let last = read();
    let wake_ups = wake_ups.total(profiler.pid()) - earlier_wake_ups;
    // It does not send its last window when it is stopped.
    if matches!(contender, Contender::OpenTelemetry(_)) {
        sleep(length.mul_f64(0.8));
    }
    let log = profiler.stop(Signal::TERM).stderr;

    let (calls, instants) = (receiver.calls(), first.instant..last.instant);
    let seconds = (last.instant - first.instant).as_secs_f64();
    let sent =
        calls.iter().filter(|call| instants.contains(&call.time)).map(|call| call.bytes_sent);
    let sent = sent.sum::<usize>() as f64;
    let quality = contender.quality(&orders, &calls, first.unix_time..last.unix_time, instants);
    let (ebpf, own) = (last.ebpf - first.ebpf, last.profiler - first.profiler);
    let mut used = last.workload - first.workload;
    if quality.samples == 0.0 && used > 0.1 {
        eprintln!("{} delivered no samples:\n{log}", contender.name());
    }
    if !matches!(contender, Contender::Perf | Contender::ProfileBee(_)) {
        used += own;
    }
    let [complete, named, with_lines] = quality.shares();
    [
        1e3 * (ebpf + own) / seconds,
        median(memory.iter().map(|(held, _)| *held as f64)) / MIB,
        memory.iter().map(|(_, peak)| *peak).max().unwrap_or(0) as f64 / MIB,
        1e6 * ebpf / quality.samples,
        1e6 * own / quality.samples,
        1e3 * (first.ebpf + first.profiler),
        wake_ups as f64 / seconds,
        sent / 1024.0 / seconds,
        quality.samples / seconds,
        100.0 * quality.samples / f64::from(frequency) / used,
        complete,
        named,
        with_lines,
    ]
}
