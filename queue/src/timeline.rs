//! A queue's completion signals: what has finished, what may be reused, and who is asleep.

use crate::laps::{BANKS, BANKS_FOR_A_LANE, Laps, SharedLaps};
use crate::shim::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence, store_max};
use crate::{Access, Capacity, Lane, PacketIndex, Stamp, Uses};
use alloc::boxed::Box;
use aql_doorbell::{Interrupt, Signal};
use aql_packets::DeviceAddress;
use core::fmt;
use core::ptr::NonNull;
use crossbeam_utils::CachePadded;

/// How many signals one [`Timeline::reclaim`] looks at beyond those it needs. More would make that
/// call a latency spike, fewer would make it frequent.
const RECLAIM_AHEAD: usize = 64;

/// Without spare signals, watchers are recorded by the quarter lap, for two laps, so that those of
/// the newest signals do not hold back the oldest.
const QUARTERS: usize = 8;

/// One completion signal for each slot of a ring, and what follows from their values.
///
/// A producer [arms](Self::arm) the signal of a slot that it has reserved, which sets it to 1, and
/// names it in a packet; the device's completion takes it back to 0. A batch arms the signal of its
/// first slot and names it in its last packet. Slots that nobody armed stay 0 and count as finished.
///
/// Three indices follow one another round the ring:
///
/// ```text
/// reusable <= retired <= published
///    |           '-- all before it have finished
///    '-- all before it have finished, and their slots have signals on which no queue waits
/// ```
///
/// A timeline made [with spares](Self::with_spares) goes on to other signals while another queue
/// [watches](Self::watch) some. One made by [`new`](Self::new) has to wait for that queue.
pub struct Timeline {
    signals: NonNull<Signal>,
    address: DeviceAddress,
    capacity: Capacity,
    interrupt: Interrupt,
    published: NonNull<AtomicU64>,
    /// Whether each armed signal completes only after all earlier packets.
    ordered: Box<[AtomicBool]>,
    /// For each slot, where the last batch that started in it ended.
    batch_ends: Box<[AtomicU64]>,
    reusable: AtomicU64,
    retired: CachePadded<AtomicU64>,
    sleepers: AtomicU32,
    /// How many signals each slot has: 1, or one in each of the banks.
    banks: usize,
    laps: SharedLaps,
    /// Packets of other queues that wait on our signals: by bank, or with one bank by quarter.
    watchers: Box<[Uses]>,
}

// SAFETY: the pointers stand for shared references to `Sync` values, which `new`'s caller keeps.
unsafe impl Send for Timeline {}
// SAFETY: as for `Send`.
unsafe impl Sync for Timeline {}

impl Timeline {
    /// How many signals [`with_spares`](Self::with_spares) takes for each slot. A later version may
    /// take more.
    pub const SIGNALS_WITH_SPARES: usize = BANKS;

    /// Sets up `capacity` signals at `signals`, which the device sees at `address`. `published` is
    /// the queue's write index, still 0.
    ///
    /// # Safety
    ///
    /// `signals` must be writable, aligned and otherwise unused. It and `published` must stay
    /// mapped while the timeline is used.
    pub unsafe fn new(
        signals: NonNull<Signal>,
        address: DeviceAddress,
        capacity: Capacity,
        published: NonNull<AtomicU64>,
        interrupt: Interrupt,
    ) -> Self {
        // SAFETY: the caller gives us one signal for each slot.
        unsafe { Self::with_banks(1, signals, address, capacity, published, interrupt) }
    }

    /// Like [`new`](Self::new), but no watcher can hold the ring back.
    ///
    /// # Safety
    ///
    /// As for `new`, with [`SIGNALS_WITH_SPARES`](Self::SIGNALS_WITH_SPARES) signals for each slot.
    pub unsafe fn with_spares(
        signals: NonNull<Signal>,
        address: DeviceAddress,
        capacity: Capacity,
        published: NonNull<AtomicU64>,
        interrupt: Interrupt,
    ) -> Self {
        // SAFETY: the caller gives us that many signals.
        unsafe { Self::with_banks(BANKS, signals, address, capacity, published, interrupt) }
    }

