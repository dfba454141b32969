//! x86-64.

pub mod cfi;
pub mod disassembly;
pub mod go;

use super::Trapped;
use std::ops::Range;

/// As OpenTelemetry spells it.
pub const NAME: &str = "amd64";
pub const ELF_MACHINE: object::elf::Machine = object::elf::EM_X86_64;
pub const INSTRUCTION_ALIGNMENT: u8 = 1;
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");

/// Where the kernel's image lies, if modules and BPF programs never do.
pub const KERNEL_IMAGE: Option<Range<u64>> = Some(0xffff_ffff_8000_0000..0xffff_ffff_c000_0000);
pub const THREAD_POINTER_IN_TASK: &str = "thread.fsbase";

pub const POLL: libc::c_long = libc::SYS_poll;

pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI has the thread's control block start with its own address.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

pub fn signature_bits() -> u64 {
    0
}

/// The number of a trapped system call, its first arguments, and the place for its result.
pub fn trapped_call(context: &mut libc::mcontext_t) -> (libc::c_long, [u64; 3], &mut i64) {
    let registers = &mut context.gregs;
    let arguments =
        [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX].map(|r| registers[r as usize] as u64);
    let result = &mut registers[libc::REG_RAX as usize];
    (*result, arguments, result)
}

/// The calls that not all architectures have.
pub fn own_call(number: libc::c_long, [first, second, _]: [u64; 3]) -> Trapped {
    match number {
        libc::SYS_open => Trapped::Open(first),
        libc::SYS_stat => Trapped::Stat(first, second),
        libc::SYS_readlink | libc::SYS_lstat => Trapped::NoSuchFile,
        _ => Trapped::Refused,
    }
}
