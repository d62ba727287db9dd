//! Reserve, fill, publish: the part that both kinds of producer share.

use crate::{PacketIndex, RingMemory};
use aql_packets::{Barrier, Packet};
use core::mem::ManuallyDrop;

/// Why nothing was submitted. The ring is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubmitError {
    /// There is no room now; there will be once the device catches up.
    #[error("the ring is full")]
    Full,
    /// There will never be room.
    #[error("the batch has more packets than the ring has slots")]
    TooLarge,
    /// There is no last packet to ring the doorbell with.
    #[error("the batch is empty")]
    Empty,
}

pub(crate) mod sealed {
    use super::{PacketIndex, RingMemory, SubmitError};

    /// What tells the two kinds of producer apart.
    pub trait Protocol {
        fn memory(&self) -> &RingMemory<'_>;

        /// Takes `packets` adjacent free slots, all before `bound`, and returns the first.
        ///
        /// # Safety
        ///
        /// `packets` must be from 1 to the ring's capacity. Sealing alone would not ensure that: a
        /// `Produce` bound lets any crate call this.
        unsafe fn claim(
            &mut self,
            packets: usize,
            bound: PacketIndex,
        ) -> Result<PacketIndex, SubmitError>;

        /// Sees to it that the claimed slots `first..end` get published.
        ///
        /// # Safety
        ///
        /// They must be those of one claim, all written, and not finished before.
        unsafe fn finish(&mut self, first: PacketIndex, end: PacketIndex);
    }
}

/// For code that serves both `&mut Producer` and `&SharedProducer`.
pub trait Produce: sealed::Protocol + Sized {
    /// Reserves `packets` adjacent slots, or none. They count as full from `bound` on, which lets
    /// pools that go with the slots hold the ring back.
    #[inline(always)]
    fn reserve_before(
        &mut self,
        packets: usize,
        bound: PacketIndex,
    ) -> Result<Reservation<'_, Self>, SubmitError> {
        self.memory().check_batch(packets)?;
        // SAFETY: the batch's size was just checked.
        let first = unsafe { self.claim(packets, bound) }?;
        Ok(Reservation {
            producer: self,
            first,
            next: first,
            end: first.after(packets),
            held: Packet::INVALID,
        })
    }

    /// Reserves `packets` adjacent slots, or none.
    #[inline(always)]
    fn reserve(&mut self, packets: usize) -> Result<Reservation<'_, Self>, SubmitError> {
        self.reserve_before(packets, PacketIndex::MAX)
    }
}

/// Submits one packet.
#[inline(always)]
pub(crate) fn submit(
    producer: &mut impl Produce,
    packet: Packet,
) -> Result<PacketIndex, SubmitError> {
    let mut slots = producer.reserve(1)?;
    slots.push(packet);
    Ok(slots.publish())
}

/// Submits all of `packets` or none.
#[inline]
pub(crate) fn submit_batch(
    producer: &mut impl Produce,
    packets: &[Packet],
) -> Result<PacketIndex, SubmitError> {
    let mut slots = producer.reserve(packets.len())?;
    slots.push_all(packets.iter().copied());
    Ok(slots.publish())
}

/// Adjacent slots that belong to one producer until it publishes them.
///
/// Dropping it instead publishes packets that do nothing in all of its slots, the filled ones too.
/// Forgetting one taken from a shared producer stalls the ring for good; forgetting one taken from
/// an exclusive producer leaves what it filled beyond the write index, with valid headers.
#[derive(Debug)]
#[must_use = "a dropped reservation submits nothing"]
pub struct Reservation<'p, P: Produce> {
    producer: &'p mut P,
    first: PacketIndex,
    next: PacketIndex,
    end: PacketIndex,
    /// The first packet, written last: a processor that watches headers instead of the doorbell
    /// then cannot enter a batch that may yet be abandoned.
    held: Packet,
}

impl<P: Produce> Reservation<'_, P> {
    /// The index that the next [`push`](Self::push) fills.
    #[inline(always)]
    pub fn next_index(&self) -> PacketIndex {
        self.next
    }

    /// Fills the next slot. Returns false, and does nothing, if none is left.
    #[inline(always)]
    pub fn push(&mut self, packet: impl Into<Packet>) -> bool {
        let packet = packet.into();
        if self.next == self.first {
            self.held = packet;
        } else if self.next != self.end {
            // SAFETY: `next` lies in `first..end`, which we have claimed and not yet finished.
            unsafe { self.producer.memory().write(self.next, &packet) };
        } else {
            return false;
        }
        self.next = self.next.after(1);
        true
    }

    /// Fills the next slots with as many of `packets` as fit.
    #[inline(always)]
    pub fn push_all(&mut self, packets: impl IntoIterator<Item = Packet>) {
        let mut packets = packets.into_iter();
        if self.next == self.first {
            let Some(first) = packets.next() else { return };
            self.push(first);
        }
        // A copy stays in registers, where stores to the slots cannot be thought to change it.
        let ring = *self.producer.memory();
        for packet in packets.take((self.end.0 - self.next.0) as usize) {
            // SAFETY: `next` lies in `first..end`, which we have claimed and not yet finished.
            unsafe { ring.write(self.next, &packet) };
            self.next = self.next.after(1);
        }
    }

    /// Publishes the packets with one doorbell, and returns the first one's index. Slots that were
    /// not filled get packets that do nothing.
    #[inline(always)]
    pub fn publish(self) -> PacketIndex {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped, so it finishes only here.
        unsafe { this.finish() };
        this.first
    }

    /// # Safety
    ///
    /// This must be the reservation's last use.
    #[inline(always)]
    unsafe fn finish(&mut self) {
        while self.next != self.end {
            self.push(Barrier::NOTHING);
        }
        // SAFETY: `first..end` is one claim; all its other slots are written; this runs once.
        unsafe {
            self.producer.memory().write(self.first, &self.held);
            self.producer.finish(self.first, self.end);
        }
    }
}

impl<P: Produce> Drop for Reservation<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        self.next = self.first;
        // SAFETY: nothing follows a drop, and `publish` does not run it.
        unsafe { self.finish() };
    }
}
