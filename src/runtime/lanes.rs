//! The process's table of queues.
//!
//! A completion or a buffer names work by lane and stamp, which borrows nothing and counts no
//! references. This table turns that back into a live queue, or says how the queue ended.

use super::grow_only::GrowOnly;
use super::track::Track;
use crate::error::{Cause, Error, Fault, Result};
use crate::sync::{AtomicU8, AtomicU64, Ordering, RwLock, spin_loop, static_array, yield_now};
use aql_queue::{Lane, PacketIndex, Stamp};
use std::ops::RangeInclusive;
use std::sync::Arc;

const FREE: u8 = 0;
const HEALTHY: u8 = 1;
const DEAD: u8 = 2;
/// Taken by a queue of the parent process, whose memory is not mapped here.
const INHERITED: u8 = 3;

#[repr(align(128))]
pub(super) struct LaneState {
    status: AtomicU8,
    /// The last stamp of the lane's ended queues.
    ended: AtomicU64,
    /// The last stamp that is in `failures`.
    failed: AtomicU64,
    failures: GrowOnly<Failure>,
    current: CurrentTrack,
}

/// The lane's queue. Every wait writes the lock, so it has a cache line apart from the words that
/// every launch reads. Both sides only ever try it, so unlocking never makes a syscall.
#[repr(align(128))]
struct CurrentTrack(RwLock<Option<Arc<Track>>>);

/// The work that an ended queue left unfinished.
pub(super) struct Failure {
    stamps: RangeInclusive<Stamp>,
    /// What a wait for that work reports.
    fault: Fault,
    /// What a use of a buffer that it was to write reports. A launch cannot allocate it.
    pub(super) lost_write: Fault,
}

static_array! {
    static LANES: [LaneState; Lane::COUNT] = LaneState {
        status: AtomicU8::new(FREE),
        ended: AtomicU64::new(0),
        failed: AtomicU64::new(0),
        failures: GrowOnly::new(),
        current: CurrentTrack(RwLock::new(None)),
    };
}

impl LaneState {
    #[inline(always)]
    pub(super) fn is_healthy(&self) -> bool {
        self.status.load(Ordering::Acquire) == HEALTHY
    }

    pub(super) fn mark_dead(&self) {
        self.change(HEALTHY, DEAD);
    }

    /// Whether any of the lane's ended queues left work unfinished.
    pub(super) fn has_failures(&self) -> bool {
        self.failed.load(Ordering::Relaxed) != 0
    }

    fn change(&self, from: u8, to: u8) -> bool {
        let status = &self.status;
        status
            .compare_exchange(from, to, Ordering::AcqRel, Ordering::Relaxed)
            .is_ok()
    }

    #[inline]
    fn ended(&self) -> Stamp {
        Stamp::new(self.ended.load(Ordering::Acquire))
    }

    fn end_at(&self, last: Stamp) {
        self.ended.store(last.get(), Ordering::Release);
    }

    /// Changes the lane's queue. This waits for the threads that hold the lane, which is not long:
    /// they wait only for its work, and that has finished or failed, or there is none yet.
    pub(super) fn install(&self, track: Option<Arc<Track>>) {
        loop {
            if let Ok(mut place) = self.current.0.try_write() {
                return *place = track;
            }
            yield_now();
        }
    }
}

#[inline]
pub(super) fn state(lane: Lane) -> &'static LaneState {
    &LANES[lane.index()]
}

/// A lane for a new queue, and its last stamp so far.
pub(super) fn take() -> Result<(Lane, Stamp)> {
    let lane = Lane::all().find(|&lane| state(lane).change(FREE, HEALTHY));
    let lane = lane.ok_or_else(|| {
        Error::Exhausted(Cause::new(format!(
            "the process has {} queues, the most there can be; drop one, or share one among threads",
            Lane::COUNT
        )))
    })?;
    Ok((lane, state(lane).ended()))
}

/// Frees the lane of a queue that has stopped. `failed` is its first unfinished work, and why.
pub(super) fn release(lane: Lane, end: Stamp, failed: Option<(Stamp, Fault)>) {
    let state = state(lane);
    if let Some((first, fault)) = failed {
        let lost_write = format!(
            "the work that was to write this buffer never finished ({fault}); \
             `write`, copy or fill the whole buffer, or call `accept_contents`"
        );
        state.failures.push(Failure {
            stamps: first..=end,
            lost_write: Fault::new(fault.kind(), fault.address(), lost_write),
            fault,
        });
        state.failed.store(end.get(), Ordering::Relaxed);
    }
    state.end_at(end);
    state.install(None);
    state.status.store(FREE, Ordering::Release);
}

/// Calls `work` with the queue and index that `stamp` stands for; or returns `None` if that queue
/// has ended, so that the device touches nothing on its behalf any more.
///
/// The queue cannot end meanwhile, so `work` may wait for this queue and for no other.
#[inline]
pub(super) fn with_track<T>(
    lane: Lane,
    stamp: Stamp,
    work: impl FnOnce(&Track, PacketIndex) -> Result<T>,
) -> Result<Option<T>> {
    let state = state(lane);
    // The lock is unavailable, or holds another queue, only after `ended` has passed the stamp.
    while !has_ended(lane, stamp) {
        if state.status.load(Ordering::Relaxed) == INHERITED {
            return Err(Error::Forked);
        }
        if let Ok(place) = state.current.0.try_read()
            && let Some(track) = &*place
            && let Some(index) = track.index(stamp)
        {
            return work(track, index).map(Some);
        }
        spin_loop();
    }
    Ok(None)
}

/// Whether the queue of `stamp` has ended.
#[inline]
pub(super) fn has_ended(lane: Lane, stamp: Stamp) -> bool {
    stamp <= state(lane).ended()
}

/// Whether the device is done with `stamp` and all before it on `lane`.
pub(super) fn has_passed(lane: Lane, stamp: Stamp) -> bool {
    let passed = with_track(lane, stamp, |track, index| Ok(track.has_passed(index)));
    matches!(passed, Ok(None | Some(true)))
}

/// The failure that left the work at `stamp` unfinished, if its queue has ended so.
#[inline]
pub(super) fn failure(lane: Lane, stamp: Stamp) -> Option<&'static Failure> {
    let state = state(lane);
    if stamp.get() > state.failed.load(Ordering::Relaxed) {
        return None;
    }
    let mut failures = state.failures.iter();
    failures.find(|failure| failure.stamps.contains(&stamp))
}

/// How the work at `stamp` turned out, given that its queue has ended.
#[inline]
pub(super) fn outcome(lane: Lane, stamp: Stamp) -> Result<(), Fault> {
    failure(lane, stamp).map_or(Ok(()), |failure| Err(failure.fault.clone()))
}

/// Calls `each` for the healthy queues.
pub(super) fn for_each_track(mut each: impl FnMut(&Track)) {
    for state in LANES.iter().filter(|state| state.is_healthy()) {
        if let Ok(Some(track)) = state.current.0.try_read().as_deref() {
            each(track);
        }
    }
}

/// Puts every existing queue out of reach, in a forked child.
pub(super) fn disown_all() {
    for state in LANES
        .iter()
        .filter(|state| state.status.load(Ordering::Relaxed) != FREE)
    {
        state.status.store(INHERITED, Ordering::Relaxed);
    }
}
