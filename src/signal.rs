//! Signals for raw packets.

use crate::backend::Memory;
use crate::{Agent, DeviceAddress, Error, MemoryKind, Result};
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

const PAGE: usize = 4096;

/// A signal for raw packets to complete or to wait on. Checked launches bring their own.
///
/// Wait for one with [`Queue::wait_for`](crate::Queue::wait_for), which also watches for faults.
pub struct Signal {
    agent: Agent,
    place: Place,
}

#[derive(Clone, Copy)]
struct Place {
    host: NonNull<aql_doorbell::Signal>,
    device: DeviceAddress,
}

// SAFETY: it stands for a shared reference to a `Sync` signal that lives as long as its pool.
unsafe impl Send for Place {}
// SAFETY: as for `Send`.
unsafe impl Sync for Place {}

/// An agent's signals. A device reads a signal's mailbox after the host has seen its value change,
/// so their pages are kept until the agent closes.
#[derive(Default)]
pub(crate) struct SignalPool(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    pages: Vec<Box<dyn Memory>>,
    free: Vec<Place>,
}

impl SignalPool {
    fn lock(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Agent {
    /// A signal holding `value`. One in 64 of these calls allocates a page.
    pub fn signal(&self, value: i64) -> Result<Signal> {
        let backend = self.backend()?;
        let mut pool = self.0.owned.signals.lock();
        let place = loop {
            if let Some(place) = pool.free.pop() {
                break place;
            }
            let page = backend.allocate(PAGE, MemoryKind::Host)?;
            let start = crate::memory::host_start(&*page)?;
            for offset in (0..PAGE).step_by(size_of::<aql_doorbell::Signal>()) {
                let signal = aql_doorbell::Signal::new(0, self.description().interrupt);
                // SAFETY: the page is new, aligned and large enough.
                let host = unsafe { start.add(offset).cast::<aql_doorbell::Signal>() };
                // SAFETY: as above.
                unsafe { host.write(signal) };
                let device = page.address().offset(offset as u64);
                pool.free.push(Place { host, device });
            }
            pool.pages.push(page);
        };
        drop(pool);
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
        if self.agent.0.process.has_forked() {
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
            self.agent.0.owned.signals.lock().free.push(self.place);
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
