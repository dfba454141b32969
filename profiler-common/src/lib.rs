//! What the eBPF program and the agent share: ring records, map layouts, the unwind rule and the
//! one function that steps from a frame to its caller.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(all(target_arch = "bpf", feature = "arm64"), feature(asm_experimental_arch))]

pub mod arch;
pub mod context;
pub mod record;
pub mod rule;
pub mod runtime;
pub mod settings;
pub mod step;
pub mod tables;
pub mod wait;

/// The most user frames in a stack. A deeper one keeps its leaf frames and is marked as cut.
pub const MAX_USER_FRAMES: usize = 1024;
/// The room for a runtime's own list of frames, of which each takes three words.
pub const MAX_LISTED_WORDS: usize = 3 * MAX_USER_FRAMES;
/// The room for all user frames in a record.
pub const MAX_USER_WORDS: usize = MAX_LISTED_WORDS + 384;
/// The most kernel frames in a stack. The kernel's own default limit is 127.
pub const MAX_KERNEL_FRAMES: usize = 128;
