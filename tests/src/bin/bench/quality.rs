//! What a profiler delivered. Dropping samples looks cheap.

use profiler_tests::otlp::{Location, Request, samples};
use std::ops::Range;

#[derive(Default)]
pub struct Quality {
    pub samples: f64,
    with_user_stack: f64,
    complete: f64,
    frames: f64,
    named: f64,
    with_lines: f64,
}

fn marks_cut(location: &Location) -> bool {
    location.frame_type == "abort-marker"
        || location.lines.first().is_some_and(|line| line.0 == "[cut]")
}

impl Quality {
    /// Of the samples that were taken at these times.
    pub fn of(requests: &[Request], times: Range<u64>) -> Self {
        let mut quality = Self::default();
        for sample in requests.iter().flat_map(samples) {
            let count = sample.times.iter().filter(|time| times.contains(time)).count() as f64;
            let frames = |wanted: fn(&Location) -> bool| {
                count
                    * sample.locations.iter().filter(|l| !marks_cut(l) && wanted(l)).count() as f64
            };
            quality.samples += count;
            if sample.locations.iter().any(|location| location.frame_type != "kernel") {
                quality.with_user_stack += count;
                quality.complete +=
                    if sample.locations.iter().any(|l| marks_cut(l)) { 0.0 } else { count };
            }
            quality.frames += frames(|_| true);
            quality.named += frames(|location| !location.lines.is_empty());
            quality.with_lines += frames(|location| location.lines.iter().any(|line| line.2 > 0));
        }
        quality
    }

    /// In percent: stacks that are complete, frames with names, and frames with lines.
    pub fn shares(&self) -> [f64; 3] {
        [
            self.complete / self.with_user_stack,
            self.named / self.frames,
            self.with_lines / self.frames,
        ]
        .map(|share| 100.0 * share)
    }
}
