//! Prints the hottest functions of each window.

use super::{Sink, printable};
use crate::profile::SampleType;
use crate::status::{Fate, Ledger};
use crate::symbolize::{FrameType, Profile};
use foldhash::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

const ROWS: usize = 15;

pub struct TopPrinter {
    pub ledger: Arc<Ledger>,
    /// Stands below each table.
    pub footer: String,
}

impl Sink for TopPrinter {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()> {
        let window = profile.window;
        let start = UNIX_EPOCH + Duration::from_nanos(window.unix_span().start);
        let start = humantime::format_rfc3339_seconds(start);
        let seconds = Duration::from_nanos(window.end - window.start).as_secs_f64();
        let (counts, table, footer) = (window.counts, table(profile), &self.footer);
        self.ledger.update(|totals| totals.settle(counts.total(), Fate::Exported));
        let text = format!("{start} +{seconds:.1}s  {counts}\n{table}{footer}\n");
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

/// One for each sample type that has samples.
pub fn table(profile: &Profile) -> String {
    SampleType::ALL.map(|sample_type| table_of(profile, sample_type)).concat()
}

fn table_of(profile: &Profile, sample_type: SampleType) -> String {
    let (window, measure) = (profile.window, sample_type.measure());
    let mut leaves = HashMap::<_, u64>::default();
    for sample in window.samples_of(sample_type) {
        let process = window.threads[sample.thread as usize].process_name();
        let stack = profile.stack(profile.stack_number(sample)).iter();
        let mut stack = stack.map(|location| &profile.locations[*location as usize]);
        let (leaf, weight) = if sample_type.is_periodic() {
            (stack.next(), 1)
        } else {
            // All of these end in the same few functions of the kernel.
            let mut above = stack.skip(usize::from(sample_type == SampleType::OffCpu));
            (above.find(|location| location.frame_type != FrameType::Kernel), sample.value)
        };
        if let Some(leaf) = leaf {
            let function = profile.function_names(leaf).swap_remove(0);
            *leaves
                .entry((process, function, leaf.frame_type == FrameType::Kernel))
                .or_default() += weight;
        }
    }
    let total: u64 = leaves.values().sum();
    let mut leaves: Vec<_> = leaves.into_iter().collect();
    leaves.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));

    let column = if sample_type == SampleType::Cpu { "samples" } else { measure.name };
    let width = if measure.is_periodic() { 8 } else { 12 };
    let head =
        leaves.first().map(|_| format!("   self {column:>width$}  process          function\n"));
    let rows = leaves.iter().take(ROWS).map(|((process, function, in_kernel), sum)| {
        let share = 100.0 * *sum as f64 / total as f64;
        let sum = if measure.is_periodic() { sum.to_string() } else { measure.amount(*sum, 2) };
        let (process, function) = (printable(process), printable(function));
        let suffix = if *in_kernel { "_[k]" } else { "" };
        format!("{share:6.1}% {sum:>width$}  {process:16} {function}{suffix}\n")
    });
    head.into_iter().chain(rows).collect()
}
