//! What a profiler costs the programs that it watches.

use crate::contender::{Contender, Orders};
use crate::paired;
use crate::table::{print_head, print_row, spread};
use profiler_tests::agent::agent;
use profiler_tests::otlp;
use profiler_tests::process::{Running, Signal, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::{CC, Workshop};
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

const CHORES: [&str; 5] = ["Fork and exec", "Executable mmap", "Other mmap", "getppid", "Sorting"];
/// Many short runs tell more than a few long ones, over which the machine's speed drifts.
const PARTS_OF_RUN: u32 = 10;
/// For a profiler to start, and to get to know the programs.
const WARM_UP: Duration = Duration::from_secs(3);
const FREQUENCY: u32 = 99;

pub fn report(contenders: &[Contender], runs: u32) {
    let workshop =
        Workshop::build(&format!("{CC} $SRC/chores.c -o chores; {CC} $SRC/split.c -o split"));
    print_head(&["Profiler", "Chore"], &paired::COLUMNS);
    for contender in contenders {
        let rows = paired::compare(runs * PARTS_OF_RUN, |is_watched| {
            chores(&workshop, is_watched.then_some(contender))
        });
        for (chore, cells) in CHORES.into_iter().zip(rows) {
            print_row(&[contender.name(), chore], cells);
        }
    }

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
    if let Some(profiler) = &profiler {
        sleep(WARM_UP);
        // Peers do not all say when they have started.
        if matches!(contender, Some(Contender::Ours)) {
            profiler.wait_for("sampling");
        }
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
