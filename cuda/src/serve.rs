//! What the thread behind each queue works with, whichever packet processor it is or looks after.

use crate::clock::Clock;
use crate::context::{Current, Stream};
use crate::driver::finished;
use crate::error::{Error, Fault};
use crate::gpu::Gpu;
use crate::graph::Graphs;
use crate::hand_over::HandOvers;
use crate::memory::Heap;
use crate::program::Loader;
use crate::work::Work;
use aql_doorbell::Pace;
use aql_packets::Packet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// An open GPU with all that packets can name on it.
#[derive(Debug)]
pub(crate) struct Services {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) heap: Arc<Heap>,
    pub(crate) loader: Arc<Loader>,
    pub(crate) graphs: Arc<Graphs>,
    pub(crate) clock: Clock,
    pub(crate) queues: Places,
    /// For queues that have work waiting on the GPU behind other work.
    pub(crate) connections: Places,
}

/// A count of the holders of something scarce.
#[derive(Debug, Default)]
pub(crate) struct Places(Arc<AtomicUsize>);

/// One of some [`Places`], until it is dropped.
#[derive(Debug)]
pub(crate) struct Place(Arc<AtomicUsize>);

impl Places {
    /// A place, unless `limit` are taken.
    pub(crate) fn take(&self, limit: usize) -> Option<Place> {
        let one_more = |taken| (taken < limit).then_some(taken + 1);
        let taken = self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        taken.ok().map(|_| Place(self.0.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One queue's side of things.
#[derive(Debug)]
pub(crate) struct Served {
    pub(crate) services: Arc<Services>,
    pub(crate) stream: Stream,
    pub(crate) timestamps: bool,
    pub(crate) hand_overs: HandOvers,
    stopping: AtomicBool,
    pace: Pace,
}

/// Each open queue adds this to the longest nap, so that together they wake about as often as one.
const NAP_FOR_EACH_QUEUE: Duration = Duration::from_millis(4);
/// After this long, polling gives way to any other thread that wants the core.
const POLITE_AFTER: Duration = Duration::from_micros(50);

impl Served {
    pub(crate) fn new(services: &Arc<Services>, timestamps: bool) -> Result<Self, Error> {
        // With one core, polling only keeps out the thread that it waits for.
        let has_own_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Ok(Self {
            services: services.clone(),
            stream: Stream::new(&services.gpu.context)?,
            timestamps,
            hand_overs: HandOvers::new(&services.gpu.context),
            stopping: AtomicBool::new(false),
            pace: Pace {
                poll_time: Duration::from_millis(has_own_core.into()),
                nap_divisor: 64,
                shortest_nap: Duration::from_micros(10),
                longest_nap: 8 * NAP_FOR_EACH_QUEUE,
            },
        })
    }

    /// Has the thread take no more packets. The caller unparks it.
    pub(crate) fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    pub(crate) fn check(&self, packet: Packet) -> Result<Work, Fault> {
        let Services {
            gpu,
            heap,
            loader,
            graphs,
            ..
        } = &*self.services;
        Work::of(packet, loader, graphs, heap, gpu.info.group_size)
    }

    /// Polls `ready` until it gives something or the GPU has faulted: for a millisecond without
    /// pause, and then between naps of a sixty-fourth of the time waited.
    ///
    /// While a kernel `is_running` it polls for four, since even the shortest nap would add over 5%
    /// to a kernel of one.
    pub(crate) fn wait_for<T>(
        &self,
        is_running: bool,
        mut ready: impl FnMut() -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let (began, mut outcome) = (Instant::now(), None);
        let poll = || {
            outcome = ready().transpose();
            outcome.is_some()
        };
        let pace = Pace {
            poll_time: self.pace.poll_time * if is_running { 4 } else { 1 },
            ..self.pace
        };
        pace.wait_until(
            poll,
            || began.elapsed(),
            |waited, nap, _| {
                let queues = self.services.queues.0.load(Ordering::Relaxed).max(1) as u32;
                match nap {
                    Some(nap) => thread::park_timeout(nap.min(queues * NAP_FOR_EACH_QUEUE)),
                    None if waited > POLITE_AFTER => thread::yield_now(),
                    None => {}
                }
                self.services.gpu.fault().map_or(Ok(()), Err)
            },
        )?;
        outcome.expect("the wait ends only with an outcome or a fault")
    }

    /// The fault behind a failed look at running work, which has ended all work on the GPU.
    pub(crate) fn device_fault(&self, driver: &Current<'_>, error: &Error) -> Fault {
        // SAFETY: the stream is live. This is where the driver prints a failed assertion.
        let _ = unsafe { driver.cuStreamSynchronize(self.stream.handle) };
        self.services.gpu.fail(error)
    }

    /// The fault behind a failure to start work. A kernel's fault makes every later call fail too;
    /// if they do not, the driver has only refused this one.
    pub(crate) fn fault_of(&self, driver: &Current<'_>, error: Error) -> Fault {
        // SAFETY: the stream is live.
        if let Err(lasting) = finished(unsafe { driver.cuStreamQuery(self.stream.handle) }) {
            return self.device_fault(driver, &lasting);
        }
        match error {
            Error::Driver {
                code, description, ..
            } => Fault::Refused { code, description },
            Error::Fault(fault) => fault,
            _ => Fault::Refused {
                code: 0,
                description: "unknown error",
            },
        }
    }
}
