//! Surviving a `fork`.
//!
//! A child inherits neither the device mappings nor the threads behind an agent, so it must not
//! touch or tear down anything made before the fork.

use super::lanes;
use crate::backend::Epoch;
use crate::error::{Cause, Error, Result};
use std::sync::Once;

/// This process. In any child that it forks from now on, the result says that it is inherited, and
/// the queues that exist by then are out of reach.
pub(super) fn watch() -> Result<Epoch> {
    static HANDLER: Once = Once::new();
    extern "C" fn in_child() {
        lanes::disown_all();
    }
    HANDLER.call_once(|| {
        // SAFETY: the handler only writes atomics, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    Epoch::watch().map_err(|error| Error::Setup(Cause::new(error)))
}
