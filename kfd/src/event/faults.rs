//! The two events through which page faults and resets arrive.
//!
//! The driver sets them for a fault on any of the machine's GPUs. A set event would keep the
//! threads of a healthy GPU from sleeping, and resetting it could lose a fault of their own, so
//! they replace it instead.

use super::{Event, entry, payload, wait_for_any};
use crate::memory::AddressSpace;
use crate::sys::*;
use crate::{Error, Fault, Result, lock};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

const KINDS: [u32; 2] = [KFD_IOC_EVENT_MEMORY, KFD_IOC_EVENT_HW_EXCEPTION];

#[derive(Debug)]
pub(crate) struct FaultEvents {
    driver: &'static Driver,
    ids: [AtomicU32; 2],
    watched: Mutex<Vec<&'static AddressSpace>>,
}

impl FaultEvents {
    pub(crate) fn new(
        driver: &'static Driver,
        mut create: impl FnMut(u32) -> Result<Event>,
    ) -> Result<Self> {
        let events = [create(KINDS[0])?, create(KINDS[1])?];
        Ok(Self {
            driver,
            ids: events.map(|event| event.into_id().into()),
            watched: Mutex::default(),
        })
    }

    /// From now on, a fault on the GPU is recorded in `space`.
    pub(crate) fn watch(&self, space: &'static AddressSpace) -> Result<()> {
        if !lock(&self.watched).is_empty() {
            // A reset from before the GPU was ours must not be held against it.
            self.wait(space, None, Duration::ZERO)?;
        }
        let mut watched = lock(&self.watched);
        if !watched.iter().any(|known| known.node == space.node) {
            watched.push(space);
        }
        Ok(())
    }

    /// Sleeps until `signal` is set or the GPU of `space` is dead, which is an error.
    pub(super) fn wait(
        &self,
        space: &AddressSpace,
        signal: Option<&mut EventData>,
        timeout: Duration,
    ) -> Result<()> {
        let dead = || (space.fault()).map_or(Ok(()), |fault| Err(Error::fault("wait", fault)));
        // A fault is recorded before its event is replaced, so one of these two steps sees it.
        let [memory, hardware] = self.ids.each_ref().map(|id| id.load(Ordering::Acquire));
        dead()?;

        // The signal goes first: `copy_signaled_event_data` may repeat an entry's copy.
        let first = signal.as_deref().copied().unwrap_or_default();
        let mut entries = [first, entry(memory), entry(hardware)];
        let unused = usize::from(signal.is_none());
        if !wait_for_any(self.driver, &mut entries[unused..], timeout)? {
            return Ok(());
        }
        if let Some(signal) = signal {
            *signal = entries[0];
        }

        let mut set = [0, 1].map(|which| self.record(which, &mut entries[1 + which]));
        if set == [false; 2] && entries[0].payload == first.payload {
            // No entry says why the wait ended, which is how Linux 6.1 reports a reset.
            set[1] = self.collect(1, hardware)?;
        }
        dead()?;
        for which in (0..2).filter(|&which| set[which]) {
            self.replace(which, entries[1 + which].event_id)?;
        }
        dead()
    }

    pub(crate) fn poll(&self, space: &AddressSpace) -> Result<()> {
        self.wait(space, None, Duration::ZERO)
    }

    /// Records the fault in `entry` against its GPU, and says whether there was one.
    fn record(&self, which: usize, entry: &mut EventData) -> bool {
        let (gpu_id, fault) = if KINDS[which] == KFD_IOC_EVENT_MEMORY {
            let exception: &MemoryException = payload(entry);
            (exception.gpu_id, Fault::from_memory(exception))
        } else {
            let exception: &HardwareException = payload(entry);
            (exception.gpu_id, Fault::from_hardware(exception))
        };
        if gpu_id == 0 {
            return false;
        }
        let watched = lock(&self.watched);
        if let Some(space) = watched.iter().find(|space| space.node.gpu_id() == gpu_id) {
            space.kill(fault);
        }
        true
    }

    /// Asks about one event alone, records its fault, and says whether it was set.
    ///
    /// In Linux 6.1 `copy_signaled_event_data` leaves out which GPU was reset, so then all count as
    /// reset.
    fn collect(&self, which: usize, id: u32) -> Result<bool> {
        let mut alone = [entry(id)];
        let set = wait_for_any(self.driver, &mut alone, Duration::ZERO)?;
        if set && !self.record(which, &mut alone[0]) && KINDS[which] == KFD_IOC_EVENT_HW_EXCEPTION {
            for space in lock(&self.watched).iter() {
                space.kill(Fault::Reset);
            }
        }
        Ok(set)
    }

    /// The old event is never destroyed, since other threads may be about to wait on it.
    fn replace(&self, which: usize, old: u32) -> Result<()> {
        let new = Event::new(self.driver, KINDS[which], 0)?;
        // A fault from before the new event existed shows only in the old one.
        self.collect(which, old)?;
        let id = &self.ids[which];
        if (id.compare_exchange(old, new.id, Ordering::Release, Ordering::Relaxed)).is_ok() {
            new.into_id();
        }
        Ok(())
    }
}
