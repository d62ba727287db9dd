//! Waiting for a device: spinning, sleeping, and never outliving a fault.

use super::order::has_stopped_watching;
use super::track::Track;
use crate::backend::EventAge;
use crate::error::{Error, Result};
use aql_doorbell::{Pace, Signal};
use aql_queue::PacketIndex;
use std::hint;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A wait spins for many times the cost of a sleep and its interrupt, and then sleeps.
///
/// An interrupt normally ends the sleep. But it is asked for after the packet was published, and
/// firmware is not known to look that late. So the sleeps are short enough that a lost interrupt
/// costs only a share of the wait.
pub(super) const PACE: Pace = Pace {
    poll_time: Duration::from_micros(200),
    nap_divisor: 8,
    shortest_nap: Duration::from_millis(1),
    longest_nap: Duration::from_millis(100),
};

/// A thread that waits for room goes on at once only if this many slots have come free, and else
/// pauses for this many spins. If it took each slot as soon as that was free, it and the device
/// would take the same cache lines from each other all the time.
const ROOM_AHEAD: u64 = 32;
const ROOM_SPINS: u32 = 128;

/// How long a queue may make no progress before a wait that does not sleep asks the driver why.
const STALL_TIME: Duration = Duration::from_secs(1);

/// How a thread waits for a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Wait {
    /// Spin for 200 µs, then sleep in the kernel.
    #[default]
    Sleep,
    /// Only spin. Faults can be learnt of only by a syscall, so this makes one for each second in
    /// which the queue finishes nothing, and no other.
    Spin,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitPolicy {
    pub(crate) mode: Wait,
    pub(crate) timeout: Duration,
    /// Whether submitting to a full queue waits, or says [`Error::Full`].
    pub(crate) when_full: bool,
}

impl WaitPolicy {
    pub(crate) fn waiting_when_full(self) -> Self {
        let when_full = true;
        Self { when_full, ..self }
    }
}

/// Since when a queue has finished nothing.
pub(super) struct Stall {
    origin: Instant,
    retired: AtomicU64,
    since_ms: AtomicU64,
}

impl Stall {
    pub(super) fn new() -> Self {
        Self {
            origin: Instant::now(),
            retired: AtomicU64::new(u64::MAX),
            since_ms: AtomicU64::new(0),
        }
    }

    /// True once for each [`STALL_TIME`] in which `retired` stays the same.
    pub(super) fn is_due(&self, retired: PacketIndex) -> bool {
        let now = self.origin.elapsed().as_millis() as u64;
        let moved = self.retired.load(Ordering::Acquire) != retired.get();
        let waited = now.saturating_sub(self.since_ms.load(Ordering::Relaxed));
        let due = !moved && waited >= STALL_TIME.as_millis() as u64;
        if moved || due {
            self.since_ms.store(now, Ordering::Relaxed);
            self.retired.store(retired.get(), Ordering::Release);
        }
        due
    }
}

impl Track {
    /// Waits for the work at `index` alone.
    #[inline]
    pub(super) fn wait_for(&self, index: PacketIndex, policy: &WaitPolicy) -> Result<()> {
        let waited = self.wait_on_timeline(policy, || self.timeline.is_complete(index), || index);
        self.deliver_output();
        waited
    }

    /// Waits for the work at `index` and all before it.
    pub(crate) fn wait_through(&self, index: PacketIndex, policy: &WaitPolicy) -> Result<()> {
        // Work may finish out of order. Once `index` has, the oldest is the one to wake for.
        let blocker = || match self.timeline.is_complete(index) {
            true => self.timeline.retired(),
            false => index,
        };
        let waited = self.wait_on_timeline(policy, || self.has_passed(index), blocker);
        self.deliver_output();
        waited
    }

    /// Prints what kernels have buffered. Every wait of the user's ends with this.
    #[inline]
    pub(super) fn deliver_output(&self) {
        self.engine.deliver_output();
    }

