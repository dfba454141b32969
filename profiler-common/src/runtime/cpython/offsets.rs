//! Where one release of CPython keeps what a profiler reads. A field that it lacks is 0.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    /// Of the version.
    pub minor: u16,
    pub is_free_threaded: u16,
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    /// Its innermost frame or, in 3.11 and 3.12, the record on the native stack that leads to it.
    pub thread_frame: u16,
    pub record_frame: u16,
    pub record_previous: u16,
    /// Up to the last of the fields below.
    pub frame_size: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_position: u16,
    /// Whether it is the first that an interpreter runs (3.11), or its owner.
    pub frame_mark: u16,
    pub frame_copy: u16,
    pub object_type: u16,
    pub object_length: u16,
    pub type_name: u16,
    /// Up to the last field that the walker reads.
    pub code_size: u16,
    pub code_first_line: u16,
    /// With its classes and outer functions, from 3.11 on.
    pub code_name: u16,
    pub code_file: u16,
    pub code_lines: u16,
    pub code_version: u16,
    /// From 3.11 on, the instructions follow.
    pub code_fixed_size: u16,
    pub code_copies: u16,
    pub bytes_data: u16,
    pub text_length: u16,
    pub text_state: u16,
    /// Where the three bits of its kind start. The bits for compact and ASCII follow.
    pub text_kind_bit: u16,
    pub text_ascii_data: u16,
    pub text_compact_data: u16,
    pub _padding: [u16; 3],
}
