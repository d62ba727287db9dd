//! The submit path. It is the same code for every agent, and it only writes memory.

use super::Mode;
use crate::backend::{Dispatcher, QueueSpec, host_start};
use crate::error::{Error, LaunchProblem, Result};
use crate::kinds::MemoryKind;
use crate::launch::{Arguments, Kernel, Launch, Needs, for_each};
use crate::runtime::{Agent, AgentId, Barriers, Completion, Resource, TrackOptions, TrackOwner};
use aql_packets::{Barrier, DeviceAddress, Packet};
use aql_queue::{
    Access, ArgumentPool, Lane, PacketIndex, Producer, Reservation, Stamp, SubmitError,
};
use std::mem::ManuallyDrop;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

/// Room for 256 bytes of a kernel's own arguments and as many hidden ones.
const FIRST_BLOCK_SIZE: usize = 512;

/// All of a queue but its producer.
pub(super) struct QueueState {
    pub(super) agent: AgentId,
    pub(super) descriptor: DeviceAddress,
    arguments: ArgumentPool,
    private_size: u32,
    /// The latest code that the queue's caches cannot be stale for.
    code_epoch: AtomicU64,
    dispatcher: Arc<dyn Dispatcher>,
    pub(super) track: TrackOwner,
}

impl QueueState {
    pub(super) fn new(
        agent: &Agent,
        spec: &QueueSpec,
        options: TrackOptions,
    ) -> Result<(Self, Producer<'static>)> {
        let dispatcher = agent.backend()?.create_queue(spec)?;
        let (engine, published) = (dispatcher.clone(), dispatcher.ring().write_index_word());
        // SAFETY: the queue is new, and its ring stays mapped while the dispatcher lives.
        let mut track = unsafe { TrackOwner::new(agent, options, engine, published) }?;
        track.drained = true;
        let state = Self {
            agent: agent.id(),
            descriptor: dispatcher.descriptor(),
            arguments: argument_pool(&mut track, FIRST_BLOCK_SIZE)?,
            private_size: spec.private_size,
            code_epoch: AtomicU64::new(dispatcher.invalidation().map_or(u64::MAX, |_| 0)),
            dispatcher,
            track,
        };
        // SAFETY: the ring is new, each queue drops its producer first, and this crate's unsafe
        // functions vouch for each packet.
        let producer = unsafe { state.dispatcher.producer() };
        Ok((state, producer))
    }

    #[inline(always)]
    fn has_space_for(&self, needs: Needs) -> bool {
        needs.private_size <= self.private_size
            && needs.argument_size as usize <= self.arguments.block_size()
    }

    #[inline(always)]
    pub(super) fn is_ready_for(&self, needs: Needs) -> bool {
        self.has_space_for(needs) && needs.code_epoch <= self.code_epoch.load(Ordering::Acquire)
    }

    /// Whether `kernel` needs [`grow_for`](Self::grow_for); an error if nothing would help.
    pub(super) fn must_grow_for(&self, kernel: &Kernel) -> Result<bool> {
        let (needed, limit) = (
            kernel.private_size(),
            self.track.agent().limits().private_memory,
        );
        if kernel.code().agent.id() != self.agent {
            Err(kernel.refuse(LaunchProblem::ForeignKernel))
        } else if needed > limit {
            Err(kernel.refuse(LaunchProblem::PrivateMemory { needed, limit }))
        } else {
            Ok(!self.has_space_for(kernel.needs()))
        }
    }

    /// Grows what is too small for `kernel`. The queue is idle.
    pub(super) fn grow_for(&mut self, kernel: &Kernel) -> Result<()> {
        if kernel.private_size() > self.private_size {
            self.dispatcher.grow_scratch(kernel.private_size())?;
            self.private_size = kernel.private_size();
        }
        if kernel.argument_size() > self.arguments.block_size() {
            let block_size = kernel.argument_size().next_multiple_of(256);
            self.arguments = argument_pool(&mut self.track, block_size)?;
        }
        Ok(())
    }

