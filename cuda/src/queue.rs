//! A ring, and the thread that serves it.

use crate::driver::Handle;
use crate::error::{Error, Fault};
use crate::hand_over::StreamMark;
use crate::launcher;
use crate::resident::{Resident, Residents};
use crate::serve::{Place, Served, Services};
use crate::threads::{SET_UP_TIMEOUT, spawn, wait_until};
use crate::warm_up::reserve_stack;
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use aql_queue::{Capacity, Consumer, HeapRing, RingMemory};
use std::ffi::c_void;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

/// The most queues that a device can have.
pub const MAX_QUEUES: usize = 31;

/// What a [`Queue`] is made with.
#[derive(Clone, Copy, Debug)]
pub struct QueueOptions {
    capacity: Capacity,
    timestamps: bool,
    resident: bool,
}

impl QueueOptions {
    /// A default queue with a ring of `capacity` slots, and no profiling.
    pub const fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            timestamps: false,
            resident: false,
        }
    }

    /// Has each completion signal say when its packet started and ended, by
    /// [`Device::clock`](crate::Device::clock).
    #[must_use]
    pub const fn profiling(self, timestamps: bool) -> Self {
        Self { timestamps, ..self }
    }

    /// Has a block that stays on one multiprocessor serve the queue. A dispatch that fails
    /// [`check_resident`](crate::Kernel::check_resident), or whose kernel has not been
    /// [prepared](Queue::prepare), then ends the queue with a fault. Making a device's first such
    /// queue loads the block, which waits for running kernels.
    ///
    /// The GPU has no atomics on host memory, so neither the host nor a default queue may change a
    /// signal that this queue may be completing.
    #[must_use]
    pub const fn resident(self, resident: bool) -> Self {
        Self { resident, ..self }
    }
}

/// A queue that is served until it is stopped or dropped.
#[derive(Debug)]
pub struct Queue {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

// Only the thread's handle lacks these, and it is only woken or asked whether it has ended.
impl UnwindSafe for Queue {}
impl RefUnwindSafe for Queue {}

/// The thread keeps this, so a kernel that never ends keeps its ring.
#[derive(Debug)]
struct Shared {
    processor: Processor,
    served: Served,
    fault: OnceLock<Fault>,
    _place: Place,
}

#[derive(Debug)]
enum Processor {
    Thread(Box<HeapRing>),
    Block(Resident),
}

impl Shared {
    fn serve(&self) -> Result<(), Fault> {
        let gpu = &self.served.services.gpu;
        let driver = gpu.context.enter().map_err(|error| gpu.fail(&error))?;
        driver.ignore_captures().map_err(|error| gpu.fail(&error))?;
        match &self.processor {
            // SAFETY: the ring is new, its doorbell is ordinary memory, and this is its one thread.
            Processor::Thread(ring) => launcher::serve(&self.served, &driver, unsafe {
                Consumer::new(ring.memory())
            }),
            Processor::Block(resident) => resident.serve(&self.served, &driver),
        }
    }
}

impl Queue {
    pub(crate) fn start(
        services: &Arc<Services>,
        residents: &Arc<Residents>,
        options: QueueOptions,
    ) -> Result<Self, Error> {
        services.gpu.enter()?;
        let too_many = Error::TooMany {
            what: "queues",
            limit: MAX_QUEUES,
        };
        let shared = Arc::new(Shared {
            _place: services.queues.take(MAX_QUEUES).ok_or(too_many)?,
            processor: match options.resident {
                true => Processor::Block(Resident::new(services, residents, options.capacity)?),
                false => Processor::Thread(HeapRing::new(options.capacity).into()),
            },
            served: Served::new(services, options.timestamps)?,
            fault: OnceLock::new(),
        });
        let queue = shared.clone();
        let thread = spawn("aql-cuda", move || {
            if let Err(fault) = queue.serve() {
                queue.fault.get_or_init(|| fault);
            }
        })?;
        Ok(Self { shared, thread })
    }

