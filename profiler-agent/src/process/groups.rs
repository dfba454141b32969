//! The cgroups that samples come from: their labels, and whether they are profiled.

use super::cgroup::Cgroup;
use super::filter::{Filter, Subject, Verdict};
use super::pods::{Attributes, Pod, Pods};
use crate::binary::base_name;
use crate::clock::SECOND;
use crate::profile::{Owner, Resource, Window};
use crate::telemetry::Published;
use crate::unwind::KernelTables;
use foldhash::HashMap;
use profiler_common::record::KERNEL_CGROUP;
use std::sync::Arc;

/// How long after its first sample a cgroup's windows wait for its pod and container.
const POD_PATIENCE: u64 = 5 * SECOND;
/// After this long without a sample, the kernel is made to send a cgroup's paths again.
const KEEP_IDLE: u64 = 120 * SECOND;
/// With more, only the busy ones are kept.
const MANY: usize = 2048;
/// Samples without paths may be in the ring for this long after that.
const IN_FLIGHT: u64 = 2 * SECOND;

/// What all processes of a cgroup share. Any change makes a new one.
#[derive(Debug, Default)]
pub struct Group {
    key: u64,
    pub cgroup: Arc<Cgroup>,
    first_seen: u64,
    pod: Option<Arc<Pod>>,
    container: Option<Arc<Attributes>>,
    attributes: Arc<[(String, String)]>,
    /// Whether the API server has yet to tell of its pod or container.
    is_incomplete: bool,
}

/// What an owner was made from, if its labels or its verdict may still come.
#[derive(Debug)]
pub struct Origin {
    group: Arc<Group>,
    own: Own,
}

/// What a process says of itself.
#[derive(Clone, Debug, Default)]
pub struct Own {
    /// The one in its environment.
    pub service: Option<String>,
    pub published: Option<Arc<Published>>,
}

impl Group {
    pub fn owner(self: &Arc<Self>, name: String, own: Own, executable: Option<String>) -> Owner {
        let published = own.published.as_deref();
        let is_new =
            |(key, _): &&(String, _)| self.attributes.iter().all(|(known, _)| known != key);
        let attributes = published.map(|published| {
            self.attributes
                .iter()
                .chain(published.attributes.iter().filter(is_new))
                .cloned()
                .collect()
        });
        let service = (published.and_then(|published| published.service.as_deref()))
            .or(own.service.as_deref())
            .or(self.pod.as_ref().map(|pod| pod.service.as_str()))
            .or(self.cgroup.service())
            .or(executable.as_deref().map(base_name));
        let resource = Resource {
            service: service.unwrap_or("unknown_service").into(),
            container: self.cgroup.containers.first().cloned(),
            executable,
            attributes: attributes.unwrap_or_else(|| self.attributes.clone()),
        };
        let origin = self.is_incomplete.then(|| Origin { group: self.clone(), own });
        Owner { name, resource, origin }
    }

    /// What the API server no longer lists is kept.
    fn with_pods(&self, pods: Option<&Pods>) -> Self {
        let Cgroup { containers, pods: uids, unit, .. } = &*self.cgroup;
        let pod = uids.iter().find_map(|uid| pods?.get(uid)).or(self.pod.as_ref());
        let container = containers.iter().find_map(|id| pod?.containers.get(id));
        let container = container.or(self.container.as_ref());
        let mut attributes = pod.map(|pod| pod.attributes.clone()).unwrap_or_default();
        attributes.extend(container.into_iter().flat_map(|own| Attributes::clone(own)));
        attributes.extend(unit.clone().map(|unit| ("systemd.unit.name".into(), unit)));
        let is_complete = pod.is_some() && (container.is_some() || containers.is_empty());
        Self {
            is_incomplete: pods.is_some() && !uids.is_empty() && !is_complete,
            attributes: attributes.into_iter().collect(),
            pod: pod.cloned(),
            container: container.cloned(),
            cgroup: self.cgroup.clone(),
            ..*self
        }
    }
}

struct Entry {
    group: Arc<Group>,
    /// For any executable.
    verdict: Verdict,
    last_seen: u64,
    withdrawn_at: Option<u64>,
}

#[derive(Default)]
pub struct Groups {
    entries: HashMap<u64, Entry>,
    filter: Filter,
    /// `None` if no API server is watched.
    pods: Option<Pods>,
}

