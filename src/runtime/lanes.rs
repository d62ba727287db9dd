//! The process's table of queues.
//!
//! A completion or a buffer names work by lane and stamp, which borrows nothing and counts no
//! references. This table turns that back into a live queue, or says that the queue has ended.

use super::Track;
use crate::error::{Cause, Error, Fault, Result};
use aql_queue::{Lane, PacketIndex, Stamp};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::{hint, thread};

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
    guarded: Guarded,
}

/// Apart from the words above, which every launch reads, because every wait writes these.
#[repr(align(128))]
struct Guarded {
    /// Only ever tried, from both sides, so nobody sleeps on it and unlocking makes no syscall.
    track: RwLock<Option<Arc<Track>>>,
    /// The work of ended queues that never finished.
    failures: Mutex<Vec<(RangeInclusive<Stamp>, Fault)>>,
}

static LANES: [LaneState; Lane::COUNT] = [const {
    LaneState {
        status: AtomicU8::new(FREE),
        ended: AtomicU64::new(0),
        failed: AtomicU64::new(0),
        guarded: Guarded {
            track: RwLock::new(None),
            failures: Mutex::new(Vec::new()),
        },
    }
}; Lane::COUNT];

impl LaneState {
    #[inline(always)]
    pub(super) fn is_healthy(&self) -> bool {
        self.status.load(Ordering::Acquire) == HEALTHY
    }

    pub(super) fn mark_dead(&self) {
        self.change(HEALTHY, DEAD);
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

    /// Readers leave soon: the queue's work has finished or failed, or there is none yet.
    pub(super) fn install(&self, track: Option<Arc<Track>>) {
        loop {
            if let Ok(mut place) = self.guarded.track.try_write() {
                return *place = track;
            }
            thread::yield_now();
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
        let mut failures = state
            .guarded
            .failures
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        failures.push((first..=end, fault));
        state.failed.store(end.get(), Ordering::Relaxed);
    }
    state.ended.store(end.get(), Ordering::Release);
    state.install(None);
    state.status.store(FREE, Ordering::Release);
}

/// Calls `work` with the queue and index that `stamp` stands for; or returns `None` if that queue
/// has ended, so that the device touches nothing on its behalf any more.
#[inline]
pub(crate) fn with_track<T>(
    lane: Lane,
    stamp: Stamp,
    work: impl FnOnce(&Track, PacketIndex) -> Result<T>,
) -> Result<Option<T>> {
    let state = state(lane);
    // The lock is unavailable, or holds another queue, only after `ended` has passed the stamp.
    while stamp > state.ended() {
        if state.status.load(Ordering::Relaxed) == INHERITED {
            return Err(Error::Forked);
        }
        if let Ok(place) = state.guarded.track.try_read()
            && let Some(track) = &*place
            && let Some(index) = track.index(stamp)
        {
            return work(track, index).map(Some);
        }
        hint::spin_loop();
    }
    Ok(None)
}

/// Whether the device is done with `stamp` and all before it on `lane`.
pub(crate) fn has_passed(lane: Lane, stamp: Stamp) -> bool {
    let passed = with_track(lane, stamp, |track, index| Ok(track.has_passed(index)));
    matches!(passed, Ok(None | Some(true)))
}

/// How the work at `stamp` turned out, given that its queue has ended.
#[inline]
pub(super) fn outcome(lane: Lane, stamp: Stamp) -> Result<(), Fault> {
    let state = state(lane);
    if stamp.get() > state.failed.load(Ordering::Relaxed) {
        return Ok(());
    }
    let failures = state
        .guarded
        .failures
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let failure = failures.iter().find(|(stamps, _)| stamps.contains(&stamp));
    failure.map_or(Ok(()), |(_, fault)| Err(fault.clone()))
}

/// Calls `each` for the healthy queues.
pub(super) fn for_each_track(mut each: impl FnMut(&Track)) {
    for state in LANES.iter().filter(|state| state.is_healthy()) {
        if let Ok(Some(track)) = state.guarded.track.try_read().as_deref() {
            each(track);
        }
    }
}

/// Puts every existing queue out of reach, in a forked child.
pub(crate) fn disown_all() {
    for state in LANES
        .iter()
        .filter(|state| state.status.load(Ordering::Relaxed) != FREE)
    {
        state.status.store(INHERITED, Ordering::Relaxed);
    }
}