    /// The ring, for a producer of `aql_queue`.
    ///
    /// Any other producer must write each word of a slot once a lap, because a resident block may
    /// take a packet as soon as all of it has been written.
    pub fn ring(&self) -> RingMemory<'_> {
        match &self.shared.processor {
            Processor::Thread(ring) => ring.memory(),
            Processor::Block(resident) => resident.ring(),
        }
    }

    /// Names signals that hold 1 whenever a packet of this queue completes them. Call it before
    /// the first packet.
    ///
    /// A resident block stores 0 to these. It must read any other before it can subtract, which
    /// takes over a microsecond.
    pub fn set_signal_pool(&self, pool: Range<DeviceAddress>) {
        if let Processor::Block(resident) = &self.shared.processor {
            resident.set_signal_pool(pool);
        }
    }

    /// On a resident queue, compiles the kernel with this object into the block, for all of the
    /// device's resident queues. On a default queue, reserves its stack if the load did not. Either
    /// waits for running kernels, unless it has been done before.
    ///
    /// # Errors
    ///
    /// If the driver fails. A kernel that cannot be resident is no error here:
    /// [`check_resident`](crate::Kernel::check_resident) says why.
    pub fn prepare(&self, kernel_object: DeviceAddress) -> Result<(), Error> {
        let services = &self.shared.served.services;
        match (&self.shared.processor, services.loader.find(kernel_object)) {
            (Processor::Block(resident), Some(kernel)) => resident.prepare(services, &kernel),
            (Processor::Thread(_), Some(kernel)) => reserve_stack(&services.gpu, kernel.0.frame),
            (_, None) => Ok(()),
        }
    }

    /// Marks the end of what `stream` has been given so far, for a packet of this queue to follow.
    /// Only a default queue runs such a packet.
    ///
    /// # Errors
    ///
    /// [`Error::Foreign`] while the stream is capturing a graph.
    ///
    /// # Safety
    ///
    /// `stream` must be a live `CUstream` of this GPU's primary context, or null for the default one.
    pub unsafe fn mark(&self, stream: *mut c_void) -> Result<StreamMark<'_>, Error> {
        let served = &self.shared.served;
        let stream = Handle(stream.expose_provenance());
        // SAFETY: the caller vouches for the stream.
        unsafe { (served.hand_overs).mark(&served.services.gpu.enter()?, stream) }
    }

    /// Has the later work of `stream` wait for the packet that completes `signal`.
    /// Returns false, and does nothing, until the queue's thread has passed that packet to the driver,
    /// again once it has finished, and always on a resident queue.
    ///
    /// # Errors
    ///
    /// Those of [`mark`](Self::mark).
    ///
    /// # Safety
    ///
    /// As for [`mark`](Self::mark).
    pub unsafe fn hold_back(&self, stream: *mut c_void, signal: &Signal) -> Result<bool, Error> {
        let served = &self.shared.served;
        let stream = Handle(stream.expose_provenance());
        // SAFETY: the caller vouches for the stream.
        let is_held =
            unsafe { (served.hand_overs).hold_back(&served.services.gpu, stream, signal) }?;
        if !is_held {
            self.thread.thread().unpark();
        }
        Ok(is_held)
    }

    /// The fault that has stopped the queue, if one is known. This only reads memory; a faulting
    /// kernel shows here within about 32 ms.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        (self.shared.fault.get().copied()).or_else(|| self.shared.served.services.gpu.fault())
    }

    /// As [`fault`](Self::fault), and has the queue's thread ask the driver now.
    pub fn check(&self) -> Option<Fault> {
        self.thread.thread().unpark();
        self.fault()
    }

    /// Has the processor fetch no more packets, and waits for those that it has to complete. Returns
    /// whether they did: if not, the GPU may still use whatever they point at.
    pub fn stop(&self, timeout: Duration) -> bool {
        self.shared.served.stop();
        self.thread.thread().unpark();
        wait_until(timeout, || self.thread.is_finished()).is_ok()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Whoever stopped it has done the waiting.
        if !self.shared.served.is_stopping() {
            self.stop(SET_UP_TIMEOUT);
        }
    }
}
