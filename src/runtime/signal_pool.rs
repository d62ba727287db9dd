//! The memory of the signals that users make for raw packets.

use crate::backend::{Backend, Memory, host_start};
use crate::error::Result;
use crate::kinds::MemoryKind;
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

const PAGE: usize = 4096;

/// Where the host and the device see one signal.
#[derive(Clone, Copy)]
pub(crate) struct SignalPlace {
    pub(crate) host: NonNull<Signal>,
    pub(crate) device: DeviceAddress,
}

// SAFETY: it stands for a shared reference to a `Sync` signal that lives as long as its pool.
unsafe impl Send for SignalPlace {}
// SAFETY: as for `Send`.
unsafe impl Sync for SignalPlace {}

/// An agent's signals. A device reads a signal's mailbox after the host has seen its value change,
/// so their pages are kept until the agent closes.
#[derive(Default)]
pub(crate) struct SignalPool(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    pages: Vec<Box<dyn Memory>>,
    free: Vec<SignalPlace>,
}

impl SignalPool {
    /// A signal that nobody else has, holding any value.
    pub(crate) fn take(&self, backend: &dyn Backend) -> Result<SignalPlace> {
        let mut pool = self.lock();
        loop {
            if let Some(place) = pool.free.pop() {
                return Ok(place);
            }
            let page = backend.allocate(PAGE, MemoryKind::Host)?;
            let start = host_start(&*page)?;
            for offset in (0..PAGE).step_by(size_of::<Signal>()) {
                // SAFETY: the page is new, aligned and large enough.
                let host = unsafe { start.add(offset).cast::<Signal>() };
                // SAFETY: as above.
                unsafe { host.write(Signal::new(0, backend.description().interrupt)) };
                let device = page.address().offset(offset as u64);
                pool.free.push(SignalPlace { host, device });
            }
            pool.pages.push(page);
        }
    }

    pub(crate) fn give_back(&self, place: SignalPlace) {
        self.lock().free.push(place);
    }

    fn lock(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