impl Groups {
    /// The kernel did not find the key in its table.
    pub fn learn(&mut self, key: u64, cgroup: Cgroup, now: u64, tables: &mut KernelTables) {
        let group = self.entries.remove(&key).map_or_else(
            || {
                let bare = Group { key, cgroup: cgroup.into(), first_seen: now, ..<_>::default() };
                Arc::new(bare.with_pods(self.pods.as_ref()))
            },
            |entry| entry.group,
        );
        let verdict = self.judge(&group, None);
        tables.set_cgroup(key, verdict == Verdict::Excluded);
        self.entries.insert(key, Entry { group, verdict, last_seen: now, withdrawn_at: None });
    }

    /// The group of a sample, and the verdict that holds for any executable there.
    pub fn sampled(
        &mut self,
        key: u64,
        now: u64,
        tables: &mut KernelTables,
    ) -> (Arc<Group>, Verdict) {
        if key == KERNEL_CGROUP && !self.entries.contains_key(&key) {
            self.learn(key, Cgroup::default(), now, tables);
        }
        let Some(entry) = self.entries.get_mut(&key) else {
            let verdict = if self.filter == Filter::default() {
                Verdict::Profiled
            } else {
                Verdict::Excluded
            };
            return (Arc::default(), verdict);
        };
        entry.last_seen = now;
        (entry.group.clone(), entry.verdict)
    }

    /// The keys of those with a resource that is wanted, the most recently sampled first.
    pub fn keys(&self, is_wanted: impl Fn(&Resource) -> bool) -> Vec<u64> {
        let entries = self.entries.values();
        let mut found = Vec::from_iter(entries.filter(|Entry { group, .. }| {
            is_wanted(&group.owner(String::new(), Own::default(), None).resource)
        }));
        found.sort_by_key(|entry| std::cmp::Reverse(entry.last_seen));
        found.iter().map(|entry| entry.group.key).collect()
    }

    /// `executable` is `None` if it is not known.
    pub fn judge(&self, group: &Group, executable: Option<&str>) -> Verdict {
        let is_known = group.pod.is_some() || !group.is_incomplete;
        self.filter.judge(&Subject {
            cgroup: &group.cgroup,
            pod: is_known.then_some(group.pod.as_deref()),
            executable: if group.key == KERNEL_CGROUP { Some(None) } else { executable.map(Some) },
        })
    }

    pub fn set_filter(&mut self, filter: Filter, tables: &mut KernelTables) {
        self.filter = filter;
        tables.readmit_processes();
        self.review(tables);
    }

    pub fn set_pods(&mut self, pods: Pods, tables: &mut KernelTables) {
        self.pods = Some(pods);
        self.review(tables);
    }

    fn review(&mut self, tables: &mut KernelTables) {
        let mut entries = std::mem::take(&mut self.entries);
        let mut has_changed = false;
        for (key, entry) in &mut entries {
            let (old, new) = (&entry.group, entry.group.with_pods(self.pods.as_ref()));
            if (&new.pod, &new.container, new.is_incomplete)
                != (&old.pod, &old.container, old.is_incomplete)
            {
                (entry.group, has_changed) = (new.into(), true);
            }
            entry.verdict = self.judge(&entry.group, None);
            if entry.withdrawn_at.is_none() {
                tables.set_cgroup(*key, entry.verdict == Verdict::Excluded);
            }
        }
        if has_changed {
            tables.readmit_processes();
        }
        self.entries = entries;
    }

    /// The same owner, and its verdict, by what is known now.
    pub fn revise(&self, owner: &Arc<Owner>) -> (Arc<Owner>, Verdict) {
        let Some(Origin { group, own }) = &owner.origin else {
            return (owner.clone(), Verdict::Profiled);
        };
        let group = self.entries.get(&group.key).map_or(group, |entry| &entry.group);
        let executable = owner.resource.executable.clone();
        let verdict = self.judge(group, executable.as_deref());
        (group.owner(owner.name.clone(), own.clone(), executable).into(), verdict)
    }

    /// Whether labels for some of its samples are likely to come soon.
    pub fn is_awaited(&self, window: &Window, now: u64) -> bool {
        let origins = window.threads.iter().filter_map(|thread| thread.owner.origin.as_ref());
        let mut entries = origins.filter_map(|origin| self.entries.get(&origin.group.key));
        entries
            .any(|Entry { group, .. }| group.is_incomplete && now < group.first_seen + POD_PATIENCE)
    }

    pub fn sweep(&mut self, now: u64, tables: &mut KernelTables) {
        let keep_idle = if self.entries.len() > MANY { IN_FLIGHT } else { KEEP_IDLE };
        self.entries.retain(|key, entry| {
            if entry.withdrawn_at.is_none() && entry.last_seen + keep_idle < now {
                tables.withdraw_cgroup(*key);
                entry.withdrawn_at = Some(now);
            }
            entry.withdrawn_at.is_none_or(|since| now < since + IN_FLIGHT)
        });
    }
}
