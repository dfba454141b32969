//! The kernel's side: loading the program, its perf events, rings and tables.

mod btf;
mod cpus;
mod deadlock;
mod host;
mod kallsyms;
mod kernel_names;
mod meeting;
mod perf_event;
mod ring;
mod selection;
mod side_band;
mod sizes;
mod test_run;
mod tracepoints;

pub use host::{
    OLDEST_KERNEL, check_frequency, check_privileges, drop_privileges, frequency_limit,
    kernel_version, missing_privileges,
};
pub use selection::Selection;
pub use sizes::Sizes;

use crate::engine::{Engine, Intake};
use crate::profile::SampleType;
use crate::unwind::SharedTables;
use crate::{arch, clock};
use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, CgroupArray, HashMap, Map, MapData, PerCpuArray};
use aya::programs::{self, ProgramError, ProgramType, RawTracePoint};
use aya::sys::{BpfHelper, is_helper_supported};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use btf::Layout;
use cpus::{Cpus, Recipe};
use kernel_names::KernelNames;
use perf_event::Role;
use profiler_common::settings::{Orders, Settings};
use ring::Ring;
use rustix::event::{PollFd, PollFlags, Timespec};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use tracepoints::Tracepoints;

pub struct Sampler {
    pub cpus: Cpus,
    pub tracepoints: Tracepoints,
    /// Until the start. It holds the code of all programs, also of those that are not loaded.
    ebpf: Option<Ebpf>,
    chosen_pids: HashMap<MapData, u32, u8>,
    losses: PerCpuArray<MapData, u64>,
    /// With what the map holds.
    orders: (Array<MapData, [u64; size_of::<Orders>() / 8]>, Orders),
    samples: Ring,
    logger: EbpfLogger<&'static dyn log::Log>,
    kernel_names: KernelNames,
    selection: Selection,
    lost: u64,
    pub sizes: Sizes,
    unwinds: bool,
    btf: PathBuf,
}

impl std::fmt::Display for Sampler {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let path = if self.unwinds { "unwinding in the kernel" } else { "copying stacks" };
        write!(
            f,
            "sampling {} CPUs at {} Hz, {path}",
            self.sizes.cpus, self.cpus.recipe.frequency
        )?;
        let names = Vec::from_iter(self.selection.types.iter().map(|of| of.measure().name));
        if names == ["cpu"] { Ok(()) } else { write!(f, ", for {}", names.join(", ")) }
    }
}

