//! Runs a program of the agent's own by its descriptor. aya can only do that while it keeps all programs of
//! the object in memory, loaded or not.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const BPF_PROG_TEST_RUN: libc::c_int = 10;

/// The start of the kernel's `bpf_attr` for that command.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    program: i32,
    result: u32,
    unused: [u32; 8],
    context_size: u32,
    unused_size: u32,
    context: u64,
}

/// Returns what a raw tracepoint's program makes of these arguments.
pub fn run(program: BorrowedFd, arguments: &[u64]) -> io::Result<u32> {
    let mut attributes = Attributes {
        program: program.as_raw_fd(),
        context_size: size_of_val(arguments) as u32,
        context: arguments.as_ptr() as u64,
        ..Attributes::default()
    };
    // SAFETY: the attributes have the given size, and point to arguments of theirs.
    let status = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_PROG_TEST_RUN,
            &raw mut attributes,
            size_of::<Attributes>(),
        )
    };
    if status == 0 { Ok(attributes.result) } else { Err(io::Error::last_os_error()) }
}
