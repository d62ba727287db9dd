//! Signals for raw packets.

use crate::error::{Error, Result};
use crate::runtime::{Agent, SignalPlace};
use aql_packets::DeviceAddress;
use std::fmt;

/// A signal for raw packets to complete or to wait on. Checked launches bring their own.
///
/// Wait for one with [`Queue::wait_for`](crate::Queue::wait_for), which also watches for faults.
///
/// ```
/// let signal = aql::Agent::best()?.signal(1)?;
/// signal.set(0)?;
/// assert_eq!(signal.value()?, 0);
/// # Ok::<(), aql::Error>(())
/// ```
pub struct Signal {
    agent: Agent,
    place: SignalPlace,
}

impl Agent {
    /// A signal holding `value`. One in 64 of these calls allocates a page.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] or [`Error::Setup`] if that page cannot be had.
    pub fn signal(&self, value: i64) -> Result<Signal> {
        let place = self.signal_pool().take(self.backend()?)?;
        let agent = self.clone();
        let signal = Signal { agent, place };
        signal.live()?.cancel_interrupt();
        signal.set(value)?;
        Ok(signal)
    }
}

impl Signal {
    /// What packets name the signal by.
    #[inline]
    pub fn address(&self) -> DeviceAddress {
        self.place.device
    }

    /// The value now.
    #[inline]
    pub fn value(&self) -> Result<i64> {
        Ok(self.live()?.value())
    }

    /// Sets the value. Makes a syscall only to wake a thread that sleeps on the signal.
    #[inline]
    pub fn set(&self, value: i64) -> Result<()> {
        let signal = self.live()?;
        signal.set(value);
        if value <= 0 && signal.interrupt_owed().is_some() {
            self.agent.backend()?.wake();
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn live(&self) -> Result<&aql_doorbell::Signal> {
        if self.agent.has_forked() {
            return Err(Error::Forked);
        }
        // SAFETY: our agent keeps the page, and this is the process that mapped it.
        Ok(unsafe { self.place.host.as_ref() })
    }

    pub(crate) fn agent(&self) -> &Agent {
        &self.agent
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if self.live().is_ok() {
            self.agent.signal_pool().give_back(self.place);
        }
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal")
            .field("address", &self.address())
            .field("value", &self.value())
            .finish()
    }
}
