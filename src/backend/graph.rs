//! Plans that a back end runs by itself, where a packet for each step would be slower.

use crate::error::Result;
use aql_packets::KernelDispatch;
use std::ops::Range;

/// One step of a plan, in its place in the order.
pub(crate) struct GraphStep<'a> {
    /// Checked, and without arguments. If it lacks the barrier bit, it conflicts with none of the steps
    /// back to the last that has it.
    pub(crate) packet: KernelDispatch,
    pub(crate) arguments: &'a [u8],
    /// The ranges of the device's own memory that it reads.
    pub(crate) reads: &'a mut dyn Iterator<Item = Read>,
}

/// A range that a step reads. It is a hint, for prefetching.
pub(crate) struct Read {
    pub(crate) addresses: Range<u64>,
    /// Whether no step wrote it when the plan was made.
    pub(crate) is_constant: bool,
}

/// Takes a plan's steps in order, at least one.
pub(crate) trait GraphBuilder {
    fn push(&mut self, step: GraphStep<'_>);

    fn finish(self: Box<Self>) -> Result<Box<dyn DeviceGraph>>;
}

/// A plan in the back end's own form. Its runs must not overlap, and it is kept until they have ended.
pub(crate) trait DeviceGraph: Send + Sync {
    /// The packet that runs all steps as they are now.
    fn packet(&self) -> KernelDispatch;

    /// On a profiling queue a run takes one packet for each step instead, whose signal gets its times.
    /// Only the first changes with the steps.
    fn timed_packet(&self, position: usize) -> KernelDispatch;

    /// Replaces the arguments or the shape of a step, for the packets that are made from now on.
    /// `is_idle` says that no earlier packet has yet to run.
    fn change(&self, position: usize, step: GraphStep<'_>, is_idle: bool);
}
