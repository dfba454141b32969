//! The entry points of the sampling program.

#![no_std]
#![no_main]

mod cgroup;
mod context;
mod copy;
mod go;
mod growth;
mod maps;
mod meeting;
mod off_cpu;
mod pace;
mod runtime;
mod sample;
mod scheduler;
mod snapshot;
mod task;
mod thread;
mod walk;

use aya_ebpf::helpers::bpf_snprintf;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use profiler_common::record::sample_type::CPU;
use profiler_common::settings::{Meeting, SYMBOL_SIZE};

/// Returning 0 keeps the perf event from writing a sample of its own.
#[perf_event]
fn sample_unwinding(context: PerfEventContext) -> u32 {
    sample::take::<true, CPU>(&context, snapshot::period(&context));
    0
}

/// For kernels without `bpf_loop`, which refuse a program that could reach its callback.
#[perf_event]
fn sample_copying(context: PerfEventContext) -> u32 {
    sample::take::<false, CPU>(&context, snapshot::period(&context));
    0
}

#[raw_tracepoint]
fn switch_unwinding(context: RawTracePointContext) {
    off_cpu::switch::<true>(&context);
}

#[raw_tracepoint]
fn switch_copying(context: RawTracePointContext) {
    off_cpu::switch::<false>(&context);
}

#[raw_tracepoint]
fn growth_unwinding(context: RawTracePointContext) {
    growth::count::<true>(&context);
}

#[raw_tracepoint]
fn growth_copying(context: RawTracePointContext) {
    growth::count::<false>(&context);
}

/// Run by the agent at its start. Returns 1 if the offsets fit the kernel.
// aya's attribute for raw tracepoints would drop the result.
#[unsafe(link_section = "raw_tp")]
#[unsafe(no_mangle)]
extern "C" fn meet_agent(meeting: &Meeting) -> u32 {
    u32::from(meeting::hold(meeting) == Some(true))
}

/// Run by the agent to have the kernel name one of its own addresses. Returns 1 on success.
#[unsafe(link_section = "raw_tp")]
#[unsafe(no_mangle)]
extern "C" fn name_address(arguments: &[u64; 1]) -> u32 {
    static FORMAT: [u8; 4] = *b"%pS\0";
    let Some(symbol) = maps::SYMBOL.get_ptr_mut(0) else { return 0 };
    let mut address = arguments[0];
    // SAFETY: the buffer has the given size, and the format takes the one 8-byte argument.
    let written = unsafe {
        bpf_snprintf(symbol.cast(), SYMBOL_SIZE as u32, FORMAT.as_ptr().cast(), &raw mut address, 8)
    };
    u32::from(written > 0)
}

/// Run by the agent to look at the kernel's code. Returns the four bytes at an address, or 0.
#[unsafe(link_section = "raw_tp")]
#[unsafe(no_mangle)]
extern "C" fn read_code(arguments: &[u64; 1]) -> u32 {
    task::read(arguments[0], 0).unwrap_or(0)
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
