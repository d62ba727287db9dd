//! What batches and plans have in common: work that is recorded once and submitted many times.

use super::kernel::{Kernel, Needs};
use crate::error::Result;
use crate::runtime::{AgentId, Label, Touches};
use aql_packets::{DeviceAddress, KernelDispatch, Packet};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names one step of a [`Graph`](crate::Graph) and of its plan; or of a [`Batch`](crate::Batch),
/// until that is [cleared](crate::Batch::clear).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    recording: Recording,
    index: usize,
}

/// Tells one graph, or one filling of a batch, from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Recording(u64);

impl Recording {
    pub(crate) fn new() -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        Self(BEGUN.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn step(self, index: usize) -> Step {
        let recording = self;
        Step { recording, index }
    }

    /// The index of `step`, if it is one of this recording's.
    pub(crate) fn index(self, step: Step) -> Option<usize> {
        (step.recording == self).then_some(step.index)
    }
}

/// What a queue needs in order to submit recorded work. No method makes a syscall, takes a lock or
/// allocates.
pub(crate) trait Recorded: Touches {
    fn agent(&self) -> AgentId;

    /// The most that any step needs, or has needed.
    fn needs(&self) -> Needs;

    /// What the steps need as they are now. It may look at each.
    fn exact_scratch_waves(&self) -> u32 {
        self.needs().scratch_waves
    }

    fn kernels(&self) -> impl Iterator<Item = &Kernel>;

    /// The packets for a queue of this kind, less any arguments that [`place`](Self::place) gives
    /// them.
    fn packets(&self, is_resident: bool, is_profiling: bool) -> Result<&[KernelDispatch]>;

    /// What a profiling queue calls the packet at `position`.
    fn label(&self, position: usize) -> Label;

    /// Whether [`place`](Self::place) can take more than one packet at a time.
    fn places_many(&self) -> bool;

    /// Completes `packets[part]`, and puts any arguments that go with a submission in `blocks`.
    ///
    /// # Safety
    ///
    /// `blocks` must be those of one slot for each packet, on a queue that is ready for
    /// [`needs`](Self::needs), and stay so while the result is used.
    unsafe fn place(
        &self,
        packets: &[KernelDispatch],
        part: Range<usize>,
        blocks: impl Blocks,
    ) -> impl Iterator<Item = Packet>;
}

/// The argument blocks of adjacent slots that the caller has reserved. They are adjacent too.
pub(crate) trait Blocks {
    /// Copies `arguments` to the start of the `nth` block, adds what depends on that place for the
    /// `first` kernel that they are for, and returns where the device sees them.
    ///
    /// # Safety
    ///
    /// They must fit the blocks from there on.
    unsafe fn put(&self, nth: usize, arguments: &[u8], first: &Kernel) -> DeviceAddress;
}

/// `packet` with the address of its arguments passed through `change`. It goes by whole words, which
/// the compiler copies better than fields.
#[inline(always)]
pub(crate) fn with_kernarg(
    packet: &KernelDispatch,
    change: impl FnOnce(DeviceAddress) -> DeviceAddress,
) -> Packet {
    const WORD: usize = offset_of!(KernelDispatch, kernarg) / size_of::<u64>();
    let kernarg = change(packet.kernarg);
    let mut words = *Packet::from(*packet).words();
    words[WORD] = kernarg.get();
    Packet::from_words(words)
}