    /// # Safety
    ///
    /// As for `new`, with `banks` signals for each slot.
    unsafe fn with_banks(
        banks: usize,
        signals: NonNull<Signal>,
        address: DeviceAddress,
        capacity: Capacity,
        published: NonNull<AtomicU64>,
        interrupt: Interrupt,
    ) -> Self {
        for position in 0..banks * capacity.get() {
            // SAFETY: the caller gives us this many signals to overwrite.
            unsafe { signals.add(position).write(Signal::new(0, interrupt)) };
        }
        let records = if banks == 1 { QUARTERS } else { banks };
        Self {
            signals,
            address,
            capacity,
            interrupt,
            published,
            ordered: (0..capacity.get())
                .map(|_| AtomicBool::new(false))
                .collect(),
            batch_ends: (0..capacity.get()).map(|_| AtomicU64::new(0)).collect(),
            reusable: AtomicU64::new(0),
            retired: AtomicU64::new(0).into(),
            sleepers: AtomicU32::new(0),
            banks,
            laps: SharedLaps::new(),
            watchers: (0..records).map(|_| Uses::new()).collect(),
        }
    }

    /// Has every signal interrupt from now on, whether or not a thread sleeps on it. Call it while
    /// no thread is arming one.
    pub fn always_interrupt(&self) {
        core::mem::forget(self.sleeper());
        for position in 0..self.banks * self.capacity.get() {
            self.signal_at(Position(position))
                .request_interrupt(self.interrupt);
        }
    }

    /// How many packets have been published.
    #[inline]
    pub fn published(&self) -> PacketIndex {
        // SAFETY: `new`'s caller keeps the word mapped.
        PacketIndex(unsafe { self.published.as_ref() }.load(Ordering::Acquire))
    }

    /// The first index not known to have finished. [`retire`](Self::retire) learns more.
    #[inline]
    pub fn retired(&self) -> PacketIndex {
        PacketIndex(self.retired.load(Ordering::Acquire))
    }

    /// The first index whose signal and arguments are not known to be free.
    /// [`reclaim`](Self::reclaim) learns more.
    #[inline(always)]
    pub fn bound(&self) -> PacketIndex {
        PacketIndex(self.reusable.load(Ordering::Acquire)).after(self.capacity.get())
    }

    /// Arms the signal of `index`, which the caller has reserved before [`bound`](Self::bound), and
    /// returns its address. `ordered` says that the packet naming it has the barrier bit.
    ///
    /// Arm after the last step that can fail: a dropped reservation completes no signal, and one
    /// left at 1 stops the timeline for good.
    #[inline(always)]
    pub fn arm(&self, index: PacketIndex, ordered: bool) -> DeviceAddress {
        let position = self.position(self.laps.get(), index);
        let signal = self.signal_at(position);
        // The device reads the mailbox after it has changed the value. Emptying it while a thread
        // still sleeps on the previous lap could cost that thread its interrupt.
        if signal.interrupt_requested() && self.sleepers.load(Ordering::Relaxed) == 0 {
            signal.cancel_interrupt();
        }
        self.ordered_flag(index).store(ordered, Ordering::Release);
        signal.set(1);
        self.address(position)
    }

    /// Arms one signal for a batch of `packets` slots from `first` on, whose last packet names it
    /// and has the barrier bit. Retiring the batch then looks at no other.
    #[inline]
    pub fn arm_batch(&self, first: PacketIndex, packets: usize) -> DeviceAddress {
        (self.batch_end(first)).store(first.after(packets).0, Ordering::Relaxed);
        self.arm(first, true)
    }

    /// Whether the work armed at `index` has finished. Earlier work may not have.
    #[inline]
    pub fn is_complete(&self, index: PacketIndex) -> bool {
        // A signal that is not 0 may have been armed again, but only after `index` retired.
        self.signal(index).value() == 0 || self.retired() > index
    }

    /// Looks at the signals before `goal`, and returns the first index not known to have finished.
    pub fn retire(&self, goal: PacketIndex) -> PacketIndex {
        // In this order, whatever was armed before `published` lies within a lap of `from`.
        let published = self.published();
        let from = self.retired();
        let lap = from.after(self.capacity.get());
        let (laps, mut next) = (self.laps.get(), from);
        let is_done = |index| self.signal_at(self.position(laps, index)).value() == 0;
        while next < published.min(goal).min(lap) && is_done(next) {
            // An end left by an earlier lap is behind `next`, and one from a later lap beyond `lap`.
            let end = PacketIndex(self.batch_end(next).load(Ordering::Relaxed));
            next = if next < end && end <= lap {
                end
            } else {
                next.after(1)
            };
        }
        if next == lap {
            // No signal is armed, so the rest are raw packets.
            next = published;
        }
        if next > from {
            store_max(&self.retired, next.0, Ordering::Release);
        }
        // The scan also stops at a signal armed again after another thread retired further.
        self.retired()
    }

