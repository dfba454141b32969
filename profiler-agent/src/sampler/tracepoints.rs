//! The programs of the sample types that no clock takes.

use super::load_helper;
use crate::profile::SampleType;
use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya::programs::raw_trace_point::RawTracePointLink;
use memmap2::{MmapOptions, MmapRaw};
use profiler_common::wait::{Bucket, THREAD_BUCKETS, THREAD_WAYS, Wait};
use std::os::fd::{AsFd, AsRawFd};

#[derive(Default)]
pub struct Tracepoints {
    /// Programs that are loaded, with the names of their tracepoints.
    programs: Vec<(String, &'static str)>,
    links: Vec<RawTracePointLink>,
    waits: Option<MmapRaw>,
}

impl Tracepoints {
    /// `variant` ends the names of the programs that take samples.
    pub fn load(ebpf: &mut Ebpf, types: &[SampleType], variant: &str) -> Result<Self> {
        let mut loaded = Self::default();
        if types.contains(&SampleType::OffCpu) {
            loaded.programs.push((format!("switch_{variant}"), "sched_switch"));
            let Some(Map::Array(waits)) = ebpf.map("WAITS") else { bail!("no map of waits") };
            let size = THREAD_BUCKETS as usize * size_of::<Bucket>();
            loaded.waits = Some(
                MmapOptions::new().len(size).map_raw_read_only(waits.fd().as_fd().as_raw_fd())?,
            );
        }
        if types.contains(&SampleType::Memory) {
            loaded.programs.push((format!("growth_{variant}"), "rss_stat"));
        }
        for (name, _) in &loaded.programs {
            load_helper(ebpf, name)?;
        }
        Ok(loaded)
    }

    pub fn start(&mut self, mut ebpf: Ebpf) -> Result<()> {
        for (name, tracepoint) in &self.programs {
            let program: &mut aya::programs::RawTracePoint =
                super::program(&mut ebpf, name)?.try_into()?;
            let link = program.attach(tracepoint);
            let link =
                link.with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
            self.links.push(program.take_link(link)?);
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.links.clear();
    }

    /// The latest waits of the threads that are followed, if any are.
    pub fn threads(&self) -> Option<impl Iterator<Item = Wait>> {
        let buckets = self.waits.as_ref()?.as_ptr().cast::<Bucket>();
        Some((0..THREAD_BUCKETS as usize * THREAD_WAYS).filter_map(move |index| {
            let (bucket, way) = (buckets.wrapping_add(index / THREAD_WAYS), index % THREAD_WAYS);
            // SAFETY: the bucket lies in the mapping, and any bytes are valid.
            let (task, wait) = unsafe {
                (
                    (&raw const (*bucket).tasks[way]).read_volatile(),
                    &raw const (*bucket).entries[way].wait,
                )
            };
            // SAFETY: as above.
            let read = || unsafe { wait.read_volatile() };
            // A wait that begins meanwhile could mix with the one before. It is too new to matter.
            let (first, second) = (task != 0).then(|| (read(), read()))?;
            Some(if first.start == second.start { first } else { Wait { start: 0, ..second } })
        }))
    }
}
