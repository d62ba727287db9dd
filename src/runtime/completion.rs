//! The receipt for submitted work.

use super::lanes;
use super::track::Track;
use super::wait::{Wait, WaitPolicy};
use crate::error::Result;
use aql_queue::{Lane, PacketIndex, Stamp};
use std::time::Duration;

/// Stands for a launch, a batch, a run of a plan, a copy or a barrier that was submitted.
///
/// It is only a name for that work. It borrows and owns nothing, so it may be ignored, copied,
/// sent to another thread or kept after its queue is gone, and the queue neither knows nor cares.
///
/// It is also a [`Future`], for any executor. The first one that has to wait starts a thread, which
/// sleeps on the agent's behalf. Dropping the future cancels only the waiting. The queue's
/// [timeout](crate::QueueBuilder::timeout) counts from the first time that the work was awaited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Completion {
    pub(super) lane: Lane,
    pub(super) stamp: Stamp,
}

impl Track {
    #[inline(always)]
    pub(super) fn completion(&self, index: PacketIndex) -> Completion {
        Completion {
            lane: self.lane,
            stamp: self.stamp(index),
        }
    }

    /// Whether the work at `index` has finished, or the fault that came before it could.
    #[inline]
    pub(super) fn poll(&self, index: PacketIndex) -> Result<bool> {
        let complete = || self.timeline.is_complete(index);
        if complete() {
            self.deliver_output();
            return Ok(true);
        }
        let health = self.check_health().inspect_err(|_| self.deliver_output());
        match health {
            Err(_) if complete() => Ok(true),
            health => health.map(|()| false),
        }
    }
}

impl Completion {
    /// Whether the work has finished, or the fault that means it never will. Like
    /// [`Wait::Spin`], it makes a syscall only when the queue has stalled for a second.
    #[inline]
    pub fn poll(self) -> Result<bool> {
        Ok(self.with_track(Track::poll)?.unwrap_or(true))
    }

    /// Waits for the work, in the queue's [manner](crate::QueueBuilder::wait) and up to its
    /// [timeout](crate::QueueBuilder::timeout).
    ///
    /// ```
    /// # let mut queue = aql::Agent::best()?.queue()?;
    /// let done = queue.barrier()?;
    /// done.wait()?;
    /// assert!(done.poll()?);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Timeout`](crate::Error::Timeout) if the work is still running. It can be waited for again.
    /// - [`Fault`](crate::Error::Fault) if it never will finish: its queue, or one that it waits
    ///   for, has faulted or was abandoned.
    #[inline]
    pub fn wait(self) -> Result<()> {
        self.wait_as(|policy| policy)
    }

    /// Waits for the work, up to `timeout`.
    #[inline]
    pub fn wait_timeout(self, timeout: Duration) -> Result<()> {
        self.wait_as(|policy| WaitPolicy { timeout, ..policy })
    }

    /// Waits for the work in the given manner.
    #[inline]
    pub fn wait_with(self, mode: Wait) -> Result<()> {
        self.wait_as(|policy| WaitPolicy { mode, ..policy })
    }

    #[inline]
    fn wait_as(self, adjust: impl FnOnce(WaitPolicy) -> WaitPolicy) -> Result<()> {
        self.with_track(|track, index| track.wait_for(index, &adjust(*track.policy())))?;
        Ok(())
    }

    /// Calls `work` if the queue lives. If it has ended: `None`, or the fault that this work met.
    #[inline]
    pub(crate) fn with_track<T>(
        self,
        work: impl FnOnce(&Track, PacketIndex) -> Result<T>,
    ) -> Result<Option<T>> {
        let result = lanes::with_track(self.lane, self.stamp, work)?;
        if result.is_none() {
            lanes::outcome(self.lane, self.stamp)?;
        }
        Ok(result)
    }
}
