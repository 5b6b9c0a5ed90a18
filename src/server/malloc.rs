//! Has glibc give freed memory back, so that the limits on calls bound the process too.
//!
//! By default it keeps freed blocks of up to 32 MiB, and keeps them apart for each thread. A few large
//! calls in a row then leave the process several times the size that any of them needed.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "these calls have no safe wrapper"))]

/// Gives back what is free now, which includes what only a thread that has ended could have used again.
pub fn trim() {
    // SAFETY: `malloc_trim` takes an integer and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Call it before any other thread is started.
pub fn tune() {
    // SAFETY: `mallopt` takes two integers and touches no memory of ours.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}
