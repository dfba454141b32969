//! Compares the frames of a runtime with the lines that a workload marks with `@name`.

use crate::otlp::{Line, Sample};
use crate::workload::sources;
use std::collections::HashMap;

/// The frames of one type, from the root to the leaf.
pub fn lines_of<'a>(sample: &'a Sample, frame_type: &str) -> Vec<&'a Line> {
    let locations = sample.locations.iter().filter(|location| location.frame_type == frame_type);
    locations.flat_map(|location| &location.lines).rev().collect()
}

/// The number of the line that ends in a mark, in a file of `workloads/`.
#[track_caller]
pub fn marked_line(file: &str, mark: &str) -> i64 {
    let source = std::fs::read_to_string(sources().join(file)).unwrap();
    let index = source.lines().position(|line| line.ends_with(&format!("@{mark}")));
    index.unwrap_or_else(|| panic!("{file} has no mark {mark}")) as i64 + 1
}

/// Asserts that two profilers have the same ten hottest functions, by their counts of samples. One
/// may be swapped for another only where chance explains the difference.
#[track_caller]
pub fn assert_same_hottest(ours: &HashMap<String, u64>, theirs: &HashMap<String, u64>) {
    let hottest = |counts: &HashMap<String, u64>| {
        let mut names: Vec<_> = counts.keys().cloned().collect();
        names.sort_by_key(|name| std::cmp::Reverse(counts[name]));
        names.into_iter().take(10).collect::<Vec<_>>()
    };
    let total = |counts: &HashMap<String, u64>| counts.values().sum::<u64>() as f64;
    let share = |counts: &HashMap<_, u64>, name: &String| {
        counts.get(name).map_or(0.0, |count| *count as f64 / total(counts))
    };
    let (our_ten, their_ten) = (hottest(ours), hottest(theirs));
    assert_eq!((our_ten.len(), their_ten.len()), (10, 10));
    let mut strangers = Vec::new();
    for name in our_ten.iter().chain(their_ten.iter().filter(|name| !our_ten.contains(name))) {
        let (a, b) = (share(ours, name), share(theirs, name));
        println!("{:5.1}% {:5.1}% {name}", 100.0 * a, 100.0 * b);
        let error = (a / total(ours) + b / total(theirs)).sqrt();
        let is_in_both = our_ten.contains(name) && their_ten.contains(name);
        strangers.extend((!is_in_both && (a - b).abs() > 4.0 * error).then_some(name));
    }
    assert!(strangers.is_empty(), "only one profiler finds these hot: {strangers:?}");
}
