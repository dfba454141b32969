//! What the agent finds out about one JVM.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }
}

/// A part of the code cache. Its map has a byte for each segment.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Heap {
    pub start: u64,
    pub map: u64,
}

/// Code of the interpreter that builds a method's frame, counted from [`Layout::entries`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MethodEntry {
    pub start: u16,
    /// As [`super::entry_stages`] finds them.
    pub stages: [u16; 2],
    pub end: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub code: Span,
    /// In rising order. If there are fewer, the last is repeated.
    pub heaps: [Heap; 3],
    pub interpreter: Span,
    /// Where calls enter the interpreter. Those that are not in `framed_entries` build no frame.
    pub entries: Span,
    /// For bytecode and native methods, synchronized or not.
    pub framed_entries: [MethodEntry; 4],
    /// Where the stub through which native code calls Java has its frame pointer set.
    pub call_stub: Span,
    /// The stubs that copy the frames of a virtual thread back from the heap.
    pub thawing: Span,
    /// The archive of shared classes, which are never unloaded.
    pub shared: Span,
    /// The address of a count that rises before the memory of a class is freed.
    pub unloadings: u64,
    pub offsets: Offsets,
}

/// Places in HotSpot's structures, and their sizes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    /// The logarithm of the size of a segment.
    pub segment_shift: u16,
    pub block_used: u16,
    pub block_size: u16,
    pub blob_name: u16,
    pub blob_header_size: u16,
    pub blob_frame_size: u16,
    pub plain_blob_size: u16,
    pub nmethod_size: u16,
    pub compile_id: u16,
    pub deopt_handler: u16,
    /// 1 if that field counts from its blob, and 0 if it is an address.
    pub handlers_are_relative: u16,
    pub original_pc: u16,
    pub call_stubs: u16,
    pub const_method: u16,
    pub const_method_size: u16,
    pub constants: u16,
    pub code_size: u16,
    pub name_index: u16,
    pub pool_size: u16,
    pub pool_holder: u16,
    pub class_name: u16,
    pub symbol_hash: u16,
    /// The major version.
    pub version: u16,
    pub _padding: u16,
}

impl Layout {
    /// Tells a method from those that had its address before, and were unloaded. Generated classes
    /// are often alike in all but their names, so it takes in the random hashes of those.
    #[inline(always)]
    pub fn fingerprint(&self, method: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        if self.shared.contains(method) {
            return Some(0);
        }
        let offsets = &self.offsets;
        let field = |object: u64, offset: u16| word(object.wrapping_add(offset.into()));
        let constant = field(method, offsets.const_method)?;
        let pool = field(constant, offsets.constants)?;
        // The index of the signature follows.
        let indices = field(constant, offsets.name_index)? & 0xffff_ffff;
        let name = field(pool.wrapping_add(8 * (indices & 0xffff)), offsets.pool_size)?;
        let class_name = field(field(pool, offsets.pool_holder)?, offsets.class_name)?;
        let mut hash = mix(pool, indices);
        for symbol in [name, class_name] {
            // An archived symbol may be on a page that was never touched. Others start with a count
            // of references, and go on with their hash, length and first letters.
            let is_shared = self.shared.contains(symbol);
            hash = mix(
                hash,
                if is_shared { symbol } else { field(symbol, offsets.symbol_hash)? >> 16 },
            );
        }
        Some(hash >> 8)
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
