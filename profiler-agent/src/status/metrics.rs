//! The ledger in Prometheus's text format. It tells nothing of any process.

use super::{Fate, Totals};
use crate::clock::SECOND;
use crate::limits::{Setback, usage};
use crate::profile::{CUT_REASONS, Outcome};
use std::time::UNIX_EPOCH;

#[derive(Default)]
struct Page(String);

impl Page {
    /// A name that ends in `_total` is a counter's.
    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP profiler_{name} {help}.\n# TYPE profiler_{name} {kind}\n");
    }

    fn add(&mut self, name: &str, help: &str, value: impl ToString) {
        self.describe(name, help);
        self.0 += &format!("profiler_{name} {}\n", value.to_string());
    }

    fn add_by<'a>(
        &mut self,
        label: &str,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (&'a str, impl ToString)>,
    ) {
        self.describe(name, help);
        for (text, value) in series {
            let (text, value) = (text.replace([' ', '-'], "_"), value.to_string());
            self.0 += &format!("profiler_{name}{{{label}=\"{text}\"}} {value}\n");
        }
    }
}

pub fn render(totals: &Totals) -> String {
    let mut page = Page::default();
    add_samples(&mut page, totals);
    add_export(&mut page, totals);
    add_costs(&mut page, totals);
    add_choices(&mut page, totals);
    page.0
}

fn add_samples(page: &mut Page, totals: &Totals) {
    let (counts, fate) = (&totals.counts, |fate| totals.fates[fate as usize]);
    for (name, help, value) in [
        ("samples_taken_total", "Samples, counted when their window closes", totals.taken),
        ("samples_recovered_total", "Samples that an earlier run spooled", totals.recovered),
        ("samples_exported_total", "Samples that the receiver accepted", fate(Fate::Exported)),
        ("samples_queued", "Samples that wait for names or for the receiver", totals.queued),
        ("samples_complete_total", "Samples with a whole user stack", counts.of(Outcome::Complete)),
        ("samples_copied_total", "Samples that came with a stack copy", counts.copied),
        ("frames_total", "Frames of all samples", totals.frames),
        ("frames_named_total", "Frames that have a function's name", totals.named_frames),
    ] {
        page.add(name, help, value);
    }
    let dropped = Fate::DROPS.map(|(reason, text)| (text, fate(reason)));
    page.add_by("reason", "samples_dropped_total", "Samples that never arrive", dropped);
    let cut = CUT_REASONS.map(|(outcome, text)| (text, counts.of(outcome)));
    page.add_by("reason", "samples_cut_total", "Samples whose user stack ends early", cut);
    let setbacks = Setback::ALL.map(|(kind, text)| (text, kind.count()));
    page.add_by(
        "kind",
        "setbacks_total",
        "Faults that the agent has had to recover from",
        setbacks,
    );
    let help = "Processes whose runtime has a version or build that the agent cannot read";
    page.add("runtimes_unsupported_total", help, crate::runtime::count_unsupported());
    page.add("cpus_sampled", "The CPUs that have a running clock event", totals.cpus);
    let share = totals.named_frames as f64 / totals.frames as f64;
    page.add("frames_named_ratio", "The share of named frames since the start", share);
}

fn add_export(page: &mut Page, totals: &Totals) {
    page.add("queue_requests", "Requests that wait for the receiver", totals.queue_requests);
    let bytes = ["memory", "spool"].into_iter().zip(totals.queue_bytes);
    page.add_by("place", "queue_bytes", "What those requests take", bytes);
    page.add("export_retries_total", "Requests that had to be sent again", totals.retries);
    let help = "Profiles that the receiver rejected in a partial success";
    page.add("export_rejected_profiles_total", help, totals.rejected_profiles);
    page.add(
        "spool_write_errors_total",
        "Requests that the spool did not take",
        totals.spool_errors,
    );
    let last = totals.last_export.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let help = "When the receiver last accepted a request, or 0";
    page.add("last_export_timestamp_seconds", help, last.unwrap_or_default().as_secs_f64());
}

fn add_choices(page: &mut Page, totals: &Totals) {
    let counts = &totals.counts;
    let left_out = [("excluded", counts.excluded), ("unidentified", counts.unidentified)];
    let help = "Samples that reached the agent, and that rules kept out of all profiles";
    page.add_by("reason", "samples_left_out_total", help, left_out);
    let help = "1 while the file of settings has a fault, and the old ones stay";
    page.add("config_refused", help, u8::from(totals.config_is_refused));
    if let Some(pods) = totals.pods {
        page.add("pods", "The pods that the API server lists for this node", pods);
        page.add("pod_watch_errors_total", "Failures of that watch", totals.pod_watch_errors);
    }
}

fn add_costs(page: &mut Page, totals: &Totals) {
    let seconds = [usage::cpu_time(), totals.kernel_time].map(|time| time as f64 / SECOND as f64);
    let parts = ["processes", "ebpf"].into_iter();
    page.add_by(
        "part",
        "cpu_seconds_total",
        "The agent's own CPU time",
        parts.clone().zip(seconds),
    );
    let bytes = [usage::memory(), totals.kernel_bytes as u64];
    page.add_by("part", "memory_bytes", "The agent's own memory", parts.zip(bytes));
    page.add("frequency_hertz", "The present sampling frequency", totals.effort.frequency);
    let help = "1, or 0 while the CPU limit keeps lines from being looked up";
    page.add("lines_enabled", help, u8::from(totals.effort.lines));
    page.add_by("version", "build_info", "Always 1", [(env!("CARGO_PKG_VERSION"), 1)]);
}
