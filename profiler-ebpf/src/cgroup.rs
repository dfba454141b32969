//! The cgroups of the running process. Their paths come from here and not from `/proc`, which is too
//! late for a process that has ended or moved, and hides all above the agent's cgroup namespace.

use crate::maps::{SAMPLES, setting};
use crate::task::{Task, read};
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use profiler_common::record::{self, CgroupPath, CgroupPaths};
use profiler_common::settings::NO_CONTROLLER;
use profiler_common::tables::bounded;

const MAX_DEPTH: usize = 24;

/// The folder in the v2 tree, and that in a v1 tree or 0.
#[derive(Clone, Copy)]
pub struct Cgroups([u64; 2]);

impl Cgroups {
    /// Those of the main thread, as threads can have cgroups of their own.
    #[inline(always)]
    pub fn of(leader: Task) -> Option<Self> {
        let set = leader.cgroup_set()?;
        let folder = |cgroup| read(cgroup, setting!(offsets.cgroup_folder));
        let controller = setting!(offsets.set_v1_controller);
        let v1 = match controller {
            NO_CONTROLLER => 0,
            _ => folder(read(read(set, controller)?, setting!(offsets.controller_cgroup))?)?,
        };
        Some(Self([folder(read(set, setting!(offsets.set_v2_cgroup))?)?, v1]))
    }

    #[inline(always)]
    pub fn v2_id(self) -> Option<u64> {
        read(self.0[0], setting!(offsets.folder_id))
    }

    /// An even number that no other pair of folders has had.
    #[inline(always)]
    pub fn key(self) -> u64 {
        let id = |folder| match folder {
            0 => 0,
            _ => read::<u64>(folder, setting!(offsets.folder_id)).unwrap_or(0),
        };
        id(self.0[0]).wrapping_mul(0xff51_afd7_ed55_8ccd).wrapping_add(id(self.0[1])) << 1 | 1 << 63
    }

    #[inline(always)]
    pub fn send_paths(self, key: u64) -> Option<()> {
        (send_cgroup_paths(self.0[0], self.0[1], key) != 0).then_some(())
    }
}

/// Returns 0 if the ring is full. A global function, which the verifier checks once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_cgroup_paths(v2_folder: u64, v1_folder: u64, key: u64) -> u32 {
    let Some(mut entry) = SAMPLES.reserve::<CgroupPaths>(0) else { return 0 };
    // SAFETY: the entry has room for the record, of which any bytes are valid.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    (record.kind, record.key) = (record::CGROUP, key);
    write_path(v2_folder, &mut record.paths[0]);
    write_path(v1_folder, &mut record.paths[1]);
    entry.submit(BPF_RB_NO_WAKEUP.into());
    1
}

#[inline(always)]
fn write_path(mut folder: u64, path: &mut CgroupPath) {
    path.length = 0;
    for _ in 0..MAX_DEPTH {
        // A length that is read back spares the verifier a state for each value.
        // SAFETY: the field is valid and aligned.
        let length = unsafe { (&raw const path.length).read_volatile() } as usize;
        let parent = read(folder, setting!(offsets.folder_parent)).unwrap_or(0);
        if parent == 0 || length >= CgroupPath::ROOM {
            return;
        }
        let name: u64 = read(folder, setting!(offsets.folder_name)).unwrap_or(0);
        let to = &raw mut path.names[bounded(length, CgroupPath::ROOM)];
        // SAFETY: a name fits behind any offset below `ROOM`, and the helper checks the source.
        let written =
            unsafe { bpf_probe_read_kernel_str(to.cast(), CgroupPath::NAME as u32, name as _) };
        path.length = length as u64 + (written as u64 & (2 * CgroupPath::NAME as u64 - 1));
        folder = parent;
    }
}
