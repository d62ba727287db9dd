//! The AQL queue for one thread at a time.

use super::state::QueueState;
use crate::error::Result;
use crate::graph::Plan;
use crate::launch::{Arguments, Batch, Kernel, Launch};
use crate::runtime::{Agent, Completion};
use crate::signal::Signal;
use aql_packets::Packet;
use aql_queue::{PacketIndex, Producer, RingMemory};
use std::fmt;

/// An AQL queue for one thread at a time. [`Agent::queue`] makes one.
///
/// Work runs in the order submitted unless a [`Launch`] says otherwise. Submitting makes no
/// syscall, takes no lock and allocates nothing. A launch has no locked instruction either, except
/// when it reclaims finished launches, once in 64, or has to follow another queue.
///
/// Dropping a queue [closes](Self::close) it, and ignores the result.
pub struct Queue {
    pub(super) producer: Producer<'static>,
    pub(super) state: QueueState,
}

impl Queue {
    /// Checks a launch of `kernel` and publishes it.
    ///
    /// If another queue has unfinished work that conflicts with this one over a buffer, a barrier
    /// goes first, so that the device waits for that work and the host need not.
    ///
    /// ```
    /// # use aql::{Agent, Grid};
    /// # let agent = Agent::best()?;
    /// let fill = agent.load(&aql_kernels::program())?.kernel("fill")?;
    /// let (mut queue, mut out) = (agent.queue()?, agent.buffer::<u32>(128)?);
    ///
    /// // The kernel writes the 128 elements of `out`, and nothing else.
    /// let done = unsafe { queue.launch(&fill, Grid::blocks(2, 64), (&mut out, 7u32, 128u32)) }?;
    /// done.wait()?;
    /// assert_eq!(out.to_vec()?, [7; 128]);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// After any of these, the kernel has not been launched.
    ///
    /// - [`Launch`](crate::Error::Launch) if the arguments or the grid do not fit the kernel.
    /// - [`Full`](crate::Error::Full) if there is no room now; or, on a queue that
    ///   [waits for room](crate::QueueBuilder::wait_when_full), [`Timeout`](crate::Error::Timeout).
    /// - [`Fault`](crate::Error::Fault) if this queue is dead, or work that it has to follow has
    ///   failed, or a buffer has [lost a write](crate::Buffer#lost-writes).
    /// - [`OtherAgent`](crate::Error::OtherAgent) if it has to follow a peer's queue that was not
    ///   [shared](Self::share_with).
    ///
    /// # Safety
    ///
    /// The kernel is trusted. It must stay within the buffers and ranges passed, write none that
    /// was passed by `&`, use no pointer to them after it has ended, and be free of data races: with
    /// itself, with launches that it is allowed to overlap or that other threads submit during this
    /// call, and with host access to its module's globals. If its [fences](Launch::fences) are
    /// relaxed, other packets' must make up for them before the host or a copy touches its buffers.
    #[inline(always)]
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Completion> {
        let Self { producer, state } = self;
        // SAFETY: the caller trusts the kernel.
        unsafe { state.launch(producer, kernel, launch.into(), &arguments) }
    }

