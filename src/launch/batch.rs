//! Launches recorded once and submitted together.

use super::arguments::Arguments;
use super::grid::Launch;
use super::held::HeldResources;
use super::kernel::{Kernel, Needs};
use crate::error::{Error, Result};
use crate::runtime::{Agent, Touches};
use aql_packets::{DeviceAddress, KernelDispatch};
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// HSA's least alignment of a kernel's arguments.
const ARGUMENT_ALIGN: usize = 16;

/// A sequence of checked launches, which [`Queue::submit`](crate::Queue::submit) publishes with one
/// doorbell and one completion, as often as you like.
///
/// A batch owns what it points at: its kernels and buffers stay alive until it lets go of them, and
/// after that for as long as a submission needs them. Each submission takes its own copy of the
/// arguments, so changing or dropping the batch never alters one in flight.
///
/// Recording allocates only to grow, so a batch that is [cleared](Self::clear) and refilled soon
/// stops doing so.
///
/// ```
/// # use aql::{Agent, Grid};
/// # let agent = Agent::best()?;
/// let fill = agent.load(&aql_kernels::program())?.kernel("fill")?;
/// let (mut queue, mut out) = (agent.queue()?, agent.buffer::<u32>(2)?);
/// let mut batch = agent.batch();
/// batch.push(&fill, Grid::SINGLE, (out.slice_mut(..1)?, 1u32, 1u32))?;
/// let second = batch.push(&fill, Grid::SINGLE, (out.slice_mut(1..)?, 2u32, 1u32))?;
///
/// // Each step writes the one element of its slice.
/// unsafe { queue.submit(&batch) }?;
/// assert_eq!(out.to_vec()?, [1, 2]);
///
/// batch.set_arguments(second, (out.slice_mut(1..)?, 3u32, 1u32))?;
/// unsafe { queue.submit(&batch) }?;
/// assert_eq!(out.to_vec()?, [1, 3]);
/// # Ok::<(), aql::Error>(())
/// ```
pub struct Batch {
    recording: Recording,
    pub(crate) agent: Agent,
    /// Each step's packet, whose `kernarg` is an offset into `arguments`.
    pub(crate) packets: Vec<KernelDispatch>,
    pub(crate) kernels: Vec<Kernel>,
    /// Every step's arguments, back to back.
    arguments: Vec<u8>,
    /// Whether the device can be given `arguments` as they lie, without a block for each step.
    pub(crate) is_packed: bool,
    pub(crate) needs: Needs,
    held: HeldResources,
}

/// A launch's place in its [`Batch`], until that is [cleared](Batch::clear).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    recording: Recording,
    index: usize,
}

/// Tells what a batch holds from what it held before it was cleared, and from every other batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Recording(u64);

impl Recording {
    fn new() -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        Self(BEGUN.fetch_add(1, Ordering::Relaxed))
    }
}

impl Agent {
    /// An empty batch for this agent's queues.
    pub fn batch(&self) -> Batch {
        Batch {
            recording: Recording::new(),
            agent: self.clone(),
            packets: Vec::new(),
            kernels: Vec::new(),
            arguments: Vec::new(),
            is_packed: true,
            needs: Needs::default(),
            held: HeldResources::default(),
        }
    }
}

impl Batch {
    /// Checks a launch and records it. Nothing runs yet.
    ///
    /// Steps may relax their fences towards one another. Whatever they say, the first acquires and
    /// the last releases against the whole system.
    ///
    /// # Errors
    ///
    /// [`Error::Launch`] if the arguments or the grid do not fit the kernel.
    pub fn push(
        &mut self,
        kernel: &Kernel,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Step> {
        let launch = launch.into();
        let packet = kernel.check(self.agent.id(), launch, &arguments)?;
        let (index, start) = (self.len(), self.arguments.len());
        let size = kernel.argument_size().next_multiple_of(ARGUMENT_ALIGN);
        self.arguments.resize(start + size, 0);
        kernel.write_hidden(&mut self.arguments[start..], launch);
        let kernarg = DeviceAddress::new(start as u64);
        self.packets.push(KernelDispatch { kernarg, ..packet });
        self.kernels.push(kernel.clone());
        self.is_packed &= kernel.packs_at(ARGUMENT_ALIGN);
        self.needs = self.needs.max(kernel.needs_for(launch));
        self.held.push_step(kernel.code());
        self.fill(index, &arguments);
        let recording = self.recording;
        Ok(Step { recording, index })
    }

    /// Replaces the arguments of `step`, for submissions from now on.
    ///
    /// # Errors
    ///
    /// [`Error::Launch`] if they do not fit the step's kernel, and [`Error::Invalid`] if the step is
    /// another batch's or from before [`clear`](Self::clear). The batch is then as it was.
    pub fn set_arguments(&mut self, step: Step, arguments: impl Arguments) -> Result<()> {
        if step.recording != self.recording {
            return Err(Error::Invalid(
                "the step is of another batch, or from before this one was cleared",
            ));
        }
        self.kernels[step.index].check_arguments(&arguments)?;
        self.fill(step.index, &arguments);
        Ok(())
    }

    /// The number of launches.
    pub fn len(&self) -> usize {
        self.packets.len()
    }

    /// Whether there are no launches.
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// Forgets every launch, lets go of its kernels and buffers, and keeps the storage.
    pub fn clear(&mut self) {
        self.recording = Recording::new();
        self.packets.clear();
        self.kernels.clear();
        self.is_packed = true;
        self.arguments.clear();
        self.needs = Needs::default();
        self.held.clear();
    }

    /// The arguments of `steps`, at least one, and the offset at which they start.
    pub(crate) fn arguments(&self, steps: Range<usize>) -> (&[u8], u64) {
        let start = self.packets[steps.start].kernarg.get();
        let end = self
            .packets
            .get(steps.end)
            .map(|next| next.kernarg.get() as usize);
        (
            &self.arguments[start as usize..end.unwrap_or(self.arguments.len())],
            start,
        )
    }

    /// Every buffer and module.
    pub(crate) fn resources(&self) -> &impl Touches {
        &self.held
    }

    /// Gives the step at `index` its checked `arguments`.
    fn fill(&mut self, index: usize, arguments: &impl Arguments) {
        let (kernel, start) = (&self.kernels[index], self.packets[index].kernarg.get());
        let block = &mut self.arguments[start as usize..][..kernel.argument_size()];
        kernel.write_parameters(block, arguments);
        self.held.set_buffers(index, arguments);
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Batch ")?;
        f.debug_list()
            .entries(self.kernels.iter().map(Kernel::name))
            .finish()
    }
}
