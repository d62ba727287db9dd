//! The thread that sees every filtered system call, and how the others talk to it.
//!
//! A thread may stop for the supervisor while it holds any lock at all, the allocator's
//! included. So once the filter is in place, the supervisor neither locks nor allocates.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, Barrier};
use std::{ptr, thread};

use syscalls::{Errno, Sysno, syscall};

use crate::seccomp::{self, Listener, Verdict};
use crate::{Counts, Error, Syscall};

/// The kernel's `PID_MAX_LIMIT`, which bounds thread ids.
const THREAD_IDS: usize = 1 << 22;

/// Refusing one of these would abort or hang the process, and nobody would see the report.
const CANNOT_FAIL: [Sysno; 11] = [
    Sysno::brk,
    Sysno::exit,
    Sysno::exit_group,
    Sysno::futex,
    Sysno::madvise,
    Sysno::mmap,
    Sysno::mprotect,
    Sysno::mremap,
    Sysno::munmap,
    Sysno::rt_sigprocmask,
    Sysno::rt_sigreturn,
];

/// How the supervisor treats one thread, and what that thread did while it was forbidden.
#[derive(Clone, Copy)]
pub(crate) struct Role(u32);

impl Role {
    /// Its calls are counted as selected.
    pub(crate) const CHOSEN: u32 = 1;
    /// It is doing the harness's own work, which is neither counted nor forbidden.
    pub(crate) const MUTED: u32 = 1 << 1;
    /// It may make no call.
    pub(crate) const FORBIDDEN: u32 = 1 << 2;
    /// One of its calls was refused.
    pub(crate) const REFUSED: u32 = 1 << 3;
    /// It made a forbidden call. The first one's number is in the upper half.
    const OFFENDED: u32 = 1 << 4;

    pub(crate) fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    pub(crate) fn offence(self) -> Option<Syscall> {
        self.has(Self::OFFENDED)
            .then(|| Syscall::new(self.0 as usize >> 16))
    }

    /// Goes back to `earlier`. An offence stands until the outermost ban has ended.
    fn restore(&mut self, earlier: Self) {
        let flags = Self::CHOSEN | Self::MUTED | Self::FORBIDDEN;
        let record = if earlier.has(Self::FORBIDDEN) {
            self.0 & !flags
        } else {
            0
        };
        self.0 = earlier.0 & flags | record;
    }

    fn judge(&mut self, call: Syscall) -> Verdict {
        if !self.has(Self::FORBIDDEN) {
            return Verdict::Run;
        }
        if !self.has(Self::OFFENDED) {
            self.0 |= Self::OFFENDED | (call.index() as u32) << 16;
        }
        if CANNOT_FAIL
            .iter()
            .any(|&vital| vital as usize == call.index())
        {
            return Verdict::Run;
        }
        self.0 |= Self::REFUSED;
        Verdict::Refuse
    }
}

/// A counter for each system call. The kernel's hand-over orders a count before its call returns.
#[derive(Debug)]
pub(crate) struct Tally([AtomicU64; Syscall::KINDS]);

impl Tally {
    fn new() -> Self {
        Self([const { AtomicU64::new(0) }; Syscall::KINDS])
    }

    /// Returns the counts and starts again from zero.
    pub(crate) fn take(&self) -> Counts {
        let counts = self
            .0
            .iter()
            .map(|count| count.swap(0, Relaxed))
            .enumerate();
        Counts(
            counts
                .filter(|&(_, n)| n > 0)
                .map(|(call, n)| (Syscall::new(call), n))
                .collect(),
        )
    }
}

#[derive(Debug)]
pub(crate) struct Supervisor {
    pub(crate) chosen: Tally,
    pub(crate) others: Tally,
    listener: AtomicI32,
    ready: Barrier,
}

impl Supervisor {
    const PENDING: RawFd = -1;
    const FAILED: RawFd = -2;

    /// Starts a supervisor and puts the calling thread under it, for good.
    pub(crate) fn start() -> Result<Arc<Self>, Error> {
        let this = Arc::new(Self {
            chosen: Tally::new(),
            others: Tally::new(),
            listener: AtomicI32::new(Self::PENDING),
            ready: Barrier::new(2),
        });
        let supervisor = Arc::clone(&this);
        let builder = thread::Builder::new().name("aql-supervisor".into());
        builder
            .spawn(move || supervisor.serve())
            .map_err(Error::Thread)?;
        this.ready.wait();
        let listener = seccomp::install();
        // Waking the supervisor would take a system call, which it could not yet answer.
        this.listener
            .store(*listener.as_ref().unwrap_or(&Self::FAILED), Release);
        listener.map(|_| this).map_err(Error::Filter)
    }

    /// Adds `flag` to the calling thread's role, and returns the role that it had.
    pub(crate) fn add_to_role(&self, flag: u32) -> Result<Role, Error> {
        self.message(flag, true)
    }

    /// Gives the calling thread an earlier role back, and returns the role that it had.
    pub(crate) fn restore_role(&self, role: Role) -> Result<Role, Error> {
        self.message(role.0, false)
    }

    /// A message is a `pread64` of no bytes from descriptor -1 into this supervisor's address.
    /// No program makes that call by accident, and it fails if this supervisor does not see it.
    fn message(&self, bits: u32, keep: bool) -> Result<Role, Error> {
        let offset = (bits as usize) << 1 | usize::from(keep);
        loop {
            // SAFETY: a read of no bytes from no file touches no memory.
            match unsafe { syscall!(Sysno::pread64, usize::MAX, ptr::from_ref(self), 0, offset) } {
                Ok(role) => return Ok(Role(role as u32)),
                Err(Errno::EINTR) => {}
                Err(_) => return Err(Error::ForeignThread),
            }
        }
    }

    /// The arguments of [`Self::message`], if `call` is one.
    fn as_message(&self, call: &libc::seccomp_data) -> Option<(u32, bool)> {
        let [_, address, _, offset, ..] = call.args;
        (call.nr == Sysno::pread64.id() && address == ptr::from_ref(self).addr() as u64)
            .then_some(((offset >> 1) as u32, offset & 1 != 0))
    }

    fn serve(&self) {
        // Fresh zero pages, of which only those in use take memory.
        let mut roles = vec![0_u32; THREAD_IDS];
        self.ready.wait();
        let listener = loop {
            match self.listener.load(Acquire) {
                Self::PENDING => thread::yield_now(),
                Self::FAILED => return,
                // SAFETY: `install` made this descriptor, and `start` passed it only to us.
                fd => break Listener::new(unsafe { OwnedFd::from_raw_fd(fd) }),
            }
        };
        while let Some(call) = listener.receive() {
            let slot = &mut roles[call.pid as usize % THREAD_IDS];
            let mut role = Role(*slot);
            let verdict = self.decide(&call.data, &mut role);
            *slot = role.0;
            listener.answer(&call, verdict);
        }
    }

    fn decide(&self, call: &libc::seccomp_data, role: &mut Role) -> Verdict {
        if let Some((bits, keep)) = self.as_message(call) {
            let old = role.0;
            if keep {
                role.0 |= bits
            } else {
                role.restore(Role(bits))
            }
            return Verdict::Return(old);
        }
        if role.has(Role::MUTED) {
            return Verdict::Run;
        }
        let call = Syscall::new(call.nr as usize);
        let tally = if role.has(Role::CHOSEN) {
            &self.chosen
        } else {
            &self.others
        };
        tally.0[call.index()].fetch_add(1, Relaxed);
        role.judge(call)
    }
}
