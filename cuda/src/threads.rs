//! Starting threads, and locking and waiting for them.

use crate::error::Error;
use aql_doorbell::Pace;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a set-up step waits for a kernel, or for another thread.
pub(crate) const SET_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// Every update under these locks is whole, so a panic elsewhere spoils nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let thread = thread::Builder::new().name(name.into());
    thread
        .spawn(work)
        .map_err(|error| Error::Thread(error.kind()))
}

/// Waits for a set-up step's condition.
pub(crate) fn wait_until(timeout: Duration, done: impl FnMut() -> bool) -> Result<(), Error> {
    const PACE: Pace = Pace {
        poll_time: Duration::from_micros(200),
        nap_divisor: 8,
        shortest_nap: Duration::from_micros(20),
        longest_nap: Duration::from_millis(5),
    };
    let start = Instant::now();
    PACE.wait_until(
        done,
        || start.elapsed(),
        |waited, nap, _| {
            if waited >= timeout {
                return Err(Error::Busy(timeout));
            }
            nap.into_iter().for_each(thread::sleep);
            Ok(())
        },
    )
}
