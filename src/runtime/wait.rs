//! Waiting for a device: spinning, sleeping, and never outliving a fault.

use super::{Track, lanes};
use crate::backend::EventAge;
use crate::error::{Error, Result};
use aql_queue::PacketIndex;
use std::hint;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Polls between two looks at the clock and at the fault words.
const SPINS: u32 = 512;

/// How many slots a wait for room hopes to find free, and its pause between two looks.
const ROOM_AHEAD: u64 = 32;
const ROOM_SPINS: u32 = 128;

/// How long a wait spins before it sleeps: about the cost of a sleep and its interrupt, many times.
const SPIN_TIME: Duration = Duration::from_micros(200);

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
    pub(crate) when_full: bool,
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
    fn is_due(&self, retired: PacketIndex) -> bool {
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

/// How long to sleep at once, having waited for `waited`.
///
/// An interrupt normally ends the sleep. But it is asked for after the packet was published, and
/// firmware is not known to look that late, so a lost one must cost only a share of the wait.
pub(super) fn sleep_slice(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100))
}

impl Track {
    /// Looks for a fault while work is unfinished: in memory, and by syscall if the queue stalls.
    pub(crate) fn check_health(&self) -> Result<()> {
        self.check()?;
        if self.stall.is_due(self.timeline.retire(PacketIndex::MAX)) {
            self.query()?;
        }
        Ok(())
    }

    /// Waits for the work at `index` alone.
    #[inline]
    pub(super) fn wait_for(&self, index: PacketIndex, policy: WaitPolicy) -> Result<()> {
        self.wait_on_timeline(policy, || self.timeline.is_complete(index), || index)
    }

    /// Waits for the work at `index` and all before it.
    pub(crate) fn wait_through(&self, index: PacketIndex) -> Result<()> {
        let blocker = || {
            let last_is_done = self.timeline.is_complete(index);
            if last_is_done {
                self.timeline.retired()
            } else {
                index
            }
        };
        self.wait_on_timeline(self.policy, || self.has_passed(index), blocker)
    }

    /// Frees signals and arguments after `packets` did not fit before `bound`, which is the
    /// timeline's or none. If none come free, says that the queue is full; or, given `waiting_since`,
    /// waits for them and until the ring `has_room`. `Ok` means: try again.
    #[cold]
    pub(crate) fn make_room(
        &self,
        packets: usize,
        bound: PacketIndex,
        waiting_since: Option<&mut Option<Instant>>,
        mut has_room: impl FnMut() -> bool,
    ) -> Result<()> {
        let reclaim = || match bound {
            PacketIndex::MAX => bound,
            _ => self.timeline.reclaim(packets, lanes::has_passed),
        };
        // One who waits anyway lets the device get ahead. Taking each slot as it comes free would
        // have the two fight over every cache line.
        let enough = if waiting_since.is_some() {
            ROOM_AHEAD
        } else {
            1
        };
        if reclaim().get() - bound.get() >= enough {
            return Ok(());
        }
        let wanted = || self.timeline.published().after(packets);
        // Trying again whenever the queue is full is a wait too, and must not outlive a fault.
        self.check_health()?;
        let Some(started) = waiting_since else {
            return Err(Error::Full);
        };
        let timeout = self.policy.timeout;
        if started.get_or_insert_with(Instant::now).elapsed() > timeout {
            return Err(Error::Timeout(timeout));
        }
        let ready = || {
            (0..ROOM_SPINS).for_each(|_| hint::spin_loop());
            wanted() <= reclaim() && has_room()
        };
        self.wait_on_timeline(self.policy, ready, || self.timeline.retired())
    }

    /// Waits until `ready`. `blocker` names the work whose completion is worth waking for.
    #[inline]
    fn wait_on_timeline(
        &self,
        policy: WaitPolicy,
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
    pub(crate) fn wait_until(
        &self,
        policy: WaitPolicy,
        mut ready: impl FnMut() -> bool,
        mut listen: impl FnMut(),
    ) -> Result<()> {
        if spin(&mut ready) {
            return Ok(());
        }
        // Work that finished before the fault has finished all the same.
        let waited = self.wait_long(policy, &mut ready, &mut listen);
        waited.or_else(|error| if ready() { Ok(()) } else { Err(error) })
    }

    fn wait_long(
        &self,
        policy: WaitPolicy,
        mut ready: &mut dyn FnMut() -> bool,
        listen: &mut dyn FnMut(),
    ) -> Result<()> {
        let (started, mut age) = (Instant::now(), EventAge::FIRST);
        loop {
            self.check_health()?;
            let waited = started.elapsed();
            let Some(left) = policy.timeout.checked_sub(waited) else {
                self.query()?;
                return Err(Error::Timeout(policy.timeout));
            };
            if policy.mode == Wait::Spin || waited < SPIN_TIME {
                if spin(&mut ready) {
                    return Ok(());
                }
                continue;
            }
            listen();
            if ready() {
                return Ok(());
            }
            let age_before = age;
            self.agent()
                .backend()?
                .sleep(&mut age, sleep_slice(waited).min(left));
            if ready() {
                return Ok(());
            }
            if age == age_before {
                self.query()?;
            }
        }
    }
}

#[inline]
fn spin(ready: &mut impl FnMut() -> bool) -> bool {
    (0..SPINS).any(|_| {
        ready() || {
            hint::spin_loop();
            false
        }
    })
}
