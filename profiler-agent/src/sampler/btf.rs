//! Finds the fields that the program reads in the running kernel's type information.

use crate::arch::THREAD_POINTER_IN_TASK;
use anyhow::{Context, Result};
use profiler_common::settings::{NO_CONTROLLER, Offsets};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const PATH: &str = "/sys/kernel/btf/vmlinux";
/// A kernel's types take about 5 MiB.
const MAX_SIZE: u64 = 64 << 20;
const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
/// Structures in the kernel do not nest this deep.
const MAX_NESTING: usize = 16;

pub struct Layout<'a> {
    pub source: &'a Path,
    pub offsets: Offsets,
    /// The size of `struct pt_regs`.
    pub registers_size: u32,
}

impl<'a> Layout<'a> {
    /// `v1_controller` is the one whose tree names containers and units, if the host has v1 trees.
    pub fn read(file: Option<&'a Path>, v1_controller: Option<&str>) -> Result<Self> {
        let source = file.unwrap_or(PATH.as_ref());
        let name = source.display();
        let data = read(source).with_context(|| match file {
            Some(_) => format!("cannot read {name}"),
            None => {
                format!("the kernel needs CONFIG_DEBUG_INFO_BTF, or --btf FILE: cannot read {name}")
            }
        })?;
        let btf = Btf::parse(&data).with_context(|| format!("{name} is not raw BTF"))?;
        let found =
            offsets(&btf, v1_controller).and_then(|found| Ok((found, btf.size("pt_regs")?)));
        let (offsets, registers_size) = found.with_context(|| mismatch(source))?;
        Ok(Self { source, offsets, registers_size })
    }

    pub fn has_typed_queue(&self) -> Result<bool> {
        let Offsets { task_queue, queue_of_cpu, cpu_clock, .. } = self.offsets;
        let is_there = ![task_queue, queue_of_cpu, cpu_clock].contains(&0);
        Ok(is_there && self.source == PATH && super::host::kernel_version()? >= (5, 11))
    }
}

pub fn mismatch(source: &Path) -> String {
    format!("{} does not describe the running kernel", source.display())
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut data = Vec::with_capacity(file.metadata()?.len().min(MAX_SIZE) as usize);
    file.take(MAX_SIZE).read_to_end(&mut data)?;
    Ok(data)
}

fn offsets(btf: &Btf, v1_controller: Option<&str>) -> Result<Offsets> {
    let (task, mm, pid) = (btf.find("task_struct")?, btf.find("mm_struct")?, btf.find("pid")?);
    let bytes = |within, path| btf.bit_offset(within, path).map(|bits| bits / 8);
    let (set, folder) = (btf.find("css_set")?, btf.find("kernfs_node")?);
    let controller = |name| {
        let index = btf.constant("cgroup_subsys_id", &format!("{name}_cgrp_id"));
        let index = index.with_context(|| format!("it has no controller {name}"))?;
        anyhow::Ok(bytes(set, "subsys")?.saturating_add(index.saturating_mul(8)))
    };
    let optional = |within, path| btf.find(within).and_then(|id| bytes(id, path)).unwrap_or(0);
    let tells_state = super::host::kernel_version()? >= (5, 18);
    // Before 6.2 the counters were plain words.
    let (in_counter, resident_stride) = match btf.find("mm_rss_stat") {
        Ok(_) => (0, 8),
        Err(_) => (bytes(btf.find("percpu_counter")?, "count")?, btf.size("percpu_counter")?),
    };
    Ok(Offsets {
        task_state: match tells_state {
            true => 0,
            false => bytes(task, "__state").or_else(|_| bytes(task, "state"))?,
        },
        task_queue: optional("task_struct", "se.cfs_rq"),
        task_time_queued: optional("task_struct", "sched_info.run_delay"),
        task_queued_at: optional("task_struct", "sched_info.last_queued"),
        queue_of_cpu: optional("cfs_rq", "rq"),
        cpu_clock: optional("rq", "clock"),
        queue_throttled: optional("cfs_rq", "throttle_count"),
        queue_time_throttled: optional("cfs_rq", "throttled_clock_pelt_time")
            .max(optional("cfs_rq", "throttled_clock_task_time")),
        mm_resident: bytes(mm, "rss_stat")?.saturating_add(in_counter),
        resident_stride,
        task_flags: bytes(task, "flags")?,
        task_stack: bytes(task, "stack")?,
        task_mm: bytes(task, "mm")?,
        task_thread_pid: bytes(task, "thread_pid")?,
        task_group_leader: bytes(task, "group_leader")?,
        task_real_parent: bytes(task, "real_parent")?,
        task_start_time: bytes(task, "start_time")?,
        task_exec_id: bytes(task, "self_exec_id")?,
        task_thread_pointer: bytes(task, THREAD_POINTER_IN_TASK)?,
        task_in_execve: btf.bit_offset(task, "in_execve")?,
        mm_start_stack: bytes(mm, "start_stack")?,
        mm_environment: bytes(mm, "env_start")?,
        mm_executable: bytes(mm, "exe_file")?,
        file_inode: bytes(btf.find("file")?, "f_inode")?,
        pid_level: bytes(pid, "level")?,
        pid_numbers: bytes(pid, "numbers")?,
        task_cgroup_set: bytes(task, "cgroups")?,
        set_v2_cgroup: bytes(set, "dfl_cgrp")?,
        set_v1_controller: v1_controller.map_or(Ok(NO_CONTROLLER), controller)?,
        controller_cgroup: bytes(btf.find("cgroup_subsys_state")?, "cgroup")?,
        cgroup_folder: bytes(btf.find("cgroup")?, "kn")?,
        folder_id: bytes(folder, "id")?,
        folder_name: bytes(folder, "name")?,
        folder_parent: bytes(folder, "__parent").or_else(|_| bytes(folder, "parent"))?,
    })
}

