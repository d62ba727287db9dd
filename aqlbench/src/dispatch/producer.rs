//! One thread's means of dispatching.

use std::hint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use aql::{
    Agent, ArgumentList, Batch, Buffer, Completion, Error, Grid, HostBuffer, Kernel, Launch,
    Result, Submit,
};

/// What a dispatch takes as arguments.
pub(super) enum Payload<'a> {
    /// The word that the `count` kernel adds to. As a tuple it takes the path that most code does.
    Counter(&'a mut Buffer<u32>),
    List(ArgumentList<'a>),
}

/// Aligned so that no two threads' producers share a cache line.
#[repr(align(128))]
pub(super) struct Producer<'a, Q> {
    queue: Q,
    kernel: &'a Kernel,
    launch: Launch,
    payload: Payload<'a>,
    /// If there is one, it is submitted in place of a single launch.
    batch: Option<Batch>,
    marker: Option<Marker>,
    submissions: u64,
}

impl<'a, Q: Submit> Producer<'a, Q> {
    /// # Safety
    ///
    /// It must be sound to launch `kernel` in this way with `payload`, any number of times.
    pub(super) unsafe fn new(
        queue: Q,
        kernel: &'a Kernel,
        launch: Launch,
        payload: Payload<'a>,
    ) -> Self {
        Self {
            queue,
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
            queue,
            kernel,
            launch,
            ..
        } = self;
        // SAFETY: the caller of `new` vouched for the kernel, and a marker fills only its own word.
        unsafe {
            match (&self.batch, &mut self.payload) {
                (Some(batch), _) => queue.submit(batch),
                (None, Payload::Counter(counter)) => {
                    queue.launch(kernel, *launch, (&mut **counter,))
                }
                (None, Payload::List(list)) => queue.launch(kernel, *launch, &*list),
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
        self.queue.wait_idle()
    }

    /// How many times [`submit`](Self::submit) has been called.
    pub(super) fn submissions(&self) -> u64 {
        self.submissions
    }

    pub(super) fn into_queue(self) -> Q {
        self.queue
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
