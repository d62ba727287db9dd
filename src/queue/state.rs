//! What both kinds of AQL queue have: the device's queue, and what its kernels need of it.

use super::arguments::ArgumentBlocks;
use super::packet_ring::PacketRing;
use crate::backend::{Dispatcher, QueueSpec};
use crate::error::{Error, LaunchProblem, Result};
use crate::launch::{Kernel, Needs};
use crate::runtime::{
    Agent, AgentId, Fetched, Submitter, Track, TrackOptions, TrackOwner, WaitPolicy,
};
use crate::signal::Signal;
use crate::sync::{AtomicU64, Ordering};
use aql_packets::{Barrier, DeviceAddress};
use aql_queue::{Producer, RingMemory};
use std::fmt;
use std::sync::Arc;

/// Room for 256 bytes of a kernel's own arguments and as many hidden ones.
const FIRST_BLOCK_SIZE: usize = 512;

/// All of a queue but its producer, which its methods are given.
pub(super) struct QueueState {
    pub(super) agent: AgentId,
    pub(super) descriptor: DeviceAddress,
    pub(super) arguments: ArgumentBlocks,
    private_size: u32,
    pub(super) is_resident: bool,
    /// The queue's caches are known to hold nothing stale for code of this epoch or an earlier one.
    code_epoch: AtomicU64,
    dispatcher: Arc<dyn Dispatcher>,
    pub(super) owner: TrackOwner,
}

impl QueueState {
    pub(super) fn new(
        agent: &Agent,
        spec: &QueueSpec,
        options: TrackOptions,
        device_arguments: bool,
    ) -> Result<(Self, Producer<'static>)> {
        let dispatcher = agent.backend()?.create_queue(spec)?;
        let (engine, published) = (dispatcher.clone(), dispatcher.ring().write_index_word());
        let reader = dispatcher.clone();
        let fetched: Fetched = Box::new(move || reader.ring().read_index());
        // SAFETY: the queue is new, and its ring stays mapped while the dispatcher lives.
        let mut owner = unsafe { TrackOwner::new(agent, options, engine, published, fetched) }?;
        let state = Self {
            agent: agent.id(),
            descriptor: dispatcher.descriptor(),
            arguments: ArgumentBlocks::new(&mut owner, FIRST_BLOCK_SIZE, device_arguments)?,
            private_size: spec.private_size,
            is_resident: spec.resident,
            code_epoch: AtomicU64::new(dispatcher.invalidation().map_or(u64::MAX, |_| 0)),
            dispatcher,
            owner,
        };
        // SAFETY: the ring is new, each queue drops its producer first, and this crate's unsafe
        // functions vouch for each packet.
        let producer = unsafe { state.dispatcher.producer() };
        Ok((state, producer))
    }

    #[inline(always)]
    pub(super) fn track(&self) -> &Track {
        self.owner.track()
    }

