//! What the tests and the loom models both need.

#![allow(dead_code, reason = "each test binary uses a part")]

use aql_doorbell::{Interrupt, Signal};
use aql_packets::{Barrier, DeviceAddress, Header, Packet, PacketType};
use aql_queue::{Capacity, Consumer, HeapRing, PacketIndex, Produce, RingMemory, Timeline};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

pub(crate) const INTERRUPT: Interrupt = Interrupt {
    mailbox: DeviceAddress::new(0x1000),
    event_id: 7,
};

pub(crate) const fn at(index: u64) -> PacketIndex {
    PacketIndex::new(index)
}

pub(crate) fn heap_ring(slots: u32) -> HeapRing {
    HeapRing::new(Capacity::new(slots).unwrap())
}

/// A packet with `number` in its head and all over its body, so that a mix of two shows.
pub(crate) fn numbered(number: u64) -> Packet {
    let mut words = [number; 8];
    words[0] = number << 16 ^ number << 32;
    Packet::from_words(words)
        .with_header(Header::new(PacketType::AgentDispatch))
        .with_completion(DeviceAddress::NULL)
}

/// The number of a [`numbered`] packet, or `None` for one that does nothing. Panics on any other.
pub(crate) fn number(packet: Packet) -> Option<u64> {
    (packet != Barrier::NOTHING.into()).then(|| {
        let number = packet.words()[1];
        let bare = packet.with_completion(DeviceAddress::NULL);
        assert_eq!(bare.words(), numbered(number).words(), "a torn packet");
        number
    })
}

/// Fetches all that has been rung.
pub(crate) fn drain(consumer: &mut Consumer) -> Vec<Option<u64>> {
    std::iter::from_fn(|| consumer.pop()).map(number).collect()
}

/// A ring's timeline, with the memory for its signals.
pub(crate) struct Signals<'m> {
    timeline: Timeline,
    _memory: Vec<Signal>,
    ring: PhantomData<RingMemory<'m>>,
}

impl<'m> Signals<'m> {
    pub(crate) fn new(ring: &RingMemory<'m>) -> Self {
        Self::with(ring, false)
    }

    pub(crate) fn with(ring: &RingMemory<'m>, spares: bool) -> Self {
        let (capacity, published) = (ring.capacity(), ring.write_index_word());
        let mut memory = Vec::with_capacity(Timeline::SIGNALS_WITH_SPARES * capacity.get());
        let signals = NonNull::new(memory.as_mut_ptr()).unwrap();
        let address = DeviceAddress::from_ptr(signals.as_ptr());
        let make = if spares {
            Timeline::with_spares
        } else {
            Timeline::new
        };
        Self {
            // SAFETY: `memory` has room for the signals and lives as long; so does the ring.
            timeline: unsafe { make(signals, address, capacity, published, INTERRUPT) },
            _memory: memory,
            ring: PhantomData,
        }
    }

    /// Gives the timeline something to follow: a packet numbered by its index, with a signal.
    /// `None` if the ring or its signals are all in use. No watcher ever finishes.
    pub(crate) fn push(&self, producer: impl Produce, ordered: bool) -> Option<PacketIndex> {
        self.push_with(producer, ordered, |_| ())
    }

    /// Like [`push`](Self::push), and runs `fill` while the slot is reserved.
    pub(crate) fn push_with(
        &self,
        mut producer: impl Produce,
        ordered: bool,
        fill: impl Fn(PacketIndex),
    ) -> Option<PacketIndex> {
        let mut attempt = |bound| {
            let mut slot = producer.reserve_before(1, bound).ok()?;
            let index = slot.next_index();
            slot.push(numbered(index.get()).with_completion(self.arm(index, ordered)));
            fill(index);
            Some(slot.publish())
        };
        attempt(self.bound()).or_else(|| attempt(self.reclaim(1, |_, _| false)))
    }
}

impl Deref for Signals<'_> {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        &self.timeline
    }
}
