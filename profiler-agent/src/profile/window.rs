//! The samples of a stretch of time, before their frames have names.

use super::waits::WaitStack;
use super::{
    Code, Context, Counts, KernelName, KernelSymbol, Outcome, Owner, SampleType, SliceSet,
};
use crate::limits::Effort;
use crate::process::Verdict;
use crate::runtime::Source;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use profiler_common::record::Sample;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// [`Code::id`], or one of the constants below.
    pub code: u32,
    pub offset: u64,
}

impl Frame {
    /// The offset is a kernel address.
    pub const KERNEL: u32 = 0;
    /// Stands at the root of a stack that is not complete.
    pub const CUT: Self = Self::marking(0);
    /// Stands for the stack of a long wait that was not sampled.
    pub const NOT_TAKEN: Self = Self::marking(1);
    /// One of these is the leaf of each off-CPU sample.
    pub const BLOCKED: Self = Self::marking(2);
    pub const RUNNABLE: Self = Self::marking(3);
    pub const THROTTLED: Self = Self::marking(4);
    /// The offset is a key of the window's `sources`.
    pub const SOURCE: u32 = 2;

    const fn marking(offset: u64) -> Self {
        Self { code: 1, offset }
    }

    /// The name of a frame that stands for no code.
    pub fn mark(self) -> Option<&'static str> {
        let marks =
            ["[cut]", "[stack not taken]", "[blocked]", "[waiting for a CPU]", "[throttled]"];
        marks.get(self.offset as usize).copied().filter(|_| self.code == Self::CUT.code)
    }
}

/// How the functions start through which a tracepoint calls its program.
const TRACING: [&str; 5] =
    ["bpf_get_stack", "bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_"];

#[derive(Clone)]
pub struct Thread {
    pub owner: Arc<Owner>,
    pub pid: u32,
    pub tid: u32,
    name: [u8; 16],
}

impl Thread {
    pub fn name_of(sample: &Sample) -> &[u8] {
        until_nul(&sample.thread_name)
    }

    /// The kernel cuts names at 15 bytes, even in the middle of a character.
    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(until_nul(&self.name))
    }

    /// Each of the kernel's threads is a process of its own.
    pub fn process_name(&self) -> std::borrow::Cow<'_, str> {
        if self.owner.name.is_empty() { self.name() } else { self.owner.name.as_str().into() }
    }

    fn key(&self) -> (*const Owner, u32, [u8; 16]) {
        (Arc::as_ptr(&self.owner), self.tid, self.name)
    }
}

fn until_nul(name: &[u8]) -> &[u8] {
    name.split(|byte| *byte == 0).next().unwrap_or(name)
}

impl PartialEq for Thread {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Thread {}

impl Hash for Thread {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

#[derive(Clone, Copy)]
pub struct SampleRow {
    pub time: u64,
    /// The nanoseconds or bytes that it stands for.
    pub value: u64,
    pub stack: u32,
    pub thread: u32,
    /// For [`Window::context`].
    pub context: u32,
    pub cpu: u16,
    pub sample_type: SampleType,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Window {
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    pub effort: Effort,
    /// What to add to times to get those of the wall clock, each from a time on.
    pub(super) epoch_offsets: Vec<(u64, i64)>,
    pub frames: IndexSet<Frame, RandomState>,
    pub codes: HashMap<u32, Arc<Code>>,
    kernel_names: HashMap<u64, KernelName>,
    /// The frames of runtimes, by the address of their allocation.
    pub sources: HashMap<u64, Arc<Source>>,
    /// Indexes into `frames`, leaf first.
    pub stacks: SliceSet<u32>,
    pub threads: IndexSet<Thread, RandomState>,
    pub samples: Vec<SampleRow>,
    pub counts: Counts,
    pub(super) wait_stacks: Vec<WaitStack>,
    contexts: IndexSet<Context, RandomState>,
    context_bytes: usize,
    unnamed_kernel_addresses: Vec<u64>,
}

impl Window {
    pub fn new(Range { start, end }: Range<u64>, effort: Effort, epoch_offset: i64) -> Self {
        Self { start, end, effort, epoch_offsets: vec![(start, epoch_offset)], ..Self::default() }
    }

    /// The nanoseconds of CPU time that a sample stands for.
    pub fn period(&self) -> u64 {
        crate::clock::period(self.effort.frequency)
    }

