//! The memory that a producer and a packet processor share, and each side's accesses to it.

use crate::shim::{AtomicU64, Ordering, Slot};
use crate::{Capacity, PacketIndex, SubmitError};
use aql_doorbell::Doorbell;
use aql_packets::{Header, Packet};
use core::marker::PhantomData;
use core::ptr::NonNull;

/// Slots enough to hide a miss to memory behind the submits in between.
const PREFETCH_DISTANCE: usize = 16;

/// Where a queue's slots, indices and doorbell are. It owns none of them.
///
/// | Word | Written by | Meaning |
/// |---|---|---|
/// | slot | producer; the processor resets its header | one packet |
/// | write index | producer | every earlier packet is finished |
/// | doorbell | producer | the last finished packet |
/// | read index | processor | every earlier slot is free, though its packet may still be running |
#[derive(Clone, Copy, Debug)]
pub struct RingMemory<'m> {
    slots: NonNull<Slot>,
    capacity: Capacity,
    write_index: NonNull<AtomicU64>,
    read_index: NonNull<AtomicU64>,
    doorbell: Doorbell,
    memory: PhantomData<&'m Slot>,
}

// SAFETY: it stands for shared references to `Sync` values that live for `'m`.
unsafe impl Send for RingMemory<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for RingMemory<'_> {}

impl RingMemory<'_> {
    /// Describes a ring.
    ///
    /// # Safety
    ///
    /// - `slots` must point to `capacity` slots, each [empty](Slot::empty) unless it holds a packet
    ///   between the two indices.
    /// - All of the memory must stay mapped while this or anything made from it is used.
    /// - The packet processor must be done with a slot before it moves the read index past it, and
    ///   must never move the read index past the write index.
    pub const unsafe fn new(
        slots: NonNull<Slot>,
        capacity: Capacity,
        write_index: NonNull<AtomicU64>,
        read_index: NonNull<AtomicU64>,
        doorbell: Doorbell,
    ) -> Self {
        Self {
            slots,
            capacity,
            write_index,
            read_index,
            doorbell,
            memory: PhantomData,
        }
    }

    /// The number of slots.
    pub const fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// How many packets have been published.
    #[inline]
    pub fn write_index(&self) -> PacketIndex {
        PacketIndex(self.write_word().load(Ordering::Acquire))
    }

    /// How many packets have been fetched.
    #[inline]
    pub fn read_index(&self) -> PacketIndex {
        PacketIndex(self.read_word().load(Ordering::Acquire))
    }

    /// The header now in the slot of `index`.
    #[inline]
    pub fn header(&self, index: PacketIndex) -> Header {
        Header::from_bits(self.slot(index).head.load(Ordering::Relaxed) as u16)
    }

    /// The write index's word, from which a [`Timeline`](crate::Timeline) learns what is published.
    pub const fn write_index_word(&self) -> NonNull<AtomicU64> {
        self.write_index
    }

    /// The first of the slots.
    pub const fn slots(&self) -> NonNull<Slot> {
        self.slots
    }

    pub(crate) const fn doorbell(&self) -> Doorbell {
        self.doorbell
    }

    /// The first index that has no free slot.
    #[inline]
    pub(crate) fn limit(&self) -> PacketIndex {
        self.read_index().after(self.capacity.get())
    }

    /// Refuses a batch that could never be submitted.
    #[inline(always)]
    pub(crate) fn check_batch(&self, packets: usize) -> Result<(), SubmitError> {
        match packets {
            0 => Err(SubmitError::Empty),
            _ if packets > self.capacity.get() => Err(SubmitError::TooLarge),
            _ => Ok(()),
        }
    }

    /// Writes a packet: the body, and only then the header that makes it valid.
    ///
    /// # Safety
    ///
    /// The caller must have reserved `index` and not yet published it.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, index: PacketIndex, packet: &Packet) {
        let slot = self.slot(index);
        // SAFETY: a reserved slot belongs to one producer, and the processor is done with it.
        unsafe { slot.write_body(packet) };
        slot.head.store(packet.words()[0] as u32, Ordering::Release);
    }

    /// Gets a slot soon after `next` ready for writing, if it is before `limit` and so is this side's
    /// to write. Both sides write every slot, so each would otherwise miss on one after another.
    #[inline(always)]
    pub(crate) fn prefetch(&self, next: PacketIndex, limit: PacketIndex) {
        let ahead = next.after(PREFETCH_DISTANCE);
        if ahead < limit {
            self.slot(ahead).prefetch();
        }
    }

    /// Hands every packet before `end` to the processor. One thread at a time may call this.
    #[inline(always)]
    pub(crate) fn publish(&self, end: PacketIndex) {
        // Firmware also reads the write index unasked, whenever it maps the queue.
        self.write_word().store(end.0, Ordering::Release);
        self.doorbell.ring(end.0 - 1);
    }

    /// Copies a packet out.
    ///
    /// # Safety
    ///
    /// The caller must be the processor, and have seen `index` published but not yet freed it.
    #[inline(always)]
    pub(crate) unsafe fn read(&self, index: PacketIndex) -> Packet {
        let slot = self.slot(index);
        // SAFETY: producers leave a published slot alone until it is freed.
        let mut words = unsafe { slot.read_body() };
        words[0] |= u64::from(slot.head.load(Ordering::Relaxed));
        Packet::from_words(words)
    }

    /// Gives the slot of `index`, the oldest, back to the producers.
    #[inline(always)]
    pub(crate) fn free(&self, index: PacketIndex) {
        let invalid = Header::INVALID.bits().into();
        self.slot(index).head.store(invalid, Ordering::Relaxed);
        self.read_word().store(index.0 + 1, Ordering::Release);
    }

    #[inline(always)]
    fn slot(&self, index: PacketIndex) -> &Slot {
        // SAFETY: the offset is below `capacity`, and `new`'s caller keeps that many slots mapped.
        unsafe { self.slots.add(self.capacity.slot(index)).as_ref() }
    }

    #[inline(always)]
    fn write_word(&self) -> &AtomicU64 {
        // SAFETY: `new`'s caller keeps the word mapped.
        unsafe { self.write_index.as_ref() }
    }

    #[inline(always)]
    fn read_word(&self) -> &AtomicU64 {
        // SAFETY: `new`'s caller keeps the word mapped.
        unsafe { self.read_index.as_ref() }
    }
}
