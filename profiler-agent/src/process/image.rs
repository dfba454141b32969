//! A process from one fork or exec to the next.

use super::address_space::{AddressSpace, Mapping};
use super::groups::{Group, Own};
use super::identity::Identity;
use super::inspect::Inspection;
use crate::binary::Backing;
use crate::clock::{MILLISECOND, SECOND};
use crate::profile::{Code, Owner};
use crate::runtime::Attachment;
use crate::telemetry::Telemetry;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub type ImageRef = Rc<RefCell<Image>>;
/// Samples that wait hold this. It gets their mappings just before one is replaced. A mapping that is
/// only added hides nothing from them, and so costs no copy.
pub type Keepsake = Rc<OnceCell<AddressSpace>>;

/// After this long, an inspection is taken to hang.
const PATIENCE: u64 = 500 * MILLISECOND;
/// Of a process with no more mappings than this, all files are reached at once.
const FEW_MAPPINGS: usize = 48;

/// What is known of the mappings from before the agent was listening.
#[derive(Clone, Default)]
pub enum Past {
    #[default]
    Unread,
    /// They are those that an unread process had at this time.
    ForkedFrom(ImageRef, u64),
    AskedAt(u64),
    Known,
    Gone,
}

#[derive(Default)]
pub struct Image {
    pub id: u64,
    pub pid: u32,
    /// The nearest first, 0 where unknown.
    pub ancestors: [u32; 3],
    pub began: u64,
    pub first_seen: u64,
    pub last_seen: u64,
    pub exited: bool,
    /// Whether another image has its PID now.
    pub superseded: bool,
    /// When a file was found unreadable, which may pass.
    pub degraded_at: Option<u64>,
    /// The kernel's token for it, or 0 before its first sample.
    pub token: u64,
    pub past: Past,
    pub space: AddressSpace,
    pub keepsake: Keepsake,
    pub name: Option<Box<[u8]>>,
    pub executable: Option<Rc<str>>,
    /// The kernel's key for the executable, or 0.
    pub executable_key: u64,
    pub identity: Option<Identity>,
    pub identity_asked_at: Option<u64>,
    pub identity_asked_in_exec: bool,
    /// With the group that it was made for.
    pub owner: Option<(Arc<Owner>, Arc<Group>)>,
    pub generated: Option<Arc<Code>>,
    pub runtime: Attachment,
    pub telemetry: Telemetry,
}

impl Image {
    /// Roughly what it takes.
    pub fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.space.bytes() + self.runtime.bytes() + self.telemetry.bytes()
    }

    /// Whether the kernel's table should hold it.
    pub fn is_in_kernel(&self) -> bool {
        self.token != 0 && !self.superseded
    }

    /// Calls `replace` for the mapping's first serial if it takes the place of other code.
    pub fn map(&mut self, mapping: Mapping, replace: impl FnOnce() -> u32) {
        self.space.insert(mapping, |before| {
            if matches!(self.past, Past::Known) && Rc::strong_count(&self.keepsake) > 1 {
                std::mem::take(&mut self.keepsake).get_or_init(|| before.clone());
            }
            replace()
        });
    }

    /// An inspection that asks for nothing yet.
    pub fn inspection(&self, tid: u32) -> Inspection {
        let ancestors = self.ancestors.into_iter().filter(|pid| *pid != 0);
        let tasks = [tid, self.pid].into_iter().chain(ancestors).collect();
        Inspection {
            image: self.id,
            tasks,
            snapshot: false,
            identity: None,
            files: vec![],
            jit: None,
            runtime: None,
            look: None,
        }
    }

    /// The files to reach now that this one is needed. Empty if it has been asked for lately.
    pub fn files_to_reach(&self, needed: &Arc<Backing>, now: u64) -> Vec<Arc<Backing>> {
        let ask = |backing: &&Arc<Backing>| {
            let asked_at = backing.asked_at.load(Relaxed);
            let due =
                backing.opened.get().is_none() && (asked_at == 0 || asked_at + PATIENCE < now);
            if due {
                backing.asked_at.store(now, Relaxed);
            }
            due
        };
        if !ask(&needed) {
            return Vec::new();
        }
        let mappings = self.space.mappings();
        let others = if mappings.len() <= FEW_MAPPINGS { FEW_MAPPINGS } else { 0 };
        let others = mappings.take(others).filter_map(|mapping| mapping.backing.as_ref());
        [needed].into_iter().chain(others.filter(ask)).cloned().collect()
    }

    /// Call this once its exec is over.
    pub fn forget_early_identity(&mut self) {
        if self.identity_asked_in_exec
            && self.identity.take_if(|identity| identity.environment_is_empty).is_some()
        {
            (self.identity_asked_at, self.owner) = (None, None);
        }
    }

    /// Whose its samples are, once that is known or the answer overdue.
    pub fn owner(
        &mut self,
        group: &Arc<Group>,
        thread_name: &[u8],
        now: u64,
    ) -> Option<Arc<Owner>> {
        let overdue = self.identity_asked_at.is_some_and(|asked_at| asked_at + SECOND < now);
        self.owner.take_if(|(_, made_for)| !Arc::ptr_eq(made_for, group));
        if self.owner.is_none() && (self.identity.is_some() || overdue) {
            self.owner = Some((self.present_owner(group, thread_name), group.clone()));
        }
        self.owner.as_ref().map(|(owner, _)| owner.clone())
    }

    /// Whose its samples are, by what is known so far.
    pub fn present_owner(&self, group: &Arc<Group>, thread_name: &[u8]) -> Arc<Owner> {
        Arc::new(group.owner(
            String::from_utf8_lossy(self.name.as_deref().unwrap_or(thread_name)).into(),
            Own {
                service: self.identity.as_ref().and_then(|identity| identity.service.clone()),
                published: self.telemetry.published.clone(),
            },
            self.executable.as_deref().map(Into::into),
        ))
    }
}
