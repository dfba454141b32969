//! arm64.

pub mod cfi;
pub mod disassembly;
mod frame;
pub mod go;
mod instruction;

use super::Trapped;
use std::ops::Range;

pub const NAME: &str = "arm64";
pub const ELF_MACHINE: object::elf::Machine = object::elf::EM_AARCH64;
pub const INSTRUCTION_ALIGNMENT: u8 = 4;
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/arm64.o");

/// Modules and BPF programs lie on both sides of the image.
pub const KERNEL_IMAGE: Option<Range<u64>> = None;
pub const THREAD_POINTER_IN_TASK: &str = "thread.uw.tp_value";

pub const POLL: libc::c_long = libc::SYS_ppoll;

pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: any thread may read the register.
    unsafe { std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem)) };
    pointer
}

/// The bits that the processor clears when it strips a return address. They depend on the size of
/// the kernel's address space.
pub fn signature_bits() -> u64 {
    const USER_BITS: u64 = (1 << 55) - 1;
    let mut address = USER_BITS;
    // SAFETY: `xpaclri` only changes the link register, and is a no-op on older processors.
    unsafe { std::arch::asm!("hint #7", inout("lr") address, options(nostack, nomem, pure)) };
    USER_BITS ^ address
}

pub fn trapped_call(context: &mut libc::mcontext_t) -> (libc::c_long, [u64; 3], &mut i64) {
    let registers: &mut [i64; 31] = bytemuck::cast_mut(&mut context.regs);
    (registers[8], [0, 1, 2].map(|number| registers[number] as u64), &mut registers[0])
}

pub fn own_call(number: libc::c_long, _: [u64; 3]) -> Trapped {
    if number == libc::SYS_readlinkat { Trapped::NoSuchFile } else { Trapped::Refused }
}
