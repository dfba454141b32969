//! The synchronous core. Records and answers go in, requests and windows come out, and nothing here
//! waits for anything.

mod frames;
mod places;
mod runtime;
mod telemetry;
mod walk;

use crate::binary::{Catalog, Description, OpenFile};
use crate::clock::{MILLISECOND, SECOND};
use crate::limits::Budget;
use crate::process::{Event, Filter, Findings, Inspection, Pods, Processes, Verdict};
use crate::profile::{
    Context, KernelName, Outcome, Owner, Schedule, TraceId, Waits, Window, Windows,
};
use crate::runtime::Sources;
use crate::unwind::{KernelTables, Row, SharedTables};
use foldhash::HashMap;
use profiler_common::context;
use profiler_common::record::{Miss, Page, Sample, sample_type};
use profiler_common::tables::CodeKey;
use profiler_common::wait::Wait;
use std::collections::VecDeque;
use std::sync::Arc;
use walk::Walk;

/// A sample that has waited this long for a file or a process is cut where it stands.
const MAX_WAIT: u64 = 8 * SECOND;
/// How often waiting samples are tried again when no answer comes.
const RETRY: u64 = 20 * MILLISECOND;
/// Of more waiting samples than this, each puts off their next try by so many nanoseconds. Or else the
/// tries after each answer would take the time that the reader needs to catch up.
const MANY_WAITING: usize = 512;
const PAUSE_FOR_EACH: u64 = 20_000;
/// How long a file whose rules could not be read is left alone.
const RULE_FAILURE_PAUSE: u64 = 120 * SECOND;

/// What the engine wants of the rule reader.
pub enum Question {
    Describe(Arc<OpenFile>),
    Rules(Arc<OpenFile>, Vec<CodeKey>),
}

impl Question {
    pub fn file(&self) -> &Arc<OpenFile> {
        let (Self::Describe(file) | Self::Rules(file, _)) = self;
        file
    }
}

pub enum Answer {
    Findings(Findings),
    Described(Arc<OpenFile>, Description),
    /// The rows are those of the first stretches. A stretch has none if the reader failed or passed it over.
    Rules(Vec<CodeKey>, Vec<Vec<Row>>),
}

#[derive(Default)]
pub struct Requests {
    pub inspections: Vec<Inspection>,
    pub questions: Vec<Question>,
}

/// All that a walk draws on.
struct Knowledge {
    processes: Processes,
    catalog: Catalog,
    tables: KernelTables,
    asked_stretches: foldhash::HashSet<CodeKey>,
    /// By binary, with the time.
    rule_failures: HashMap<u32, u64>,
    sources: Sources,
    requests: Requests,
    now: u64,
}

pub struct Engine {
    knowledge: Knowledge,
    /// Side-band records that no sample has passed yet, by time.
    events: VecDeque<Event>,
    waiting: Vec<Walk>,
    waiting_bytes: usize,
    next_try: u64,
    budget: Budget,
    windows: Windows,
    pub waits: Waits,
    /// The trace that the latest snapshot is of.
    pub snapshot_trace: Option<TraceId>,
    /// Whether the oldest window is over, and waits for the labels of a pod.
    is_held: bool,
    kernel: Arc<Owner>,
    /// Reused, so that a sample that need not wait allocates nothing.
    stack: Vec<u32>,
    last_sweep: u64,
    /// The nanoseconds that the kernel has spent on the samples.
    pub kernel_time: u64,
}

/// A sample as it lies in the ring.
#[derive(Clone, Copy)]
pub struct Taken<'a> {
    pub sample: &'a Sample,
    /// The frames that the kernel found, leaf first.
    pub kernel: &'a [u64],
    pub user: &'a [u64],
    pub miss: Option<&'a Miss>,
    /// The copy of the stack that goes with a miss, by address.
    pub pages: &'a [&'a Page],
    pub context: Option<&'a context::Context>,
}

/// What takes in the content of the kernel's rings.
pub trait Intake {
    /// Events must come before the samples that followed them.
    fn take_events(&mut self, now: u64, events: impl Iterator<Item = Event>);
    fn take_sample(&mut self, taken: Taken);
    /// One that has ended.
    fn take_wait(&mut self, _: &Wait) {}
}

