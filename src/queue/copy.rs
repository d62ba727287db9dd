//! Copies and fills that run beside kernels.

use crate::backend::{Command, Copier, Engine, QueueSpec, RawStream};
use crate::error::{Error, Fault, Result};
use crate::feature::Feature;
use crate::memory::{Slice, SliceMut};
use crate::runtime::{
    Agent, Completion, Label, Resource, Ring, Submitter, Touches, Track, TrackOptions, TrackOwner,
    Use, WaitPolicy,
};
use crate::sync::{AtomicU64, Ordering};
use aql_doorbell::Signal;
use aql_packets::{Barrier, DeviceAddress};
use aql_queue::PacketIndex;
use bytemuck::Pod;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{array, fmt};

/// A queue of copies and fills, run in order by the device's copy engine while kernels run.
///
/// Like a launch, a copy makes no syscall, takes no lock and allocates nothing, and it waits on the
/// device, without the host, for other queues' work that conflicts over its buffers. Uploads and
/// downloads overlap each other if each has a queue of its own.
///
/// ```
/// # let agent = aql::Agent::best()?;
/// let (from, mut to) = (agent.host_buffer_from(&[1u32, 2, 3])?, agent.buffer(3)?);
/// let mut copies = agent.copy_queue()?;
/// copies.copy(&mut to, &from)?;
/// copies.fill(to.slice_mut(2..)?, 0)?;
/// assert_eq!(to.to_vec()?, [1, 2, 0]);
/// # Ok::<(), aql::Error>(())
/// ```
pub struct CopyQueue {
    ring: CommandRing,
    owner: TrackOwner,
}

/// The host's end of a copy engine.
struct CommandRing {
    copier: Box<dyn Copier>,
    engine: Arc<Counted>,
}

impl Ring for &mut CommandRing {
    type Work = Command;
    /// The command itself, because some engines take more room for a longer copy.
    type Size = Command;

    const EXCLUSIVE: bool = true;
    const BARRIER_SIZE: Command = Command::Wait([DeviceAddress::new(1); Barrier::DEPENDENCIES]);

    fn slots(_command: Command) -> usize {
        1
    }

    fn has_room(&mut self, command: Command) -> bool {
        self.copier.has_room(&command)
    }

    fn try_publish(
        &mut self,
        size: Command,
        bound: PacketIndex,
        fill: impl FnOnce(PacketIndex) -> (Command, DeviceAddress),
    ) -> Option<PacketIndex> {
        let index = PacketIndex::new(self.engine.published.load(Ordering::Relaxed));
        (index < bound && self.has_room(size)).then(|| {
            let (command, signal) = fill(index);
            // SAFETY: the command's buffers and signals have recorded this use, which keeps them.
            unsafe { self.copier.submit(&command, signal) };
            (self.engine.published).store(index.get() + 1, Ordering::Release);
            index
        })
    }
}

/// A copy engine, and the count of its commands, which stands in for an AQL queue's write index.
struct Counted {
    engine: Arc<dyn Engine>,
    published: AtomicU64,
}

// SAFETY: `stop` is that of the engine inside.
unsafe impl Engine for Counted {
    fn fault(&self) -> Option<Fault> {
        self.engine.fault()
    }

    fn query_fault(&self) -> Option<Fault> {
        self.engine.query_fault()
    }

    fn adopt_signals(&self, signals: std::ops::Range<DeviceAddress>) {
        self.engine.adopt_signals(signals);
    }

    fn deliver_output(&self) {
        self.engine.deliver_output();
    }

    fn acknowledge_fault(&self) {
        self.engine.acknowledge_fault();
    }

    unsafe fn hold_back(&self, stream: RawStream, signal: &Signal) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.engine.hold_back(stream, signal) }
    }

    fn stops_with_its_kernel(&self) -> bool {
        self.engine.stops_with_its_kernel()
    }

    fn stop(&self) -> bool {
        self.engine.stop()
    }
}

impl CopyQueue {
    pub(super) fn new(agent: &Agent, spec: &QueueSpec, options: TrackOptions) -> Result<Self> {
        let backend = agent.backend_with(Feature::CopyEngine)?;
        let (engine, copier) = backend.create_copy_queue(spec)?;
        let published = AtomicU64::new(0);
        let engine = Arc::new(Counted { engine, published });
        let published = NonNull::from(&engine.published);
        // Every command has a signal, so those show all the progress that there is.
        let fetched = Box::new(PacketIndex::default);
        // SAFETY: the count is 0 and is part of the engine.
        let owner = unsafe { TrackOwner::new(agent, options, engine.clone(), published, fetched) }?;
        let ring = CommandRing { copier, engine };
        Ok(Self { ring, owner })
    }

