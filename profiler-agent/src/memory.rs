//! Keeps the heap no larger than what it holds, and no more of the program in memory than runs.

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

/// Lets go of the program's code, much of which only runs once. The kernel brings back the rest.
pub fn release_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let length = (end.addr() - start.addr()) & !(rustix::param::page_size() - 1);
    // SAFETY: the linker puts only read-only parts of the file there, which read the same after.
    unsafe {
        rustix::mm::madvise(start.cast_mut().cast(), length, rustix::mm::Advice::LinuxDontNeed)
    }
    .ok();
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
