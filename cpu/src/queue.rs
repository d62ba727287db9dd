//! A queue, as its owner and the threads that serve it see it.

use crate::processor::Shared;
use crate::runner::Runner;
use crate::{Cause, Fault};
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use aql_queue::{Capacity, Consumer, HeapRing, PacketIndex, RingMemory};
use crossbeam_utils::CachePadded;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fmt, io};

/// How long dropping a queue waits for its running workgroups.
const DROP_PATIENCE: Duration = Duration::from_secs(5);

/// How to make a [`Queue`].
#[derive(Clone, Copy, Debug)]
pub struct QueueOptions {
    capacity: Capacity,
    profiling: bool,
}

impl QueueOptions {
    /// 1,024 slots and no profiling.
    pub const fn new() -> Self {
        Self {
            capacity: const { Capacity::new(1024).unwrap() },
            profiling: false,
        }
    }

    /// Sets the number of slots.
    #[must_use]
    pub const fn capacity(mut self, capacity: Capacity) -> Self {
        self.capacity = capacity;
        self
    }

    /// Sets whether completion signals get [timestamps](Signal::timestamps), in nanoseconds since
    /// the processor's [epoch](crate::Processor::epoch).
    #[must_use]
    pub const fn profiling(mut self, profiling: bool) -> Self {
        self.profiling = profiling;
        self
    }
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// A ring and the thread that runs its packets. Dropping it [stops](Self::stop) it, with five
/// seconds of patience.
pub struct Queue {
    state: Arc<State>,
    thread: Thread,
    /// Disconnects once no thread will touch what the packets name.
    stopped: Mutex<Receiver<Infallible>>,
}

impl Queue {
    pub(crate) fn start(shared: Arc<Shared>, options: QueueOptions) -> io::Result<Self> {
        let state = Arc::new(State {
            shared,
            ring: HeapRing::new(options.capacity),
            profiling: options.profiling,
            stopping: AtomicBool::new(false),
            fault: OnceLock::new(),
            jobs: CachePadded::default(),
        });
        let (running, stopped) = mpsc::channel();
        let served = Arc::clone(&state);
        let serve = move || {
            // SAFETY: the ring is new, on the heap, and given to no other consumer.
            let consumer = unsafe { Consumer::new(served.ring.memory()) };
            Runner::new(&served, consumer).run();
            drop(running);
        };
        let builder = thread::Builder::new().name("aql-cpu-queue".into());
        Ok(Self {
            state,
            thread: builder.spawn(serve)?.thread().clone(),
            stopped: Mutex::new(stopped),
        })
    }

    /// The ring, for one producer to write to.
    pub fn ring(&self) -> RingMemory<'_> {
        self.state.ring.memory()
    }

    /// What stopped the queue, if anything has. This only reads memory.
    ///
    /// Other workgroups may still be running; [`stop`](Self::stop) waits for them.
    #[inline]
    pub fn fault(&self) -> Option<&Fault> {
        self.state.fault.get()
    }

    /// Abandons the work that has not started, and waits up to `patience` for the rest.
    ///
    /// Returns whether it ended. If not, a kernel still runs, and its memory must be leaked.
    #[must_use = "memory must outlive a kernel that is still running"]
    pub fn stop(&self, patience: Duration) -> bool {
        self.state.stopping.store(true, Ordering::Relaxed);
        self.thread.unpark();
        crate::lock(&self.stopped).recv_timeout(patience) == Err(RecvTimeoutError::Disconnected)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // An owner that called `stop` has had its answer.
        if !self.state.stopping.load(Ordering::Relaxed) {
            let _ = self.stop(DROP_PATIENCE);
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("ring", &self.state.ring)
            .field("fault", &self.fault())
            .finish_non_exhaustive()
    }
}

/// The part of a [`Queue`] that its threads hold.
pub(crate) struct State {
    pub(crate) shared: Arc<Shared>,
    ring: HeapRing,
    profiling: bool,
    stopping: AtomicBool,
    fault: OnceLock<Fault>,
    /// How many of its dispatches the pool still has.
    pub(crate) jobs: CachePadded<AtomicUsize>,
}

/// What it takes to end a packet that has started.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) index: PacketIndex,
    pub(crate) signal: Option<&'static Signal>,
    /// When it started, if the queue is profiling.
    pub(crate) start: Option<u64>,
}

/// The signal that a packet names, or `None` for null.
#[inline]
pub(crate) fn signal_at(address: DeviceAddress) -> Result<Option<&'static Signal>, Cause> {
    let signal = address.as_ptr::<Signal>();
    if !signal.is_aligned() {
        return Err(Cause::MisalignedSignal(address));
    }
    // SAFETY: the packet's submitter keeps its signals until the queue has stopped, and the queue
    // has not stopped while any of its threads holds one.
    Ok(unsafe { signal.as_ref() })
}

impl State {
    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed) || self.fault.get().is_some()
    }

    #[inline]
    pub(crate) fn has_jobs(&self) -> bool {
        self.jobs.load(Ordering::Acquire) != 0
    }

    /// The time, if the queue is profiling.
    #[inline]
    pub(crate) fn timestamp(&self) -> Option<u64> {
        let now = || self.shared.epoch.elapsed().as_nanos() as u64;
        self.profiling.then(now)
    }

    #[inline]
    pub(crate) fn complete(&self, ticket: Ticket) {
        let Some(signal) = ticket.signal else { return };
        if let Some(times) = ticket.start.zip(self.timestamp()) {
            signal.set_timestamps(times.into());
        }
        if signal.complete().is_some() {
            self.shared.event.set();
        }
    }

    /// Stops the queue. The first cause is the one that is kept.
    #[cold]
    pub(crate) fn fail(&self, packet: PacketIndex, cause: Cause) {
        self.fault.get_or_init(|| Fault { packet, cause });
        self.shared.event.set();
    }
}
