//! The AQL queue for many threads at once.

use super::state::QueueState;
use crate::error::Result;
use crate::graph::Plan;
use crate::launch::{Arguments, Batch, Kernel, Launch};
use crate::runtime::{Agent, Completion};
use crate::signal::Signal;
use aql_packets::Packet;
use aql_queue::{PacketIndex, RingMemory, SharedProducer};
use std::fmt;

/// An AQL queue that any number of threads submit to at once, by `&self`.
///
/// It promises all that a [`Queue`](crate::Queue) does, at the price of a few locked instructions.
/// No call waits for another, but packets run in the order they were reserved: a thread that is
/// descheduled in the middle of a call delays the packets after its own until it returns.
///
/// ```
/// # use aql::{Agent, Grid};
/// # let agent = Agent::best()?;
/// let fill = agent.load(&aql_kernels::program())?.kernel("fill")?;
/// let queue = agent.shared_queue()?;
/// let mut outputs = [agent.buffer::<u32>(1)?, agent.buffer(1)?];
/// std::thread::scope(|scope| {
///     for out in &mut outputs {
///         // The kernel writes the one element of `out`.
///         scope.spawn(|| unsafe { queue.launch(&fill, Grid::SINGLE, (out, 7u32, 1u32)) }.unwrap());
///     }
/// });
/// assert_eq!([outputs[0].to_vec()?, outputs[1].to_vec()?], [[7], [7]]);
/// # Ok::<(), aql::Error>(())
/// ```
pub struct SharedQueue {
    pub(super) producer: SharedProducer<'static>,
    pub(super) state: QueueState,
}

impl SharedQueue {
    /// As [`Queue::launch`](crate::Queue::launch).
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Completion> {
        let Self { producer, state } = self;
        // SAFETY: the caller trusts the kernel.
        unsafe { state.launch(producer, kernel, launch.into(), &arguments) }
    }

    /// As [`Queue::submit`](crate::Queue::submit).
    ///
    /// # Safety
    ///
    /// As there.
    pub unsafe fn submit(&self, batch: &Batch) -> Result<Completion> {
        // SAFETY: the caller trusts the kernels.
        unsafe { self.state.replay(&self.producer, batch) }
    }

    /// As [`Queue::run`](crate::Queue::run).
    ///
    /// # Safety
    ///
    /// As there.
    pub unsafe fn run(&self, plan: &Plan) -> Result<Completion> {
        // SAFETY: the caller trusts the kernels.
        unsafe { self.state.replay(&self.producer, plan) }
    }

    /// As [`Queue::after`](crate::Queue::after).
    pub fn after(&self, completions: impl IntoIterator<Item = Completion>) -> Result<()> {
        let mut submitter = self.state.submitter(&self.producer);
        submitter.order_after_all(completions)
    }

    /// As [`Queue::barrier`](crate::Queue::barrier).
    pub fn barrier(&self) -> Result<Completion> {
        self.state.submitter(&self.producer).drain()
    }

    /// As [`Queue::wait_idle`](crate::Queue::wait_idle).
    pub fn wait_idle(&self) -> Result<()> {
        self.state.wait_idle(&self.producer)
    }

    /// As [`Queue::close`](crate::Queue::close).
    pub fn close(mut self) -> Result<()> {
        self.state.close(&self.producer)
    }

    /// As [`Queue::submit_packet`](crate::Queue::submit_packet).
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub unsafe fn submit_packet(&self, packet: impl Into<Packet>) -> Result<PacketIndex> {
        // SAFETY: the caller vouches for the packet.
        unsafe { self.state.submit_packet(&self.producer, packet.into()) }
    }

    /// As [`Queue::submit_packets`](crate::Queue::submit_packets).
    ///
    /// # Safety
    ///
    /// As there.
    #[inline]
    pub unsafe fn submit_packets(&self, packets: &[Packet]) -> Result<PacketIndex> {
        // SAFETY: the caller vouches for the packets.
        unsafe { self.state.submit_packets(&self.producer, packets) }
    }

    /// As [`Queue::prepare`](crate::Queue::prepare).
    pub fn prepare(&mut self, kernel: &Kernel) -> Result<()> {
        self.state.prepare(&self.producer, kernel)
    }

    /// As [`Queue::wait_for`](crate::Queue::wait_for).
    #[inline]
    pub fn wait_for(&self, signal: &Signal) -> Result<()> {
        self.state.wait_for(signal)
    }

    /// As [`Queue::share_with`](crate::Queue::share_with).
    pub fn share_with(&self, peer: &Agent) -> Result<()> {
        self.state.track().share_with(peer)
    }

    /// As [`Queue::ring`](crate::Queue::ring).
    pub fn ring(&self) -> Result<RingMemory<'_>> {
        self.state.ring()
    }

    /// As [`Queue::capacity`](crate::Queue::capacity).
    pub fn capacity(&self) -> usize {
        self.state.track().capacity().get()
    }

    /// The agent that runs the work.
    pub fn agent(&self) -> &Agent {
        self.state.track().agent()
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        _ = self.state.close(&self.producer);
    }
}

impl fmt::Debug for SharedQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.describe("SharedQueue", f)
    }
}
