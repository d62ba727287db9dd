//! Which bank of signals each lap of a ring uses.
//!
//! Another queue waits for a packet by polling its signal until that is 0. It may be slow to look,
//! so the signal must stay 0 for as long as it takes. To keep the ring going meanwhile, every slot
//! has several signals, one in each bank, and each lap takes a bank on which nobody waits.

use crate::shim::{AtomicU64, BANK_BITS, Ordering};
use crate::{Capacity, PacketIndex};

/// Two keep the ring going, and the rest are for queues that wait for it and lag behind.
pub(crate) const BANKS: usize = 1 << BANK_BITS;

/// The most banks that one waiting queue may hold, so that it leaves some for the others.
pub(crate) const BANKS_FOR_A_LANE: usize = 3;

/// The banks of the two laps that can have unfinished packets, and of the lap after them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Laps {
    /// The first index of the current lap, which is the latest that producers may write.
    pub(crate) start: PacketIndex,
    pub(crate) previous: usize,
    pub(crate) current: usize,
    /// The same as `current` until another bank has been set aside.
    pub(crate) next: usize,
}

impl Laps {
    /// The bank of `index`. That of a packet before the previous lap is forgotten, since it has
    /// finished.
    #[inline(always)]
    pub(crate) fn bank(self, index: PacketIndex) -> usize {
        if index < self.start {
            self.previous
        } else {
            self.current
        }
    }

    /// Whether the lap after that of `index` is sure to use another bank.
    pub(crate) fn moves_on_after(self, index: PacketIndex) -> bool {
        if index < self.start {
            self.previous != self.current
        } else {
            self.current != self.next
        }
    }

    /// The laps one step nearer to `retired`, which is beyond `start`, given the new lap's bank.
    pub(crate) fn towards(self, retired: PacketIndex, capacity: Capacity, bank: usize) -> Self {
        // Raw packets use no signal, and so can have run for many laps.
        let lap = capacity.get() as u64;
        let last_begun = PacketIndex((retired.0 - 1) / lap * lap);
        Self {
            start: last_begun.max(self.start.after(capacity.get())),
            previous: self.current,
            current: bank,
            next: bank,
        }
    }

    fn pack(self) -> u64 {
        let banks = [self.next, self.previous, self.current].into_iter();
        banks.fold(self.start.0, |word, bank| word << BANK_BITS | bank as u64)
    }

    #[inline(always)]
    fn unpack(word: u64) -> Self {
        let bank = |field: u32| (word >> (field * BANK_BITS)) as usize % BANKS;
        Self {
            start: PacketIndex(word >> (3 * BANK_BITS)),
            next: bank(2),
            previous: bank(1),
            current: bank(0),
        }
    }
}

/// [`Laps`] that threads share. They begin at index 0, all in bank 0.
pub(crate) struct SharedLaps(AtomicU64);

impl SharedLaps {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The laps now. What the packets before the previous lap wrote is visible afterwards.
    #[inline(always)]
    pub(crate) fn get(&self) -> Laps {
        Laps::unpack(self.0.load(Ordering::Acquire))
    }

    /// Changes `old` to `new`, unless another thread has changed it first.
    pub(crate) fn replace(&self, old: Laps, new: Laps) {
        let (old, new) = (old.pack(), new.pack());
        let _ = (self.0).compare_exchange(old, new, Ordering::Release, Ordering::Relaxed);
    }
}
