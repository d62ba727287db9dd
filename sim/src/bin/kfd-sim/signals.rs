//! Passing signals on to the command. The launcher outlives it, to report and to clean up.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use nix::sys::prctl;
use nix::sys::signal::Signal::{
    self, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const PASSED_ON: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Runs `command` to its end. The process must have no other thread.
pub(crate) fn run_passing_on(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: this installs no handler. If our parent ignored the signal, none would ever come.
    unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
    let awaited: SigSet = PASSED_ON.into_iter().chain([SIGCHLD]).collect();
    let usual_mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, so the kernel is asked to send it when we die.
            prctl::set_pdeathsig(SIGKILL)?;
            Ok(usual_mask.thread_set_mask()?)
        })
    };
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let Some(received) = signals.read_signal()? else {
            continue;
        };
        match Signal::try_from(received.ssi_signo as i32)? {
            SIGCHLD => {}
            // The terminal has sent these to the command too.
            SIGINT | SIGQUIT if received.ssi_code == libc::SI_KERNEL => {}
            other => kill(Pid::from_raw(child.id() as i32), other)?,
        }
    }
}