    /// What submits through `producer`, which is this queue's, as the user's options say.
    #[inline(always)]
    pub(super) fn submitter<P: PacketRing>(&self, producer: P) -> Submitter<'_, P> {
        Submitter::new(self.track(), producer, self.track().policy())
    }

    pub(super) fn ring(&self) -> Result<RingMemory<'_>> {
        self.track().agent().backend()?;
        Ok(self.dispatcher.ring())
    }

    #[inline]
    pub(super) fn wait_for(&self, signal: &Signal) -> Result<()> {
        if signal.agent().id() != self.agent {
            return Err(Error::OtherAgent);
        }
        self.track().wait_for_signal(signal.live()?)
    }

    pub(super) fn wait_idle(&self, producer: impl PacketRing) -> Result<()> {
        let policy = self.track().policy().waiting_when_full();
        let mut submitter = Submitter::new(self.track(), producer, &policy);
        submitter.drain()?.wait()
    }

    pub(super) fn close(&mut self, mut producer: impl PacketRing) -> Result<()> {
        let mut barrier = None;
        let wait_idle = |track: &Track, policy: &WaitPolicy| {
            let mut submitter = Submitter::new(track, producer.reborrow(), policy);
            let last = barrier.map_or_else(|| submitter.drain(), Ok)?;
            barrier = Some(last);
            last.wait_timeout(policy.timeout)
        };
        self.owner.close(wait_idle)
    }

    /// Sets the queue up for `kernel`, and waits for earlier work if memory has to be replaced.
    pub(super) fn prepare(&mut self, mut producer: impl PacketRing, kernel: &Kernel) -> Result<()> {
        self.owner.alive()?;
        if self.must_grow_for(kernel)? {
            self.wait_idle(producer.reborrow())?;
            self.grow_for(kernel)?;
        }
        self.dispatcher.prepare(kernel.object())?;
        self.admit(&mut self.submitter(producer), kernel)
    }

    #[inline(always)]
    pub(super) fn is_ready_for(&self, needs: Needs) -> bool {
        self.has_space_for(needs) && needs.code_epoch <= self.code_epoch.load(Ordering::Acquire)
    }

    /// Refuses a kernel that the queue has no space for, and drops cached code that is older.
    #[cold]
    pub(super) fn admit(
        &self,
        submitter: &mut Submitter<'_, impl PacketRing>,
        kernel: &Kernel,
    ) -> Result<()> {
        if self.must_grow_for(kernel)? {
            return Err(kernel.refuse(LaunchProblem::Unprepared));
        }
        if !self.is_ready_for(kernel.needs())
            && let Some(invalidation) = self.dispatcher.invalidation()
        {
            let epoch = self.track().agent().code_epoch();
            // The barrier holds back even a launch without the barrier bit.
            let packets = [invalidation, Barrier::DRAIN.into()];
            submitter.publish_tracked(packets.len(), |ring, bound| {
                ring.try_fill(packets.len(), bound, |slots| slots.push_all(packets))
            })?;
            self.code_epoch.fetch_max(epoch, Ordering::Release);
        }
        Ok(())
    }

    #[inline(always)]
    fn has_space_for(&self, needs: Needs) -> bool {
        needs.private_size <= self.private_size
            && needs.argument_size as usize <= self.arguments.block_size()
    }

    /// Whether `kernel` needs [`grow_for`](Self::grow_for); an error if nothing would help.
    fn must_grow_for(&self, kernel: &Kernel) -> Result<bool> {
        if kernel.code().agent().id() != self.agent {
            return Err(kernel.refuse(LaunchProblem::ForeignKernel));
        }
        kernel.check_private_size()?;
        Ok(!self.has_space_for(kernel.needs()))
    }

    /// Refuses work whose waves would wait for scratch that its other waves hold.
    #[inline(always)]
    pub(super) fn check_scratch_waves(&self, needed: u32) -> Result<()> {
        if needed != 0 && needed > self.dispatcher.scratch_waves() {
            return Err(Error::Invalid(
                "the queue has scratch for fewer waves than this launch must run at once; raise \
                 `QueueBuilder::scratch_budget` or free device memory, or use smaller workgroups or \
                 fewer cooperative ones",
            ));
        }
        Ok(())
    }

    /// Grows what is too small for `kernel`. The queue is idle.
    fn grow_for(&mut self, kernel: &Kernel) -> Result<()> {
        let Needs { private_size, .. } = kernel.needs();
        if private_size > self.private_size {
            self.dispatcher.grow_scratch(private_size)?;
            self.private_size = private_size;
        }
        if kernel.argument_size() > self.arguments.block_size() {
            let block_size = kernel.argument_size().next_multiple_of(256);
            let on_device = self.arguments.are_on_device();
            self.arguments = ArgumentBlocks::new(&mut self.owner, block_size, on_device)?;
        }
        Ok(())
    }

    /// Writes the queue's `Debug` form, under the name of its type.
    pub(super) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("agent", &self.track().agent().selector())
            .field("capacity", &self.track().capacity())
            .field("timeline", self.track())
            .finish()
    }
}
