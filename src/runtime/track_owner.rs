//! The beginning and the end of a queue.

use super::agent::Agent;
use super::lanes::{self, LaneState};
use super::track::{Track, TrackOptions};
use super::wait::WaitPolicy;
use crate::backend::{Engine, Memory};
use crate::error::{Error, Fault, FaultKind, Result};
use crate::sync::AtomicU64;
use aql_queue::PacketIndex;
use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

/// How many times in one timeout a closing queue is looked at for progress.
const PROGRESS_CHECKS: u32 = 8;

/// A queue's ownership of its [`Track`].
pub(crate) struct TrackOwner {
    track: Arc<Track>,
    /// The same as the track's. Having it here saves every submit a load.
    state: &'static LaneState,
    /// Memory that the device may use until it has stopped.
    arguments: Option<Box<dyn Memory>>,
    has_ended: bool,
}

impl TrackOwner {
    /// Starts following a new queue, whose count of published work is at `published`. If that
    /// fails, the queue is stopped.
    ///
    /// # Safety
    ///
    /// `published` must hold 0, and stay mapped for as long as `engine` lives.
    pub(crate) unsafe fn new(
        agent: &Agent,
        options: TrackOptions,
        engine: Arc<dyn Engine>,
        published: NonNull<AtomicU64>,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for `published`.
        let track = unsafe { Track::new(agent, options, engine.clone(), published) };
        let track = Arc::new(track.inspect_err(|_| {
            if !engine.stop() {
                mem::forget(engine.clone());
            }
        })?);
        track.state.install(Some(track.clone()));
        Ok(Self {
            state: track.state,
            track,
            arguments: None,
            has_ended: false,
        })
    }

    #[inline(always)]
    pub(crate) fn track(&self) -> &Track {
        &self.track
    }

    /// [`Track::alive`], for the submit path.
    #[inline(always)]
    pub(crate) fn alive(&self) -> Result<()> {
        if self.state.is_healthy() {
            Ok(())
        } else {
            Err(self.track.cause_of_death())
        }
    }

    /// Keeps `memory` until the queue has stopped, in place of any before. The queue is idle.
    pub(crate) fn keep_arguments(&mut self, memory: Box<dyn Memory>) {
        self.arguments = Some(memory);
    }

    /// Waits for the queue's work for as long as it makes progress, and then ends the queue. Returns
    /// why some of the work never finished, if that is so. A second call does nothing.
    ///
    /// `wait_idle` waits for all the work in the given way, and may be called again after a timeout.
    /// `fetched` counts the work that the device has begun, which shows progress within a batch.
    pub(crate) fn close(
        &mut self,
        mut wait_idle: impl FnMut(&Track, &WaitPolicy) -> Result<()>,
        fetched: impl Fn() -> PacketIndex,
    ) -> Result<()> {
        if mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        let track = &*self.track;
        if track.agent().has_forked() {
            mem::forget(self.arguments.take());
            return Err(Error::Forked);
        }
        let timeout = track.policy().timeout;
        let brief = WaitPolicy {
            timeout: timeout / PROGRESS_CHECKS,
            when_full: true,
            ..*track.policy()
        };
        let progress = || (track.timeline.retire(PacketIndex::MAX), fetched());
        let (mut seen, mut since) = (progress(), Instant::now());
        let fault = loop {
            match wait_idle(track, &brief) {
                Ok(()) => break None,
                Err(Error::Timeout(_)) if progress() != seen => {
                    (seen, since) = (progress(), Instant::now());
                }
                Err(Error::Timeout(_)) if since.elapsed() < timeout => {}
                Err(_) => break Some(Self::abandon(track)),
            }
        };
        self.stop(fault.clone());
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Marks a queue dead whose work is not going to finish, and returns the cause.
    fn abandon(track: &Track) -> Fault {
        let fault = track.fail(track.engine.query_fault().unwrap_or_else(|| {
            let timeout = track.policy().timeout;
            let reason =
                format!("the queue was dropped and its work made no progress for {timeout:?}");
            Fault::new(FaultKind::Abandoned, None, reason)
        }));
        // Threads that sleep on the work hold the lane, and would not look again for a while.
        if let Ok(backend) = track.agent().backend() {
            backend.wake();
        }
        fault
    }

    /// Stops the device and frees the lane. If the device may not have stopped, the lane keeps the
    /// track for good, and with it all that the queue could reach.
    fn stop(&mut self, fault: Option<Fault>) {
        let track = &*self.track;
        if !track.engine.stop() {
            return mem::forget(self.arguments.take());
        }
        let unfinished = track.stamp(track.timeline.retire(PacketIndex::MAX));
        let end = track.stamp(track.published());
        lanes::release(track.lane, end, fault.map(|fault| (unfinished, fault)));
        track.agent().free_finished();
    }
}

impl Drop for TrackOwner {
    /// A queue closes itself, so this is left to do only if its set-up failed, before any work.
    fn drop(&mut self) {
        _ = self.close(|_, _| Ok(()), PacketIndex::default);
    }
}
