//! The producer for one thread at a time.

use crate::reservation::{self, sealed::Protocol};
use crate::{PacketIndex, Produce, RingMemory, SubmitError};
use aql_packets::Packet;

/// A ring's only producer. Submitting is plain stores and a store fence: no locked instruction.
#[derive(Debug)]
pub struct Producer<'m> {
    ring: RingMemory<'m>,
    next: PacketIndex,
    /// The ring's limit when last read. The device's cache line is left alone until it is reached.
    limit: PacketIndex,
}

impl<'m> Producer<'m> {
    /// Takes over `ring` from its write index on.
    ///
    /// # Safety
    ///
    /// The ring must have no other producer. If its packet processor follows the addresses in
    /// packets, every packet submitted must be one that it can soundly run.
    pub unsafe fn new(ring: RingMemory<'m>) -> Self {
        Self {
            ring,
            next: ring.write_index(),
            limit: ring.limit(),
        }
    }

    /// The ring that this writes to.
    pub const fn ring(&self) -> &RingMemory<'m> {
        &self.ring
    }

    /// Submits one packet, rings the doorbell, and returns the packet's index.
    #[inline(always)]
    pub fn submit(&mut self, packet: impl Into<Packet>) -> Result<PacketIndex, SubmitError> {
        reservation::submit(&mut &mut *self, packet.into())
    }

    /// Submits all of `packets` with one doorbell, or none, and returns the first one's index.
    #[inline]
    pub fn submit_batch(&mut self, packets: &[Packet]) -> Result<PacketIndex, SubmitError> {
        reservation::submit_batch(&mut &mut *self, packets)
    }
}

impl Produce for &mut Producer<'_> {}

impl Protocol for &mut Producer<'_> {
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
        let end = self.next.after(packets);
        if end > self.limit {
            self.limit = self.ring.limit();
        }
        if end > self.limit || end > bound {
            return Err(SubmitError::Full);
        }
        Ok(self.next)
    }

    #[inline(always)]
    unsafe fn finish(&mut self, _first: PacketIndex, end: PacketIndex) {
        self.next = end;
        self.ring.publish(end);
        self.ring.prefetch(end, self.limit);
    }
}
