//! Remembering what ran in each slot of a profiling queue, without a lock or an allocation.

use aql_queue::{Capacity, PacketIndex};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering, fence};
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

/// The label of each slot's latest work, with the low bits of that work's index.
pub(crate) struct Labels {
    slots: Box<[AtomicU64]>,
    capacity: Capacity,
}

impl Labels {
    pub(super) fn new(capacity: Capacity) -> Self {
        let slots = (0..capacity.get()).map(|_| AtomicU64::new(0)).collect();
        Self { slots, capacity }
    }

    pub(super) fn set(&self, index: PacketIndex, label: Label) {
        let entry = Self::tag(index) | u64::from(label.0);
        self.slots[self.capacity.slot(index)].store(entry, Ordering::Relaxed);
    }

    /// The label of `index`, unless its slot has been used again. If it has not, whatever was read
    /// from the slot's signal before this call belongs to `index` too.
    pub(crate) fn get(&self, index: PacketIndex) -> Option<Label> {
        fence(Ordering::Acquire);
        let entry = self.slots[self.capacity.slot(index)].load(Ordering::Relaxed);
        let label = entry ^ Self::tag(index);
        (label >> LABEL_BITS == 0).then_some(Label(label as u32))
    }

    fn tag(index: PacketIndex) -> u64 {
        (index.get() + 1) << LABEL_BITS
    }
}
