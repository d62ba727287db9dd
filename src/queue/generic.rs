//! One trait for code that takes either kind of AQL queue.

use super::exclusive::Queue;
use super::packet_ring::PacketRing;
use super::shared::SharedQueue;
use super::state::QueueState;
use crate::error::Result;
use crate::graph::Plan;
use crate::launch::{Arguments, Batch, Kernel, Launch};
use crate::runtime::{Agent, Completion};
use crate::signal::Signal;
use aql_packets::Packet;
use aql_queue::PacketIndex;

/// What one thread submits through: a [`Queue`], a [`SharedQueue`], `&mut` of either, or
/// `&SharedQueue`. Each method is the [`Queue`]'s of the same name, and costs no more.
///
/// ```
/// use aql::{Agent, Buffer, Grid, Kernel, Result, Submit};
///
/// fn count_to(n: u32, count: &Kernel, mut queue: impl Submit) -> Result<Buffer<u32>> {
///     let mut counter = queue.agent().buffer(1)?;
///     for _ in 0..n {
///         // The kernel adds 1 to the first element.
///         unsafe { queue.launch(count, Grid::SINGLE, (&mut counter,)) }?;
///     }
///     Ok(counter)
/// }
///
/// let agent = Agent::best()?;
/// let count = agent.load(&aql_kernels::program())?.kernel("count")?;
/// assert_eq!(count_to(2, &count, &mut agent.queue()?)?.to_vec()?, [2]);
/// assert_eq!(count_to(3, &count, &agent.shared_queue()?)?.to_vec()?, [3]);
/// # Ok::<(), aql::Error>(())
/// ```
#[expect(private_bounds, reason = "only this crate's queues implement it")]
pub trait Submit: Parts {
    /// As [`Queue::launch`].
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Completion> {
        let (state, producer) = self.parts();
        // SAFETY: the caller trusts the kernel.
        unsafe { state.launch(producer, kernel, launch.into(), &arguments) }
    }

    /// As [`Queue::submit`].
    ///
    /// # Safety
    ///
    /// As there.
    unsafe fn submit(&mut self, batch: &Batch) -> Result<Completion> {
        let (state, producer) = self.parts();
        // SAFETY: the caller trusts the kernels.
        unsafe { state.replay(producer, batch) }
    }

    /// As [`Queue::run`].
    ///
    /// # Safety
    ///
    /// As there.
    unsafe fn run(&mut self, plan: &Plan) -> Result<Completion> {
        let (state, producer) = self.parts();
        // SAFETY: the caller trusts the kernels.
        unsafe { state.replay(producer, plan) }
    }

    /// As [`Queue::after`].
    fn after(&mut self, completions: impl IntoIterator<Item = Completion>) -> Result<()> {
        let (state, producer) = self.parts();
        state.submitter(producer).order_after_all(completions)
    }

    /// As [`Queue::barrier`].
    fn barrier(&mut self) -> Result<Completion> {
        let (state, producer) = self.parts();
        state.submitter(producer).drain()
    }

    /// As [`Queue::wait_idle`].
    fn wait_idle(&mut self) -> Result<()> {
        let (state, producer) = self.parts();
        state.wait_idle(producer)
    }

    /// As [`Queue::submit_packet`].
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    unsafe fn submit_packet(&mut self, packet: impl Into<Packet>) -> Result<PacketIndex> {
        let (state, producer) = self.parts();
        // SAFETY: the caller vouches for the packet.
        unsafe { state.submit_packet(producer, packet.into()) }
    }

    /// As [`Queue::submit_packets`].
    ///
    /// # Safety
    ///
    /// As there.
    #[inline]
    unsafe fn submit_packets(&mut self, packets: &[Packet]) -> Result<PacketIndex> {
        let (state, producer) = self.parts();
        // SAFETY: the caller vouches for the packets.
        unsafe { state.submit_packets(producer, packets) }
    }

    /// As [`Queue::wait_for`].
    #[inline]
    fn wait_for(&self, signal: &Signal) -> Result<()> {
        self.state().wait_for(signal)
    }

    /// As [`Queue::capacity`].
    fn capacity(&self) -> usize {
        self.state().track().capacity().get()
    }

    /// The agent that runs the work.
    fn agent(&self) -> &Agent {
        self.state().track().agent()
    }
}

impl Submit for Queue {}
impl Submit for SharedQueue {}
impl Submit for &SharedQueue {}
impl<Q: Submit> Submit for &mut Q {}

/// The two halves of a queue.
pub(super) trait Parts {
    fn state(&self) -> &QueueState;

    fn parts(&mut self) -> (&QueueState, impl PacketRing);
}

impl Parts for Queue {
    fn state(&self) -> &QueueState {
        &self.state
    }

    #[inline(always)]
    fn parts(&mut self) -> (&QueueState, impl PacketRing) {
        (&self.state, &mut self.producer)
    }
}

impl Parts for SharedQueue {
    fn state(&self) -> &QueueState {
        &self.state
    }

    #[inline(always)]
    fn parts(&mut self) -> (&QueueState, impl PacketRing) {
        (&self.state, &self.producer)
    }
}

impl Parts for &SharedQueue {
    fn state(&self) -> &QueueState {
        &self.state
    }

    #[inline(always)]
    fn parts(&mut self) -> (&QueueState, impl PacketRing) {
        (&self.state, &self.producer)
    }
}

impl<Q: Parts> Parts for &mut Q {
    fn state(&self) -> &QueueState {
        Q::state(self)
    }

    #[inline(always)]
    fn parts(&mut self) -> (&QueueState, impl PacketRing) {
        Q::parts(self)
    }
}