    /// Copies `from` to `to`, which must be as long. Either may be in host or device memory, or a
    /// peer's that was [shared](crate::Buffer::share_with).
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if the lengths differ.
    /// - [`Error::OtherAgent`] if a buffer is a peer's and was not shared.
    /// - [`Error::Full`], [`Error::Timeout`] and [`Error::Fault`], as for a
    ///   [launch](crate::Queue::launch).
    pub fn copy<'a, T: Pod>(
        &mut self,
        to: impl Into<SliceMut<'a, T>>,
        from: impl Into<Slice<'a, T>>,
    ) -> Result<Completion> {
        let (SliceMut(to), from) = (to.into(), from.into());
        if to.len() != from.len() {
            return Err(Error::Invalid(
                "a copy's source and destination differ in length",
            ));
        }
        let command = Command::Copy {
            to: to.address(),
            from: from.address(),
            bytes: (to.len() * size_of::<T>()) as u64,
        };
        let buffers = [(&**from.handle, Use::Read), written(to)];
        self.transfer(command, Label::COPY, &buffers)
    }

    /// Sets every element of `to` to `value`, which has 1, 2 or 4 bytes. It fails as
    /// [`copy`](Self::copy) does.
    pub fn fill<'a, T: Pod>(
        &mut self,
        to: impl Into<SliceMut<'a, T>>,
        value: T,
    ) -> Result<Completion> {
        const {
            assert!(
                matches!(size_of::<T>(), 1 | 2 | 4),
                "a fill repeats 1, 2 or 4 bytes"
            )
        };
        let (SliceMut(to), value) = (to.into(), bytemuck::bytes_of(&value));
        let start = to.address().get() as usize;
        let command = Command::Fill {
            to: to.address(),
            pattern: array::from_fn(|byte| value[byte.wrapping_sub(start) % value.len()]),
            bytes: (to.len() * size_of::<T>()) as u64,
        };
        self.transfer(command, Label::FILL, &[written(to)])
    }

    /// As [`Queue::after`](crate::Queue::after).
    pub fn after(&mut self, completions: impl IntoIterator<Item = Completion>) -> Result<()> {
        self.submitter().order_after_all(completions)
    }

    /// A completion for everything submitted so far.
    pub fn barrier(&mut self) -> Result<Completion> {
        self.submitter().drain()
    }

    /// Waits for everything submitted so far.
    pub fn wait_idle(&self) -> Result<()> {
        wait_idle(self.owner.track(), self.owner.track().policy())
    }

    /// As [`Queue::close`](crate::Queue::close).
    pub fn close(mut self) -> Result<()> {
        self.end()
    }

    /// As [`Queue::share_with`](crate::Queue::share_with).
    pub fn share_with(&self, peer: &Agent) -> Result<()> {
        self.owner.track().share_with(peer)
    }

    /// The agent that does the copying.
    pub fn agent(&self) -> &Agent {
        self.owner.track().agent()
    }

    fn transfer(
        &mut self,
        command: Command,
        label: Label,
        buffers: &impl Touches,
    ) -> Result<Completion> {
        self.owner.alive()?;
        let agent = self.agent().id();
        buffers.try_for_each(|buffer, _| match buffer.reachable_from(agent) {
            true => Ok(()),
            false => Err(Error::OtherAgent),
        })?;
        if let Command::Copy { bytes: 0, .. } | Command::Fill { bytes: 0, .. } = command {
            return self.barrier();
        }
        (self.submitter()).submit(command, label, true, buffers, |_| command)
    }

    fn submitter(&mut self) -> Submitter<'_, &mut CommandRing> {
        let track = self.owner.track();
        Submitter::new(track, &mut self.ring, track.policy())
    }

    fn end(&mut self) -> Result<()> {
        self.owner.close(wait_idle)
    }
}

/// The use that a copy or a fill makes of its destination.
fn written<'a, T>(to: Slice<'a, T>) -> (&'a Resource, Use) {
    match to.is_whole {
        true => (to.handle, Use::Overwrite),
        false => (to.handle, Use::Write),
    }
}

fn wait_idle(track: &Track, policy: &WaitPolicy) -> Result<()> {
    track.alive()?;
    let last = track.published().get().checked_sub(1).map(PacketIndex::new);
    last.map_or(Ok(()), |last| track.wait_through(last, policy))
}

impl Drop for CopyQueue {
    fn drop(&mut self) {
        _ = self.end();
    }
}

impl fmt::Debug for CopyQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyQueue")
            .field("agent", &self.agent().selector())
            .field("timeline", self.owner.track())
            .finish()
    }
}
