//! The packet processor's side of the ring, for processors written in software.

use crate::{PacketIndex, RingMemory};
use aql_packets::Packet;

/// A consumer that has caught up with a stream would take the doorbell's cache line from the
/// producer after every packet. So after fewer packets than this it pauses for this many spins, once,
/// before it looks again. The pause is shorter than any producer needs to answer a completion.
const FEW_PACKETS: usize = 32;
const PAUSE_SPINS: u32 = 4;

/// Fetches packets as firmware does: hears the doorbell, copies the packet out, resets its header
/// and moves the read index.
#[derive(Debug)]
pub struct Consumer<'m> {
    ring: RingMemory<'m>,
    next: PacketIndex,
    /// Where the published packets ended when the doorbell was last read.
    end: PacketIndex,
    /// Whether that reading showed some new packets, but few.
    is_close_behind: bool,
}

impl<'m> Consumer<'m> {
    /// Takes over `ring` from its read index on.
    ///
    /// # Safety
    ///
    /// The ring must have no other packet processor. Its doorbell must be ordinary memory that
    /// started out as [`Doorbell::SILENT`](aql_doorbell::Doorbell::SILENT) and that only its
    /// producer rings.
    pub unsafe fn new(ring: RingMemory<'m>) -> Self {
        let next = ring.read_index();
        Self {
            ring,
            next,
            end: next,
            is_close_behind: false,
        }
    }

    /// The ring that this reads from.
    pub const fn ring(&self) -> &RingMemory<'m> {
        &self.ring
    }

    /// The index of the next packet.
    pub const fn next_index(&self) -> PacketIndex {
        self.next
    }

    /// The value last written to the doorbell, if it was ever rung.
    #[inline(always)]
    pub fn last_rung(&self) -> Option<PacketIndex> {
        // SAFETY: `new`'s caller says that the doorbell is ordinary memory.
        let rung = unsafe { self.ring.doorbell().listen() };
        (rung != aql_doorbell::Doorbell::SILENT).then_some(PacketIndex(rung))
    }

    /// The next packet, which keeps its slot.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Packet> {
        if self.next == self.end {
            if self.is_close_behind {
                (0..PAUSE_SPINS).for_each(|_| core::hint::spin_loop());
            }
            self.end = self.last_rung()?.after(1);
            self.is_close_behind = self.next < self.end && self.end < self.next.after(FEW_PACKETS);
        }
        // SAFETY: we are the processor, the doorbell covered `next`, and we have not freed it.
        (self.next != self.end).then(|| unsafe { self.ring.read(self.next) })
    }

    /// The packet `skipped` places after the next. With this a processor can start packets ahead,
    /// and free each slot only when its packet has finished.
    pub fn peek_ahead(&mut self, skipped: usize) -> Option<Packet> {
        let index = self.next.after(skipped);
        if index >= self.end {
            self.end = self.last_rung()?.after(1);
        }
        // SAFETY: we are the processor, the doorbell covered `index`, and we have not freed it.
        (index < self.end).then(|| unsafe { self.ring.read(index) })
    }

    /// The next packet, whose slot is then free.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Packet> {
        let packet = self.peek()?;
        self.ring.free(self.next);
        self.ring.prefetch(self.next, self.end);
        self.next = self.next.after(1);
        Some(packet)
    }
}
