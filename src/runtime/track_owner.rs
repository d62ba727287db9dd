//! The beginning and the end of a queue.

use super::agent::Agent;
use super::lanes::{self, LaneState};
use super::track::{Fetched, Track, TrackOptions};
use super::wait::WaitPolicy;
use crate::backend::{Engine, Memory};
use crate::error::{Error, Fault, FaultKind, Result};
use crate::sync::{AtomicU64, Ordering};
use aql_queue::{PacketIndex, Stamp};
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::Arc;
use std::thread;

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
        fetched: Fetched,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for `published`.
        let track = unsafe { Track::new(agent, options, engine.clone(), published, fetched) };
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

    /// What [`keep_arguments`](Self::keep_arguments) was last given.
    pub(crate) fn arguments(&self) -> Option<&dyn Memory> {
        self.arguments.as_deref()
    }

    /// Waits for the queue's work for as long as it makes progress, and then ends the queue. Returns
    /// why some of the work never finished, if that is so. A second call does nothing.
    ///
    /// `wait_idle` waits for all the work in the given way, and may be called again after a timeout.
    pub(crate) fn close(
        &mut self,
        mut wait_idle: impl FnMut(&Track, &WaitPolicy) -> Result<()>,
    ) -> Result<()> {
        if mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        let track = &*self.track;
        if track.agent().has_forked() {
            mem::forget(self.arguments.take());
            return Err(Error::Forked);
        }
        let waited = track.while_progressing(|| wait_idle(track, &track.brief_wait()));
        let fault = waited.err().map(|_| track.abandon("the queue was dropped"));
        self.stop(fault.clone());
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Stops the device and frees the lane. Until the device has surely stopped, the lane keeps the
    /// track, and with it all that the queue could reach.
    fn stop(&mut self, fault: Option<Fault>) {
        if self.track.engine.stop() {
            return self.track.release(fault);
        }
        let (track, arguments) = (self.track.clone(), ManuallyDrop::new(self.arguments.take()));
        if track.engine.stops_with_its_kernel() {
            let finish = move || {
                while !track.engine.stop() {}
                track.release(fault);
                drop(ManuallyDrop::into_inner(arguments));
            };
            // Without the thread it is all leaked, which is safe.
            _ = thread::Builder::new().name("aql-stop".into()).spawn(finish);
        }
    }
}

impl Track {
    /// Marks a queue dead whose work is not going to finish, and returns the cause.
    fn abandon(&self, occasion: &str) -> Fault {
        let fault = self.fail(self.engine.query_fault().unwrap_or_else(|| {
            let timeout = self.stall_timeout();
            let reason = format!("{occasion} and its work made no progress for {timeout:?}");
            Fault::new(FaultKind::Abandoned, None, reason)
        }));
        // Threads that sleep on the work hold the lane, and would not look again for a while.
        if let Ok(backend) = self.agent().backend() {
            backend.wake();
        }
        fault
    }

    /// Gives up on a batch of which only a part has been published. Returns the cause, and an index
    /// that will never finish, at which to record the batch's uses.
    #[cold]
    pub(super) fn abandon_batch(&self) -> (Fault, PacketIndex) {
        // Other threads that found the queue alive cannot publish anything like this much more.
        const OUT_OF_REACH: usize = 1 << 32;
        let fault = self.abandon("a batch longer than the ring was being submitted");
        let never = self.published().after(OUT_OF_REACH);
        (self.torn).fetch_max(self.stamp(never).get(), Ordering::Relaxed);
        (fault, never)
    }

    /// Frees the lane of a queue that has stopped. `fault` is why some of its work never finished.
    fn release(&self, fault: Option<Fault>) {
        let unfinished = self.stamp(self.timeline.retire(PacketIndex::MAX));
        let torn = Stamp::new(self.torn.load(Ordering::Relaxed));
        let end = self.stamp(self.published()).max(torn);
        lanes::release(self.lane, end, fault.map(|fault| (unfinished, fault)));
        self.agent().free_finished();
    }
}

impl Drop for TrackOwner {
    /// A queue closes itself, so this is left to do only if its set-up failed, before any work.
    fn drop(&mut self) {
        _ = self.close(|_, _| Ok(()));
    }
}
