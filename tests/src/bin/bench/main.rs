//! Measures profilers in turn, on the same workloads and into the same receiver.

mod contender;
mod quality;
mod scenario;
mod usage;

use clap::{Parser, ValueEnum};
use contender::Contender;
use profiler_tests::process::{Running, Signal};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::{Workshop, real};
use quality::Quality;
use scenario::Scenario;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};
use usage::{MIB, Others, WakeUps};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    #[arg(long, value_delimiter = ',', default_value = "19,99")]
    frequency: Vec<u32>,
    /// Runs of each contender
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The export interval, in seconds
    #[arg(long, default_value = "10")]
    interval: u32,
    /// How many intervals are measured, after one and a bit of start-up
    #[arg(long, default_value = "2")]
    windows: u32,
    /// OpenTelemetry's eBPF profiler, which must keep to its PID namespace
    #[arg(long, value_name = "PATH")]
    otel: Option<PathBuf>,
}

const COLUMNS: [&str; 12] = [
    "CPU ms/s",
    "Held MiB",
    "Peak MiB",
    "eBPF µs/sample",
    "Agent µs/sample",
    "Start-up CPU ms",
    "Wake-ups/s",
    "Samples/s",
    "Delivered %",
    "Complete %",
    "Named %",
    "Lines %",
];
/// For so many of the first columns, the spread and the ratio to each peer are shown.
const COSTS: usize = 3;

/// CPU times in seconds, at one moment.
struct Reading {
    unix_time: u64,
    ebpf: f64,
    profiler: f64,
    workload: f64,
}

fn measure(
    options: &Options,
    contender: &Contender,
    workshop: &Workshop,
    scenario: Scenario,
    frequency: u32,
) -> [f64; COLUMNS.len()] {
    let workload = Running::start(&mut workshop.command(&scenario.script()));
    sleep(Duration::from_secs(2));
    let (receiver, others) = (Receiver::start(0), Others::now());
    let profiler =
        Running::start(&mut contender.command(frequency, options.interval, receiver.port));
    let read = || Reading {
        unix_time: UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64,
        ebpf: others.ebpf_time(),
        profiler: usage::family_cpu_time(profiler.pid()),
        workload: usage::family_cpu_time(workload.pid()),
    };

    // Whole intervals are measured, from well between two exports.
    let interval = Duration::from_secs(options.interval.into());
    sleep(interval.mul_f64(1.4));
    let (first, start) = (read(), Instant::now());
    let (mut memory, mut wake_ups) = (Vec::new(), WakeUps::default());
    let earlier_wake_ups = wake_ups.total(profiler.pid());
    for second in 1..=options.windows * options.interval {
        wake_ups.total(profiler.pid());
        memory.push(usage::memory(profiler.pid(), &others));
        sleep(Duration::from_secs(second.into()).saturating_sub(start.elapsed()));
    }
    let last = read();
    let wake_ups = wake_ups.total(profiler.pid()) - earlier_wake_ups;
    // A peer may not send its last window when it is stopped.
    if !matches!(contender, Contender::Ours) {
        sleep(interval.mul_f64(0.8));
    }
    let log = profiler.stop(Signal::TERM).stderr;

    let seconds = (last.unix_time - first.unix_time) as f64 / 1e9;
    let quality = Quality::of(&receiver.requests(), first.unix_time..last.unix_time);
    assert!(quality.samples > 0.0 || matches!(scenario, Scenario::Idle), "no samples came:\n{log}");
    let (ebpf, own) = (last.ebpf - first.ebpf, last.profiler - first.profiler);
    let used = last.workload - first.workload + own;
    let [complete, named, with_lines] = quality.shares();
    [
        1e3 * (ebpf + own) / seconds,
        median(memory.iter().map(|(held, _)| *held as f64)) / MIB,
        memory.iter().map(|(_, peak)| *peak).max().unwrap_or(0) as f64 / MIB,
        1e6 * ebpf / quality.samples,
        1e6 * own / quality.samples,
        1e3 * (first.ebpf + first.profiler),
        wake_ups as f64 / seconds,
        quality.samples / seconds,
        100.0 * quality.samples / f64::from(frequency) / used,
        complete,
        named,
        with_lines,
    ]
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn cell(values: Vec<f64>, with_spread: bool) -> String {
    let number = |value: f64| {
        if value.is_finite() {
            format!("{value:.*}", if value < 10.0 { 2 } else { 1 })
        } else {
            "-".into()
        }
    };
    let [least, most] =
        [f64::min, f64::max].map(|pick| number(values.iter().copied().reduce(pick).unwrap()));
    let middle = number(median(values.iter().copied()));
    if with_spread && values.len() > 1 { format!("{middle} ({least}-{most})") } else { middle }
}

fn main() {
    let options = Options::parse();
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap();
    let workshop = Workshop::build(real::PREPARE);
    let peers = options.otel.iter().cloned().map(Contender::OpenTelemetry);
    let contenders: Vec<_> = [Contender::Ours].into_iter().chain(peers).collect();
    let scenarios =
        if options.scenario.is_empty() { Scenario::value_variants() } else { &options.scenario };

    println!(
        "| Scenario | Profiler | {} |\n|---|---|{}",
        COLUMNS.join(" | "),
        "--:|".repeat(COLUMNS.len())
    );
    for (&scenario, &frequency) in
        scenarios.iter().flat_map(|s| options.frequency.iter().map(move |f| (s, f)))
    {
        let round = |_| {
            contenders
                .iter()
                .map(|c| measure(&options, c, &workshop, scenario, frequency))
                .collect()
        };
        let rounds: Vec<Vec<_>> = (0..options.runs).map(round).collect();
        let values = |contender: usize, column: usize| {
            rounds.iter().map(move |round| round[contender][column])
        };
        let label = format!("{scenario:?}, {frequency} Hz").to_lowercase().replace("hz", "Hz");
        for (index, contender) in contenders.iter().enumerate() {
            let cells: Vec<_> = (0..COLUMNS.len())
                .map(|column| cell(values(index, column).collect(), column < COSTS))
                .collect();
            println!("| {label} | {} | {} |", contender.name(), cells.join(" | "));
            if index > 0 {
                let ratio = |column| {
                    format!("{:.2}", median(values(0, column)) / median(values(index, column)))
                };
                println!(
                    "| {label} | ratio | {} |",
                    (0..COSTS).map(ratio).collect::<Vec<_>>().join(" | ")
                );
            }
        }
    }
}
