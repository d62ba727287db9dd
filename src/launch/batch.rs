//! Launches recorded once and submitted together.

use super::arguments::Arguments;
use super::grid::Launch;
use super::held::BatchResources;
use super::kernel::{Kernel, Needs};
use super::recorded::{Blocks, Recorded, Recording, Step, with_kernarg};
use crate::error::{Error, Result};
use crate::runtime::{Agent, AgentId, Label, Resource, Touches, Use};
use aql_packets::{DeviceAddress, KernelDispatch, Packet};
use std::fmt;
use std::ops::Range;

/// HSA's least alignment of a kernel's arguments.
const ARGUMENT_ALIGN: usize = 16;

/// A sequence of checked launches, which [`Queue::submit`](crate::Queue::submit) publishes with one
/// doorbell and one completion, as often as you like. Its order and fences are those that you choose;
/// a [`Graph`](crate::Graph) works them out.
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
    agent: Agent,
    /// Each step's packet, whose `kernarg` is an offset into `arguments`.
    packets: Vec<KernelDispatch>,
    kernels: Vec<Kernel>,
    /// Every step's arguments, back to back.
    arguments: Vec<u8>,
    /// Whether the device can be given `arguments` as they lie, without a block for each step.
    is_packed: bool,
    needs: Needs,
    resources: BatchResources,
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
            resources: BatchResources::default(),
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
        self.resources.push_step(kernel.code());
        self.fill(index, &arguments);
        Ok(self.recording.step(index))
    }

    /// Replaces the arguments of `step`, for submissions from now on.
    ///
    /// # Errors
    ///
    /// [`Error::Launch`] if they do not fit the step's kernel, and [`Error::Invalid`] if the step is
    /// another batch's or from before [`clear`](Self::clear). The batch is then as it was.
    pub fn set_arguments(&mut self, step: Step, arguments: impl Arguments) -> Result<()> {
        let index = self.recording.index(step).ok_or(Error::Invalid(
            "the step is of another batch, or from before this one was cleared",
        ))?;
        self.kernels[index].check_arguments(&arguments)?;
        self.fill(index, &arguments);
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
        self.resources.clear();
    }

    /// Gives the step at `index` its checked `arguments`.
    fn fill(&mut self, index: usize, arguments: &impl Arguments) {
        let (kernel, start) = (&self.kernels[index], self.packets[index].kernarg.get());
        let block = &mut self.arguments[start as usize..][..kernel.argument_size()];
        kernel.write_parameters(block, arguments);
        self.resources.set_buffers(index, arguments);
    }
}

impl Touches for Batch {
    fn try_for_each<E>(&self, each: impl FnMut(&Resource, Use) -> Result<(), E>) -> Result<(), E> {
        self.resources.held.try_for_each(each)
    }
}

impl Recorded for Batch {
    fn agent(&self) -> AgentId {
        self.agent.id()
    }

    fn needs(&self) -> Needs {
        self.needs
    }

    fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.iter()
    }

    fn packets(&self, is_resident: bool, _is_profiling: bool) -> Result<&[KernelDispatch]> {
        if is_resident {
            let mut steps = self.kernels.iter().zip(&self.packets);
            steps.try_for_each(|(kernel, &packet)| kernel.check_resident(packet))?;
        }
        Ok(&self.packets)
    }

    fn label(&self, position: usize) -> Label {
        self.kernels[position].label()
    }

    fn places_many(&self) -> bool {
        self.is_packed
    }

    /// One dense copy touches a fraction of the cache lines that a block each would.
    #[inline(always)]
    unsafe fn place(
        &self,
        packets: &[KernelDispatch],
        part: Range<usize>,
        blocks: impl Blocks,
    ) -> impl Iterator<Item = Packet> {
        let start = packets[part.start].kernarg.get();
        let end = (packets.get(part.end)).map(|next| next.kernarg.get() as usize);
        let arguments = &self.arguments[start as usize..end.unwrap_or(self.arguments.len())];
        // SAFETY: each step's padded arguments fit one block, so all of them fit the steps' blocks.
        let address = unsafe { blocks.put(0, arguments, &self.kernels[part.start]) };
        let shift = address.get().wrapping_sub(start);
        let shifted = move |at: DeviceAddress| DeviceAddress::new(at.get().wrapping_add(shift));
        (packets[part].iter()).map(move |packet| with_kernarg(packet, shifted))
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
