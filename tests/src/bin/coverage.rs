//! For real workloads, the share of stacks that are complete and of frames that are named.

use clap::Parser;
use profiler_tests::agent::{Recording, is_named, record};
use profiler_tests::workload::{Workshop, real};
use std::process::ExitCode;

#[derive(Parser)]
#[command(bin_name = "cargo xtask coverage")]
struct Options {
    /// Samples a second
    #[arg(long, default_value = "99")]
    frequency: String,
    /// Only the workloads whose names hold one of these
    filters: Vec<String>,
}

fn named_share(recording: &Recording) -> f64 {
    let frames = |wanted: fn(&str) -> bool| -> u64 {
        let stacks = recording.stacks.iter();
        stacks
            .map(|s| s.count * s.user.iter().chain(&s.kernel).filter(|f| wanted(f)).count() as u64)
            .sum()
    };
    frames(is_named) as f64 / frames(|frame| frame != "[cut]") as f64
}

fn main() -> ExitCode {
    let Options { frequency, filters } = Options::parse();
    let workshop = Workshop::build(real::PREPARE);
    let workloads = [
        ("redis-server", real::redis(8), 0.995),
        ("nginx", real::nginx(8), 0.995),
        ("C++ build", real::CPP_BUILD.into(), 0.995),
        ("cargo build", real::CARGO_BUILD.into(), 0.98),
        ("openssl", real::OPENSSL.into(), 0.995),
        ("Go server, stripped", real::http_server("./go-server", 8), 0.995),
        ("tokio server", real::http_server("$TOKIO_SERVER", 8), 0.995),
    ];
    let tokio_server = std::env::current_exe().unwrap().with_file_name("tokio-server");
    println!(
        "| Workload | User stacks | Complete | Target | Frames named |\n|---|--:|--:|--:|--:|"
    );
    let mut status = ExitCode::SUCCESS;
    for (name, script, target) in workloads {
        if !filters.is_empty() && !filters.iter().any(|filter| name.contains(filter)) {
            continue;
        }
        let recording = record(
            &["--frequency", &frequency],
            workshop.command(&script).env("TOKIO_SERVER", &tokio_server),
        );
        let counts = recording.counts;
        let [complete, needed, named] =
            [counts.complete_share(), target, named_share(&recording)].map(|share| 100.0 * share);
        println!(
            "| {name} | {} | {complete:.2}% | {needed:.1}% | {named:.1}% |",
            counts.complete + counts.cut
        );
        if counts.complete < 500 || counts.lost > 0 || complete < needed {
            eprintln!("{recording}");
            status = ExitCode::FAILURE;
        }
    }
    status
}
