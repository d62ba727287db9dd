//! Launches recorded once and submitted together.

use super::{Arguments, Kernel, Launch, Needs, for_each};
use crate::error::{Error, Result};
use crate::runtime::{Agent, Handle};
use aql_packets::{DeviceAddress, KernelDispatch};
use aql_queue::Access;
use std::fmt;
use std::ops::Range;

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
pub struct Batch {
    pub(crate) agent: Agent,
    /// Each step's packet, whose `kernarg` is an offset into `arguments`.
    pub(crate) packets: Vec<KernelDispatch>,
    pub(crate) kernels: Vec<Kernel>,
    /// Every step's arguments, back to back.
    arguments: Vec<u8>,
    /// Whether the device can be given `arguments` as they lie, without a block for each step.
    pub(crate) is_packed: bool,
    pub(crate) needs: Needs,
    /// Every buffer and module, once.
    held: Vec<Held>,
    /// What each step uses, in no order.
    touches: Vec<Touch>,
}

/// A launch's place in its [`Batch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step(usize);

struct Held {
    /// `None` once no step uses it; the place is then used again.
    handle: Option<Handle>,
    /// How many touches there are of each [`Access`].
    touches: [usize; 2],
}

struct Touch {
    step: Step,
    held: usize,
    access: Access,
}

impl Agent {
    /// An empty batch for this agent's queues.
    pub fn batch(&self) -> Batch {
        Batch {
            agent: self.clone(),
            packets: Vec::new(),
            kernels: Vec::new(),
            arguments: Vec::new(),
            is_packed: true,
            needs: Needs::default(),
            held: Vec::new(),
            touches: Vec::new(),
        }
    }
}

impl Batch {
    /// Checks a launch and records it. Nothing runs yet.
    ///
    /// Steps may relax their fences towards one another. Whatever they say, the first acquires and
    /// the last releases against the whole system.
    pub fn push(
        &mut self,
        kernel: &Kernel,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Step> {
        let launch = launch.into();
        let packet = kernel.check(self.agent.id(), launch, &arguments)?;
        let (step, start) = (Step(self.len()), self.arguments.len());
        let size = kernel.argument_size().next_multiple_of(ARGUMENT_ALIGN);
        self.arguments.resize(start + size, 0);
        kernel.write_hidden(&mut self.arguments[start..], launch);
        let kernarg = DeviceAddress::new(start as u64);
        self.packets.push(KernelDispatch { kernarg, ..packet });
        self.kernels.push(kernel.clone());
        self.is_packed &= kernel.packs_at(ARGUMENT_ALIGN);
        self.needs = self.needs.max(kernel.needs());
        self.fill(step, kernel, &arguments);
        Ok(step)
    }

    /// Replaces the arguments of `step`, for submissions from now on.
    pub fn set_arguments(&mut self, step: Step, arguments: impl Arguments) -> Result<()> {
        let kernel = self.kernels.get(step.0).cloned();
        let kernel = kernel.ok_or(Error::Invalid("the batch has no such step"))?;
        kernel.check_arguments(&arguments)?;
        for old in self.touches.extract_if(.., |touch| touch.step == step) {
            self.held[old.held].touches[old.access as usize] -= 1;
        }
        self.fill(step, &kernel, &arguments);
        for unused in self.held.iter_mut().filter(|held| held.touches == [0, 0]) {
            unused.handle = None;
        }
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
        self.packets.clear();
        self.kernels.clear();
        self.is_packed = true;
        self.arguments.clear();
        self.needs = Needs::default();
        self.held.clear();
        self.touches.clear();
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

    /// Every buffer and module, with the most that any step does to it.
    pub(crate) fn resources(&self) -> impl Iterator<Item = (&Handle, Access)> {
        self.held.iter().filter_map(|held| {
            let written = held.touches[Access::Write as usize] != 0;
            let access = if written { Access::Write } else { Access::Read };
            Some((held.handle.as_ref()?, access))
        })
    }

    fn fill(&mut self, step: Step, kernel: &Kernel, arguments: &impl Arguments) {
        let packet = &self.packets[step.0];
        let block = &mut self.arguments[packet.kernarg.get() as usize..][..kernel.argument_size()];
        kernel.write_parameters(block, arguments);
        self.touch(step, kernel.code(), Access::Read);
        for_each(arguments, |part| {
            if let Some((handle, access)) = part.touches {
                self.touch(step, handle, access);
            }
        });
    }

    fn touch(&mut self, step: Step, handle: &Handle, access: Access) {
        let holds = |held: &Held| held.handle.as_ref().is_some_and(|held| held.is(handle));
        let held = self
            .held
            .iter()
            .rposition(holds)
            .unwrap_or_else(|| self.hold(handle));
        self.held[held].touches[access as usize] += 1;
        self.touches.push(Touch { step, held, access });
    }

    fn hold(&mut self, handle: &Handle) -> usize {
        let new = Held {
            handle: Some(handle.clone()),
            touches: [0, 0],
        };
        if let Some(vacant) = self.held.iter().position(|held| held.handle.is_none()) {
            self.held[vacant] = new;
            return vacant;
        }
        self.held.push(new);
        self.held.len() - 1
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
