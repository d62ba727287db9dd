//! Telling work that can never finish from work that is only ahead of a failure.
//!
//! A wait may fail as soon as anything on its queue is sure to. But a stream that is released from
//! its wait cannot be called back, so that has to know about the very work that it waits for.

use super::completion::Completion;
use super::lanes;
use super::track::Track;
use crate::error::Fault;
use aql_queue::{Capacity, Lane, PacketIndex, Stamp};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// For each slot of a queue: the work of another queue that the last barrier there waited for.
pub(super) struct Barriers {
    slots: Box<[Slot]>,
    capacity: Capacity,
}

#[derive(Default)]
struct Slot {
    /// The barrier's index, plus 1.
    end: AtomicU64,
    lane: AtomicUsize,
    stamp: AtomicU64,
}

impl Barriers {
    pub(super) fn new(capacity: Capacity) -> Self {
        let slots = (0..capacity.get()).map(|_| Slot::default()).collect();
        Self { slots, capacity }
    }

    /// Notes the barrier at `index`, before it is published.
    pub(super) fn set(&self, index: PacketIndex, lane: Lane, stamp: Stamp) {
        let slot = &self.slots[self.capacity.slot(index)];
        slot.end.store(index.get() + 1, Ordering::Relaxed);
        slot.lane.store(lane.index(), Ordering::Relaxed);
        slot.stamp.store(stamp.get(), Ordering::Relaxed);
    }

    /// The answer holds only if the work at `index` is still unfinished afterwards.
    fn get(&self, index: PacketIndex) -> Option<Completion> {
        let slot = &self.slots[self.capacity.slot(index)];
        (slot.end.load(Ordering::Relaxed) == index.get() + 1).then_some(())?;
        Some(Completion {
            lane: Lane::all().nth(slot.lane.load(Ordering::Relaxed))?,
            stamp: Stamp::new(slot.stamp.load(Ordering::Relaxed)),
        })
    }
}

impl Completion {
    /// How this work and all before it turned out, if that is known yet. It is for a thread of the
    /// library's: unlike a wait, it does not count as telling the program of a fault.
    pub(crate) fn outcome(self) -> Option<Result<(), Fault>> {
        let live = lanes::with_track(self.lane, self.stamp, |track, at| Ok(track.outcome(at)));
        let ended = || Some(lanes::outcome(self.lane, self.stamp));
        live.ok()?.unwrap_or_else(ended)
    }
}

impl Track {
    fn outcome(&self, index: PacketIndex) -> Option<Result<(), Fault>> {
        let oldest = self.timeline.retire(index.after(1));
        if oldest > index {
            return Some(Ok(()));
        }
        let upstream = || {
            let awaited = self.barriers.get(oldest);
            awaited
                .filter(|_| !self.has_passed(oldest))?
                .outcome()?
                .err()
        };
        let fault = self.engine.query_fault().or_else(upstream)?;
        // Work that finished before the fault has finished all the same.
        Some(self.has_passed(index).then_some(()).ok_or(fault))
    }
}
