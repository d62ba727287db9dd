//! The host's side of device/layout.h: a ring in memory that the resident block can reach.

use crate::error::Error;
use crate::memory::{Heap, HostMemory};
use aql_doorbell::Doorbell;
use aql_packets::{DeviceAddress, Packet};
use aql_queue::{Capacity, RingMemory};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// What every word of a free slot holds.
const POISON: u32 = 0xA5C3_0001;

#[repr(C, align(128))]
struct Line<T>(T);

#[repr(C)]
struct Orders {
    doorbell: AtomicU64,
    leave: AtomicU32,
}

#[repr(C)]
struct Indices {
    orders: Line<Orders>,
    write_index: Line<AtomicU64>,
    read_index: Line<AtomicU64>,
}

/// The block's one parameter.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Parameter {
    pub(super) indices: DeviceAddress,
    pub(super) ring: DeviceAddress,
    pub(super) signal_pool: [DeviceAddress; 2],
    pub(super) first_packet: u64,
    pub(super) capacity: u32,
    pub(super) timestamps: u32,
    pub(super) idle_nanoseconds: u32,
    pub(super) longest_stay_nanoseconds: u32,
}

const _: () = assert!(size_of::<Indices>() == 384 && size_of::<Parameter>() == 56);

/// The indices, and after them the slots.
#[derive(Debug)]
pub(super) struct PinnedRing {
    memory: HostMemory,
    capacity: Capacity,
}

impl PinnedRing {
    pub(super) fn new(heap: &Arc<Heap>, capacity: Capacity) -> Result<Self, Error> {
        let bytes = capacity.get() * Packet::SIZE;
        let ring = Self {
            memory: heap.host_memory(size_of::<Indices>() + bytes)?,
            capacity,
        };
        // SAFETY: the memory is new, aligned and this long.
        unsafe { slice::from_raw_parts_mut(ring.slots().as_ptr(), bytes / 4) }.fill(POISON);
        ring.indices()
            .orders
            .0
            .doorbell
            .store(Doorbell::SILENT, Ordering::Release);
        Ok(ring)
    }

    fn indices(&self) -> &Indices {
        // SAFETY: the driver aligns memory to 256 bytes. It began as zeros and holds only atomics.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    fn slots<T>(&self) -> NonNull<T> {
        // SAFETY: the memory is longer than the indices, and not null.
        unsafe { NonNull::new_unchecked(self.memory.as_ptr().add(size_of::<Indices>()).cast()) }
    }

    /// Where the GPU sees the indices and the slots.
    pub(super) fn addresses(&self) -> [DeviceAddress; 2] {
        [0, size_of::<Indices>() as u64].map(|offset| self.memory.address().offset(offset))
    }

    /// The word that sends the block away.
    pub(super) fn leave(&self) -> &AtomicU32 {
        &self.indices().orders.0.leave
    }

    pub(super) fn memory(&self) -> RingMemory<'_> {
        let indices = self.indices();
        // SAFETY: the slots began with INVALID headers. They and the indices live as long as `self`,
        // and the block keeps its read index behind the doorbell.
        unsafe {
            RingMemory::new(
                self.slots(),
                self.capacity,
                NonNull::from(&indices.write_index.0),
                NonNull::from(&indices.read_index.0),
                Doorbell::new(NonNull::from(&indices.orders.0.doorbell)),
            )
        }
    }
}
