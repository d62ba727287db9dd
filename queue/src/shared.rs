//! The producer for many threads at once.
//!
//! Slots are reserved on a counter that the device never sees, and filled in any order. The right
//! to move the write index and ring, the baton, travels along the ring behind them. At the first
//! index of each reservation two parties meet: the baton, arriving from the packets before, and
//! the reservation's producer, when it has finished filling. Each swaps a note into that index's
//! cell. Whoever comes first leaves; whoever comes second finds the other's note and carries the
//! baton on. So exactly one thread rings at a time, in order, and none waits.

use crate::reservation::{self, sealed::Protocol};
use crate::shim::{AtomicU64, Backoff, Ordering};
use crate::{PacketIndex, Produce, Producer, RingMemory, SubmitError};
use alloc::boxed::Box;
use aql_packets::Packet;
use core::fmt;
use crossbeam_utils::CachePadded;

/// A ring's producer for any number of threads. Uncontended, a submit takes two locked
/// instructions. See the crate's [progress guarantee](crate#progress).
pub struct SharedProducer<'m> {
    ring: RingMemory<'m>,
    claims: CachePadded<Claims>,
    /// One [`Note`] for each slot. A cell cannot be needed for the next lap while the baton is at
    /// it, because the read index never passes the write index.
    cells: Box<[AtomicU64]>,
}

struct Claims {
    next: AtomicU64,
    /// The ring's limit when some producer last read it.
    limit: AtomicU64,
}

/// What a cell holds. Both kinds carry an index, so a note from an earlier lap means nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Note(u64);

impl Note {
    /// Everything before `index` has been rung; its producer is to ring next.
    const fn baton(index: PacketIndex) -> Self {
        Self(index.0 << 1)
    }

    /// The packets from this cell up to `end` are written, and their producer has left.
    const fn filled(end: PacketIndex) -> Self {
        Self(end.0 << 1 | 1)
    }

    /// If this note, found at `index`, leaves packets to be rung: where they end.
    fn filled_from(self, index: PacketIndex) -> Option<PacketIndex> {
        (self.0 > Self::filled(index).0).then_some(PacketIndex(self.0 >> 1))
    }
}

impl<'m> From<Producer<'m>> for SharedProducer<'m> {
    fn from(producer: Producer<'m>) -> Self {
        let ring = *producer.ring();
        let next = ring.write_index();
        let cell = |_| AtomicU64::new(Note::baton(next).0);
        Self {
            ring,
            claims: CachePadded::new(Claims {
                next: AtomicU64::new(next.0),
                limit: AtomicU64::new(ring.limit().0),
            }),
            cells: (0..ring.capacity().get()).map(cell).collect(),
        }
    }
}

impl<'m> SharedProducer<'m> {
    /// The ring that this writes to.
    pub const fn ring(&self) -> &RingMemory<'m> {
        &self.ring
    }

    /// Submits one packet and returns its index. The doorbell is rung by this call, or by one that
    /// is still under way for an earlier packet.
    #[inline(always)]
    pub fn submit(&self, packet: impl Into<Packet>) -> Result<PacketIndex, SubmitError> {
        reservation::submit(&mut &*self, packet.into())
    }

    /// Submits all of `packets`, adjacent and under one doorbell, or none, and returns the first
    /// one's index.
    #[inline]
    pub fn submit_batch(&self, packets: &[Packet]) -> Result<PacketIndex, SubmitError> {
        reservation::submit_batch(&mut &*self, packets)
    }

    #[inline(always)]
    fn has_room(&self, end: PacketIndex) -> bool {
        let limit = PacketIndex(self.claims.limit.load(Ordering::Acquire));
        if end <= limit {
            self.ring.prefetch(end, limit);
            return true;
        }
        let limit = self.ring.limit();
        let room = end <= limit;
        if room {
            // A slower thread may store an older limit over this one, which only costs a reload.
            self.claims.limit.store(limit.0, Ordering::Release);
        }
        room
    }

    #[inline(always)]
    fn cell(&self, index: PacketIndex) -> &AtomicU64 {
        // SAFETY: there is a cell for every slot.
        unsafe { self.cells.get_unchecked(self.ring.capacity().slot(index)) }
    }

    #[inline(always)]
    fn read_note(&self, index: PacketIndex) -> Note {
        Note(self.cell(index).load(Ordering::Acquire))
    }

    #[inline(always)]
    fn swap_note(&self, index: PacketIndex, note: Note) -> Note {
        Note(self.cell(index).swap(note.0, Ordering::AcqRel))
    }

    /// Rings for everything up to `end` and for whatever is finished behind it, then puts the baton
    /// down in front of the first unfinished packet.
    #[inline(always)]
    fn carry_baton(&self, mut end: PacketIndex) {
        loop {
            while let Some(further) = self.read_note(end).filled_from(end) {
                end = further;
            }
            self.ring.publish(end);
            match self.swap_note(end, Note::baton(end)).filled_from(end) {
                Some(further) => end = further,
                None => return,
            }
        }
    }
}

impl Produce for &SharedProducer<'_> {}

impl Protocol for &SharedProducer<'_> {
    #[inline(always)]
    fn memory(&self) -> &RingMemory<'_> {
        &self.ring
    }

    #[inline(always)]
    unsafe fn claim(
        &mut self,
        packets: usize,
        bound: PacketIndex,
    ) -> Result<PacketIndex, SubmitError> {
        let (next, backoff) = (&self.claims.next, Backoff::new());
        loop {
            let first = PacketIndex(next.load(Ordering::Relaxed));
            let end = first.after(packets);
            if end > bound || !self.has_room(end) {
                return Err(SubmitError::Full);
            }
            // The counter guards no data: the slots were handed over by the limit.
            match next.compare_exchange(first.0, end.0, Ordering::Relaxed, Ordering::Relaxed) {
                Ok(_) => return Ok(first),
                Err(_) => backoff.spin(),
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(&mut self, first: PacketIndex, end: PacketIndex) {
        let baton = Note::baton(first);
        if self.read_note(first) == baton || self.swap_note(first, Note::filled(end)) == baton {
            self.carry_baton(end);
        }
    }
}

impl fmt::Debug for SharedProducer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedProducer")
            .field("ring", &self.ring)
            .field("next", &self.claims.next)
            .finish_non_exhaustive()
    }
}
