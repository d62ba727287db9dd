//! The kernel's interface, seccomp_unotify(2).
//!
//! These calls bypass libc. A preloaded library may wrap `ioctl` or `poll` in a lock, and a
//! thread that is waiting for the supervisor may be holding it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use syscalls::{Errno, Sysno, syscall};

/// Sends every later system call of this thread and its descendants to a new listener, whose
/// descriptor the caller then owns. Nothing answers until someone serves that listener.
pub(crate) fn install() -> io::Result<RawFd> {
    let mut notify = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_USER_NOTIF,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut notify,
    };
    let set_filter = |flags| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads `program` and its one instruction, both of them live.
        unsafe {
            syscall!(
                Sysno::seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program
            )
        }
    };
    // SAFETY: no argument is a pointer.
    unsafe { syscall!(Sysno::prctl, libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }
        // This flag (Linux 5.19) keeps a signal from restarting a call that is already counted.
        .and_then(
            |_| match set_filter(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
                Err(Errno::EINVAL) => set_filter(0),
                other => other,
            },
        )
        .map(|fd| fd as RawFd)
        .map_err(|errno| io::Error::from_raw_os_error(errno.into_raw()))
}

/// What becomes of a system call that is waiting.
pub(crate) enum Verdict {
    Run,
    Refuse,
    Return(u32),
}

/// The supervisor's end of a filter.
pub(crate) struct Listener(OwnedFd);

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: usize = 1;
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // Switching threads on one core is several times quicker. Linux before 6.6 declines.
        // SAFETY: this request takes its flags by value.
        let _ = unsafe { syscall!(Sysno::ioctl, fd.as_raw_fd(), request, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Waits for the next system call. `None` means that no thread has the filter any more.
    pub(crate) fn receive(&self) -> Option<seccomp_notif> {
        let fd = self.0.as_raw_fd();
        loop {
            let mut poll = libc::pollfd {
                fd,
                events: libc::POLLIN,
                revents: 0,
            };
            // SAFETY: `poll` is one live `pollfd`; the timeout and the signal mask may be null.
            let received =
                unsafe { syscall!(Sysno::ppoll, &raw mut poll, 1, 0, 0, 0) }.and_then(|_| {
                    if poll.revents & (libc::POLLHUP | libc::POLLNVAL) != 0 {
                        return Err(Errno::EPIPE);
                    }
                    // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
                    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
                    // SAFETY: this request writes one `seccomp_notif`.
                    unsafe {
                        syscall!(
                            Sysno::ioctl,
                            fd,
                            libc::SECCOMP_IOCTL_NOTIF_RECV,
                            &raw mut call
                        )
                    }?;
                    Ok(call)
                });
            // A signal interrupted either us, or the caller, who will ask again.
            if !matches!(received, Err(Errno::EINTR | Errno::ENOENT)) {
                return received.ok();
            }
        }
    }

    pub(crate) fn answer(&self, call: &seccomp_notif, verdict: Verdict) {
        let mut reply = seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match verdict {
            Verdict::Run => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Verdict::Refuse => reply.error = -libc::EPERM,
            Verdict::Return(value) => reply.val = value.into(),
        }
        let (fd, request) = (self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND);
        // Any other failure means that the caller was killed, and needs no answer.
        // SAFETY: this request reads one `seccomp_notif_resp`.
        while unsafe { syscall!(Sysno::ioctl, fd, request, &raw const reply) } == Err(Errno::EINTR)
        {
        }
    }
}