    /// In nanoseconds since 1970.
    pub fn unix_time(&self, time: u64) -> u64 {
        let latest = self.epoch_offsets.iter().rfind(|(since, _)| *since <= time);
        time.saturating_add_signed(latest.map_or(0, |(_, offset)| *offset))
    }

    /// It holds the times of all samples, however the wall clock was set.
    pub fn unix_span(&self) -> Range<u64> {
        let edges = self.epoch_offsets.iter().flat_map(|(since, _)| [*since, since - 1]);
        let edges =
            edges.chain([self.end - 1]).filter(|time| (self.start..self.end).contains(time));
        let times = edges.map(|time| self.unix_time(time));
        times.clone().min().unwrap_or(0)..times.max().unwrap_or(0) + 1
    }

    /// Roughly what it takes, with all that it keeps alive.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.stacks.bytes()
            + size_of_val(&self.samples[..])
            + size_of_val(&self.wait_stacks[..]) * 2
            + self.context_bytes
            + 40 * self.frames.len()
            + 256 * self.threads.len()
            + 128 * self.sources.len()
            + 1024 * self.codes.len()
    }

    pub fn kernel_frame(&mut self, address: u64) -> u32 {
        let (index, new) = self.frames.insert_full(Frame { code: Frame::KERNEL, offset: address });
        if new {
            self.unnamed_kernel_addresses.push(address);
        }
        index as u32
    }

    pub fn user_frame(&mut self, code: &Arc<Code>, offset: u64) -> u32 {
        let (index, new) = self.frames.insert_full(Frame { code: code.id(), offset });
        if new {
            self.codes.entry(code.id()).or_insert_with(|| code.clone());
        }
        index as u32
    }

    pub fn source_frame(&mut self, source: &Arc<Source>) -> u32 {
        let offset = Arc::as_ptr(source) as u64;
        let (index, new) = self.frames.insert_full(Frame { code: Frame::SOURCE, offset });
        if new {
            self.sources.insert(offset, source.clone());
        }
        index as u32
    }

    /// Returns its number, which is 0 for an empty one.
    pub fn add_context(&mut self, context: Context) -> u32 {
        if context == Context::default() {
            return 0;
        }
        let bytes = context.bytes();
        let (index, new) = self.contexts.insert_full(context);
        self.context_bytes += if new { bytes } else { 0 };
        index as u32 + 1
    }

    pub fn context(&self, number: u32) -> &Context {
        static EMPTY: Context = Context { link: None, labels: Vec::new() };
        self.contexts.get_index((number as usize).wrapping_sub(1)).unwrap_or(&EMPTY)
    }

    pub fn samples_of(&self, sample_type: SampleType) -> impl Iterator<Item = &SampleRow> {
        self.samples.iter().filter(move |row| row.sample_type == sample_type)
    }

    /// An off-CPU sample only counts once the length of its wait is known.
    pub fn add(
        &mut self,
        sample: &Sample,
        owner: Arc<Owner>,
        stack: &mut Vec<u32>,
        outcome: Outcome,
    ) -> &mut SampleRow {
        if outcome.is_cut() {
            stack.push(self.frames.insert_full(Frame::CUT).0 as u32);
        }
        let thread = Thread { owner, pid: sample.pid, tid: sample.tid, name: sample.thread_name };
        let sample_type = SampleType::ALL[usize::from(sample.sample_type)];
        let row = SampleRow {
            // A sample can still be on its way into the ring when its window closes.
            time: sample.time.max(self.start),
            value: match sample_type {
                SampleType::Cpu => self.period(),
                SampleType::Memory => u64::from(sample.value) * rustix::param::page_size() as u64,
                SampleType::OffCpu | SampleType::Snapshot => sample.value.into(),
            },
            stack: self.stacks.intern(stack),
            thread: self.threads.insert_full(thread).0 as u32,
            context: 0,
            cpu: sample.cpu as u16,
            sample_type,
            outcome,
        };
        if sample_type != SampleType::OffCpu {
            return self.push(row);
        }
        let key = (sample.tid, sample.time);
        &mut self.wait_stacks.push_mut(WaitStack { key, cgroup: sample.cgroup, row }).row
    }

    pub(super) fn push(&mut self, row: SampleRow) -> &mut SampleRow {
        self.counts.add(row.outcome);
        self.samples.push_mut(row)
    }