impl Engine {
    pub fn new(tables: SharedTables, schedule: Schedule, budget: Budget) -> Self {
        let start = schedule.start;
        Self {
            knowledge: Knowledge {
                processes: Processes::default(),
                catalog: Catalog::default(),
                tables: KernelTables::new(tables),
                asked_stretches: <_>::default(),
                rule_failures: HashMap::default(),
                sources: Sources::default(),
                requests: Requests::default(),
                now: start,
            },
            events: VecDeque::new(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            next_try: 0,
            budget,
            windows: Windows::new(schedule),
            waits: Waits::default(),
            snapshot_trace: None,
            is_held: false,
            kernel: Arc::new(Owner::kernel()),
            stack: Vec::new(),
            last_sweep: start,
            kernel_time: 0,
        }
    }

    fn apply_events(&mut self, until: u64) {
        while let Some(event) = self.events.pop_front_if(|event| event.time <= until) {
            self.knowledge.processes.apply(event, &mut self.knowledge.tables);
        }
    }

    /// Ends a turn. All records up to `horizon` have come in, and the answers were ready by then.
    pub fn settle(&mut self, horizon: u64, answers: impl Iterator<Item = Answer>) {
        self.apply_events(horizon);
        answers.for_each(|answer| self.take_answer(answer));
        if self.next_try <= horizon {
            self.try_waiting(horizon);
        }
        let Self { knowledge, waiting, .. } = self;
        waiting.iter().for_each(|walk| knowledge.ask_runtime(walk.image(), walk.sample().tid));

        if self.last_sweep + SECOND <= horizon {
            self.last_sweep = horizon;
            knowledge.processes.sweep(horizon, self.budget.processes, &mut knowledge.tables);
            knowledge.catalog.sweep(horizon);
            knowledge.tables.sweep(horizon);
            knowledge.sources.sweep(horizon);
            knowledge.rule_failures.retain(|_, since| *since + RULE_FAILURE_PAUSE > horizon);
        }
    }

    fn try_waiting(&mut self, horizon: u64) {
        let Self { knowledge, waiting, windows, .. } = self;
        waiting.retain_mut(|walk| {
            let time = walk.sample().time;
            let window = windows.at(time);
            let done = walk.resume(knowledge, window);
            let overdue = !done && time + MAX_WAIT < horizon;
            if overdue {
                walk.give_up(window);
            }
            !done && !overdue
        });
        self.waiting_bytes = waiting.iter().map(Walk::size).sum();
        self.next_try =
            horizon + waiting.len().saturating_sub(MANY_WAITING) as u64 * PAUSE_FOR_EACH;
    }

    fn take_answer(&mut self, answer: Answer) {
        let knowledge = &mut self.knowledge;
        match answer {
            Answer::Findings(mut findings) => {
                let mut waiting = self.waiting.iter().map(Walk::image);
                let present = knowledge.processes.inspected(&findings);
                let found = present.or_else(|| waiting.find(|i| i.borrow().id == findings.image));
                let Some(shared) = found.cloned() else { return };
                let image = &mut *shared.borrow_mut();
                findings.runtime.take().into_iter().for_each(|r| knowledge.learn_runtime(image, r));
                findings.sight.take().into_iter().for_each(|s| knowledge.learn_telemetry(image, s));
                knowledge.processes.learn(findings, image, knowledge.now);
            }
            Answer::Described(file, description) => knowledge.catalog.learn(&file, description),
            Answer::Rules(stretches, rows) => {
                for (index, stretch) in stretches.into_iter().enumerate() {
                    knowledge.asked_stretches.remove(&stretch);
                    if let Some(rows) = rows.get(index).filter(|rows| !rows.is_empty()) {
                        knowledge.tables.load(stretch, rows);
                    } else if index == 0 {
                        knowledge.rule_failures.insert(stretch.file(), knowledge.now);
                    }
                }
            }
        }
    }

    /// All processes are read again, as any may lack a file or its service's name. No event was lost,
    /// so the samples that are under way stay good.
    pub fn forget_failures(&mut self) {
        let Knowledge { processes, catalog, rule_failures, tables, .. } = &mut self.knowledge;
        processes.forget_all(tables);
        catalog.forget_unreadable();
        rule_failures.clear();
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.knowledge.processes.groups.set_filter(filter, &mut self.knowledge.tables);
    }

    /// The first call says that pods are being watched.
    pub fn set_pods(&mut self, pods: Pods) {
        self.knowledge.processes.groups.set_pods(pods, &mut self.knowledge.tables);
    }

    /// Their keys.
    pub fn cgroups_of_container(&self, name: &str) -> Vec<u64> {
        self.knowledge.processes.groups.keys(|of| crate::history::is_in_container(of, name))
    }

    /// Whether a window is over, and the waits that went on at its end are not known.
    pub fn lacks_waits(&self, now: u64) -> bool {
        let end = self.windows.next_end();
        self.waits.known_until() < end && end <= now
    }

    pub fn requests(&mut self) -> &mut Requests {
        &mut self.knowledge.requests
    }

    pub fn name_kernel_frames(&mut self, mut name: impl FnMut(u64) -> KernelName) {
        self.windows.iter_mut().for_each(|window| window.name_kernel_frames(&mut name));
    }

    pub fn windows(&mut self) -> &mut Windows {
        &mut self.windows
    }

    pub fn is_waiting(&self) -> bool {
        let Knowledge { processes, now, .. } = &self.knowledge;
        !self.waiting.is_empty()
            || self.windows.iter().any(|w| processes.groups.is_awaited(w, *now))
    }

    /// When the next turn is due even if nothing happens.
    pub fn next_turn(&self) -> u64 {
        let soon = self.knowledge.now + RETRY;
        let window_end = if self.is_held { u64::MAX } else { self.windows.next_end() };
        let regular = window_end.min(self.knowledge.now + SECOND);
        match &self.waiting[..] {
            [] => regular,
            // Most new processes. With more, one whose `/proc` hangs could hold up the others.
            [walk] if walk.only_lacks_owner() => regular.max(soon),
            walks if walks.iter().all(Walk::only_lacks_names) => regular.max(soon),
            _ => soon,
        }
    }

    /// The next window that is over and has all its samples.
    pub fn close_window(&mut self, horizon: u64) -> Option<Window> {
        let waiting = self.waiting.iter().map(Walk::sample).map(|sample: &Sample| sample.time);
        let groups = &self.knowledge.processes.groups;
        self.is_held = false;
        let settled = waiting.fold(horizon.min(self.waits.known_until()), u64::min);
        let window = self.windows.close(settled, |window| {
            self.is_held = groups.is_awaited(window, horizon);
            !self.is_held
        })?;
        Some(self.knowledge.complete(window, &mut self.waits))
    }

    pub fn finish(mut self, end: u64) -> impl Iterator<Item = Window> {
        for walk in &mut self.waiting {
            walk.give_up(self.windows.at(walk.sample().time));
        }
        self.windows
            .close_all(end)
            .map(move |window| self.knowledge.complete(window, &mut self.waits))
    }
}

impl Knowledge {
    fn complete(&mut self, mut window: Window, waits: &mut Waits) -> Window {
        let Self { processes: Processes { groups, .. }, tables, now, .. } = self;
        window.trim_memory_stacks();
        // The rules may change while a thread sleeps.
        waits.settle(&mut window, |cgroup, owner| {
            let (group, _) = groups.sampled(cgroup, *now, tables);
            groups.judge(&group, owner.resource.executable.as_deref()) != Verdict::Excluded
        });
        window.revise(|owner| groups.revise(owner));
        window
    }
}

impl Intake for Engine {
    fn take_events(&mut self, now: u64, events: impl Iterator<Item = Event>) {
        self.knowledge.now = now;
        self.events.extend(events);
        self.events.make_contiguous().sort_by_key(|event| event.time);
    }

