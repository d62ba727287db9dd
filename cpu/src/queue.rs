//! A queue, as its owner sees it.

use crate::Fault;
use crate::runner::Runner;
use crate::shared::Shared;
use crate::status::Status;
use aql_queue::{Capacity, Consumer, HeapRing, RingMemory};
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fmt, io};

/// How long dropping a queue waits for its running workgroups.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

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

    /// Sets whether completion signals get [timestamps](aql_doorbell::Signal::timestamps), in nanoseconds since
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

/// A ring and the thread that runs its packets. Dropping it [stops](Self::stop) it, and
/// waits up to five seconds.
pub struct Queue {
    ring: Arc<HeapRing>,
    status: Arc<Status>,
    thread: Thread,
    /// Disconnects once no thread will touch what the packets name.
    stopped: Mutex<Receiver<Infallible>>,
}

impl Queue {
    pub(crate) fn start(shared: Arc<Shared>, options: QueueOptions) -> io::Result<Self> {
        let ring = Arc::new(HeapRing::new(options.capacity));
        let epoch = options.profiling.then_some(shared.epoch);
        let status = Arc::new(Status::new(Arc::clone(&shared.event), epoch));
        let (running, stopped) = mpsc::channel();
        let served = (Arc::clone(&ring), Arc::clone(&status));
        let serve = move || {
            let (ring, status) = served;
            // SAFETY: the ring is new, on the heap, and given to no other consumer.
            let consumer = unsafe { Consumer::new(ring.memory()) };
            Runner::new(&shared, &status, consumer).run();
            drop(running);
        };
        let builder = thread::Builder::new().name("aql-cpu-queue".into());
        Ok(Self {
            ring,
            status,
            thread: builder.spawn(serve)?.thread().clone(),
            stopped: Mutex::new(stopped),
        })
    }

    /// The ring, for one producer to write to.
    pub fn ring(&self) -> RingMemory<'_> {
        self.ring.memory()
    }

    /// What stopped the queue, if anything has. This only reads memory.
    ///
    /// Other workgroups may still be running; [`stop`](Self::stop) waits for them.
    #[inline]
    pub fn fault(&self) -> Option<&Fault> {
        self.status.fault.get()
    }

    /// Abandons the work that has not started, and waits up to `timeout` for the rest.
    ///
    /// Returns whether it ended. If not, a kernel still runs, and its memory must be leaked.
    #[must_use = "memory must outlive a kernel that is still running"]
    pub fn stop(&self, timeout: Duration) -> bool {
        self.status.stopping.store(true, Ordering::Relaxed);
        self.thread.unpark();
        crate::lock(&self.stopped).recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // An owner that called `stop` has had its answer.
        if !self.status.stopping.load(Ordering::Relaxed) {
            let _ = self.stop(DROP_TIMEOUT);
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("ring", &self.ring)
            .field("fault", &self.fault())
            .finish_non_exhaustive()
    }
}