impl Sampler {
    pub fn load(
        frequency: u32,
        selection: Selection,
        btf: Option<&Path>,
    ) -> Result<(Self, SharedTables)> {
        host::check_kernel()?;
        host::check_procfs()?;
        host::check_frequency(frequency)?;
        let sizes = Sizes::new(cpus::online()?.len(), frequency);
        let sizes = selection.types.iter().copied().fold(sizes, Sizes::with);
        let layout = Layout::read(btf, host::v1_controller())?;
        let mut ebpf = load(&selection, &sizes, &layout)?;
        let logger = EbpfLogger::init(&mut ebpf)?;

        meeting::hold(load_helper(&mut ebpf, "meet_agent")?, &layout)?;
        let supported = |helper| is_helper_supported(ProgramType::RawTracePoint, helper);
        let mut namer = None;
        if supported(BpfHelper::BPF_FUNC_snprintf)? {
            let program = load_helper(&mut ebpf, "name_address")?.try_clone_to_owned()?;
            namer = Some((program, take_map(&mut ebpf, "SYMBOL")?.try_into()?));
        }

        let chosen_pids = choose(&mut ebpf, &selection)?;
        // Some processors got what else the walk needs in a later release than `bpf_loop`.
        let unwinding = supported(BpfHelper::BPF_FUNC_loop)?.then(|| {
            load_sampling(&mut ebpf, "sample_unwinding")
                .inspect_err(|error| log::warn!("{error:#}"))
        });
        let unwinding = unwinding.and_then(Result::ok);
        let unwinds = unwinding.is_some();
        let program = unwinding.map_or_else(|| load_sampling(&mut ebpf, "sample_copying"), Ok)?;
        let cpus = Cpus::open(Recipe {
            program,
            role: if selection.types.contains(&SampleType::Cpu) {
                Role::Continuous
            } else {
                Role::SideBand
            },
            frequency,
            skip_idle: !selection.is_everything(),
            ring_size: sizes.side_band,
        })?;

        let variant = if unwinds { "unwinding" } else { "copying" };
        let tracepoints = Tracepoints::load(&mut ebpf, &selection.types, variant)?;
        let orders = (take_map(&mut ebpf, "ORDERS")?.try_into()?, Orders::default());

        let shared = |name| match ebpf.map(name) {
            Some(Map::Array(map) | Map::RingBuf(map)) => Ok(map.fd().as_fd()),
            _ => Err(anyhow!("the eBPF object has no map {name}")),
        };
        let tables = SharedTables::map(shared("TABLES")?, shared("CHUNKS")?, sizes.chunks)?;
        let sampler = Self {
            cpus,
            tracepoints,
            orders,
            samples: Ring::map(shared("SAMPLES")?.try_clone_to_owned()?, sizes.ring as usize)?,
            chosen_pids,
            losses: take_map(&mut ebpf, "LOST")?.try_into()?,
            ebpf: Some(ebpf),
            logger,
            kernel_names: KernelNames::new(namer),
            selection,
            lost: 0,
            sizes,
            unwinds,
            btf: layout.source.into(),
        };
        Ok((sampler, tables))
    }

    /// Call this before any sample is taken.
    pub fn check_for_deadlock(&mut self) -> Result<()> {
        if deadlock::is_possible()?
            && let Some(ebpf) = &mut self.ebpf
        {
            deadlock::check(load_helper(ebpf, "read_code")?, &self.btf)?;
        }
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        self.set_frequency(self.cpus.recipe.frequency);
        self.cpus.start()?;
        self.ebpf.take().map_or(Ok(()), |ebpf| self.tracepoints.start(ebpf))
    }

    /// Takes no further samples. Those in the ring can still be drained.
    pub fn stop(&mut self) {
        self.tracepoints.stop();
        self.cpus.stop();
    }

    pub fn set_frequency(&mut self, frequency: u32) {
        self.cpus.set_frequency(frequency);
        self.order(|orders| orders.period = clock::period(frequency));
    }

    pub fn order(&mut self, change: impl FnOnce(&mut Orders)) {
        let (map, orders) = &mut self.orders;
        let old = *orders;
        change(orders);
        if *orders != old {
            // The one entry of an array is always there.
            map.set(0, &bytemuck::must_cast::<_, [u64; _]>(*orders), 0).ok();
        }
    }

    /// Signals, by an edge, that it is time to drain.
    pub fn waker(&self) -> BorrowedFd<'_> {
        self.samples.as_fd()
    }

    /// Descriptors that become readable when a chosen process ends.
    pub fn chosen_processes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.selection.processes.iter().map(|process| process.pidfd.as_fd())
    }

    /// Hands the engine all that has happened up to a time, which it returns.
    pub fn drain(&mut self, engine: &mut impl Intake) -> u64 {
        let horizon = clock::now();
        self.cpus.drain(engine);
        self.samples.drain(engine, |engine, taken| {
            // A sample must not overtake the side-band records from before it.
            let caught_up = taken.sample.time > horizon;
            if caught_up {
                self.cpus.drain(engine);
            }
            engine.take_sample(taken);
            !caught_up
        });
        self.logger.flush();
        horizon
    }

    /// Names kernel frames at once, while their modules and programs are still loaded.
    pub fn name_kernel_frames(&mut self, engine: &mut Engine) {
        let changes = self.cpus.side_band.kernel_code_changes;
        engine.name_kernel_frames(|address| self.kernel_names.name(address, changes));
    }

    /// How many samples found the ring full since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let values = self.losses.iter().flatten();
        let total = self.lost.max(values.map(|per_cpu| per_cpu.iter().sum::<u64>()).sum());
        total - std::mem::replace(&mut self.lost, total)
    }

    /// Stops choosing the PIDs of ended processes. Returns whether anything is left to sample.
    pub fn forget_ended_processes(&mut self) -> bool {
        self.selection.processes.retain(|process| {
            let mut pidfd = [PollFd::new(&process.pidfd, PollFlags::IN)];
            let ended = rustix::event::poll(&mut pidfd, Some(&Timespec::default())) == Ok(1);
            if ended {
                self.chosen_pids.remove(&process.pid).ok();
            }
            !ended
        });
        !self.selection.is_everything()
    }
}

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Global(Settings);