    /// Waits until `signal`, which is this agent's, is 0 or less.
    #[inline]
    pub(crate) fn wait_for_signal(&self, signal: &Signal) -> Result<()> {
        let mut listened = false;
        let listen = || {
            listened = true;
            signal.request_interrupt(self.agent().description().interrupt);
        };
        let waited = self.wait_until(self.policy(), || signal.value() <= 0, listen);
        self.deliver_output();
        waited?;
        if listened {
            // The interrupt has woken every thread that slept on the signal.
            signal.cancel_interrupt();
        }
        Ok(())
    }

    /// Frees signals and arguments after `slots` did not fit before `bound`, which is the timeline's
    /// or none. If none come free, says that the queue is full; or, if `policy` says so, waits for
    /// them and until the ring `has_room`. `Ok` means: try again.
    #[cold]
    pub(super) fn make_room(
        &self,
        slots: usize,
        bound: PacketIndex,
        policy: &WaitPolicy,
        waiting_since: &mut Option<Instant>,
        mut has_room: impl FnMut() -> bool,
    ) -> Result<()> {
        let reclaim = || match bound {
            PacketIndex::MAX => bound,
            _ => self.timeline.reclaim(slots, has_stopped_watching),
        };
        let enough = if policy.when_full { ROOM_AHEAD } else { 1 };
        if reclaim().get() - bound.get() >= enough {
            return Ok(());
        }
        // A caller that tries again after every `Full` is waiting too, and must learn of a fault.
        self.check_health()?;
        if !policy.when_full {
            return Err(Error::Full);
        }
        // On a shared queue, other threads can take the room again and again.
        if waiting_since.get_or_insert_with(Instant::now).elapsed() > policy.timeout {
            return Err(Error::Timeout(policy.timeout));
        }
        let ready = || {
            (0..ROOM_SPINS).for_each(|_| hint::spin_loop());
            self.published().after(slots) <= reclaim() && has_room()
        };
        self.wait_on_timeline(policy, ready, || self.timeline.retired())
    }

    /// Waits until `ready`. `blocker` names the work whose completion is worth waking for.
    #[inline]
    fn wait_on_timeline(
        &self,
        policy: &WaitPolicy,
        ready: impl FnMut() -> bool,
        blocker: impl Fn() -> PacketIndex,
    ) -> Result<()> {
        let mut sleeper = None;
        self.wait_until(policy, ready, || {
            sleeper
                .get_or_insert_with(|| self.timeline.sleeper())
                .listen(blocker());
        })
    }

    /// Waits until `ready`, a fault or the timeout. `listen` asks for an interrupt.
    #[inline]
    pub(super) fn wait_until(
        &self,
        policy: &WaitPolicy,
        mut ready: impl FnMut() -> bool,
        mut listen: impl FnMut(),
    ) -> Result<()> {
        let poll_time = match policy.mode {
            Wait::Sleep => PACE.poll_time,
            Wait::Spin => Duration::MAX,
        };
        let (mut started, mut age) = (None, EventAge::FIRST);
        let waited = Pace { poll_time, ..PACE }.wait_until(
            &mut ready,
            || started.get_or_insert_with(Instant::now).elapsed(),
            |waited, nap, ready| {
                let left = self.time_left(policy.timeout, waited)?;
                nap.map_or(Ok(()), |nap| {
                    listen();
                    self.sleep_unless(ready, &mut age, nap.min(left))
                })
            },
        );
        // Work that finished before the fault has finished all the same.
        waited.or_else(|error| if ready() { Ok(()) } else { Err(error) })
    }

    /// How much longer a wait may go on, or why it may not.
    fn time_left(&self, timeout: Duration, waited: Duration) -> Result<Duration> {
        self.check_health()?;
        if waited < timeout {
            return Ok(timeout - waited);
        }
        self.query().and(Err(Error::Timeout(timeout)))
    }

    /// Sleeps until an interrupt, or for `nap`. If none came, that may be because of a fault.
    fn sleep_unless(
        &self,
        ready: &mut dyn FnMut() -> bool,
        age: &mut EventAge,
        nap: Duration,
    ) -> Result<()> {
        if ready() {
            return Ok(());
        }
        let age_before = *age;
        self.agent().backend()?.sleep(age, nap);
        if *age == age_before && !ready() {
            self.query()?;
        }
        Ok(())
    }
}
