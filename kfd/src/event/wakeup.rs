//! One signal event on which any number of threads sleep without losing a wake-up.
//!
//! The danger is an interrupt that comes after a thread has checked its condition, but before it
//! sleeps, and that another sleeper consumes. From interface 1.14 the driver counts interrupts, and
//! does not let a thread sleep whose count is behind. On older kernels the count is kept here.

use super::{Event, EventPage, FaultEvents, entry, payload};
use crate::memory::AddressSpace;
use crate::sys::*;
use crate::{Result, lock};
use aql_doorbell::Interrupt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// A count of a GPU's wake-ups: take it, check the condition, then sleep with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Age(u64);

impl Age {
    /// The count, which starts at 1 and only grows.
    pub fn get(self) -> u64 {
        self.0
    }
}

#[derive(Debug)]
pub(crate) struct Wakeup {
    driver: &'static Driver,
    /// `None` if the event is another runtime's.
    _event: Option<Event>,
    pub(crate) interrupt: Interrupt,
    /// The latest age that any thread has seen. The driver starts at 1.
    age: AtomicU64,
    relay: Option<Relay>,
}

impl Wakeup {
    pub(crate) fn new(driver: &'static Driver, page: &mut EventPage, ages: bool) -> Result<Self> {
        let event = page.create(driver, KFD_IOC_EVENT_SIGNAL)?;
        let interrupt = Interrupt {
            mailbox: page.mailbox(&event),
            event_id: event.id,
        };
        Ok(Self {
            _event: Some(event),
            ..Self::on(driver, interrupt, ages)
        })
    }

    /// Uses an event that lasts for good, and that nobody else sleeps on.
    pub(crate) fn on(driver: &'static Driver, interrupt: Interrupt, ages: bool) -> Self {
        Self {
            driver,
            _event: None,
            interrupt,
            age: AtomicU64::new(1),
            relay: (!ages).then(Relay::default),
        }
    }

    pub(crate) fn age(&self) -> Age {
        Age(self.age.load(Ordering::Acquire))
    }

    pub(crate) fn set(&self) -> Result<()> {
        let request = SetEvent {
            event_id: self.interrupt.event_id,
            pad: 0,
        };
        self.driver.call(request).map(drop)
    }

    pub(crate) fn sleep(
        &self,
        faults: &FaultEvents,
        space: &AddressSpace,
        Age(seen): Age,
        timeout: Duration,
    ) -> Result<()> {
        let mut signal = entry(self.interrupt.event_id);
        if let Some(relay) = &self.relay {
            let in_kernel = || faults.wait(space, Some(&mut signal), timeout);
            return relay.sleep(&self.age, seen, timeout, in_kernel);
        }
        payload::<SignalEventData>(&mut signal).last_event_age = seen;
        faults.wait(space, Some(&mut signal), timeout)?;
        let age = payload::<SignalEventData>(&mut signal).last_event_age;
        self.age.fetch_max(age, Ordering::AcqRel);
        Ok(())
    }
}

/// Lets one thread at a time sleep in the kernel, which then loses nothing: an event that is set
/// while nobody sleeps stays set. That thread wakes the others, however its own sleep ends.
#[derive(Debug, Default)]
struct Relay {
    occupied: Mutex<bool>,
    returned: Condvar,
}

impl Relay {
    fn sleep(
        &self,
        age: &AtomicU64,
        seen: u64,
        timeout: Duration,
        in_kernel: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut occupied = lock(&self.occupied);
        let unchanged = || age.load(Ordering::Acquire) == seen;
        if *occupied || !unchanged() {
            let woken = self
                .returned
                .wait_timeout_while(occupied, timeout, |_| unchanged());
            drop(woken.unwrap_or_else(PoisonError::into_inner));
            return Ok(());
        }
        *occupied = true;
        drop(occupied);

        let result = in_kernel();

        let mut occupied = lock(&self.occupied);
        *occupied = false;
        age.fetch_add(1, Ordering::AcqRel);
        self.returned.notify_all();
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;
    use std::thread;

    /// A lost wake-up hangs this test: no sleep has a timeout that could end it.
    #[test]
    fn one_interrupt_wakes_every_sleeper_without_ages() {
        const THREADS: u64 = 4;
        let (relay, age, value) = (Relay::default(), AtomicU64::new(1), AtomicU64::new(0));
        // Like the event, the channel holds one wake-up, for one sleeper.
        let (interrupt, event) = mpsc::sync_channel(1);
        let (event, (report, reports)) = (Mutex::new(event), mpsc::channel());
        let in_kernel = || {
            let event = event.try_lock().expect("two sleepers in the kernel");
            event.recv().unwrap();
            Ok(())
        };
        thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    for round in 1..=300 {
                        loop {
                            let seen = age.load(Ordering::Acquire);
                            if value.load(Ordering::Acquire) >= round {
                                break;
                            }
                            relay.sleep(&age, seen, Duration::MAX, in_kernel).unwrap();
                        }
                        report.send(round).unwrap();
                    }
                });
            }
            for round in 1..=300 {
                value.store(round, Ordering::Release);
                let _ = interrupt.try_send(());
                for _ in 0..THREADS {
                    assert_eq!(reports.recv().unwrap(), round);
                }
            }
        });
    }
}
