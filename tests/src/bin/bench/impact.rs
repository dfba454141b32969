//! What a profiler costs the programs that it watches.

use crate::contender::{Contender, Orders};
use crate::table::{median, number, print_head, print_row, spread};
use profiler_tests::agent::agent;
use profiler_tests::otlp;
use profiler_tests::process::{Running, Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::{CC, Workshop};
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

const CHORES: [&str; 5] =
    ["Fork and exec µs", "Executable mmap µs", "Other mmap µs", "System call ns", "Sorting µs"];
const FREQUENCY: u32 = 99;

pub fn report(contenders: &[Contender], runs: u32) {
    let workshop =
        Workshop::build(&format!("{CC} $SRC/chores.c -o chores; {CC} $SRC/split.c -o split"));
    print_head(&["Profiler"], &CHORES);
    // The machine's speed drifts, so each run is held against those just before and after it.
    let mut before = chores(&workshop, None);
    let mut alone = vec![before];
    for contender in contenders {
        let added: Vec<[f64; CHORES.len()]> = (0..runs)
            .map(|_| {
                let (watched, after) =
                    (chores(&workshop, Some(contender)), chores(&workshop, None));
                let before = std::mem::replace(&mut before, after);
                alone.push(after);
                std::array::from_fn(|chore| watched[chore] - (before[chore] + after[chore]) / 2.0)
            })
            .collect();
        let cell = |chore: usize| {
            let added = median(added.iter().map(|run| run[chore]));
            let share = 100.0 * added / median(alone.iter().map(|run| run[chore]));
            format!("{}{} ({share:+.1}%)", if added < 0.0 { "" } else { "+" }, number(added))
        };
        print_row(&[contender.name()], (0..CHORES.len()).map(cell));
    }
    let column = |chore: usize| spread(&alone.iter().map(|run| run[chore]).collect::<Vec<_>>());
    print_row(&["None"], (0..CHORES.len()).map(column));

    let _busy = Running::start(&mut workshop.command("exec ./split"));
    let delays: Vec<_> = (0..runs).map(|_| first_sample()).collect();
    println!("\nFirst sample, in ms after the start: {}", spread(&delays));
}

fn chores(workshop: &Workshop, contender: Option<&Contender>) -> [f64; CHORES.len()] {
    let workload = Running::start(&mut workshop.command("exec ./chores"));
    workload.wait_for("ready");
    let (receiver, scratch) = (Receiver::start(0), tempfile::tempdir().unwrap());
    let (port, scratch) = (receiver.port, scratch.path());
    let orders =
        Orders { frequency: FREQUENCY, interval: 10, port, workload: workload.pid(), scratch };
    let profiler = contender.map(|contender| Running::start(&mut contender.command(&orders)));
    match contender {
        Some(Contender::Ours) => profiler.iter().for_each(|ours| ours.wait_for("sampling")),
        // Peers do not all say when they have started.
        Some(_) => sleep(Duration::from_secs(3)),
        None => {}
    }
    let printed = workload.stop(Signal::USR1).stdout;
    let mut figures = printed.lines().skip(1).map(|line| line.parse().unwrap());
    std::array::from_fn(|_| figures.next().unwrap())
}

/// In milliseconds, with the default settings.
fn first_sample() -> f64 {
    let receiver = Receiver::start(0);
    let mut command = agent(&["run", "--duration", "1s", "--otlp-endpoint", &receiver.url()]);
    let start = UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    run(&mut command);
    let samples = receiver.requests().into_iter().flat_map(|request| otlp::samples(&request));
    let first = samples.filter(|sample| sample.has("main")).flat_map(|sample| sample.times).min();
    (first.unwrap() - start) as f64 / 1e6
}
