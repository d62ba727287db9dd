//! Waiting for a word of memory to change, when whoever changes it will not say so.

use crate::lock;
use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, mem};

/// How long a thread polls before it naps: longer than a sleeping host takes to answer.
const POLL: Duration = Duration::from_micros(100);
const POLLS_PER_CLOCK_READ: usize = 128;

/// A nap lasts this fraction of the wait so far, which bounds the share of time lost to it.
const NAP_DIVISOR: u32 = 4;
const SHORTEST_NAP: Duration = Duration::from_micros(10);
const LONGEST_NAP: Duration = Duration::from_millis(2);

type Condition<'c> = &'c (dyn Fn() -> bool + Sync);

/// The waiting threads of a processor.
///
/// Only the latest to arrive wakes on a timer. It looks on behalf of the others, so any number of
/// idle queues cost as much as one.
pub(crate) struct Idle {
    waiters: Mutex<Vec<(Thread, Condition<'static>)>>,
    /// With one core, polling only keeps out the thread that it waits for.
    polls: bool,
}

impl Idle {
    pub(crate) fn new(cores: usize) -> Self {
        Self {
            waiters: Mutex::default(),
            polls: cores > 1,
        }
    }

    /// Returns once `ready`, which must not panic, has been true. Unparking the thread makes it
    /// look at once.
    #[inline]
    pub(crate) fn wait_until(&self, ready: impl Fn() -> bool + Sync) {
        let mut began = None;
        loop {
            for _ in 0..POLLS_PER_CLOCK_READ {
                if ready() {
                    return;
                }
                hint::spin_loop();
            }
            if !self.polls || began.get_or_insert_with(Instant::now).elapsed() > POLL {
                return self.nap_until(&ready);
            }
        }
    }

    #[cold]
    fn nap_until(&self, ready: Condition<'_>) {
        let (me, began) = (thread::current(), Instant::now());
        // SAFETY: only the lifetime changes. Other threads call it under the lock, and this
        // function, which does not unwind, takes it out of the list before returning.
        let listed = unsafe { mem::transmute::<Condition<'_>, Condition<'static>>(ready) };
        lock(&self.waiters).push((me.clone(), listed));
        while !ready() {
            if self.look_for_others(&me) {
                let nap = began.elapsed() / NAP_DIVISOR;
                thread::park_timeout(nap.clamp(SHORTEST_NAP, LONGEST_NAP));
            } else {
                thread::park();
            }
        }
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
