//! Keeping the host and the device out of each other's way.
//!
//! The host waits for the uses that are on record. Borrowing rules out a launch or a copy that is
//! recorded later, but a batch borrows nothing. So a host access and a batch's submission each count
//! themselves in the resource, fence, and then look at the other's count. At least one of them sees
//! the other. A batch that does gives up; a host access that does waits until the batch is on record.

use super::lanes;
use super::resource::{Handle, Touches};
use super::wait::{PACE, WaitPolicy};
use crate::error::{Error, Result};
use crate::sync::{AtomicUsize, Ordering, fence, sleep, spin_loop};
use aql_queue::Access;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

/// How many accesses of each kind are under way.
#[derive(Default)]
pub(super) struct Accesses([AtomicUsize; 2]);

impl Accesses {
    fn begin(&self, access: Access) {
        self.0[access as usize].fetch_add(1, Ordering::Relaxed);
    }

    fn end(&self, access: Access) {
        self.0[access as usize].fetch_sub(1, Ordering::Release);
    }

    /// Whether one of them conflicts with `access`. If not, what the ended ones did is visible.
    pub(super) fn conflict_with(&self, access: Access) -> bool {
        let any = |access| self.0[access as usize].load(Ordering::Acquire) != 0;
        any(Access::Write) || access == Access::Write && any(Access::Read)
    }

    pub(super) fn clear(&self) {
        (self.0.iter()).for_each(|count| count.store(0, Ordering::Relaxed));
    }
}

/// What a host access does about conflicting work that is unfinished.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WhenBusy {
    /// Waits for each queue, up to that queue's timeout.
    Wait,
    /// Waits up to this long in all.
    WaitFor(Duration),
    /// Says [`Error::Busy`].
    Refuse,
}

/// A host access under way. While it lasts, no work that conflicts with it runs.
#[derive(Debug)]
pub(crate) struct HostAccess<'r> {
    handle: &'r Handle,
    access: Access,
}

// It only counts itself in atomics, which no panic leaves half changed. Views inherit these.
impl UnwindSafe for HostAccess<'_> {}
impl RefUnwindSafe for HostAccess<'_> {}

impl Handle {
    /// Takes the memory for the host, once conflicting work has finished. The caller's borrow of
    /// the buffer must keep out new launches and copies that conflict.
    pub(crate) fn host_access(
        &self,
        access: Access,
        when_busy: WhenBusy,
    ) -> Result<HostAccess<'_>> {
        self.agent().backend()?;
        self.host.begin(access);
        let begun = HostAccess {
            handle: self,
            access,
        };
        fence(Ordering::SeqCst);
        let mut started = None;
        let mut waited = || started.get_or_insert_with(Instant::now).elapsed();
        self.wait_for_batches(access, when_busy, &mut waited)?;
        for (lane, stamp) in self.history.uses.conflicts(access) {
            lanes::with_track(lane, stamp, |track, index| match when_busy {
                WhenBusy::Wait => track.wait_through(index, track.policy()),
                WhenBusy::WaitFor(limit) => {
                    let policy = WaitPolicy {
                        timeout: limit.saturating_sub(waited()),
                        ..*track.policy()
                    };
                    match track.wait_through(index, &policy) {
                        Err(Error::Timeout(_)) => Err(Error::Timeout(limit)),
                        other => other,
                    }
                }
                WhenBusy::Refuse if track.has_passed(index) => Ok(()),
                WhenBusy::Refuse => track.check_health().and(Err(Error::Busy)),
            })?;
        }
        Ok(begun)
    }

    /// Waits until other threads have finished submitting batches that conflict with `access`. That
    /// needs no timeout of its own: their calls have one, and new batches now give up.
    fn wait_for_batches(
        &self,
        access: Access,
        when_busy: WhenBusy,
        waited: impl FnMut() -> Duration,
    ) -> Result<()> {
        let ready = || !self.batches.conflict_with(access);
        PACE.wait_until(ready, waited, |waited, nap, _| {
            let left = match when_busy {
                WhenBusy::Wait => Duration::MAX,
                WhenBusy::WaitFor(limit) if waited < limit => limit - waited,
                WhenBusy::WaitFor(limit) => return Err(Error::Timeout(limit)),
                WhenBusy::Refuse => return Err(Error::Busy),
            };
            nap.map_or_else(spin_loop, |nap| sleep(nap.min(left)));
            Ok(())
        })
    }
}

impl HostAccess<'_> {
    /// Fails if work that was to write the memory never finished.
    pub(crate) fn check_contents(&self) -> Result<()> {
        let lost = self.handle.history.lost_write();
        lost.map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    /// For a module's code: a number that grows whenever one of its launches never finishes.
    pub(crate) fn lost_launches(&self) -> u64 {
        self.handle.history.count_lost_uses()
    }

    /// Has [`check_contents`](Self::check_contents) pass from now on. This access is a write.
    pub(crate) fn accept_contents(&self) {
        debug_assert_eq!(self.access, Access::Write);
        self.handle.accept_contents();
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        self.handle.host.end(self.access);
    }
}

/// A batch's submission under way. While it lasts, no conflicting host access begins.
pub(super) struct BatchAccess<'b, T: Touches>(&'b T);

impl<'b, T: Touches> BatchAccess<'b, T> {
    /// Says [`Error::Busy`] if a host access conflicts with any of `touches`.
    pub(super) fn announce(touches: &'b T) -> Result<Self> {
        touches.for_each(|resource, how| resource.batches.begin(how.access()));
        let begun = Self(touches);
        fence(Ordering::SeqCst);
        touches.try_for_each(|resource, how| {
            let is_busy = resource.host.conflict_with(how.access());
            if is_busy { Err(Error::Busy) } else { Ok(()) }
        })?;
        Ok(begun)
    }
}

impl<T: Touches> Drop for BatchAccess<'_, T> {
    fn drop(&mut self) {
        (self.0).for_each(|resource, how| resource.batches.end(how.access()));
    }
}