    fn take_wait(&mut self, wait: &Wait) {
        self.waits.take_ended(wait);
    }

    fn take_sample(&mut self, Taken { sample, kernel, user, miss, pages, context }: Taken) {
        self.kernel_time += sample.cost;
        self.apply_events(sample.time);
        let window = self.windows.at(sample.time);
        let Knowledge { processes, tables, now, .. } = &mut self.knowledge;
        let (group, verdict) = processes.groups.sampled(sample.cgroup, *now, tables);
        if verdict == Verdict::Excluded {
            return window.counts.leave_out(verdict);
        }
        let mut stack = std::mem::take(&mut self.stack);
        stack.clear();
        // All but the leaf are return addresses, which lie behind their call.
        let calls = (0..).zip(kernel).map(|(depth, pc)| pc.wrapping_sub(u64::from(depth > 0)));
        stack.extend(calls.map(|address| window.kernel_frame(address)));
        if sample.token == 0 {
            window.add(sample, self.kernel.clone(), &mut stack, Outcome::NoUserStack);
            self.stack = stack;
            return;
        }

        window.counts.copied += u64::from(miss.is_some());
        let image = self.knowledge.processes.sampled(sample, &mut self.knowledge.tables);
        let context = context.map_or_else(Context::default, |record| {
            let telemetry = &mut image.borrow_mut().telemetry;
            let (context, lacks_key) = Context::decode(record, telemetry.keys());
            if lacks_key {
                telemetry.look_again_soon();
            }
            context
        });
        if u32::from(sample.sample_type) == sample_type::SNAPSHOT
            && self
                .snapshot_trace
                .is_some_and(|id| context.link.is_none_or(|link| link.trace != id))
        {
            self.stack = stack;
            return;
        }
        let mut walk = Walk::new(*sample, image, (group, verdict), stack, miss);
        walk.context = window.add_context(context);
        if walk.advance(user, pages, &mut self.knowledge, window) {
            self.stack = walk.into_stack();
        } else if self.waiting_bytes >= self.budget.waiting {
            walk.give_up(window);
        } else {
            // Stack copies leave a quarter to the samples themselves.
            let room = (self.budget.waiting / 4 * 3).saturating_sub(self.waiting_bytes);
            walk.keep(user, pages, &self.waiting, room);
            self.waiting_bytes += walk.size();
            self.waiting.push(walk);
        }
    }
}
