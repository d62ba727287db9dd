//! A CPU agent, from which queues and modules are made.

use crate::idle::Idle;
use crate::pool::Pool;
use crate::shared::Shared;
use crate::{Event, Kernel, Module, Queue, QueueOptions, lock};
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fmt, io, thread};

/// A CPU agent: a pool of threads, the kernels loaded on it, and an [`Event`].
///
/// Its queues and modules may outlive it; each queue then runs on its own thread alone.
pub struct Processor(Arc<Shared>);

fn cores() -> NonZero<usize> {
    thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN)
}

impl Processor {
    /// A processor that spreads a dispatch over as many threads as the caller has cores.
    ///
    /// # Errors
    ///
    /// If a thread cannot be started.
    pub fn new() -> io::Result<Self> {
        Self::with_threads(cores())
    }

    /// A processor that spreads a dispatch over `threads` threads, counting its queue's own.
    ///
    /// # Errors
    ///
    /// If a thread cannot be started.
    pub fn with_threads(threads: NonZero<usize>) -> io::Result<Self> {
        let processor = Self(Arc::new(Shared {
            kernels: Arc::default(),
            functions: Mutex::default(),
            pool: Pool::new(threads.get()),
            idle: Idle::new(cores().get()),
            event: Arc::default(),
            epoch: Instant::now(),
        }));
        for _ in 1..threads.get() {
            let shared = Arc::clone(&processor.0);
            let helper = thread::Builder::new().name("aql-cpu-pool".into());
            helper.spawn(move || shared.pool.help())?;
        }
        Ok(processor)
    }

    /// How many threads a dispatch is spread over.
    pub fn threads(&self) -> usize {
        self.0.pool.threads
    }

    /// Makes `kernels` known to this processor's queues.
    pub fn load<'k>(&self, kernels: impl IntoIterator<Item = &'k Kernel>) -> Module {
        let kernels = kernels.into_iter().cloned().collect();
        Module::load(Arc::clone(&self.0.kernels), kernels)
    }

    /// Has [agent dispatch](aql_packets::AgentDispatch) packets for `number` call `function`, in
    /// place of any earlier one. It takes the packet's arguments and returns its result.
    pub fn register(
        &self,
        number: u16,
        function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) {
        let _dropped_after_the_lock = lock(&self.0.functions).insert(number, Arc::new(function));
    }

    /// A new queue, with a thread of its own.
    ///
    /// # Errors
    ///
    /// If the thread cannot be started.
    pub fn queue(&self, options: QueueOptions) -> io::Result<Queue> {
        Queue::start(Arc::clone(&self.0), options)
    }

    /// What threads that wait for this processor sleep on.
    pub fn event(&self) -> &Event {
        &self.0.event
    }

    /// The time from which a [profiling](QueueOptions::profiling) queue counts nanoseconds.
    pub fn epoch(&self) -> Instant {
        self.0.epoch
    }
}

impl Drop for Processor {
    fn drop(&mut self) {
        self.0.pool.close();
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor")
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
