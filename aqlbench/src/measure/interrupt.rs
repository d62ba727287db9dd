//! Ctrl-C asks the measuring loops to stop, so that queues are drained and destroyed in order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{self, SigHandler, Signal};
use nix::unistd::alarm;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// The exit code of an interrupted run: what a shell reports after Ctrl-C.
pub(crate) const EXIT_CODE: u8 = 130;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on a signal asks to stop. If work in flight outlasts the grace period, or a second
/// signal comes, the process ends at once, and the driver destroys its queues.
pub(crate) fn install() -> Result<()> {
    const GRACE_SECONDS: u32 = 2;
    let requested = LazyLock::force(&REQUESTED);
    let request = || {
        requested.store(true, Ordering::Relaxed);
        alarm::set(GRACE_SECONDS);
    };
    // SAFETY: ignoring a signal runs no code.
    let on_hangup = unsafe { signal::signal(Signal::SIGHUP, SigHandler::SigIgn) }?;
    // Under `nohup` it stays ignored.
    let hangup = (!matches!(on_hangup, SigHandler::SigIgn)).then_some(SIGHUP);
    // A write past the limit on a file's size is to fail like any other, and not end the process.
    // SAFETY: as above.
    unsafe { signal::signal(Signal::SIGXFSZ, SigHandler::SigIgn) }?;
    for signal in [SIGINT, SIGTERM, SIGALRM].into_iter().chain(hangup) {
        flag::register_conditional_shutdown(signal, EXIT_CODE.into(), Arc::clone(requested))
            // SAFETY: an atomic store and `alarm` are both async-signal-safe.
            .and_then(|_| unsafe { low_level::register(signal, request) })
            .context("cannot handle Ctrl-C")?;
    }
    Ok(())
}

pub(crate) fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Fails once the user has asked to stop. It only reads memory, so any loop can afford it.
pub(crate) fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}
