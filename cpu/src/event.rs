//! The processor's interrupt.

use crate::lock;
use aql_doorbell::Interrupt;
use aql_packets::DeviceAddress;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// What host threads sleep on. All queues of a processor share one.
///
/// It is set when a signal that [asked for it](aql_doorbell::Signal::request_interrupt) completes
/// and when a queue faults. Its age counts those times, so a thread that reads the age, checks its
/// signal and then sleeps cannot miss one.
#[derive(Debug, Default)]
pub struct Event {
    age: Mutex<u64>,
    aged: Condvar,
}

impl Event {
    /// What a signal must ask for to set this event.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            mailbox: DeviceAddress::from_ptr(self),
            event_id: 0,
        }
    }

    /// How many times the event has been set.
    pub fn age(&self) -> u64 {
        *lock(&self.age)
    }

    /// Sleeps until the event's age is no longer `age`, or for `timeout`, and returns its age.
    pub fn sleep(&self, age: u64, timeout: Duration) -> u64 {
        let woken = self
            .aged
            .wait_timeout_while(lock(&self.age), timeout, |now| *now == age);
        *woken.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Wakes every sleeper.
    #[cold]
    pub fn set(&self) {
        *lock(&self.age) += 1;
        self.aged.notify_all();
    }
}
