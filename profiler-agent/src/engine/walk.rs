//! Takes one sample from the kernel's record into its window, pausing for what is not known yet.

use super::Knowledge;
use super::frames::{Frames, Material};
use crate::clock::MILLISECOND;
use crate::process::{Group, Identity, ImageRef, Inspection, Keepsake, Verdict};
use crate::profile::{Outcome, Owner, Thread, Window};
use crate::unwind::StackCopy;
use profiler_common::record::{Miss, Page, Sample, ending};
use std::rc::Rc;
use std::sync::Arc;

/// A process has no environment until its exec is over, which seldom takes longer than this.
const EXEC_TIME: u64 = 10 * MILLISECOND;
/// So many of the latest waiting samples are searched for pages that a copy can share.
const NEIGHBOURS: usize = 32;

pub struct Walk {
    sample: Sample,
    /// Its number in the window.
    pub context: u32,
    image: ImageRef,
    group: Arc<Group>,
    verdict: Verdict,
    frames: Frames,
    /// The frames that the kernel found and the stack copy, once the walk has outlived its records.
    kept: (Vec<u64>, Vec<Rc<Page>>),
    keepsake: Option<Keepsake>,
    outcome: Option<Outcome>,
}

impl Walk {
    pub fn new(
        sample: Sample,
        image: ImageRef,
        (group, verdict): (Arc<Group>, Verdict),
        stack: Vec<u32>,
        miss: Option<&Miss>,
    ) -> Self {
        Self {
            sample,
            context: 0,
            image,
            group,
            verdict,
            frames: Frames::new(stack, miss),
            kept: Default::default(),
            keepsake: None,
            outcome: None,
        }
    }

    pub fn sample(&self) -> &Sample {
        &self.sample
    }

    pub fn image(&self) -> &ImageRef {
        &self.image
    }

    pub fn only_lacks_owner(&self) -> bool {
        self.outcome.is_some() && self.image.borrow().identity_asked_at.is_some()
    }

    pub fn only_lacks_names(&self) -> bool {
        self.frames.only_lacks_names
    }

    pub fn into_stack(self) -> Vec<u32> {
        self.frames.stack
    }

    pub fn size(&self) -> usize {
        let (walked, pages) = &self.kept;
        let miss = self.frames.miss.as_deref().map_or(0, size_of_val);
        let pages: usize = pages.iter().map(|p| size_of::<Page>() / Rc::strong_count(p) + 8).sum();
        let share = |kept: &Keepsake| Some(kept.get()?.bytes() / Rc::strong_count(kept));
        let space = self.keepsake.as_ref().and_then(share).unwrap_or(0);
        size_of::<Self>() + miss + walked.len() * 12 + pages + space
    }

    /// Gets ready to wait. With no room for the copy, the frame at its cursor can still be named.
    pub fn keep(&mut self, walked: &[u64], pages: &[&Page], waiting: &[Self], room: usize) {
        self.kept.0 = walked.to_vec();
        self.keepsake = Some(self.image.borrow().keepsake.clone());
        let Some(miss) = &mut self.frames.miss else { return };
        // The copies of a burst differ in little but their innermost page.
        let latest = waiting.iter().rev().take(NEIGHBOURS);
        let copies = latest.filter(|walk| walk.sample.pid == self.sample.pid).map(|w| &w.kept.1);
        let share = |page: &&Page| {
            let same = copies.clone().find_map(|held| {
                let index = held.binary_search_by_key(&page.address, |held| held.address).ok()?;
                (held[index].words == page.words).then(|| held[index].clone())
            });
            same.unwrap_or_else(|| Rc::new(**page))
        };
        let pages: Vec<_> = pages.iter().map(share).collect();
        if pages.iter().filter(|p| Rc::strong_count(p) == 1).count() * size_of::<Page>() > room {
            miss.capped = 1;
        } else {
            self.kept.1 = pages;
        }
    }

