//! Prints the hottest functions of each window.

use super::{Sink, printable};
use crate::status::{Fate, Ledger};
use crate::symbolize::{FrameType, Profile};
use foldhash::HashMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

const ROWS: usize = 15;

pub struct TopPrinter(pub Arc<Ledger>);

impl Sink for TopPrinter {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()> {
        let window = profile.window;
        let mut leaves = HashMap::<_, u64>::default();
        for sample in &window.samples {
            let process = window.threads[sample.thread as usize].process_name();
            if let Some(leaf) = profile.stack(profile.stack_number(sample)).first() {
                let leaf = &profile.locations[*leaf as usize];
                let function = profile.function_names(leaf).swap_remove(0);
                *leaves
                    .entry((process, function, leaf.frame_type == FrameType::Kernel))
                    .or_default() += 1;
            }
        }
        let mut leaves: Vec<_> = leaves.into_iter().collect();
        leaves.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));

        let start = UNIX_EPOCH + Duration::from_nanos(window.unix_span().start);
        let seconds = Duration::from_nanos(window.end - window.start).as_secs_f64();
        let mut text = format!(
            "{} +{seconds:.1}s  {}\n",
            humantime::format_rfc3339_seconds(start),
            window.counts
        );
        if !leaves.is_empty() {
            text += "   self  samples  process          function\n";
        }
        for ((process, function, in_kernel), count) in leaves.iter().take(ROWS) {
            let share = 100.0 * *count as f64 / window.samples.len() as f64;
            let suffix = if *in_kernel { "_[k]" } else { "" };
            writeln!(
                text,
                "{share:6.1}% {count:8}  {:16} {}{suffix}",
                printable(process),
                printable(function)
            )?;
        }
        self.0.update(|totals| totals.settle(window.counts.total(), Fate::Exported));
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}
