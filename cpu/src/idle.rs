//! Waiting for a word of memory to change, when whoever changes it will not say so.

use crate::lock;
use aql_doorbell::Pace;
use std::convert::Infallible;
use std::mem;
use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const PACE: Pace = Pace {
    // Longer than a sleeping host takes to answer.
    poll_time: Duration::from_micros(100),
    nap_divisor: 4,
    shortest_nap: Duration::from_micros(10),
    longest_nap: Duration::from_millis(2),
};

type Condition<'c> = &'c (dyn Fn() -> bool + Sync);

/// The waiting threads of a processor.
///
/// Only the latest to arrive wakes on a timer. It looks on behalf of the others, so any number of
/// idle queues cost as much as one.
pub(crate) struct Idle {
    waiters: Mutex<Vec<(Thread, Condition<'static>)>>,
    pace: Pace,
}

impl Idle {
    pub(crate) fn new(cores: usize) -> Self {
        // With one core, polling only keeps out the thread that it waits for.
        let poll_time = if cores > 1 {
            PACE.poll_time
        } else {
            Duration::ZERO
        };
        Self {
            waiters: Mutex::default(),
            pace: Pace { poll_time, ..PACE },
        }
    }

    /// Returns once `ready`, which must not panic, has been true. Unparking the thread makes it
    /// look at once.
    #[inline]
    pub(crate) fn wait_until(&self, ready: impl Fn() -> bool + Sync) {
        let (mut began, mut me) = (None, None);
        let waited = || began.get_or_insert_with(Instant::now).elapsed();
        let Ok(()) = self
            .pace
            .wait_until::<Infallible>(&ready, waited, |_, nap, _| {
                if let Some(nap) = nap {
                    // SAFETY: nothing here unwinds, and the thread leaves the list below.
                    let me = me.get_or_insert_with(|| unsafe { self.join(&ready) });
                    if self.look_for_others(me) {
                        thread::park_timeout(nap);
                    } else {
                        thread::park();
                    }
                }
                Ok(())
            });
        if let Some(me) = me {
            self.leave(&me);
        }
    }

    /// Adds the calling thread to the waiters.
    ///
    /// # Safety
    ///
    /// It must [`leave`](Self::leave) while `ready` still lives.
    #[cold]
    unsafe fn join(&self, ready: Condition<'_>) -> Thread {
        // SAFETY: only the lifetime changes. Other threads call it only while it is in the list.
        let listed = unsafe { mem::transmute::<Condition<'_>, Condition<'static>>(ready) };
        lock(&self.waiters).push((thread::current(), listed));
        thread::current()
    }

    #[cold]
    fn leave(&self, me: &Thread) {
        let mut waiters = lock(&self.waiters);
        waiters.retain(|(thread, _)| thread.id() != me.id());
        if let Some((successor, _)) = waiters.last() {
            successor.unpark();
        }
    }

    /// If `me` is the latest waiter, wakes those that are ready and returns true.
    fn look_for_others(&self, me: &Thread) -> bool {
        match lock(&self.waiters).split_last() {
            Some(((latest, _), others)) if latest.id() == me.id() => {
                let ready = others.iter().filter(|(_, ready)| ready());
                ready.for_each(|(thread, _)| thread.unpark());
                true
            }
            _ => false,
        }
    }
}
