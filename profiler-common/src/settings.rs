//! What the agent tells the program.

use bytemuck::{Pod, Zeroable};

/// The most cgroups that can be chosen.
pub const MAX_CGROUPS: u32 = 16;
/// Room for the kernel's longest symbol name, with its offset and module.
pub const SYMBOL_SIZE: usize = 640;

/// In the place of an offset, on a host with no cgroup v1 tree.
pub const NO_CONTROLLER: u32 = u32::MAX;

/// Byte offsets in the running kernel's structures.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_stack: u32,
    pub task_mm: u32,
    pub task_thread_pid: u32,
    pub task_group_leader: u32,
    pub task_real_parent: u32,
    pub task_start_time: u32,
    pub task_exec_id: u32,
    pub task_thread_pointer: u32,
    /// In bits.
    pub task_in_execve: u32,
    pub mm_start_stack: u32,
    pub mm_executable: u32,
    /// Its start, which its end follows.
    pub mm_environment: u32,
    pub file_inode: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub task_cgroup_set: u32,
    pub set_v2_cgroup: u32,
    pub set_v1_controller: u32,
    pub controller_cgroup: u32,
    pub cgroup_folder: u32,
    pub folder_id: u32,
    pub folder_name: u32,
    pub folder_parent: u32,
    /// 0 if `sched_switch` tells the state.
    pub task_state: u32,
    /// These are 0 if the kernel was built without them.
    pub task_queue: u32,
    pub task_time_queued: u32,
    pub task_queued_at: u32,
    pub queue_of_cpu: u32,
    pub cpu_clock: u32,
    pub queue_throttled: u32,
    pub queue_time_throttled: u32,
    /// The first counter of resident pages, and the distance to the next.
    pub mm_resident: u32,
    pub resident_stride: u32,
}

/// A task is sampled if any of the choices takes it, or if none is made.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub offsets: Offsets,
    pub chosen_pids: u32,
    pub chosen_cgroups: u32,
    /// Non-zero to choose all that descends from the agent's main thread.
    pub chosen_descendants: u32,
    pub ring_size: u32,
    /// Where return addresses keep their signature, without the low 32 bits.
    pub signature_bits: u32,
    /// Non-zero if the verifier knows the way to a task's queue, which can then be read with no call.
    pub has_typed_queue: u32,
}

/// Set in the period of a snapshot's events, and in no other.
pub const SNAPSHOT_MARK: u64 = 1;
/// The most cgroups of a container that a snapshot covers.
pub const SNAPSHOT_CGROUPS: usize = 8;

/// What changes while the program runs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Orders {
    /// Of the clock, in nanoseconds. The other types keep pace with it.
    pub period: u64,
    pub snapshot: SnapshotTarget,
}

/// All but one are zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct SnapshotTarget {
    pub pid: u64,
    pub trace: [u64; 2],
    pub cgroups: [u64; SNAPSHOT_CGROUPS],
}

/// What the agent knows about the thread that runs `meet_agent`. The program finds the same at its
/// offsets only if they are those of this kernel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Meeting {
    pub pid: u64,
    pub thread_pointer: u64,
    pub start_of_stack: u64,
    /// An address on the thread's stack, a few frames above its system call.
    pub on_stack: u64,
    /// A guess at where a kernel stack holds the registers of user space.
    pub registers_in_stack: u64,
}