// SAFETY: the settings are plain numbers with no padding.
unsafe impl aya::Pod for Global {}

fn load(selection: &Selection, sizes: &Sizes, layout: &Layout) -> Result<Ebpf> {
    let settings = Global(Settings {
        offsets: layout.offsets,
        chosen_pids: selection.processes.len() as u32,
        chosen_cgroups: selection.cgroups.len() as u32,
        chosen_descendants: selection.descendants.into(),
        ring_size: sizes.ring,
        signature_bits: (arch::signature_bits() >> 32) as u32,
        has_typed_queue: layout.has_typed_queue()?.into(),
    });
    let verbose = log::log_enabled!(log::Level::Debug);
    let log_level = if verbose { u8::MAX } else { 0 };
    EbpfLoader::new()
        .verifier_log_level(if verbose { <_>::default() } else { VerifierLogLevel::DISABLE })
        .override_global("SETTINGS", &settings, true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("SAMPLES", sizes.ring)
        .map_max_entries("CHUNKS", sizes.chunks)
        .map_max_entries("SCRATCH", sizes.scratches)
        .map_max_entries("LOST", sizes.scratches)
        .map_max_entries("WAITS", sizes.waits)
        .map_max_entries("PLACES", sizes.places)
        .map_max_entries("COUNTERS", sizes.counters)
        .map_max_entries("CHOSEN_PIDS", settings.0.chosen_pids.max(1))
        .map_max_entries("AYA_LOGS", 1 << 14)
        .load(arch::OBJECT)
        .with_context(|| format!("cannot create the eBPF maps{}", host::why_no_memory()))
}

fn choose(ebpf: &mut Ebpf, selection: &Selection) -> Result<HashMap<MapData, u32, u8>> {
    let mut pids = HashMap::try_from(take_map(ebpf, "CHOSEN_PIDS")?)?;
    for process in &selection.processes {
        pids.insert(&process.pid, &1u8, 0)?;
    }
    let cgroups = ebpf.map_mut("CHOSEN_CGROUPS").context("no map of cgroups")?;
    let mut cgroups = CgroupArray::try_from(cgroups)?;
    for (index, cgroup) in (0..).zip(&selection.cgroups) {
        cgroups.set(index, cgroup.as_fd(), 0)?;
    }
    Ok(pids)
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut programs::Program> {
    ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))
}

fn load_sampling(ebpf: &mut Ebpf, name: &str) -> Result<OwnedFd> {
    let program: &mut programs::PerfEvent = program(ebpf, name)?.try_into()?;
    program.load().map_err(|error| refusal(name, error))?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}

/// Loads a program for a tracepoint, or one that the agent runs itself.
fn load_helper<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<BorrowedFd<'a>> {
    let helper: &mut RawTracePoint = program(ebpf, name)?.try_into()?;
    helper.load().map_err(|error| refusal(name, error))?;
    Ok(helper.fd()?.as_fd())
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    for line in verifier_log.to_string().lines() {
        log::debug!("{line}");
    }
    anyhow!("the kernel refused the program {name}: {io_error}{}", host::why_refused())
}
