//! What a profiler delivered. Dropping samples looks cheap.

use profiler_agent::export::pprof_messages as pprof;
use profiler_tests::otlp::{Location, samples};
use profiler_tests::receiver::Call;
use prost::Message;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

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

fn is_name(text: &str) -> bool {
    let stand_ins = ["[", "<could not", "<failed to"];
    !text.is_empty()
        && !text.contains("0x")
        && !stand_ins.iter().any(|start| text.starts_with(start))
}

impl Quality {
    /// Of the samples that were taken at these times. A profiler whose samples have no times does not
    /// mark cut stacks either.
    pub fn of_otlp<'a>(calls: impl Iterator<Item = &'a Call>, times: Option<Range<u64>>) -> Self {
        let mut quality = Self::default();
        for sample in calls.flat_map(|call| samples(&call.request())) {
            let count = match &times {
                Some(times) => sample.times.iter().filter(|time| times.contains(time)).count(),
                None => sample.times.len().max(sample.total),
            } as f64;
            quality.samples += count;
            if times.is_some()
                && sample.locations.iter().any(|location| location.frame_type != "kernel")
            {
                quality.with_user_stack += count;
                quality.complete +=
                    if sample.locations.iter().any(|l| marks_cut(l)) { 0.0 } else { count };
            }
            for Location { lines, .. } in
                sample.locations.iter().filter(|l| !marks_cut(l)).map(|l| &**l)
            {
                let named = lines.iter().any(|line| is_name(&line.0));
                quality.add_frame(count, named, lines.iter().any(|line| line.2 > 0));
            }
        }
        quality
    }

    pub fn of_pprof<'a>(calls: impl Iterator<Item = &'a Call>) -> Self {
        let mut quality = Self::default();
        for profile in calls.map(|call| pprof::Profile::decode(call.message.clone()).unwrap()) {
            let names: HashMap<_, _> = profile
                .functions
                .iter()
                .map(|f| (f.id, &profile.strings[f.name as usize]))
                .collect();
            let lines: HashMap<_, _> = profile.locations.iter().map(|l| (l.id, &l.lines)).collect();
            for sample in &profile.samples {
                let count = sample.values[0] as f64;
                quality.samples += count;
                for lines in sample.locations.iter().map(|id| lines[id]) {
                    let named = lines.iter().any(|line| is_name(names[&line.function]));
                    quality.add_frame(count, named, lines.iter().any(|line| line.line > 0));
                }
            }
        }
        quality
    }

    /// From what `perf script` printed for the last intervals, which span this time.
    pub fn of_perf(folder: &Path, span: Duration) -> Self {
        let mut files: Vec<_> =
            folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        files.retain(|path| path.to_string_lossy().contains("/stacks."));
        let text: String = files
            .iter()
            .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned())
            .collect();
        let timed = |sample: &'_ str| sample.split_once(':')?.0.trim().parse::<f64>().ok();
        let end = text.split("\n\n").filter_map(timed).fold(0.0, f64::max);
        let mut quality = Self::default();
        let recent =
            |sample: &&str| timed(sample).is_some_and(|time| time > end - span.as_secs_f64());
        for sample in text.split("\n\n").filter(recent) {
            quality.samples += 1.0;
            for frame in sample.lines().filter_map(|line| line.strip_prefix('\t')) {
                quality.add_frame(1.0, !frame.contains("[unknown]"), false);
            }
        }
        quality
    }

    fn add_frame(&mut self, count: f64, named: bool, with_line: bool) {
        self.frames += count;
        self.named += count * f64::from(named);
        self.with_lines += count * f64::from(with_line);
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