    /// Takes over the beginning of a wait from another window.
    pub(super) fn adopt(&mut self, from: &Self, wait: WaitStack) {
        let copy = |index: &u32| {
            let frame = from.frames[*index as usize];
            let Frame { code, offset } = frame;
            match (from.codes.get(&code), from.sources.get(&offset), from.kernel_names.get(&offset))
            {
                (Some(code), ..) => return self.user_frame(code, offset),
                (_, Some(source), _) => return self.source_frame(source),
                (.., Some(name)) => drop(self.kernel_names.insert(offset, name.clone())),
                _ => {}
            }
            self.frames.insert_full(frame).0 as u32
        };
        let stack: Vec<_> = from.stacks.get(wait.row.stack).iter().map(copy).collect();
        let row = SampleRow {
            stack: self.stacks.intern(&stack),
            thread: self.threads.insert_full(from.threads[wait.row.thread as usize].clone()).0
                as u32,
            context: self.add_context(from.context(wait.row.context).clone()),
            ..wait.row
        };
        self.wait_stacks.push(WaitStack { row, ..wait });
    }

    /// A stack without the frames that led to the agent's program, and with a new leaf.
    pub(super) fn below_tracepoint(&mut self, stack: u32, leaf: Option<Frame>) -> u32 {
        let leaf = leaf.map(|leaf| self.frames.insert_full(leaf).0 as u32);
        let is_tracing = |index: &u32| {
            let Frame { code, offset } = self.frames[*index as usize];
            let symbol = self.kernel_symbol(offset).filter(|_| code == Frame::KERNEL);
            symbol.is_some_and(|symbol| TRACING.iter().any(|start| symbol.name.starts_with(start)))
        };
        let frames = self.stacks.get(stack);
        // Those that are not in the kernel's image may have no names.
        let last = frames[..frames.len().min(TRACING.len() + 1)].iter().rposition(is_tracing);
        let rest = frames[last.map_or(0, |last| last + 1)..].iter().copied();
        self.stacks.intern(&Vec::from_iter(leaf.into_iter().chain(rest)))
    }

    /// Call this once the kernel's frames have their names.
    pub fn trim_memory_stacks(&mut self) {
        for index in 0..self.samples.len() {
            if let SampleRow { sample_type: SampleType::Memory, stack, .. } = self.samples[index] {
                self.samples[index].stack = self.below_tracepoint(stack, None);
            }
        }
    }

    /// Gives owners the labels that came after their samples, and takes out those not to be profiled.
    pub fn revise(&mut self, revise: impl Fn(&Arc<Owner>) -> (Arc<Owner>, Verdict)) {
        if self.threads.iter().all(|thread| thread.owner.origin.is_none()) {
            return;
        }
        let (mut owners, old_threads) = (HashMap::default(), std::mem::take(&mut self.threads));
        let renumber = |thread: &Thread| {
            let old = &thread.owner;
            match owners.entry(Arc::as_ptr(old)).or_insert_with(|| revise(old)).clone() {
                (owner, Verdict::Profiled) => {
                    Ok(self.threads.insert_full(Thread { owner, ..*thread }).0 as u32)
                }
                (_, verdict) => Err(verdict),
            }
        };
        let threads: Vec<_> = old_threads.iter().map(renumber).collect();
        self.samples.retain_mut(|row| {
            let thread = threads[row.thread as usize].inspect_err(|verdict| {
                self.counts.take_back(row.outcome);
                self.counts.leave_out(*verdict);
            });
            thread.map(|thread| row.thread = thread).is_ok()
        });
        if threads.iter().any(Result::is_err) {
            self.forget_unused_frames();
        }
    }

    fn forget_unused_frames(&mut self) {
        let (frames, stacks) = (std::mem::take(&mut self.frames), std::mem::take(&mut self.stacks));
        for row in &mut self.samples {
            let renumber = |old: &u32| self.frames.insert_full(frames[*old as usize]).0 as u32;
            let stack: Vec<_> = stacks.get(row.stack).iter().map(renumber).collect();
            row.stack = self.stacks.intern(&stack);
        }
    }

    pub fn name_kernel_frames(&mut self, mut name: impl FnMut(u64) -> KernelName) {
        let named = self.unnamed_kernel_addresses.drain(..).map(|address| (address, name(address)));
        self.kernel_names.extend(named);
    }

    /// Waits for a name that is still being looked up.
    pub fn kernel_symbol(&self, address: u64) -> Option<&KernelSymbol> {
        self.kernel_names.get(&address).map(|name| name.wait())
    }
}
