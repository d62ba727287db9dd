//! Count or forbid the system calls of a region of code.
//!
//! ```
//! use aql_syscalls::Threads;
//!
//! let ((), report) = aql_syscalls::count(Threads::Caller, |probe| {
//!     probe.phase("set-up");
//!     let _file = std::fs::File::open("/dev/null");
//!     probe.phase("hot loop");
//!     std::hint::black_box((0..1000).sum::<u32>());
//!     probe.phase("teardown");
//! })?;
//! assert_eq!(report["set-up"].syscalls().get("openat"), 1);
//! assert_eq!(report["hot loop"].syscalls().total(), 0);
//! # Ok::<(), aql_syscalls::Error>(())
//! ```
//!
//! The kernel does the counting: a seccomp filter stops each system call and shows it to a
//! supervisor thread. So calls from C libraries and inline assembly count too, and neither root,
//! `ptrace` nor `tracefs` is needed. Linux 5.9 or later is. Calls that the vDSO answers, such as
//! most of `clock_gettime`, never enter the kernel and are not counted.
//!
//! # What the filter leaves behind
//!
//! A filter is inherited and cannot be removed. Your code therefore runs on a fresh thread, and
//! the thread that called [`count`] or [`forbid`] is left as it was. Threads and processes that
//! your code starts keep the filter for life:
//!
//! - They keep working after the harness returns, because the supervisor stays until the last of
//!   them has gone. A child process that outlives this process gets `ENOSYS` from every call.
//! - Each of their system calls takes some microseconds longer, so count and time in separate runs.
//! - A signal handler installed without `SA_RESTART` can make any of their calls fail with `EINTR`.
//! - They cannot start another harness, or gain privileges through `execve`.
//!
//! Threads that existed before the harness are not seen at all.

mod allocations;
mod error;
mod probe;
mod report;
mod seccomp;
mod supervisor;

pub use allocations::{CountingAllocator, allocations};
pub use error::Error;
pub use probe::{Probe, Threads, count, forbid};
pub use report::{Counts, Phase, Report, Syscall};