    /// `size` bytes from the start of the argument block of `index`, and where the device sees them.
    ///
    /// # Safety
    ///
    /// They must lie in the blocks of slots that the caller has reserved before the timeline's bound
    /// and not yet published, without passing the ring's end.
    #[inline(always)]
    pub(super) unsafe fn block<'b>(
        &self,
        index: PacketIndex,
        size: usize,
    ) -> (&'b mut [u8], DeviceAddress) {
        let (host, device) = self.arguments.block(index);
        // SAFETY: the blocks are initialised, their last users have finished, and the
        // reservation keeps out other threads.
        (unsafe { slice::from_raw_parts_mut(host, size) }, device)
    }
}

/// A new pool, whose memory replaces any that the idle queue retained before.
fn argument_pool(track: &mut TrackOwner, block_size: usize) -> Result<ArgumentPool> {
    let capacity = track.capacity;
    let memory = track
        .agent()
        .allocate(block_size * capacity.get(), MemoryKind::Host)?;
    let start = host_start(&*memory)?;
    // A page's first touch is a fault, which enters the kernel as surely as a syscall does.
    // SAFETY: the memory is new and this large.
    unsafe { start.write_bytes(0, block_size * capacity.get()) };
    let pool = ArgumentPool::new(start, memory.address(), block_size, capacity);
    track.retained = Some(Box::new(memory));
    Ok(pool)
}

/// A queue for the length of one call.
pub(super) struct Submitter<'q, P> {
    pub(super) state: &'q QueueState,
    producer: P,
    /// Whether a full queue is waited for, even if the user did not ask for that.
    pub(super) wait_for_room: bool,
}

impl<'q, P: Mode> Submitter<'q, P> {
    #[inline(always)]
    pub(super) fn new(state: &'q QueueState, producer: P) -> Self {
        Self {
            state,
            producer,
            wait_for_room: false,
        }
    }