    /// Moves [`bound`](Self::bound) far enough for `packets` more, and a little further, if the
    /// device allows. `finished` tells whether another lane has got past a stamp.
    pub fn reclaim(&self, packets: usize, finished: impl Fn(Lane, Stamp) -> bool) -> PacketIndex {
        let needed = self
            .published()
            .max(self.bound())
            .after(packets.min(self.capacity.get()) + RECLAIM_AHEAD);
        let retired = self.retire(PacketIndex(needed.0 - self.capacity.get() as u64));
        let reusable = PacketIndex(self.reusable.load(Ordering::Relaxed));
        if reusable < retired {
            // Pairs with `watch`: either we see its record, or it sees that the signal retired.
            // Pairs with `Sleeper::listen` too, for the count that `arm` reads.
            fence(Ordering::SeqCst);
            let free = if self.banks == 1 {
                self.first_watched(reusable, retired, finished)
            } else {
                self.begin_laps(retired, finished);
                retired
            };
            store_max(&self.reusable, free.0, Ordering::Release);
        }
        self.bound()
    }

    /// The first index from `next` on whose signal may still be watched, or else `retired`.
    fn first_watched(
        &self,
        mut next: PacketIndex,
        retired: PacketIndex,
        finished: impl Fn(Lane, Stamp) -> bool,
    ) -> PacketIndex {
        for _ in 0..QUARTERS {
            if next < retired && !all_finished(self.quarter_watchers(next), &finished) {
                return next;
            }
            next = PacketIndex((next.0 / self.quarter() + 1) * self.quarter());
        }
        retired
    }

    /// Gives a bank to each lap that producers may enter once all before `retired` has finished.
    fn begin_laps(&self, retired: PacketIndex, finished: impl Fn(Lane, Stamp) -> bool) {
        loop {
            let laps = self.laps.get();
            if laps.start >= retired {
                return;
            }
            // If no bank is set aside, nobody watches the current lap, so its bank can serve again.
            // A free one is better, because it lets the rest of the current lap be watched.
            let bank = if laps.next == laps.current {
                self.free_bank(laps, &finished).unwrap_or(laps.current)
            } else {
                laps.next
            };
            self.laps
                .replace(laps, laps.towards(retired, self.capacity, bank));
        }
    }

    /// A bank with no unfinished packet and no unfinished watcher.
    fn free_bank(&self, laps: Laps, finished: impl Fn(Lane, Stamp) -> bool) -> Option<usize> {
        let previous_is_over = self.retired() >= laps.start;
        // Pairs with `watch`: either we see its record, or it sees that the signal retired.
        fence(Ordering::SeqCst);
        let is_idle =
            |&bank: &usize| bank != laps.current && (bank != laps.previous || previous_is_over);
        (0..BANKS)
            .filter(is_idle)
            .find(|&bank| all_finished(&self.watchers[bank], &finished))
    }

    /// The unfinished work whose completion proves that `index` and all before it have finished,
    /// latest first. Usually that is `index` alone.
    ///
    /// `None` while that cannot be told: `index` may overlap earlier packets, and one of those is
    /// still being written.
    pub fn frontier(&self, index: PacketIndex) -> Option<impl Iterator<Item = PacketIndex>> {
        // The flag may be a later lap's. Acquiring it then shows all earlier work finished.
        let is_ordered = |index| self.ordered_flag(index).load(Ordering::Acquire);
        if self.published() <= index && (self.is_complete(index) || !is_ordered(index)) {
            return None;
        }
        let mut proven = false;
        let retired = self.retire(index.after(1));
        // Packets over a lap ahead are raw, and their signals are those of earlier ones.
        let end = index.after(1).min(retired.after(self.capacity.get()));
        let earlier = (retired.0..end.0).rev().map(PacketIndex);
        let pending = earlier.filter(|&index| !self.is_complete(index));
        Some(pending.take_while(move |&index| !core::mem::replace(&mut proven, is_ordered(index))))
    }

    /// Sees to it that the ring can go on while `lane` watches the work armed at `index`, by setting
    /// spare signals aside. `finished` tells whether a lane has got past a stamp.
    ///
    /// Returns false if that lane's unfinished watchers hold its share of the spares, or those of
    /// several lanes hold all of them. Try again when they, or `index`, have finished. A timeline
    /// that has no spares needs none, and always says true.
    pub fn make_watchable(
        &self,
        index: PacketIndex,
        lane: Lane,
        finished: impl Fn(Lane, Stamp) -> bool,
    ) -> bool {
        if self.banks == 1 {
            return true;
        }
        let wanted = self.laps.get().bank(index);
        let is_held = |&bank: &usize| {
            let mut watchers = self.watchers[bank].conflicts(Access::Write);
            bank != wanted && watchers.any(|(by, stamp)| by == lane && !finished(by, stamp))
        };
        if (0..BANKS).filter(is_held).count() >= BANKS_FOR_A_LANE {
            return self.retired() > index;
        }
        loop {
            let laps = self.laps.get();
            if laps.moves_on_after(index) {
                return true;
            }
            // Once the following lap has begun, it is too late to choose its bank.
            let choice = (index >= laps.start).then(|| self.free_bank(laps, &finished));
            match choice.flatten() {
                Some(next) => self.laps.replace(laps, Laps { next, ..laps }),
                None => return self.retired() > index,
            }
        }
    }

