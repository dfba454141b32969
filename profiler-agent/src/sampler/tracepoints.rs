//! The programs of the sample types that no clock takes.

use super::{load_helper, take_map};
use crate::profile::SampleType;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use aya::programs::raw_trace_point::RawTracePointLink;
use profiler_common::wait::{MAX_THREADS, Wait};

#[derive(Default)]
pub struct Tracepoints {
    /// Programs that are loaded, with the names of their tracepoints.
    programs: Vec<(String, &'static str)>,
    links: Vec<RawTracePointLink>,
    waits: Option<HashMap<MapData, u64, [u64; size_of::<Wait>() / 8]>>,
}

impl Tracepoints {
    /// `variant` ends the names of the programs that take samples.
    pub fn load(ebpf: &mut Ebpf, types: &[SampleType], variant: &str) -> Result<Self> {
        let mut loaded = Self::default();
        if types.contains(&SampleType::OffCpu) {
            loaded.programs.push(("wake".into(), "sched_wakeup"));
            loaded.programs.push((format!("switch_{variant}"), "sched_switch"));
            loaded.waits = Some(take_map(ebpf, "WAITS")?.try_into()?);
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

    /// The entries of the threads whose waits are followed, if any are. Some may come twice.
    pub fn threads(&self) -> Option<impl Iterator<Item = Wait>> {
        // The kernel starts over when the thread at which it stands has ended.
        let entries = self.waits.as_ref()?.iter().take(8 * MAX_THREADS as usize);
        Some(entries.flatten().map(|(_, words)| bytemuck::must_cast(words)))
    }
}
