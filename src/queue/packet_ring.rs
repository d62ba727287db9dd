//! Writing AQL packets to a ring, through either kind of producer.

use crate::runtime::Ring;
use aql_packets::{DeviceAddress, Packet};
use aql_queue::{PacketIndex, Produce, Producer, Reservation, SharedProducer};
use std::mem::ManuallyDrop;

/// A borrowed producer of either kind.
pub(super) trait PacketRing: Produce {
    const IS_EXCLUSIVE: bool;

    /// The same producer, for a shorter time.
    fn reborrow(&mut self) -> impl PacketRing;

    /// Reserves from 1 to a ring of `packets` before `bound`, has `fill` write them, and rings. If
    /// there is no room, returns `None` and does not call `fill`.
    #[inline(always)]
    fn try_fill(
        &mut self,
        packets: usize,
        bound: PacketIndex,
        fill: impl FnOnce(&mut Reservation<'_, Self>),
    ) -> Option<PacketIndex> {
        // No `fill` runs the user's code or unwinds, so the reservation is never dropped. Telling
        // the compiler so lets it keep the reservation in registers.
        let mut slots = ManuallyDrop::new(self.reserve_before(packets, bound).ok()?);
        fill(&mut slots);
        Some(ManuallyDrop::into_inner(slots).publish())
    }
}

impl PacketRing for &mut Producer<'_> {
    const IS_EXCLUSIVE: bool = true;

    fn reborrow(&mut self) -> impl PacketRing {
        &mut **self
    }
}

impl PacketRing for &SharedProducer<'_> {
    const IS_EXCLUSIVE: bool = false;

    fn reborrow(&mut self) -> impl PacketRing {
        *self
    }
}

impl<P: PacketRing> Ring for P {
    type Work = Packet;
    /// A number of packets.
    type Size = usize;

    const EXCLUSIVE: bool = P::IS_EXCLUSIVE;
    const BARRIER_SIZE: usize = 1;

    #[inline(always)]
    fn slots(packets: usize) -> usize {
        packets
    }

    fn has_room(&mut self, packets: usize) -> bool {
        let ring = self.memory();
        ring.write_index().after(packets) <= ring.read_index().after(ring.capacity().get())
    }

    #[inline(always)]
    fn try_publish(
        &mut self,
        _packets: usize,
        bound: PacketIndex,
        fill: impl FnOnce(PacketIndex) -> (Packet, DeviceAddress),
    ) -> Option<PacketIndex> {
        self.try_fill(
            1,
            bound,
            #[inline(always)]
            |slots| {
                let (packet, signal) = fill(slots.next_index());
                slots.push(packet.with_completion(signal));
            },
        )
    }
}