    /// Publishes every launch of `batch`, or none, with one doorbell and one completion. [`Batch`]
    /// has an example.
    ///
    /// A batch longer than the ring goes in parts, and waits for room between them. A thread that
    /// wants one of its buffers meanwhile waits for the whole batch.
    ///
    /// # Errors
    ///
    /// - [`Busy`](crate::Error::Busy) if the host holds a conflicting view of one of its buffers.
    /// - Those of [`launch`](Self::launch). Nothing has then been submitted, with one exception.
    /// - [`Fault`](crate::Error::Fault) if the queue faults between the parts of a long batch, or
    ///   makes no progress for its whole timeout. The queue is then dead, and the buffers that the
    ///   batch writes have [lost a write](crate::Buffer#lost-writes).
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), for every step. Work that other threads submit during this
    /// call may overlap the batch.
    pub unsafe fn submit(&mut self, batch: &Batch) -> Result<Completion> {
        // SAFETY: the caller trusts the kernels.
        unsafe { self.state.replay(&mut self.producer, batch) }
    }

    /// Runs `plan` after all earlier work, with one doorbell and one completion.
    /// [`Graph`](crate::Graph) has an example.
    ///
    /// On AMD GPUs and the CPU each step takes a slot, so a plan that is longer than the ring goes in
    /// parts, and waits for room between them.
    ///
    /// # Errors
    ///
    /// Those of [`submit`](Self::submit), and [`Invalid`](crate::Error::Invalid) on a
    /// [resident](crate::QueueBuilder::resident) NVIDIA queue.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), for every step. The plan lets steps overlap on the word of
    /// their arguments, so it matters that each stays within the very ranges that it was given.
    /// Work that other threads submit during this call may overlap the run.
    pub unsafe fn run(&mut self, plan: &Plan) -> Result<Completion> {
        // SAFETY: the caller trusts the kernels.
        unsafe { self.state.replay(&mut self.producer, plan) }
    }

    /// Has the device hold back all later work until `completions`, from any queues, and all that
    /// came before them there, have finished.
    ///
    /// ```
    /// # let agent = aql::Agent::best()?;
    /// let (mut first, mut second) = (agent.queue()?, agent.queue()?);
    /// let earlier = first.barrier()?;
    /// second.after([earlier])?;
    /// second.wait_idle()?;
    /// assert!(earlier.poll()?);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`launch`](Self::launch) that are not about the kernel.
    pub fn after(&mut self, completions: impl IntoIterator<Item = Completion>) -> Result<()> {
        let mut submitter = self.state.submitter(&mut self.producer);
        submitter.order_after_all(completions)
    }

    /// A completion for everything submitted so far, raw packets too.
    pub fn barrier(&mut self) -> Result<Completion> {
        self.state.submitter(&mut self.producer).drain()
    }

    /// Waits for everything submitted so far, raw packets too.
    ///
    /// # Errors
    ///
    /// Those of [`Completion::wait`].
    pub fn wait_idle(&mut self) -> Result<()> {
        self.state.wait_idle(&mut self.producer)
    }

    /// Waits for everything submitted so far, and ends the queue.
    ///
    /// It waits for as long as packets keep starting or finishing, here or on a queue that this one
    /// is waiting for: the [timeout](crate::QueueBuilder::timeout), of 50 ms at least, counts from
    /// the last that did. A kernel that is running then gets up to 2 s more on the CPU and on NVIDIA,
    /// where it cannot be interrupted. Until the device has surely stopped, whatever the work could
    /// reach is neither freed nor usable.
    ///
    /// ```
    /// # let agent = aql::Agent::best()?;
    /// let mut queue = agent.queue()?;
    /// let last = queue.barrier()?;
    /// queue.close()?;
    /// assert!(last.poll()?);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Fault`](crate::Error::Fault) if the queue had faulted or, with
    /// [`Abandoned`](crate::FaultKind::Abandoned), if it timed out. The buffers that the unfinished
    /// work was to write have then [lost a write](crate::Buffer#lost-writes).
    pub fn close(mut self) -> Result<()> {
        self.state.close(&mut self.producer)
    }

    /// Publishes a packet as it is. Nothing is checked or tracked.
    ///
    /// # Safety
    ///
    /// The packet must be valid for the agent, and running it must be sound. All that it points to
    /// must stay alive, and out of the host's way, until it has completed. A kernel must have been
    /// [prepared](Self::prepare) on this queue.
    ///
    /// Raw packets take a slot as soon as the device has fetched it. Some kernels read their own
    /// packet in place, so do not get a whole ring ahead of one that has not completed.
    #[inline(always)]
    pub unsafe fn submit_packet(&mut self, packet: impl Into<Packet>) -> Result<PacketIndex> {
        // SAFETY: the caller vouches for the packet.
        unsafe { self.state.submit_packet(&mut self.producer, packet.into()) }
    }

    /// Publishes all of `packets`, or none, with one doorbell, and returns the first index.
    ///
    /// # Safety
    ///
    /// As for [`submit_packet`](Self::submit_packet), for each.
    #[inline]
    pub unsafe fn submit_packets(&mut self, packets: &[Packet]) -> Result<PacketIndex> {
        // SAFETY: the caller vouches for the packets.
        unsafe { self.state.submit_packets(&mut self.producer, packets) }
    }

    /// Sets the queue up for `kernel`: grows its scratch memory and argument blocks if they are too
    /// small, waiting for earlier work to do so, and drops stale cached code. On a
    /// [resident](crate::QueueBuilder::resident) NVIDIA queue, compiles the kernel into the block.
    ///
    /// Checked launches need this only where they say
    /// [`Unprepared`](crate::LaunchProblem::Unprepared).
    pub fn prepare(&mut self, kernel: &Kernel) -> Result<()> {
        self.state.prepare(&mut self.producer, kernel)
    }

    /// Waits until `signal` is 0 or less, this queue faults, or its timeout passes.
    #[inline]
    pub fn wait_for(&self, signal: &Signal) -> Result<()> {
        self.state.wait_for(signal)
    }

    /// Lets the queues of `peer` wait for this one's work. Needs
    /// [`Feature::PeerAccess`](crate::Feature::PeerAccess).
    pub fn share_with(&self, peer: &Agent) -> Result<()> {
        self.state.track().share_with(peer)
    }

    /// The ring, for watching its indices and headers.
    pub fn ring(&self) -> Result<RingMemory<'_>> {
        self.state.ring()
    }

    /// The number of slots in the ring, which is also the most launches in flight.
    pub fn capacity(&self) -> usize {
        self.state.track().capacity().get()
    }

    /// The agent that runs the work.
    pub fn agent(&self) -> &Agent {
        self.state.track().agent()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        _ = self.state.close(&mut self.producer);
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.describe("Queue", f)
    }
}
