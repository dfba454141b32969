//! What a profiler adds to the time of some work. The machine's speed drifts, so each run is held against
//! those with no profiler just before and after it.

use crate::table::{median, number};

pub const COLUMNS: [&str; 4] = ["Alone, ns", "Added, ns", "Added", "Middle half"];

/// The cells for each of the times that `measure` returns. It is told whether to run the profiler.
pub fn compare<const N: usize>(
    runs: u32,
    mut measure: impl FnMut(bool) -> [f64; N],
) -> [[String; COLUMNS.len()]; N] {
    let times = Vec::from_iter((0..=2 * runs).map(|run| measure(run % 2 == 1)));
    std::array::from_fn(|work| {
        let times = Vec::from_iter(times.iter().map(|run| run[work]));
        let trios = times.array_windows().step_by(2);
        let mut added =
            Vec::from_iter(trios.map(|[before, with, after]| with - before.midpoint(*after)));
        added.sort_by(f64::total_cmp);
        let (alone, quarter) = (median(times.into_iter().step_by(2)), added.len() / 4);
        let share = |added: f64| format!("{:+.1}%", 100.0 * added / alone);
        let half = [added[quarter], added[added.len() - 1 - quarter]].map(share).join(" to ");
        let added = median(added);
        [number(alone), number(added), share(added), half]
    })
}
