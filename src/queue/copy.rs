//! Copies and fills that run beside kernels.

use crate::backend::{Command, Copier, Engine, QueueSpec};
use crate::error::{Error, Fault, Result};
use crate::feature::Feature;
use crate::memory::{Slice, SliceMut};
use crate::runtime::{Agent, Barriers, Completion, Handle, Label, Track, TrackOptions, TrackOwner};
use aql_packets::{Barrier, DeviceAddress};
use aql_queue::{Access, PacketIndex};
use bytemuck::Pod;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{array, fmt};

/// A queue of copies and fills, run in order by the device's copy engine while kernels run.
///
/// Like a launch, a copy makes no syscall, takes no lock and allocates nothing, and it waits on the
/// device, without the host, for other queues' work that conflicts over its buffers. Uploads and
/// downloads overlap each other if each has a queue of its own.
pub struct CopyQueue {
    writer: Writer,
    track: TrackOwner,
}

struct Writer {
    copier: Box<dyn Copier>,
    engine: Arc<Counted>,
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
        // SAFETY: the count is 0 and is part of the engine.
        let track = unsafe { TrackOwner::new(agent, options, engine.clone(), published) }?;
        let writer = Writer { copier, engine };
        Ok(Self { writer, track })
    }

    /// Copies `from` to `to`, which must be as long. Either may be in host or device memory, or a
    /// peer's that was [shared](crate::Buffer::share_with).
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
        let buffers = [(from.handle, Access::Read), (to.handle, Access::Write)];
        self.submitter().transfer(command, Label::COPY, &buffers)
    }

    /// Sets every element of `to` to `value`, which has 1, 2 or 4 bytes.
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
        self.submitter()
            .transfer(command, Label::FILL, &[(to.handle, Access::Write)])
    }

    /// As [`Queue::after`](crate::Queue::after).
    pub fn after(&mut self, completions: impl IntoIterator<Item = Completion>) -> Result<()> {
        let mut queue = self.submitter();
        queue.track.order_after_all(&mut queue, completions)
    }

    /// A completion for everything submitted so far.
    pub fn barrier(&mut self) -> Result<Completion> {
        let mut queue = self.submitter();
        queue.track.drain(&mut queue)
    }

    /// Waits for everything submitted so far.
    pub fn wait_idle(&self) -> Result<()> {
        self.track.alive()?;
        let last = self.track.timeline.published().get().checked_sub(1);
        last.map_or(Ok(()), |last| {
            self.track.wait_through(PacketIndex::new(last))
        })
    }

    /// As [`Queue::share_with`](crate::Queue::share_with).
    pub fn share_with(&self, peer: &Agent) -> Result<()> {
        self.track.share_with(peer)
    }

    /// The agent that does the copying.
    pub fn agent(&self) -> &Agent {
        self.track.agent()
    }

    fn submitter(&mut self) -> Submitter<'_> {
        Submitter {
            track: &self.track,
            writer: &mut self.writer,
        }
    }
}

/// A copy queue for the length of one call.
struct Submitter<'q> {
    track: &'q Track,
    writer: &'q mut Writer,
}

impl Submitter<'_> {
    fn transfer(
        &mut self,
        command: Command,
        label: Label,
        buffers: &[(&Handle, Access)],
    ) -> Result<Completion> {
        let track = self.track;
        track.alive()?;
        if !buffers
            .iter()
            .all(|(buffer, _)| buffer.reachable_from(track.agent().id()))
        {
            return Err(Error::OtherAgent);
        }
        if let Command::Copy { bytes: 0, .. } | Command::Fill { bytes: 0, .. } = command {
            return track.drain(self);
        }
        for &(buffer, access) in buffers {
            track.order_after_conflicts(self, buffer, access)?;
        }
        let index = self.reserve(&command)?;
        let completion = track.arm(index, true, label);
        for &(buffer, access) in buffers {
            buffer
                .uses
                .record_exclusive(track.lane, track.stamp(index), access);
        }
        self.publish(index, &command, completion);
        Ok(track.completion(index))
    }

    /// The next index, once its signal is free and `command` fits.
    fn reserve(&mut self, command: &Command) -> Result<PacketIndex> {
        let (track, copier) = (self.track, &mut self.writer.copier);
        let (index, mut waiting_since) = (track.timeline.published(), None);
        loop {
            let bound = track.timeline.bound();
            if index < bound && copier.has_room(command) {
                return Ok(index);
            }
            let waiting = track.policy.when_full.then_some(&mut waiting_since);
            track.make_room(1, bound, waiting, || copier.has_room(command))?;
        }
    }

    fn publish(&mut self, index: PacketIndex, command: &Command, signal: DeviceAddress) {
        // SAFETY: the command's buffers and signals have recorded this use, which keeps them.
        unsafe { self.writer.copier.submit(command, signal) };
        self.writer
            .engine
            .published
            .store(index.get() + 1, Ordering::Release);
    }
}

impl Barriers for Submitter<'_> {
    fn barrier(&mut self, fill: &mut dyn FnMut(PacketIndex) -> Barrier) -> Result<PacketIndex> {
        let widest = [self.track.signals.memory().address(); Barrier::DEPENDENCIES];
        let index = self.reserve(&Command::Wait(widest))?;
        let barrier = fill(index);
        self.publish(
            index,
            &Command::Wait(barrier.dependencies),
            barrier.completion,
        );
        Ok(index)
    }
}

impl Drop for CopyQueue {
    fn drop(&mut self) {
        self.track.drained = self.wait_idle().is_ok();
    }
}

impl fmt::Debug for CopyQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyQueue")
            .field("agent", &self.agent().selector())
            .field("timeline", &self.track.timeline)
            .finish()
    }
}
