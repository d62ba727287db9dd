//! Remembering what ran in each slot of a profiling queue, without a lock or an allocation.

use super::track::Track;
use crate::sync::{AtomicPtr, AtomicU64, Ordering, fence};
use aql_doorbell::Signal;
use aql_queue::{Capacity, PacketIndex};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A number that stands for a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(u32);

const BUILT_IN: [&str; 3] = ["barrier", "copy", "fill"];
const LABEL_BITS: u32 = 24;

/// Every kernel name ever loaded, each once.
fn names() -> MutexGuard<'static, BTreeMap<Arc<str>, Label>> {
    static NAMES: Mutex<BTreeMap<Arc<str>, Label>> = Mutex::new(BTreeMap::new());
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Label {
    pub(crate) const BARRIER: Self = Self(0);
    pub(crate) const COPY: Self = Self(1);
    pub(crate) const FILL: Self = Self(2);

    pub(crate) fn of(name: &Arc<str>) -> Self {
        let mut names = names();
        let next = Self((BUILT_IN.len() + names.len()) as u32 % (1 << LABEL_BITS));
        *names.entry(name.clone()).or_insert(next)
    }

    /// The names of all labels so far, to be indexed by [`position`](Self::position).
    pub(crate) fn table() -> Vec<Arc<str>> {
        let names = names();
        let mut loaded: Vec<_> = names.iter().collect();
        loaded.sort_unstable_by_key(|(_, label)| label.0);
        let loaded = loaded.into_iter().map(|(name, _)| name.clone());
        BUILT_IN.into_iter().map(Arc::from).chain(loaded).collect()
    }

    pub(crate) fn position(self) -> usize {
        self.0 as usize
    }
}

/// What last ran in each slot of a queue.
pub(super) struct Labels {
    slots: Box<[Slot]>,
    capacity: Capacity,
}

#[derive(Default)]
struct Slot {
    /// The work's label, below the low bits of its index.
    entry: AtomicU64,
    /// Which of the slot's signals it used.
    signal: AtomicPtr<Signal>,
}

impl Labels {
    pub(super) fn new(capacity: Capacity) -> Self {
        let slots = (0..capacity.get()).map(|_| Slot::default()).collect();
        Self { slots, capacity }
    }

    /// Notes the work at `index`, whose `signal` is one of the track's own and is about to be armed.
    pub(super) fn set(&self, index: PacketIndex, label: Label, signal: &Signal) {
        let (slot, signal) = (self.slot(index), ptr::from_ref(signal).cast_mut());
        (slot.entry).store(tag(index) | u64::from(label.0), Ordering::Relaxed);
        slot.signal.store(signal, Ordering::Release);
    }

    fn slot(&self, index: PacketIndex) -> &Slot {
        &self.slots[self.capacity.slot(index)]
    }
}

fn tag(index: PacketIndex) -> u64 {
    (index.get() + 1) << LABEL_BITS
}

impl Track {
    pub(crate) fn is_profiling(&self) -> bool {
        self.labels.is_some()
    }

    /// The label and the timestamps of the finished work at `index`, unless it was a raw packet or
    /// its slot has been used again.
    pub(crate) fn timing(&self, index: PacketIndex) -> Option<(Label, [u64; 2])> {
        let slot = self.labels.as_ref()?.slot(index);
        // SAFETY: the pointer is null or to one of the signals that this track keeps.
        let ticks = unsafe { slot.signal.load(Ordering::Relaxed).as_ref() }?.timestamps();
        // If later work has changed the pointer or the timestamps, we now see its entry too.
        fence(Ordering::Acquire);
        let label = slot.entry.load(Ordering::Relaxed) ^ tag(index);
        (label >> LABEL_BITS == 0).then_some((Label(label as u32), ticks))
    }
}
