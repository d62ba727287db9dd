//! A ring in pinned host memory, served by one seat of the processor.

use crate::layout::{LEAVE, MAX_SEATS, NEXT_ORDER, POISON, SERVE, Seat};
use crate::resident::{Gpu, PATIENCE, wait_until};
use crate::{Device, Error, Fault, HostMemory};
use aql_doorbell::Doorbell;
use aql_packets::{DeviceAddress, Packet};
use aql_queue::{Capacity, RingMemory};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// The most queues that a device can have. One seat stays free, to answer for the clock.
pub const MAX_QUEUES: usize = MAX_SEATS - 1;

/// A queue that the processor serves until it is stopped or dropped.
#[derive(Debug)]
pub struct Queue {
    gpu: Arc<Gpu>,
    seat: usize,
    capacity: Capacity,
    slots: ManuallyDrop<HostMemory>,
}

impl Seat {
    /// Gives a new order, and returns what the processor will answer. Needs the resident's lock.
    pub(crate) fn order(&self, serve: bool) -> u32 {
        let last = self.orders.order.load(Relaxed);
        let order = (last & !SERVE).wrapping_add(NEXT_ORDER) | u32::from(serve);
        self.orders.order.store(order, Release);
        order & !LEAVE
    }

    pub(crate) fn has_obeyed(&self, order: u32) -> bool {
        self.status.obeyed.load(Acquire) == order
    }
}

/// What a [`Queue`] is made with.
#[derive(Clone, Copy, Debug)]
pub struct QueueOptions {
    capacity: Capacity,
    timestamps: bool,
}

impl QueueOptions {
    /// A ring of `capacity` slots, and no profiling.
    pub const fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            timestamps: false,
        }
    }

    /// Has each completion signal say when its packet started and ended, by [`Device::clock`].
    #[must_use]
    pub const fn profiling(self, timestamps: bool) -> Self {
        Self { timestamps, ..self }
    }
}

impl Device {
    /// Makes a queue, and starts the processor if it is away.
    ///
    /// Every fourth queue restarts it with more seats, and so waits for running kernels.
    pub fn queue(&self, options: QueueOptions) -> Result<Queue, Error> {
        let QueueOptions {
            capacity,
            timestamps,
        } = options;
        let slots = self.host_memory(capacity.get() * Packet::SIZE)?;
        // SAFETY: the memory is new, aligned and this long.
        unsafe { slice::from_raw_parts_mut(slots.as_ptr().cast(), slots.size() / 4) }.fill(POISON);

        let mut resident = self.gpu.lock()?;
        let vacant = resident.state.taken[..MAX_QUEUES]
            .iter()
            .position(|taken| !taken);
        let index = vacant.ok_or(Error::TooMany {
            what: "queues",
            limit: MAX_QUEUES,
        })?;
        if index + 1 >= resident.state.seats {
            resident.stop()?;
        }
        resident.state.taken[index] = true;
        resident
            .start()
            .inspect_err(|_| resident.state.taken[index] = false)?;

        let seat = &self.gpu.seats()[index];
        seat.orders.doorbell.store(Doorbell::SILENT, Relaxed);
        seat.write_index.store(0, Relaxed);
        seat.read_index.store(0, Relaxed);
        seat.status.finished.store(0, Relaxed);
        seat.status.fault.store(0, Relaxed);
        seat.queue.ring.store(slots.address().get(), Relaxed);
        seat.queue.pool[0].store(0, Relaxed);
        seat.queue.pool[1].store(0, Relaxed);
        seat.queue.capacity.store(capacity.get() as u32, Relaxed);
        seat.queue.timestamps.store(timestamps.into(), Relaxed);
        seat.order(true);
        self.gpu.notify();
        Ok(Queue {
            gpu: self.gpu.clone(),
            seat: index,
            capacity,
            slots: ManuallyDrop::new(slots),
        })
    }
}

impl Queue {
    /// The ring, for a producer of `aql_queue`.
    ///
    /// Any other producer must write each word of a slot once a lap, because the processor may take
    /// a packet as soon as all of it has been written.
    pub fn ring(&self) -> RingMemory<'_> {
        let seat = self.seat();
        // SAFETY: the slots are not null and began with INVALID headers. They and the seat live as
        // long as `self`, and the processor keeps its read index behind the doorbell.
        unsafe {
            RingMemory::new(
                NonNull::new_unchecked(self.slots.as_ptr().cast()),
                self.capacity,
                NonNull::from(&*seat.write_index),
                NonNull::from(&*seat.read_index),
                Doorbell::new(NonNull::from(&seat.orders.doorbell)),
            )
        }
    }

    /// Names signals that hold 1 whenever a packet of this queue completes them. Call it before
    /// the first packet.
    ///
    /// The processor stores 0 to these. It must read any other before it can subtract, which takes
    /// over a microsecond.
    pub fn set_signal_pool(&self, pool: Range<DeviceAddress>) {
        if self.stop(PATIENCE) {
            self.seat().queue.pool[0].store(pool.start.get(), Relaxed);
            self.seat().queue.pool[1].store(pool.end.get(), Relaxed);
        }
        let _lock = self.gpu.state();
        self.seat().order(true);
    }

    /// The fault that has stopped the queue, if one is known. This only reads memory; a faulting
    /// kernel shows here within about 10 ms.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        (self.gpu.fault.get().copied())
            .or_else(|| Fault::of_packet(self.seat().status.fault.load(Relaxed)))
    }

    /// As [`fault`](Self::fault), after asking the driver.
    pub fn check(&self) -> Option<Fault> {
        self.gpu.is_running();
        self.fault()
    }

    /// Has the processor fetch no more packets, and waits for those that it has to complete. Returns
    /// whether they did: if not, the GPU may still use whatever they point at.
    pub fn stop(&self, timeout: Duration) -> bool {
        let (seat, state) = (self.seat(), self.gpu.state());
        let last = seat.orders.order.load(Relaxed);
        let order = if last & SERVE == 0 {
            last & !LEAVE
        } else {
            seat.order(false)
        };
        drop(state);
        wait_until(timeout, || seat.has_obeyed(order) || !self.gpu.is_running()).is_ok()
    }

    fn seat(&self) -> &Seat {
        &self.gpu.seats()[self.seat]
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Whoever stopped it has done the waiting. If a kernel runs on, the seat and ring leak.
        let serving = self.seat().orders.order.load(Relaxed) & SERVE != 0;
        if self.stop(if serving { PATIENCE } else { Duration::ZERO }) {
            self.gpu.state().taken[self.seat] = false;
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.slots) };
        }
    }
}
