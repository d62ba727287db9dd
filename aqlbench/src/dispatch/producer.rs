//! One thread's means of dispatching.

use std::hint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use aql::{
    Agent, ArgumentList, Arguments, Batch, Buffer, Completion, Error, Grid, HostBuffer, Kernel,
    Launch, Queue, QueueBuilder, Result, SharedQueue,
};

/// An exclusive queue for one producer, or a shared one for this many.
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub(super) enum AnyQueue {
    Exclusive(Queue),
    Shared(SharedQueue, u64),
}

impl AnyQueue {
    pub(super) fn new(options: &QueueBuilder, producers: u64, kernel: &Kernel) -> Result<Self> {
        if producers == 1 {
            let mut queue = options.build()?;
            queue.prepare(kernel).map(|()| Self::Exclusive(queue))
        } else {
            let mut queue = options.build_shared()?;
            queue
                .prepare(kernel)
                .map(|()| Self::Shared(queue, producers))
        }
    }

    /// One for each producer.
    pub(super) fn ports(&mut self) -> Vec<Port<'_>> {
        match self {
            Self::Exclusive(queue) => vec![Port::Exclusive(queue)],
            Self::Shared(queue, producers) => {
                (0..*producers).map(|_| Port::Shared(queue)).collect()
            }
        }
    }
}

/// One producer's access to a queue.
pub(super) enum Port<'q> {
    Exclusive(&'q mut Queue),
    Shared(&'q SharedQueue),
}

/// Calls the method that both kinds of queue have.
macro_rules! on_queue {
    ($port:expr, $($call:tt)*) => {
        match $port {
            Port::Exclusive(queue) => queue.$($call)*,
            Port::Shared(queue) => queue.$($call)*,
        }
    };
}

/// What a dispatch takes as arguments.
pub(super) enum Payload<'a> {
    /// The word that the `count` kernel adds to. As a tuple it takes the path that most code does.
    Counter(&'a mut Buffer<u32>),
    List(ArgumentList<'a>),
}

/// Aligned so that no two threads' producers share a cache line.
#[repr(align(128))]
pub(super) struct Producer<'a> {
    port: Port<'a>,
    kernel: &'a Kernel,
    launch: Launch,
    payload: Payload<'a>,
    /// If there is one, it is submitted in place of a single launch.
    batch: Option<Batch>,
    marker: Option<Marker>,
    submissions: u64,
}

impl<'a> Producer<'a> {
    /// # Safety
    ///
    /// It must be sound to launch `kernel` in this way with `payload`, any number of times.
    pub(super) unsafe fn new(
        port: Port<'a>,
        kernel: &'a Kernel,
        launch: Launch,
        payload: Payload<'a>,
    ) -> Self {
        Self {
            port,
            kernel,
            launch,
            payload,
            batch: None,
            marker: None,
            submissions: 0,
        }
    }

    /// Makes each submission a batch of `size` dispatches, with `marker` in front of them.
    pub(super) fn record(
        &mut self,
        agent: &Agent,
        size: u64,
        mut marker: Option<Marker>,
    ) -> Result<()> {
        let mut batch = agent.batch();
        if let Some(Marker { fill, flag, .. }) = &mut marker {
            batch.push(fill, Grid::SINGLE, (flag, 1_u32, 1_u32))?;
        }
        for _ in 0..size {
            match &mut self.payload {
                Payload::Counter(counter) => {
                    batch.push(self.kernel, self.launch, (&mut **counter,))
                }
                Payload::List(list) => batch.push(self.kernel, self.launch, &*list),
            }?;
        }
        (self.batch, self.marker) = (Some(batch), marker);
        Ok(())
    }

    /// Publishes one dispatch or one batch.
    #[inline]
    pub(super) fn submit(&mut self) -> Result<Completion> {
        self.submissions += 1;
        let Self {
            port,
            kernel,
            launch,
            ..
        } = self;
        // SAFETY: the caller of `new` vouched for the kernel, and a marker fills only its own word.
        unsafe {
            match (&self.batch, &mut self.payload) {
                (Some(batch), _) => on_queue!(port, submit(batch)),
                (None, Payload::Counter(counter)) => {
                    port.launch(kernel, *launch, (&mut **counter,))
                }
                (None, Payload::List(list)) => port.launch(kernel, *launch, &*list),
            }
        }
    }

    /// Waits for the marker of the submission `whole` if there is one, and else for all of it.
    #[inline]
    pub(super) fn wait_for_first(&self, whole: Completion) -> Result<()> {
        self.marker
            .as_ref()
            .map_or_else(|| whole.wait(), |marker| marker.wait(whole))
    }

    pub(super) fn wait_idle(&mut self) -> Result<()> {
        on_queue!(&mut self.port, wait_idle())
    }

    /// How many times [`submit`](Self::submit) has been called.
    pub(super) fn submissions(&self) -> u64 {
        self.submissions
    }
}

impl Port<'_> {
    /// # Safety
    ///
    /// As for [`Queue::launch`].
    #[inline]
    pub(super) unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        launch: Launch,
        arguments: impl Arguments,
    ) -> Result<Completion> {
        // SAFETY: the caller trusts the kernel.
        unsafe { on_queue!(self, launch(kernel, launch, arguments)) }
    }
}

/// A kernel that sets a word of host memory. A batch has no completion before its last packet, so
/// this is how the host sees that one has begun to run.
pub(super) struct Marker {
    fill: Kernel,
    flag: HostBuffer<u32>,
    /// Where the host sees `flag`, whose views would wait for the whole batch.
    address: usize,
    timeout: Duration,
}

impl Marker {
    pub(super) fn new(agent: &Agent, fill: Kernel, timeout: Duration) -> Result<Self> {
        let mut flag = agent.host_buffer(1)?;
        let address = flag.view_mut()?.as_mut_ptr() as usize;
        Ok(Self {
            fill,
            flag,
            address,
            timeout,
        })
    }

    /// Waits for the word to be set, and clears it for the next batch.
    fn wait(&self, whole: Completion) -> Result<()> {
        // SAFETY: `flag` keeps the word mapped, and no view of it exists. Its only other user is
        // the device, which stores to it once in each batch.
        let word = unsafe { AtomicU32::from_ptr(self.address as *mut u32) };
        let is_set = |_| {
            hint::spin_loop();
            word.load(Ordering::Acquire) != 0
        };
        let mut since = None;
        while !(0..1024).any(is_set) {
            // This is where a fault shows.
            whole.poll()?;
            if since.get_or_insert_with(Instant::now).elapsed() > self.timeout {
                return Err(Error::Timeout(self.timeout));
            }
        }
        word.store(0, Ordering::Release);
        Ok(())
    }
}
