//! Keeps the heap no larger than what it holds.

/// One arena serves all threads, which allocate little and would each keep their own free space.
pub fn configure_heap() {
    // SAFETY: the call only takes numbers.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn release_free_heap() {
    // SAFETY: the call only touches memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The bytes that are allocated, where the allocator tells.
pub fn heap_in_use() -> usize {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: the call has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        heap.uordblks + heap.hblkhd
    }
    #[cfg(not(target_env = "gnu"))]
    0
}
