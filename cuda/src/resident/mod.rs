//! The host's side of a resident queue, whose packet processor is the block in device/.
//!
//! The block leaves by its own clock, and in front of any packet that it cannot run. The queue's
//! thread then watches the ring in its place. It checks the next packet, and starts the image of
//! the block that has its kernel. So submitting never needs a syscall.

mod layout;
mod linker;

use self::layout::{Parameter, PinnedRing};
use self::linker::{Image, Linker, SHARED_BYTES};
use crate::context::Current;
use crate::driver::finished;
use crate::error::{Error, Fault};
use crate::kernel::Kernel;
use crate::ptx::limits::THREADS;
use crate::serve::{Served, Services};
use crate::threads::lock;
use crate::work::Work;
use aql_packets::DeviceAddress;
use aql_queue::{Capacity, Consumer, RingMemory};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{ptr, thread};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_millis(1);
/// The block leaves after this long even if it is busy, and is started again. Other code that waits
/// for the whole device, or that needs the multiprocessor, then gets its turn.
const LONGEST_STAY: Duration = Duration::from_millis(100);
/// How often the thread asks the driver whether the block has left.
const WATCH_INTERVAL: Duration = Duration::from_micros(200);

/// What a device's resident queues share.
#[derive(Debug)]
pub(crate) struct Residents {
    linker: Linker,
    pub(crate) idle_timeout: Mutex<Duration>,
}

impl Default for Residents {
    fn default() -> Self {
        Self {
            linker: Linker::default(),
            idle_timeout: Mutex::new(DEFAULT_IDLE_TIMEOUT),
        }
    }
}

/// One resident queue.
#[derive(Debug)]
pub(crate) struct Resident {
    all: Arc<Residents>,
    ring: PinnedRing,
    signal_pool: Mutex<[DeviceAddress; 2]>,
}

impl Resident {
    pub(crate) fn new(
        services: &Services,
        all: &Arc<Residents>,
        capacity: Capacity,
    ) -> Result<Self, Error> {
        services.loader.paster.start()?;
        all.linker.start(&services.gpu)?;
        let ring = PinnedRing::new(&services.heap, capacity)?;
        Ok(Self {
            all: all.clone(),
            ring,
            signal_pool: Mutex::new([DeviceAddress::NULL; 2]),
        })
    }

    pub(crate) fn ring(&self) -> RingMemory<'_> {
        self.ring.memory()
    }

    /// Takes effect when the block next starts.
    pub(crate) fn set_signal_pool(&self, pool: Range<DeviceAddress>) {
        *lock(&self.signal_pool) = [pool.start, pool.end];
    }

    /// Links `kernel` in, if it is one that can be.
    pub(crate) fn prepare(&self, services: &Services, kernel: &Kernel) -> Result<(), Error> {
        match kernel.0.pasted() {
            Ok(_) => self.all.linker.add(&services.gpu, &services.loader, kernel),
            Err(_) => Ok(()),
        }
    }

    /// Keeps the queue served until it is stopped or faults. The block has left when this returns.
    pub(crate) fn serve(&self, queue: &Served, driver: &Current<'_>) -> Result<(), Fault> {
        let (blocks, leave) = (&queue.services.gpu.blocks, self.ring.leave());
        let mut last_ran: Option<Instant> = None;
        let mut last_kernel = DeviceAddress::NULL;
        loop {
            let next = queue.wait_for(false, || {
                // A timeout beyond one stay is made up of several.
                let timeout = *lock(&self.all.idle_timeout);
                let stays =
                    timeout > LONGEST_STAY && last_ran.is_some_and(|at| at.elapsed() < timeout);
                Ok(match self.next_packet(queue)? {
                    _ if queue.is_stopping() => Some(None),
                    None if stays => Some(None),
                    next => next,
                })
            })?;
            if queue.is_stopping() {
                return Ok(());
            }
            last_kernel = next.map_or(last_kernel, |kernel| kernel.object());
            let image = self.all.linker.image(last_kernel);
            let present = queue.wait_for(false, || Ok(blocks.admit(leave)))?;
            let first = self.ring().read_index();
            self.run_block(queue, driver, &image)?;
            drop(present);
            if leave.load(Ordering::Acquire) != 0 {
                last_ran = None;
            } else if self.ring().read_index() != first {
                last_ran = Some(Instant::now());
            }
        }
    }

    /// If the next packet is ready to run, its kernel, which a barrier lacks.
    fn next_packet(&self, queue: &Served) -> Result<Option<Option<Kernel>>, Fault> {
        // SAFETY: the block is away, and this takes nothing from the ring.
        let Some(packet) = unsafe { Consumer::new(self.ring()) }.peek() else {
            return Ok(None);
        };
        match queue.check(packet)? {
            Work::Barrier(dependencies) => Ok(dependencies.are_met().then_some(None)),
            Work::Kernel(kernel, dispatch) => {
                kernel
                    .check_resident(&dispatch)
                    .map_err(Fault::NotResident)?;
                match kernel.is_prepared() {
                    true => Ok(Some(Some(kernel))),
                    false => Err(Fault::NotResident("`prepare` has not been called for it")),
                }
            }
            Work::After(_) => Err(Fault::NotResident("it waits for a stream")),
            Work::Copy(_) | Work::Fill(_) => Err(Fault::NotResident("it is a copy or a fill")),
            Work::Graph(..) | Work::Timed(..) => Err(Fault::NotResident("it is a graph")),
        }
    }

    /// Starts the block, and returns when it has left.
    fn run_block(&self, queue: &Served, driver: &Current<'_>, image: &Image) -> Result<(), Fault> {
        let ([indices, ring], stream) = (self.ring.addresses(), queue.stream.handle);
        let idle_timeout = *lock(&self.all.idle_timeout);
        let mut parameter = Parameter {
            indices,
            ring,
            signal_pool: *lock(&self.signal_pool),
            first_packet: self.ring().read_index().get(),
            capacity: self.ring().capacity().get() as u32,
            timestamps: queue.timestamps.into(),
            idle_nanoseconds: idle_timeout.min(LONGEST_STAY).as_nanos() as u32,
            longest_stay_nanoseconds: LONGEST_STAY.as_nanos() as u32,
        };
        let mut parameters = [(&raw mut parameter).cast()];
        let (each, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the block takes one `Parameter`, and the ring outlives it. Whoever submits a
        // packet vouches for all that it names.
        let started = unsafe {
            driver.cuLaunchKernel(
                image.function,
                1,
                1,
                1,
                THREADS,
                1,
                1,
                SHARED_BYTES,
                stream,
                each,
                extra,
            )
        };
        started.map_err(|error| queue.fault_of(driver, error))?;
        // SAFETY: the stream is live.
        let has_left = || finished(unsafe { driver.cuStreamQuery(stream) });
        while !has_left().map_err(|error| queue.device_fault(driver, &error))? {
            if queue.is_stopping() || *lock(&self.all.idle_timeout) < idle_timeout {
                self.ring.leave().store(1, Ordering::Release);
            }
            // A queue that is stopping is being waited for.
            thread::park_timeout(WATCH_INTERVAL / if queue.is_stopping() { 10 } else { 1 });
        }
        Ok(())
    }
}