    /// # Safety
    ///
    /// The kernel must be sound to run with these arguments.
    #[inline(always)]
    pub(super) unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        launch: Launch,
        arguments: &impl Arguments,
    ) -> Result<Completion> {
        let (state, track) = (self.state, &*self.state.track);
        let lane = track.lane;
        let mut packet = kernel.check(state.agent, launch, arguments)?;
        packet.header = kernel.seeing_arguments(packet.header);
        state.track.alive()?;
        if !state.is_ready_for(kernel.needs()) {
            self.admit(kernel)?;
        }
        arguments.visit(
            #[inline(always)]
            |part| match part.touches {
                Some((buffer, access)) if buffer.uses.used_beyond(lane) => {
                    track.order_after_conflicts(self, buffer, access)
                }
                _ => Ok(()),
            },
        )?;
        let index = self.publish_tracked(
            1,
            #[inline(always)]
            |slots| {
                let index = slots.next_index();
                // SAFETY: the slot is ours, and the queue was found ready for the kernel.
                let (block, address) = unsafe { state.block(index, kernel.argument_size()) };
                kernel.write_parameters(block, arguments);
                kernel.write_hidden(block, launch);
                kernel.write_queue(block, state.descriptor);
                packet.kernarg = address;
                packet.completion = track.arm(index, packet.header.barrier(), kernel.label());
                let stamp = track.stamp(index);
                Self::record(lane, kernel.code(), stamp, Access::Read);
                for_each(
                    arguments,
                    #[inline(always)]
                    |part| {
                        if let Some((buffer, access)) = part.touches {
                            Self::record(lane, buffer, stamp, access);
                        }
                    },
                );
                slots.push(packet);
            },
        )?;
        Ok(track.completion(index))
    }

    /// # Safety
    ///
    /// The packet must be sound to run.
    #[inline(always)]
    pub(super) unsafe fn packet(&mut self, packet: Packet) -> Result<PacketIndex> {
        self.state.track.alive()?;
        self.publish(
            1,
            || PacketIndex::MAX,
            #[inline(always)]
            |slots| {
                slots.push(packet);
            },
        )
    }

    /// # Safety
    ///
    /// The packets must be sound to run.
    #[inline(always)]
    pub(super) unsafe fn packets(&mut self, packets: &[Packet]) -> Result<PacketIndex> {
        self.state.track.alive()?;
        self.publish(
            packets.len(),
            || PacketIndex::MAX,
            #[inline(always)]
            |slots| slots.push_all(packets.iter().copied()),
        )
    }

    pub(super) fn wait_idle(&mut self) -> Result<()> {
        self.wait_for_room = true;
        self.state.track.drain(self)?.wait()
    }

    /// Refuses a kernel that the queue has no space for, and drops cached code that is older.
    #[cold]
    pub(super) fn admit(&mut self, kernel: &Kernel) -> Result<()> {
        let state = self.state;
        if state.must_grow_for(kernel)? {
            return Err(kernel.refuse(LaunchProblem::Unprepared));
        }
        if !state.is_ready_for(kernel.needs())
            && let Some(invalidation) = state.dispatcher.invalidation()
        {
            let epoch = state.track.agent().code_epoch();
            // The barrier holds back even a launch without the barrier bit.
            self.publish_tracked(2, |slots| {
                slots.push(invalidation);
                slots.push(Barrier::DRAIN);
            })?;
            state.code_epoch.fetch_max(epoch, Ordering::Release);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn record(lane: Lane, resource: &Resource, stamp: Stamp, access: Access) {
        if P::EXCLUSIVE {
            resource.uses.record_exclusive(lane, stamp, access);
        } else {
            resource.uses.record_shared(lane, stamp, access);
        }
    }

    /// Publishes slots whose signals and argument blocks `fill` may use.
    #[inline(always)]
    pub(super) fn publish_tracked(
        &mut self,
        packets: usize,
        fill: impl FnOnce(&mut Reservation<'_, P>),
    ) -> Result<PacketIndex> {
        let timeline = &self.state.track.timeline;
        self.publish(packets, || timeline.bound(), fill)
    }

    /// Reserves slots before `bound`, has `fill` write them, and rings.
    #[inline(always)]
    fn publish(
        &mut self,
        packets: usize,
        bound: impl Fn() -> PacketIndex,
        fill: impl FnOnce(&mut Reservation<'_, P>),
    ) -> Result<PacketIndex> {
        let mut waiting_since = None;
        loop {
            let bound = bound();
            let refusal = match self.producer.reserve_before(packets, bound) {
                Ok(slots) => {
                    // No `fill` runs the user's code or unwinds. Saying so keeps `slots` in registers.
                    let mut slots = ManuallyDrop::new(slots);
                    fill(&mut slots);
                    return Ok(ManuallyDrop::into_inner(slots).publish());
                }
                Err(refusal) => refusal,
            };
            let wait_for_room = self.wait_for_room;
            self.state
                .recover(refusal, packets, bound, wait_for_room, &mut waiting_since)?;
        }
    }
}

impl QueueState {
    /// Makes room after a refusal. `Ok` means: try again.
    #[cold]
    fn recover(
        &self,
        refusal: SubmitError,
        packets: usize,
        bound: PacketIndex,
        wait_for_room: bool,
        waiting_since: &mut Option<Instant>,
    ) -> Result<()> {
        let (track, ring) = (&self.track, self.dispatcher.ring());
        let capacity = track.capacity.get();
        if refusal != SubmitError::Full {
            return Err(Error::BatchSize { packets, capacity });
        }
        let waiting = (wait_for_room || track.policy.when_full).then_some(waiting_since);
        let has_room = || ring.write_index().after(packets) <= ring.read_index().after(capacity);
        track.make_room(packets, bound, waiting, has_room)
    }
}

impl<P: Mode> Barriers for Submitter<'_, P> {
    fn barrier(&mut self, fill: &mut dyn FnMut(PacketIndex) -> Barrier) -> Result<PacketIndex> {
        self.publish_tracked(1, |slots| {
            slots.push(fill(slots.next_index()));
        })
    }
}
