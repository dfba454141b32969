//! Measures profilers in turn, on the same workloads and into the same receiver.

mod contender;
mod history;
mod impact;
mod measure;
mod paired;
mod quality;
mod replay;
mod scaling;
mod scenario;
mod table;
mod tracepoints;

use clap::{Parser, Subcommand, ValueEnum};
use contender::Contender;
use measure::{COLUMNS, COSTS, Timing, measure};
use profiler_tests::workload::{Workshop, real};
use scenario::Scenario;
use std::path::PathBuf;
use table::{median, number, print_head, print_row, spread};

/// With no command, compares the profilers' CPU, memory and quality in each scenario
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    #[command(subcommand)]
    part: Option<Part>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// Peers only run below 100 Hz
    #[arg(long, value_delimiter = ',', default_value = "19,99,999")]
    frequency: Vec<u32>,
    /// Runs of each contender
    #[arg(long, default_value = "3", global = true, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    #[command(flatten)]
    timing: Timing,
    /// OpenTelemetry's eBPF profiler, which must keep to its PID namespace
    #[arg(long, value_name = "PATH", global = true)]
    otel: Option<PathBuf>,
    #[arg(long, value_name = "PATH", global = true)]
    lightswitch: Option<PathBuf>,
    /// Only runs in the scenario with one process
    #[arg(long, value_name = "PATH")]
    profile_bee: Option<PathBuf>,
    /// Leave out these contenders
    #[arg(long, value_delimiter = ',', global = true, value_parser = ["profiler-agent", "perf"])]
    without: Vec<String>,
}

#[derive(Subcommand)]
enum Part {
    /// How much profilers slow programs down, and how soon ours takes its first sample. Each run is ten short ones
    Impact,
    /// How much off-CPU and memory profiles slow programs down. It takes about 20 runs to see 1%
    Tracepoints {
        #[arg(long, value_delimiter = ',', default_value = "switch,fault,redis,redis-alone")]
        work: Vec<tracepoints::Work>,
        /// Repeat it for each setting
        #[arg(long, default_values = ["cpu", "cpu,off-cpu", "cpu,memory"])]
        profile: Vec<String>,
    },
    /// What ten times the work costs
    Scaling,
    /// What the samples of 256 CPUs cost the agent
    Replay,
    /// How quickly the page answers and zooms, with an hour of 64 CPUs in its history
    History,
    #[command(hide = true)]
    Reader(profiler_agent::reader::Orders),
}

fn main() {
    let options = Options::parse();
    // The replay is the agent, and so starts this program as its readers.
    if let Some(Part::Reader(orders)) = options.part {
        return profiler_agent::reader::serve(orders).unwrap();
    }
    let peer = |path: &Option<PathBuf>| path.as_ref().map(|path| path.canonicalize().unwrap());
    let contenders = [
        Some(Contender::Ours),
        peer(&options.otel).map(Contender::OpenTelemetry),
        peer(&options.lightswitch).map(Contender::Lightswitch),
        peer(&options.profile_bee).map(Contender::ProfileBee),
        Some(Contender::Perf),
    ];
    let mut contenders: Vec<_> = contenders.into_iter().flatten().collect();
    contenders.retain(|contender| !options.without.iter().any(|name| name == contender.name()));
    let statistics = || aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap();
    match options.part {
        Some(Part::Impact) => impact::report(&contenders, options.runs),
        Some(Part::Tracepoints { ref work, ref profile }) => {
            tracepoints::report(work, profile, options.runs)
        }
        Some(Part::Scaling) => (statistics(), scaling::report(options.timing, options.runs)).1,
        Some(Part::Replay) => replay::report(options.timing),
        Some(Part::History) => history::report(),
        _ => (statistics(), compare(&options, &contenders)).1,
    }
}

fn compare(options: &Options, contenders: &[Contender]) {
    let workshop = Workshop::build(real::PREPARE);
    let scenarios =
        if options.scenario.is_empty() { Scenario::value_variants() } else { &options.scenario };
    print_head(&["Scenario", "Profiler"], &COLUMNS);
    for (&scenario, &frequency) in
        scenarios.iter().flat_map(|s| options.frequency.iter().map(move |f| (s, f)))
    {
        let able: Vec<_> = contenders.iter().filter(|c| c.can_run(scenario, frequency)).collect();
        let run = |contender: &&Contender| {
            measure(contender, &mut workshop.command(&scenario.script()), frequency, options.timing)
        };
        let rounds: Vec<Vec<_>> =
            (0..options.runs).map(|_| able.iter().map(run).collect()).collect();
        let values = |contender: usize, column: usize| -> Vec<_> {
            rounds.iter().map(|round| round[contender][column]).collect()
        };
        let label = format!("{}, {frequency} Hz", format!("{scenario:?}").to_lowercase());
        for (index, contender) in able.iter().enumerate() {
            let cell = |column| match values(index, column) {
                values if column < COSTS => spread(&values),
                values => number(median(values)),
            };
            print_row(&[&label, contender.name()], (0..COLUMNS.len()).map(cell));
            if index > 0 && matches!(able[0], Contender::Ours) {
                let ratio =
                    |column| number(median(values(0, column)) / median(values(index, column)));
                print_row(&[&label, "ratio"], (0..COSTS).map(ratio));
            }
        }
    }
}
