//! WAIT_EVENTS, after `kfd_wait_on_events`.

use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::events::{Events, MEMORY, SIGNAL};
use super::{abi, old_driver};
use crate::host::{self, Span};
use crate::log::{Errno, Result};
use crate::process;

// `KFD_IOC_WAIT_RESULT_*`
const COMPLETE: u32 = 0;
const TIMEOUT: u32 = 1;
const FAIL: u32 = 2;
const ENTRY: u64 = size_of::<abi::EventData>() as u64;
/// The longest sleep between looks for a fault that nobody will collect.
const PATIENCE: Duration = Duration::from_secs(2);

/// One event of one wait.
pub(super) struct Waiter {
    thread: ThreadId,
    pub(super) id: u32,
    /// On the event's wait queue: it had not fired when the wait began.
    pub(super) queued: bool,
    pub(super) activated: bool,
    /// Its event was destroyed.
    pub(super) orphaned: bool,
    has_age: bool,
}

pub(super) fn wait_events(args: &mut abi::WaitEvents) -> Result {
    args.result = FAIL;
    let entries = host::user(args.pointer, u64::from(args.count) * ENTRY)?;
    let deadline = Instant::now() + Duration::from_millis(args.timeout.into());
    let me = thread::current().id();
    let mut process = process::lock();
    let mut result = process
        .events
        .enrol(me, entries, args.timeout != 0)
        .map(|()| TIMEOUT);
    if args.timeout != 0 && process.mood.choose(8) == 1 {
        process.events.wake_spuriously(me);
    }
    while result == Ok(TIMEOUT) {
        result = process.events.test(me, args.all != 0);
        let left = deadline.saturating_duration_since(Instant::now());
        if result != Ok(TIMEOUT) || left.is_zero() {
            break;
        }
        let unseen = process.events.unseen_fault;
        let (woken, sleep) = process::shared()
            .woken
            .wait_timeout(process, left.min(PATIENCE))
            .expect("the simulator panicked");
        process = woken;
        if unseen.is_some() && sleep.timed_out() && left > PATIENCE {
            process.events.check_faults_were_seen();
        }
    }
    if result == Ok(COMPLETE) {
        process.events.hand_back(me, entries);
    }
    process.events.waiters.retain(|waiter| waiter.thread != me);
    result.map(|result| args.result = result)
}

impl Events {
    fn waiters_of(&self, thread: ThreadId) -> impl Iterator<Item = &Waiter> {
        self.waiters
            .iter()
            .filter(move |waiter| waiter.thread == thread)
    }

    /// `init_event_waiter`, for each entry.
    fn enrol(&mut self, thread: ThreadId, entries: Span, sleeps: bool) -> Result {
        for place in (0..entries.len()).step_by(ENTRY as usize) {
            let abi::EventData {
                id,
                payload: [last_age, ..],
                ..
            } = entries.read(place);
            let Some(event) = self.table.get_mut(&id) else {
                return Err(refusal!(EINVAL, Events, "no event has id {id}"));
            };
            let ages = event.kind == SIGNAL && !old_driver();
            let has_age = ages && last_age != 0;
            let activated = event.signaled || has_age && event.age != last_age;
            event.signaled &= !event.auto_reset;
            if ages && sleeps && !has_age && event.auto_reset {
                let alone = !self
                    .waiters
                    .iter()
                    .any(|other| other.id == id && other.thread != thread);
                expect!(
                    alone,
                    Events,
                    "a second sleeper on event {id} has age 0, so it can miss a wake-up"
                );
            }
            self.waiters.push(Waiter {
                thread,
                id,
                queued: !activated,
                activated,
                orphaned: false,
                has_age,
            });
        }
        Ok(())
    }

    /// Plays a late interrupt from earlier work, on an event that has had one before.
    fn wake_spuriously(&mut self, thread: ThreadId) {
        let used = |id: &u32| {
            self.table
                .get(id)
                .is_some_and(|event| event.kind == SIGNAL && event.auto_reset && event.age > 1)
        };
        let found = self
            .waiters_of(thread)
            .filter(|waiter| waiter.queued)
            .map(|waiter| waiter.id)
            .find(used);
        if let Some(id) = found {
            self.set(id);
        }
    }

    /// `test_event_condition`.
    fn test(&self, thread: ThreadId, all: bool) -> Result<u32> {
        if self.waiters_of(thread).any(|waiter| waiter.orphaned) {
            return Err(Errno(libc::EIO));
        }
        let some = self.waiters_of(thread).any(|waiter| waiter.activated);
        let every = self.waiters_of(thread).all(|waiter| waiter.activated);
        Ok(if every || some && !all {
            COMPLETE
        } else {
            TIMEOUT
        })
    }

    /// `copy_signaled_event_data`.
    fn hand_back(&mut self, thread: ThreadId, entries: Span) {
        let ours = self.waiters.iter().filter(|waiter| waiter.thread == thread);
        for (waiter, place) in ours.zip((0..).step_by(ENTRY as usize)) {
            match self.table.get(&waiter.id).filter(|_| waiter.activated) {
                Some(event) if event.kind == MEMORY => {
                    entries.write(place, event.payload);
                    self.unseen_fault = None;
                }
                Some(event) if waiter.has_age => entries.write(place, event.age),
                // Linux 6.1 wakes a wait for a reset, but does not say so in its entry.
                Some(event) if event.kind != SIGNAL && !old_driver() => {
                    entries.write(place, [event.payload[0], event.payload[1]]);
                }
                _ => {}
            }
        }
    }
}
