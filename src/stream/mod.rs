//! Taking turns with the streams of HIP and CUDA, on the device.

mod relay;
mod signals;
mod watcher;

use self::relay::Relay;
use crate::backend::{RawStream, StreamLink};
use crate::error::{Error, Result};
use crate::queue::{Submit, submit_ordered};
use crate::runtime::{Agent, Completion};
use std::ffi::c_void;
use std::{fmt, mem};

/// A HIP or CUDA stream, with which queues take turns while the host goes on.
///
/// ```no_run
/// # use aql::{Agent, DeviceAddress, Grid};
/// # let (raw_stream, pointer, tensor) = (std::ptr::null_mut(), DeviceAddress::NULL, ());
/// let agent = Agent::best()?;
/// let count = agent.load(&aql_kernels::program())?.kernel("count")?;
/// let mut queue = agent.queue()?;
/// // The stream outlives this, and `tensor` keeps its memory.
/// let mut stream = unsafe { agent.stream(raw_stream) }?;
/// let mut counter = unsafe { agent.wrap::<u32, _>(pointer, 1, tensor) }?;
///
/// // Here the other runtime launches what writes the counter.
/// stream.before(&mut queue)?;
/// let done = unsafe { queue.launch(&count, Grid::SINGLE, (&mut counter,)) }?;
/// stream.after(done)?;
/// // Here it launches what reads the counter, and then synchronises.
/// done.wait()?;
/// # Ok::<(), aql::Error>(())
/// ```
///
/// Each hand-over calls the other runtime, which may take locks and make syscalls. So hand over once
/// for many launches.
///
/// # Faults
///
/// If work that the stream waits for faults or is abandoned, the stream does not go on waiting. CUDA
/// then fails all its calls. HIP is not told, and **runs on with what is in memory**: wait for the
/// completion before you trust what HIP made of it. Its waits for healthy work still hold, but later
/// hand-overs on this `Stream` fail.
///
/// After a page fault, AMD's driver runs none of that GPU's queues again, nor HIP's. Wait for a
/// completion first, and then leave HIP alone. If no wait of yours has reported the fault within
/// 10 s, ROCr and HIP deal with it as they do without this library, which may be to abort.
pub struct Stream {
    agent: Agent,
    raw: RawStream,
    /// `None` where the driver's events serve.
    relay: Option<Relay>,
}

impl Agent {
    /// Takes a `hipStream_t` on an AMD GPU, or a `CUstream` or `cudaStream_t` on an NVIDIA GPU. Null
    /// is the default stream. On AMD this makes a queue and a thread, so keep it for the stream's life.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] on the CPU agent, if HIP is not loaded, or for HIP's default stream while
    /// another GPU is its current device; and those of [`queue`](Self::queue).
    ///
    /// # Safety
    ///
    /// It must be a stream on this GPU, in CUDA's primary context, and outlive the result. No stream
    /// outlives `hipDeviceReset`, which may be called only once the queues have passed their hand-overs.
    pub unsafe fn stream(&self, raw: *mut c_void) -> Result<Stream> {
        let raw = RawStream::new(raw);
        // SAFETY: the caller keeps the stream.
        let relay = match unsafe { self.backend()?.link_stream(raw) }? {
            StreamLink::Events => None,
            StreamLink::Signals(stream) => Some(Relay::new(self, stream)?),
        };
        let agent = self.clone();
        Ok(Stream { agent, raw, relay })
    }
}

impl Stream {
    /// Has the device hold back the later work of `queue` until all that the stream has been given so
    /// far has finished. The result stands for that moment, for the host or other queues to wait for.
    ///
    /// # Errors
    ///
    /// - Those of [`Queue::barrier`](crate::Queue::barrier), and [`Error::OtherAgent`].
    /// - [`Error::Invalid`] for a [resident](crate::QueueBuilder::resident) NVIDIA queue, while the
    ///   stream is capturing a graph, or for HIP's default stream while another GPU is current.
    /// - [`Error::Setup`] if the other runtime refuses.
    pub fn before(&mut self, queue: impl Submit) -> Result<Completion> {
        self.agent.backend()?;
        if *queue.agent() != self.agent {
            return Err(Error::OtherAgent);
        }
        match &mut self.relay {
            Some(relay) => relay.before(queue),
            // SAFETY: the stream is live, and the engine's packet only waits for it.
            None => unsafe {
                submit_ordered(queue, |track, submit| {
                    track.engine().follow(self.raw, submit)
                })
            },
        }
    }

    /// Has the device hold back the stream's later work until `completion`, and all before it on its
    /// queue, has finished.
    ///
    /// On NVIDIA this returns once the queue's thread has passed that work to the driver, which takes
    /// microseconds. But the thread passes on nothing that waits for another queue of this library's,
    /// that is over 256 packets behind the running one, or that is behind any while six other queues
    /// are busy, and the call then waits with it.
    ///
    /// On AMD the stream waits in a kernel of one wave. A [cooperative](crate::Launch::cooperative)
    /// launch that needs the whole GPU may then never start, so leave room for one workgroup.
    ///
    /// # Errors
    ///
    /// The stream then waits for nothing. [`Error::Fault`] if the work has failed already,
    /// [`Error::Timeout`] after such a wait, and those of [`before`](Self::before).
    pub fn after(&mut self, completion: Completion) -> Result<()> {
        self.agent.backend()?;
        match &mut self.relay {
            Some(relay) => relay.after(completion),
            // SAFETY: the stream is live.
            None => unsafe { completion.hold_back(&self.agent, self.raw) },
        }
    }
}

/// It waits for nothing, and the hand-overs that have been made still hold.
impl Drop for Stream {
    fn drop(&mut self) {
        match self.relay.take() {
            // A child has neither the thread nor the other runtime.
            Some(relay) if self.agent.has_forked() => mem::forget(relay),
            Some(relay) => relay.close(),
            None => {}
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("agent", &self.agent.selector())
            .field("raw", &self.raw.get())
            .finish()
    }
}
