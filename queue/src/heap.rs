//! A ring in ordinary memory.

use crate::shim::{AtomicU64, Slot};
use crate::{Capacity, Consumer, Producer, RingMemory};
use alloc::boxed::Box;
use aql_doorbell::Doorbell;
use core::fmt;
use core::ptr::NonNull;
use crossbeam_utils::CachePadded;

/// The memory of a ring between two sides of one process.
pub struct HeapRing {
    slots: Box<[Slot]>,
    capacity: Capacity,
    write_index: CachePadded<AtomicU64>,
    read_index: CachePadded<AtomicU64>,
    doorbell: CachePadded<AtomicU64>,
}

impl HeapRing {
    /// An empty ring.
    pub fn new(capacity: Capacity) -> Self {
        Self {
            slots: (0..capacity.get()).map(|_| Slot::empty()).collect(),
            capacity,
            write_index: AtomicU64::new(0).into(),
            read_index: AtomicU64::new(0).into(),
            doorbell: AtomicU64::new(Doorbell::SILENT).into(),
        }
    }

    /// Both ends of the ring, where they were last left.
    pub fn split(&mut self) -> (Producer<'_>, Consumer<'_>) {
        // SAFETY: `&mut self` rules out other ends, and a `Consumer` follows no addresses. The
        // doorbell is ours, started out silent, and is rung by nothing else.
        unsafe { (Producer::new(self.memory()), Consumer::new(self.memory())) }
    }

    /// Where the ring is, for making its ends one at a time.
    pub fn memory(&self) -> RingMemory<'_> {
        // SAFETY: the slots started out empty, and the result borrows all that it points to.
        unsafe {
            RingMemory::new(
                NonNull::from(&*self.slots).cast(),
                self.capacity,
                NonNull::from(&*self.write_index),
                NonNull::from(&*self.read_index),
                Doorbell::new(NonNull::from(&*self.doorbell)),
            )
        }
    }
}

impl fmt::Debug for HeapRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeapRing")
            .field("capacity", &self.capacity)
            .field("write_index", &*self.write_index)
            .field("read_index", &*self.read_index)
            .finish_non_exhaustive()
    }
}
