use std::io;

use crate::Syscall;

/// Why a proof failed, or could not be attempted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The code made a system call where none was allowed.
    #[error(
        "forbidden system call: {syscall}{}",
        panic.as_ref().map(|text| format!("; the code panicked: {text}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    Forbidden {
        /// The first one made.
        syscall: Syscall,
        /// The message, if the code panicked, as much code does when a call is refused.
        panic: Option<String>,
    },
    /// The kernel would not install the filter.
    #[error("cannot install a seccomp filter: {0}; {cure}", cure = cure(.0))]
    Filter(io::Error),
    /// The harness could not start one of its two threads.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// A [`Probe`](crate::Probe) was asked about a thread whose calls it cannot see.
    #[error("this thread was not started inside the harness, so its system calls cannot be seen")]
    ForeignThread,
    /// [`allocations`](crate::allocations) was called in a program with another allocator.
    #[error("allocations cannot be seen: make `CountingAllocator` the `#[global_allocator]`")]
    AllocatorNotInstalled,
}

fn cure(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EBUSY) => {
            "this thread already has a seccomp supervisor: an outer harness or a container runtime"
        }
        Some(libc::EPERM | libc::EACCES) => "the sandbox must allow seccomp(2) and prctl(2)",
        _ => "this needs Linux 5.9 or later, built with CONFIG_SECCOMP_FILTER",
    }
}
