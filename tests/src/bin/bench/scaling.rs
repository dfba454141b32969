//! Whether cost grows faster than the work.

use crate::contender::Contender;
use crate::measure::{Timing, measure};
use crate::scenario::dozing;
use crate::table::{median, number, print_head, print_row};
use profiler_tests::workload::{CC, Workshop, distinct_plugins, real};

pub fn report(timing: Timing, runs: u32) {
    let workshop = Workshop::build(&format!(
        "{CC} $SRC/maze.c -o maze; {CC} $SRC/host.c -o host; {}",
        distinct_plugins(1000)
    ));
    // Each maze has 128 paths, and is a file of its own.
    let mazes =
        |count| format!("while :; do for i in $(seq {count}); do ./maze$i 8 150; done; done");
    let copies = "for i in $(seq 20); do (cat maze; echo $i) >maze$i; chmod +x maze$i; done";
    profiler_tests::process::run(&mut workshop.command(copies));
    let libraries =
        |count| format!("while :; do ./host keep 5 $(seq -f ./%g.so {count}) >/dev/null; done");
    let python = || format!("exec {}", real::PYTHON);

    print_head(&["Work"], &["CPU ms/s", "Then", "Ratio", "Held MiB", "Then", "Ratio"]);
    for (label, pair) in [
        ("100 processes, then 1,000", [(dozing(100), 99), (dozing(1000), 99)]),
        ("256 distinct stacks, then 2,560", [(mazes(2), 999), (mazes(20), 999)]),
        ("100 binaries, then 1,000", [(libraries(100), 99), (libraries(1000), 99)]),
        ("99 Hz, then 990", [(python(), 99), (python(), 990)]),
    ] {
        let [small, large] = pair.map(|(script, frequency)| {
            let run =
                |_| measure(&Contender::Ours, &mut workshop.command(&script), frequency, timing);
            let runs: Vec<_> = (0..runs).map(run).collect();
            [0, 1].map(|column| median(runs.iter().map(|figures| figures[column])))
        });
        let cells = [0, 1].map(|cost| [small[cost], large[cost], large[cost] / small[cost]]);
        print_row(&[label], cells.into_iter().flatten().map(number));
    }
}