/// The offset of any other field of a task.
pub fn task_field(source: &Path, name: &str) -> Result<u32> {
    let data = read(source)?;
    let btf = Btf::parse(&data).with_context(|| mismatch(source))?;
    Ok(btf.bit_offset(btf.find("task_struct")?, name)? / 8)
}

struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// The ID of each struct, union and enum, with the index of its first word.
    aggregates: Vec<(u32, usize)>,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    fn parse(data: &'a [u8]) -> Option<Self> {
        let header = |index| word(data, index).map(|value| value as usize);
        let section = |at| data.get(header(1)? + header(at)?..)?.get(..header(at + 1)?);
        if word(data, 0)? & 0xffff != MAGIC {
            return None;
        }
        let mut btf = Self { types: section(2)?, strings: section(4)?, aggregates: Vec::new() };
        let (mut id, mut at) = (1, 0);
        while let Some(info) = word(btf.types, at + 1) {
            let (kind, members) = (info >> 24 & 0x7f, (info & 0xffff) as usize);
            if matches!(kind, STRUCT | UNION | ENUM) {
                btf.aggregates.push((id, at));
            }
            id += 1;
            at += 3 + match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                ENUM | 13 => 2 * members,
                STRUCT | UNION | 15 | 19 => 3 * members,
                // The size of a newer kind is not known, but the core types come early.
                _ => break,
            };
        }
        Some(btf)
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let text = word(self.types, at).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    fn find(&self, name: &str) -> Result<u32> {
        let found = self.aggregates.iter().find(|(_, at)| self.is_named(*at, name));
        Ok(found.with_context(|| format!("it has no struct {name}"))?.0)
    }

    fn size(&self, name: &str) -> Result<u32> {
        let found = self.aggregates.iter().find(|(_, at)| self.is_named(*at, name));
        found
            .and_then(|(_, at)| word(self.types, at + 2))
            .with_context(|| format!("it has no struct {name}"))
    }

    fn constant(&self, within: &str, name: &str) -> Option<u32> {
        let (_, at) = self.aggregates.iter().find(|(_, at)| self.is_named(*at, within))?;
        let count = (word(self.types, at + 1)? & 0xffff) as usize;
        let at = (0..count).map(|index| at + 3 + 2 * index).find(|at| self.is_named(*at, name))?;
        word(self.types, at + 1)
    }

    fn bit_offset(&self, within: u32, path: &str) -> Result<u32> {
        let found = path.split('.').try_fold((within, 0), |(within, base), name| {
            let (member_type, offset) = self.member(within, name, MAX_NESTING)?;
            Some((member_type, offset.checked_add(base)?))
        });
        Ok(found.with_context(|| format!("it has no field {path}"))?.1)
    }

    /// The type and bit offset of a member, which may lie inside anonymous ones.
    fn member(&self, within: u32, name: &str, nesting: usize) -> Option<(u32, u32)> {
        let index = self.aggregates.binary_search_by_key(&within, |(id, _)| *id).ok()?;
        let at = self.aggregates[index].1;
        let info = word(self.types, at + 1)?;
        let offset_mask = if info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        (0..(info & 0xffff) as usize).map(|member| at + 3 + 3 * member).find_map(|at| {
            let member_type = word(self.types, at + 1)?;
            let offset = word(self.types, at + 2)? & offset_mask;
            if self.is_named(at, name) {
                Some((member_type, offset))
            } else if self.is_named(at, "") {
                let (inner_type, inner) =
                    self.member(member_type, name, nesting.checked_sub(1)?)?;
                Some((inner_type, offset.checked_add(inner)?))
            } else {
                None
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_type_information_never_panics() {
        let mut data = std::fs::read(PATH).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for _ in 0..200 {
            let at = random.usize(..if random.clone().bool() { 64 } else { 50_000 });
            let original = std::mem::replace(&mut data[at], random.u8(..));
            let offset = Btf::parse(&data).and_then(|btf| {
                btf.bit_offset(btf.find("task_struct").ok()?, THREAD_POINTER_IN_TASK).ok()
            });
            found += usize::from(offset.is_some());
            data[at] = original;
        }
        assert!((1..200).contains(&found), "{found}");
    }
}
