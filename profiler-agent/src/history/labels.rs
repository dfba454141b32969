//! Whose a sample is, and the filter that chooses by that.

use super::texts::Texts;
use crate::export::printable;
use crate::profile::{Context, Resource, Thread};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

/// What can be filtered by.
pub const KEYS: [&str; 6] = ["service", "container", "process", "pid", "thread", "trace"];
pub const CONTAINER: usize = 1;
pub const PID: usize = 3;
pub const TRACE: usize = 5;
const CONTAINER_ID: usize = KEYS.len();
/// As Docker shortens it.
const SHORT_ID: usize = 12;

/// The values of the keys, and then the container's ID. Empty where there is none.
pub type Labels<Text> = [Text; KEYS.len() + 1];

pub fn labels_of(thread: &Thread, context: &Context) -> Labels<String> {
    let resource = &thread.owner.resource;
    let ([container, id], pid) = (container_of(resource), thread.pid.to_string());
    let trace = context.link.map(|link| hex::encode(link.trace)).unwrap_or_default();
    [&resource.service, &container, &*thread.process_name(), &pid, &thread.name(), &trace, &id]
        .map(printable)
}

/// Its name and its ID.
fn container_of(resource: &Resource) -> [String; 2] {
    let id = resource.container.clone().unwrap_or_default();
    [container_name(resource).unwrap_or_else(|| id.chars().take(SHORT_ID).collect()), id]
}

fn means_container(wanted: &str, [name, id]: [&str; 2]) -> bool {
    wanted.len() >= SHORT_ID && id.starts_with(wanted)
        || wanted == name
        || name.rsplit('/').next() == Some(wanted)
}

pub fn is_in_container(resource: &Resource, wanted: &str) -> bool {
    means_container(wanted, container_of(resource).each_ref().map(String::as_str))
}

fn container_name(resource: &Resource) -> Option<String> {
    let value = |wanted: &str| {
        resource.attributes.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    };
    if value("k8s.pod.name").is_none() {
        return value("container.name").map(Into::into);
    }
    let parts = ["k8s.namespace.name", "k8s.pod.name", "k8s.container.name"].map(value);
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("/"))
}

/// For each key, the value that a sample must have.
#[derive(Clone, Default)]
pub struct Filter(pub [Option<String>; KEYS.len()]);

impl Filter {
    /// The keys in which the labels differ.
    pub fn misses(&self, labels: Labels<&str>) -> impl Iterator<Item = usize> {
        (0..KEYS.len()).filter(move |key| {
            self.0[*key].as_ref().is_some_and(|wanted| match *key {
                CONTAINER => !means_container(wanted, [labels[CONTAINER], labels[CONTAINER_ID]]),
                _ => wanted != labels[*key],
            })
        })
    }

    pub fn accepts(&self, labels: Labels<&str>) -> bool {
        self.misses(labels).next().is_none()
    }
}

/// Numbers the distinct sets of labels.
#[derive(Default)]
pub struct Sources {
    texts: Texts,
    sets: IndexSet<Labels<u32>, RandomState>,
}

impl Sources {
    pub fn add(&mut self, labels: Labels<&str>) -> u32 {
        self.sets.insert_full(labels.map(|text| self.texts.add(text))).0 as u32
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Labels<&str>> {
        self.sets.iter().map(|labels| labels.map(|text| self.texts.get(text)))
    }

    pub fn bytes(&self) -> usize {
        self.texts.bytes() + 48 * self.sets.len()
    }
}
