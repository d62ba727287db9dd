//! The driver's events: how a GPU wakes a thread, and how its faults arrive.

mod faults;
mod wakeup;

pub(crate) use faults::FaultEvents;
pub use wakeup::Age;
pub(crate) use wakeup::Wakeup;

use crate::memory::{AddressSpace, Allocation};
use crate::sys::*;
use crate::{ErrorKind, MemoryKind, Node, Result};
use aql_packets::DeviceAddress;
use nix::errno::Errno;
use std::time::Duration;

const SLOT: u64 = size_of::<u64>() as u64;

/// One mailbox for each signal event. A GPU writes to the mailbox before it interrupts, and that
/// is how the driver knows which event to set. Once registered it can never be freed.
#[derive(Debug)]
pub(crate) struct EventPage {
    memory: Allocation,
    registered: Registered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Registered {
    No,
    /// `kfd_ioctl_create_event` failed, either before or after it took the page.
    Perhaps,
    Yes,
}

impl EventPage {
    pub(crate) fn new(space: &'static AddressSpace) -> Result<Self> {
        let size = KFD_SIGNAL_EVENT_LIMIT as usize * SLOT as usize;
        Ok(Self {
            memory: Allocation::new(space, MemoryKind::Host, size)?,
            registered: Registered::No,
        })
    }

    pub(crate) fn map_to(&self, gpu: &Node) -> Result<()> {
        self.memory.map_to(gpu)
    }

    /// Creates an event. The first one hands the page to the driver.
    pub(crate) fn create(&mut self, driver: &'static Driver, kind: u32) -> Result<Event> {
        if self.registered == Registered::Yes {
            return Event::new(driver, kind, 0);
        }
        let event = match Event::new(driver, kind, self.memory.handle()) {
            Err(error) if error.is(Errno::EINVAL) && self.registered == Registered::Perhaps => {
                Event::new(driver, kind, 0)?
            }
            Err(error) if error.is(Errno::EINVAL) => return Err(error),
            Err(error) => {
                self.registered = Registered::Perhaps;
                return Err(error);
            }
            Ok(event) => event,
        };
        self.registered = Registered::Yes;
        Ok(event)
    }

    fn mailbox(&self, event: &Event) -> DeviceAddress {
        self.memory.address().offset(SLOT * u64::from(event.slot))
    }
}

#[derive(Debug)]
pub(crate) struct Event {
    driver: &'static Driver,
    id: u32,
    slot: u32,
}

impl Event {
    pub(crate) fn new(driver: &'static Driver, kind: u32, page_handle: u64) -> Result<Self> {
        let request = CreateEvent {
            event_page_offset: page_handle,
            event_type: kind,
            // A fault stays set, so that one thread's wait does not hide it from the others.
            auto_reset: (kind == KFD_IOC_EVENT_SIGNAL).into(),
            ..Default::default()
        };
        let created = driver
            .call(request)
            .map_err(|error| match error.os_error() {
                Some(Errno::ENOSPC) => error
                    .because(
                        ErrorKind::Exhausted,
                        "all of the process's 4,095 events are taken",
                    )
                    .try_this("look for another user of /dev/kfd in this process"),
                _ => error,
            })?;
        Ok(Self {
            driver,
            id: created.event_id,
            slot: created.event_slot_index,
        })
    }

    /// Keeps the event for as long as the process lives.
    fn into_id(self) -> u32 {
        std::mem::ManuallyDrop::new(self).id
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = self.driver.call(DestroyEvent {
            event_id: self.id,
            pad: 0,
        });
    }
}

fn entry(event_id: u32) -> EventData {
    EventData {
        event_id,
        ..Default::default()
    }
}

/// The member of an entry's union that its type of event uses.
fn payload<T: bytemuck::Pod>(entry: &mut EventData) -> &mut T {
    bytemuck::from_bytes_mut(&mut bytemuck::bytes_of_mut(&mut entry.payload)[..size_of::<T>()])
}

/// Sleeps until any of the events is set, and says whether one was.
fn wait_for_any(driver: &Driver, entries: &mut [EventData], timeout: Duration) -> Result<bool> {
    let mut request = WaitEvents {
        events_ptr: DeviceAddress::from_ptr(entries.as_mut_ptr()).get(),
        num_events: entries.len() as u32,
        timeout: timeout.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u32,
        ..Default::default()
    };
    // SAFETY: the driver reads and writes `entries`, and only during the call.
    unsafe { driver.call_raw(&mut request) }?;
    Ok(request.wait_result == KFD_IOC_WAIT_RESULT_COMPLETE)
}
