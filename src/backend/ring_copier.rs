//! A copy engine made of an AQL queue, for agents that have no other kind.

use super::queue::{Command, Copier, Dispatcher};
use aql_packets::{DeviceAddress, Packet};
use aql_queue::{PacketIndex, Producer};
use std::sync::Arc;

/// Submits each command as one packet.
pub(super) struct RingCopier<E> {
    producer: Producer<'static>,
    encode: E,
    _queue: Arc<dyn Dispatcher>,
}

impl<E: FnMut(&Command, PacketIndex) -> Packet> RingCopier<E> {
    /// `encode` makes the packet for a command, given the index at which it will be published.
    ///
    /// # Safety
    ///
    /// `queue` must have no other producer. Each packet must do what its command says, and no more.
    pub(super) unsafe fn new(queue: Arc<dyn Dispatcher>, encode: E) -> Self {
        Self {
            // SAFETY: the field is dropped before the queue, and the caller vouches for the rest.
            producer: unsafe { queue.producer() },
            encode,
            _queue: queue,
        }
    }
}

impl<E: FnMut(&Command, PacketIndex) -> Packet + Send + Sync> Copier for RingCopier<E> {
    fn has_room(&mut self, _command: &Command) -> bool {
        let ring = self.producer.ring();
        ring.write_index() < ring.read_index().after(ring.capacity().get())
    }

    unsafe fn submit(&mut self, command: &Command, completion: DeviceAddress) {
        let packet = (self.encode)(command, self.producer.ring().write_index());
        let submitted = self.producer.submit(packet.with_completion(completion));
        debug_assert!(submitted.is_ok(), "the caller has checked for room");
    }
}
