//! What a thread says that it is working on.

use profiler_common::context::{self as record, GoLabel, SpanHead};
use std::collections::BTreeMap;

/// Keeps the keys that programs choose apart from the agent's own.
const LABEL_PREFIX: &str = "process.context.label.";
/// Backends refuse samples with many.
const MAX_LABELS: usize = 8;

pub type TraceId = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    pub trace: TraceId,
    pub span: [u8; 8],
}

impl Link {
    fn new(trace: TraceId, span: [u8; 8]) -> Option<Self> {
        (trace != [0; 16] && span != [0; 8]).then_some(Self { trace, span })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    pub link: Option<Link>,
    /// Sorted by their keys, which differ.
    pub labels: Vec<(String, String)>,
}

impl Context {
    /// `keys` are the names that the process has published for the attributes of its spans. Also returns
    /// whether any is missing.
    pub fn decode(record: &record::Context, keys: &[String]) -> (Self, bool) {
        let mut lacks_key = false;
        let mut labels = BTreeMap::<&[u8], &[u8]>::new();
        let link = if record.is_from_go != 0 {
            let slots: &[GoLabel] = bytemuck::cast_slice(&record.bytes);
            labels.extend(slots.iter().filter_map(GoLabel::pair));
            let link = link_in(&labels);
            labels.retain(|key, _| link.is_none() || !matches!(*key, b"trace_id" | b"span_id"));
            link
        } else {
            let (head, rest) = record.bytes.split_at(size_of::<SpanHead>());
            let head: SpanHead = bytemuck::pod_read_unaligned(head);
            let mut rest = rest.get(..head.attribute_bytes.into()).unwrap_or(rest);
            while let Some(&[key, length]) = rest.split_off(..2)
                && let Some(value) = rest.split_off(..length.into())
            {
                lacks_key |= usize::from(key) >= keys.len();
                labels.extend(keys.get(usize::from(key)).map(|key| (key.as_bytes(), value)));
            }
            Link::new(head.trace, head.span)
        };
        let labels = labels.into_iter().filter_map(|(key, value)| {
            let key = str::from_utf8(key).ok().filter(|key| !key.is_empty())?;
            Some((format!("{LABEL_PREFIX}{key}"), String::from_utf8_lossy(value).into()))
        });
        (Self { link, labels: labels.take(MAX_LABELS).collect() }, lacks_key)
    }

    /// Roughly what it takes.
    pub fn bytes(&self) -> usize {
        let labels = self.labels.iter().map(|(key, value)| 80 + key.len() + value.len());
        2 * size_of::<Self>() + labels.sum::<usize>()
    }
}

fn link_in(labels: &BTreeMap<&[u8], &[u8]>) -> Option<Link> {
    let id = |key: &str| hex::decode(labels.get(key.as_bytes())?).ok();
    Link::new(id("trace_id")?.try_into().ok()?, id("span_id")?.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;

    #[test]
    fn the_last_of_a_key_wins_and_unknown_or_truncated_entries_are_left_out() {
        let entries = b"\x00\x01a\x07\x01b\x00\x02cd\x01\x09e";
        let bytes = [&[7; 24][..], &[1, 0, entries.len() as u8, 0], entries].concat();
        let mut record = record::Context::zeroed();
        record.bytes[..bytes.len()].copy_from_slice(&bytes);
        let (context, lacks_key) = Context::decode(&record, &["route".into(), "user".into()]);
        assert!(lacks_key);
        assert_eq!(context.link, Some(Link { trace: [7; 16], span: [7; 8] }));
        assert_eq!(context.labels, [("process.context.label.route".into(), "cd".into())]);
    }

    #[test]
    fn random_records_give_few_and_distinct_labels() {
        let mut random = fastrand::Rng::with_seed(11);
        let keys = Vec::from_iter((0..40).map(|key| (key % 20).to_string()));
        let most = (0..5000).map(|round| {
            let mut record = record::Context { is_from_go: round % 2, ..Zeroable::zeroed() };
            record.bytes.fill_with(|| random.u8(..if round % 3 == 0 { 255 } else { 40 }));
            let labels = Context::decode(&record, &keys).0.labels;
            assert!(labels.is_sorted_by(|a, b| a.0 < b.0), "{labels:?}");
            labels.len()
        });
        assert_eq!(most.max(), Some(MAX_LABELS));
    }
}
