//! The running task, read at the offsets that the agent found in the kernel's BTF.

use crate::maps::{CHOSEN_CGROUPS, CHOSEN_PIDS, STATE, setting};
use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_get_current_task, bpf_probe_read_kernel, generated,
};
use profiler_common::arch::Registers;
use profiler_common::settings::MAX_CGROUPS;

const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x20_0000;
const MAX_ANCESTORS: usize = 256;

/// The kernel's `struct upid`: a PID in one namespace.
#[repr(C)]
struct NamespacedPid {
    number: u32,
    namespace: u64,
}

#[inline(always)]
pub fn read<T>(base: u64, offset: u32) -> Option<T> {
    // SAFETY: the helper checks the address, and every `T` here is plain data.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset.into()) as *const T) }.ok()
}

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    /// Whether the running task is that of an idle CPU.
    #[inline(always)]
    pub fn is_idle() -> bool {
        bpf_get_current_pid_tgid() == 0
    }

    #[inline(always)]
    pub fn address_space(self) -> Option<u64> {
        read(self.0, setting!(offsets.task_mm))
    }

    #[inline(always)]
    pub fn leader(self) -> Option<Self> {
        read(self.0, setting!(offsets.task_group_leader)).map(Self)
    }

    #[inline(always)]
    pub fn adopt_as_agent(self) -> Option<u32> {
        let leader = self.leader()?;
        let pid = leader.pid()?;
        let level = read(pid, setting!(offsets.pid_level))?;
        let own = pid_at(pid, level)?;
        STATE.agent_task.set(leader.0);
        STATE.namespace.set(own.namespace);
        STATE.namespace_level.set(level);
        Some(own.number)
    }

    /// The PID and thread ID in the agent's namespace, if that can see the task.
    #[inline(always)]
    pub fn visible_ids(self) -> Option<(u32, u32)> {
        let level = STATE.namespace_level.get();
        if level == 0 {
            let ids = bpf_get_current_pid_tgid();
            return Some(((ids >> 32) as u32, ids as u32));
        }
        let pid = self.pid()?;
        if read::<u32>(pid, setting!(offsets.pid_level))? < level {
            return None;
        }
        let thread = pid_at(pid, level)?;
        if thread.namespace != STATE.namespace.get() {
            return None;
        }
        Some((pid_at(self.leader()?.pid()?, level)?.number, thread.number))
    }

    #[inline(always)]
    fn pid(self) -> Option<u64> {
        read(self.0, setting!(offsets.task_thread_pid))
    }

    #[inline(always)]
    pub fn is_chosen(self, pid: u32) -> bool {
        let pids = setting!(chosen_pids);
        let cgroups = setting!(chosen_cgroups);
        let descendants = setting!(chosen_descendants);
        pids | cgroups | descendants == 0
            || (pids != 0 && CHOSEN_PIDS.get_ptr(&pid).is_some())
            || (0..cgroups.min(MAX_CGROUPS))
                .any(|index| CHOSEN_CGROUPS.current_task_under_cgroup(index) == Ok(true))
            || (descendants != 0 && self.descends_from_agent())
    }

    #[inline(always)]
    fn descends_from_agent(self) -> bool {
        let mut task = self.0;
        for _ in 0..MAX_ANCESTORS {
            match read(task, setting!(offsets.task_real_parent)) {
                Some(parent) if parent == STATE.agent_task.get() => return true,
                Some(parent) if parent != task => task = parent,
                _ => break,
            }
        }
        false
    }

    #[inline(always)]
    pub fn cgroup_set(self) -> Option<u64> {
        read(self.0, setting!(offsets.task_cgroup_set))
    }

    /// On the clock of the samples.
    #[inline(always)]
    pub fn start_time(self) -> Option<u64> {
        read(self.0, setting!(offsets.task_start_time))
    }

    /// A non-zero number for this process until its next exec.
    #[inline(always)]
    pub fn token(self, pid: u32, start_time: u64) -> Option<u64> {
        let exec_id: u32 = read(self.0, setting!(offsets.task_exec_id))?;
        let ids = u64::from(pid) << 32 | u64::from(exec_id);
        Some(ids.wrapping_mul(0xff51_afd7_ed55_8ccd).wrapping_add(start_time << 1) | 1 << 63)
    }

    #[inline(always)]
    pub fn flags(self) -> Option<Flags> {
        read(self.0, setting!(offsets.task_flags)).map(Flags)
    }

    #[inline(always)]
    pub fn is_in_exec(self) -> bool {
        let bit = setting!(offsets.task_in_execve);
        read::<u8>(self.0, bit / 8).is_some_and(|byte| (byte >> (bit % 8)) & 1 != 0)
    }

    /// Interrupts and softirqs run on a stack of their own.
    #[inline(always)]
    pub fn is_interrupted(self, sp: u64) -> bool {
        self.kernel_stack()
            .is_some_and(|stack| sp.wrapping_sub(stack) > STATE.registers_in_stack.get().into())
    }

    #[inline(always)]
    pub fn kernel_stack(self) -> Option<u64> {
        read(self.0, setting!(offsets.task_stack))
    }

    /// Reads the registers that the task had when it entered the kernel.
    #[inline(always)]
    pub fn read_user_registers(self, into: &mut Registers) -> Option<()> {
        let size = size_of::<Registers>();
        let address = self.kernel_stack()?.wrapping_add(STATE.registers_in_stack.get().into());
        // SAFETY: the destination has that size, and the helper checks the source.
        let status = unsafe {
            generated::bpf_probe_read_kernel((&raw mut *into).cast(), size as u32, address as _)
        };
        (status == 0).then_some(())
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        read(self.0, setting!(offsets.task_thread_pointer)).unwrap_or(0)
    }

    /// A number that all processes of one executable share.
    #[inline(always)]
    pub fn executable(self) -> Option<u64> {
        let file = read(self.address_space()?, setting!(offsets.mm_executable))?;
        read(file, setting!(offsets.file_inode))
    }

    #[inline(always)]
    pub fn environment(self) -> Option<[u64; 2]> {
        read(self.address_space()?, setting!(offsets.mm_environment))
    }

    /// The top of the main thread's stack.
    #[inline(always)]
    pub fn start_of_stack(self) -> u64 {
        self.address_space().and_then(|mm| read(mm, setting!(offsets.mm_start_stack))).unwrap_or(0)
    }
}

#[inline(always)]
fn pid_at(pid: u64, level: u32) -> Option<NamespacedPid> {
    read(pid, setting!(offsets.pid_numbers) + level * size_of::<NamespacedPid>() as u32)
}

#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    #[inline(always)]
    pub fn kernel_thread(self) -> bool {
        self.0 & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn exiting(self) -> bool {
        self.0 & PF_EXITING != 0
    }
}
