//! The profiles that `/debug/pprof/profile` and snapshots wait for. They are taken from the windows
//! as these pass, and so have the lines and addresses that the history leaves out.

use crate::export::{PprofWriter, SampleAttribute, Sink};
use crate::history::{Filter, labels_of};
use crate::lock;
use crate::profile::{Measure, SampleRow};
use crate::symbolize::Profile;
use foldhash::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;

/// `None` if it has grown too large.
type Outcome = Option<PprofWriter<Vec<u8>>>;

struct Capture {
    span: Range<u64>,
    filter: Filter,
    writer: PprofWriter<Vec<u8>>,
    done: oneshot::Sender<Outcome>,
}

#[derive(Clone)]
pub struct Captures {
    open: Arc<Mutex<Vec<Capture>>>,
    attributes: Vec<SampleAttribute>,
    /// For each.
    max_bytes: usize,
}

impl Captures {
    pub fn new(attributes: Vec<SampleAttribute>, max_bytes: usize) -> Self {
        Self { open: Arc::default(), attributes, max_bytes }
    }

    /// The outcome comes with the first window that reaches the end of the span.
    pub fn start(
        &self,
        span: Range<u64>,
        filter: Filter,
        measure: &'static Measure,
    ) -> oneshot::Receiver<Outcome> {
        let (done, outcome) = oneshot::channel();
        let mut open = lock(&self.open);
        open.retain(|capture| !capture.done.is_closed());
        open.push(Capture {
            span,
            filter,
            writer: PprofWriter::new(Vec::new(), vec![measure]),
            done,
        });
        outcome
    }
}

impl Sink for Captures {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()> {
        let open = std::mem::take(&mut *lock(&self.open));
        for mut capture in open.into_iter().filter(|capture| !capture.done.is_closed()) {
            let Capture { span, filter, writer, .. } = &mut capture;
            let (window, mut chosen) = (profile.window, HashMap::default());
            let wanted = |row: &SampleRow| {
                let is_chosen = || {
                    let thread = &window.threads[row.thread as usize];
                    let labels = labels_of(thread, window.context(row.context));
                    filter.accepts(labels.each_ref().map(String::as_str))
                };
                span.contains(&row.time)
                    && *chosen.entry((row.thread, row.context)).or_insert_with(is_chosen)
            };
            writer.add_profile(profile, &self.attributes, wanted)?;
            let fits = writer.bytes() <= self.max_bytes;
            if fits && profile.window.end < span.end {
                lock(&self.open).push(capture);
            } else {
                capture.done.send(fits.then_some(capture.writer)).ok();
            }
        }
        Ok(())
    }
}
