//! Has the program look at the agent's own task. That tells it the agent's PID namespace and the size
//! of a kernel stack, and shows whether the offsets are those of the running kernel.

use super::btf::{Layout, mismatch};
use crate::arch;
use anyhow::{Result, anyhow, bail};
use profiler_common::settings::Meeting;
use std::os::fd::BorrowedFd;

/// Large pages and KASAN make a kernel stack larger.
const STACK_SIZES: [u64; 4] = [16 << 10, 32 << 10, 64 << 10, 128 << 10];
/// Kernels that are built for FRED leave room above the registers.
const PADDINGS: [u64; 2] = [0, 16];

pub fn hold(program: BorrowedFd, layout: &Layout) -> Result<()> {
    // A task's record of its thread pointer may be stale, but not if it was created with it.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || attend(program, layout))?;
        thread.join().map_err(|_| anyhow!("cannot check the kernel's types"))?
    })
}

fn attend(program: BorrowedFd, layout: &Layout) -> Result<()> {
    let start_of_stack = procfs::process::Process::myself()?.stat()?.startstack;
    for top in STACK_SIZES.into_iter().flat_map(|size| PADDINGS.map(|padding| size - padding)) {
        let meeting = Meeting {
            pid: std::process::id().into(),
            thread_pointer: arch::thread_pointer(),
            start_of_stack,
            on_stack: (&raw const top) as u64,
            registers_in_stack: top.saturating_sub(layout.registers_size.into()),
        };
        if ask(program, meeting)? {
            return Ok(());
        }
    }
    bail!(mismatch(layout.source))
}

#[inline(never)]
fn ask(program: BorrowedFd, meeting: Meeting) -> Result<bool> {
    Ok(super::test_run::run(program, bytemuck::cast_slice(&[meeting]))? == 1)
}
