//! Where threads say what they are working on, and the record of it.

use bytemuck::{Pod, Zeroable};

pub const GO_LABELS: usize = 8;
pub const CONTEXT_BYTES: usize = GO_LABELS * size_of::<GoLabel>();

/// Where each thread of a process has it. It is one word, so that it changes as a whole.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Whereabouts {
    pub offset: i32,
    /// In the thread's vector of thread-local blocks.
    pub module: u16,
    /// One of the constants below, or 0 for nowhere.
    pub way: u16,
}

impl Whereabouts {
    /// A pointer to a span's record, at an offset from the thread pointer.
    pub const STATIC: u16 = 1;
    /// The same in a module's block, as these C libraries keep it.
    pub const GLIBC: u16 = 2;
    pub const MUSL: u16 = 3;
    /// A pointer to labels, at an offset in the goroutine. They have been a slice since Go 1.24.
    pub const GO_SLICE: u16 = 4;
    pub const GO_MAP: u16 = 5;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Context {
    pub kind: u32,
    pub is_from_go: u32,
    /// [`GoLabel`]s, or a [`SpanHead`] and its attributes: each a key's index, a length and a text.
    pub bytes: [u8; CONTEXT_BYTES],
}

/// The start of OpenTelemetry's thread context.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SpanHead {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    /// 1, unless the thread is changing the record.
    pub valid: u8,
    pub flags: u8,
    pub attribute_bytes: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct GoLabel {
    /// 0 if there is no label.
    pub key_length: u8,
    pub value_length: u8,
    pub key: [u8; 32],
    pub value: [u8; 64],
}

impl GoLabel {
    pub fn pair(&self) -> Option<(&[u8], &[u8])> {
        let key = self.key.get(..self.key_length.into()).filter(|key| !key.is_empty())?;
        Some((key, self.value.get(..self.value_length.into())?))
    }
}