    /// Keeps the signal of `index` from being armed again until `lane` gets past `stamp`, and
    /// returns its address for a packet there to wait on; or `None` if there is no need to wait.
    ///
    /// Without this the waiter could miss the 0, and wait for later work that waits for it.
    ///
    /// Even after `None`, signals may be held until `lane` gets past `stamp`. So reserve the waiting
    /// packet's slot first; and before that, [`make_watchable`](Self::make_watchable) must succeed.
    pub fn watch(&self, index: PacketIndex, lane: Lane, stamp: Stamp) -> Option<DeviceAddress> {
        if self.retired() > index {
            return None;
        }
        let laps = self.laps.get();
        let watchers = match self.banks {
            1 => self.quarter_watchers(index),
            _ => &self.watchers[laps.bank(index)],
        };
        watchers.record_shared(lane, stamp, Access::Read);
        fence(Ordering::SeqCst);
        (self.retired() <= index).then(|| self.address(self.position(laps, index)))
    }

    /// Announces a thread that is about to sleep.
    pub fn sleeper(&self) -> Sleeper<'_> {
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        Sleeper(self)
    }

    /// The signal of `index`. Later laps use it again, so it says nothing once `index` has retired.
    #[inline(always)]
    pub fn signal(&self, index: PacketIndex) -> &Signal {
        self.signal_at(self.position(self.laps.get(), index))
    }

    #[inline(always)]
    fn position(&self, laps: Laps, index: PacketIndex) -> Position {
        Position(laps.bank(index) * self.capacity.get() + self.capacity.slot(index))
    }

    #[inline(always)]
    fn signal_at(&self, position: Position) -> &Signal {
        // SAFETY: `with_banks` wrote a signal at every position, and they stay mapped.
        unsafe { self.signals.add(position.0).as_ref() }
    }

    #[inline(always)]
    fn address(&self, position: Position) -> DeviceAddress {
        self.address
            .offset((position.0 * size_of::<Signal>()) as u64)
    }

    #[inline(always)]
    fn ordered_flag(&self, index: PacketIndex) -> &AtomicBool {
        // SAFETY: there is a flag for every slot.
        unsafe { self.ordered.get_unchecked(self.capacity.slot(index)) }
    }

    #[inline(always)]
    fn batch_end(&self, index: PacketIndex) -> &AtomicU64 {
        // SAFETY: there is one for every slot.
        unsafe { self.batch_ends.get_unchecked(self.capacity.slot(index)) }
    }

    fn quarter(&self) -> u64 {
        self.capacity.get().div_ceil(4) as u64
    }

    fn quarter_watchers(&self, index: PacketIndex) -> &Uses {
        &self.watchers[(index.0 / self.quarter()) as usize % QUARTERS]
    }
}

/// Which of a timeline's signals is meant. It is less than `banks * capacity`.
#[derive(Clone, Copy)]
struct Position(usize);

/// Whether every packet recorded in `watchers` has finished.
fn all_finished(watchers: &Uses, finished: impl Fn(Lane, Stamp) -> bool) -> bool {
    let mut watchers = watchers.conflicts(Access::Write);
    watchers.all(|(lane, stamp)| finished(lane, stamp))
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline")
            .field("reusable", &self.reusable)
            .field("retired", &*self.retired)
            .finish_non_exhaustive()
    }
}

/// A thread that sleeps on a [`Timeline`]'s signals.
///
/// It repeats: [`listen`](Self::listen), check for completion, sleep on the interrupt's event. The
/// event must remember being set since the check, as the driver's do by their age.
#[derive(Debug)]
pub struct Sleeper<'t>(&'t Timeline);

impl Sleeper<'_> {
    /// Asks for an interrupt when the work armed at `index` completes.
    pub fn listen(&self, index: PacketIndex) {
        self.0.signal(index).request_interrupt(self.0.interrupt);
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.sleepers.fetch_sub(1, Ordering::Relaxed);
    }
}