    pub fn resume(&mut self, knowledge: &mut Knowledge, window: &mut Window) -> bool {
        let (walked, pages) = std::mem::take(&mut self.kept);
        let done =
            self.advance(&walked, &Vec::from_iter(pages.iter().map(Rc::as_ref)), knowledge, window);
        self.kept = (walked, if self.frames.miss.is_some() { pages } else { Vec::new() });
        done
    }

    /// Returns true when the sample is in its window. `walked` are the frames that the kernel found.
    pub fn advance(
        &mut self,
        walked: &[u64],
        pages: &[&Page],
        knowledge: &mut Knowledge,
        window: &mut Window,
    ) -> bool {
        let shared = self.image.clone();
        let image = &mut *shared.borrow_mut();
        let (tid, now) = (self.sample.tid, knowledge.now);
        let asked_before = knowledge.requests.inspections.len();
        let recalled =
            knowledge.processes.recall(image, tid, now, &mut knowledge.requests.inspections);
        if recalled && self.verdict == Verdict::Open {
            self.verdict =
                knowledge.processes.groups.judge(&self.group, image.executable.as_deref());
        }
        if self.verdict == Verdict::Excluded {
            if image.is_in_kernel() {
                knowledge.tables.exclude_process(image.token, self.sample.cgroup);
            }
            window.counts.leave_out(self.verdict);
            return true;
        }
        if image.identity.is_none() && image.identity_asked_at.is_none() {
            image.identity = self.copied_identity(pages);
        }
        if recalled && self.outcome.is_none() {
            let outdated = self.keepsake.as_ref().and_then(|kept| kept.get());
            let space = &outdated.unwrap_or(&image.space).clone();
            let material = Material { sample: &self.sample, walked, pages, space };
            self.outcome = self.frames.advance(material, image, knowledge, window);
        }

        let in_exec = self.sample.ending == ending::IN_EXEC;
        if !in_exec {
            image.forget_early_identity();
        }
        let look = (!in_exec).then(|| knowledge.follow_telemetry(image, tid)).flatten();
        let mut identity = None;
        let too_soon = in_exec && now < self.sample.time + EXEC_TIME;
        if image.identity.is_none() && image.identity_asked_at.is_none() && !too_soon {
            (image.identity_asked_at, image.identity_asked_in_exec) = (Some(now), in_exec);
            identity = Some(self.group.cgroup.clone());
        }
        if identity.is_some() || look.is_some() {
            let asks = &mut knowledge.requests.inspections;
            match asks[asked_before..].iter_mut().find(|ask| ask.image == image.id) {
                Some(ask) => (ask.identity, ask.look) = (identity, look),
                None => asks.push(Inspection { identity, look, ..image.inspection(tid) }),
            }
        }

        let Some(outcome) = self.outcome else { return false };
        let thread_name = Thread::name_of(&self.sample);
        let Some(owner) = image.owner(&self.group, thread_name, now) else { return false };
        self.end(owner, outcome, window);
        true
    }

    fn copied_identity(&self, pages: &[&Page]) -> Option<Identity> {
        let copy = StackCopy { miss: self.frames.miss.as_deref()?, pages };
        Some(Identity::of(&copy.environment()?).noted_for(&self.group.cgroup))
    }

    pub fn give_up(&mut self, window: &mut Window) {
        let owner = self.image.borrow().present_owner(&self.group, Thread::name_of(&self.sample));
        self.end(owner, self.outcome.unwrap_or(Outcome::Overdue), window);
    }

    /// An owner with an origin is judged again when the window closes.
    fn end(&mut self, owner: Arc<Owner>, outcome: Outcome, window: &mut Window) {
        if self.verdict == Verdict::Profiled || owner.origin.is_some() {
            window.add(&self.sample, owner, &mut self.frames.stack, outcome).context = self.context;
        } else {
            window.counts.leave_out(self.verdict);
        }
    }
}
