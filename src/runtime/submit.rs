//! The one sequence by which all tracked work reaches a device, on every kind of queue and agent:
//!
//! 1. **Order** it after the conflicting work of other queues.
//! 2. **Reserve** its slot, which also gives it a signal and a block for arguments.
//! 3. **Arm** the signal.
//! 4. **Record** the use in each resource.
//! 5. **Publish** it.
//!
//! Only the first two can fail. Unless they find no room, none makes a syscall, waits or allocates.

use super::completion::Completion;
use super::host_access::BatchAccess;
use super::label::Label;
use super::resource::{Resource, Touches};
use super::track::Track;
use super::wait::WaitPolicy;
use crate::error::Result;
use aql_packets::{Barrier, DeviceAddress};
use aql_queue::{Access, PacketIndex};

/// The host's end of a queue: a ring of AQL packets, or of a copy engine's commands.
pub(crate) trait Ring {
    /// What goes in one slot, less its completion signal.
    type Work: From<Barrier>;
    /// What has to be known of some work to tell whether it fits.
    type Size: Copy;

    /// Whether one thread at a time submits.
    const EXCLUSIVE: bool;
    /// The size of a barrier with all its dependencies.
    const BARRIER_SIZE: Self::Size;

    /// How many slots work of this size takes.
    fn slots(size: Self::Size) -> usize;

    fn has_room(&mut self, size: Self::Size) -> bool;

    /// Reserves one slot before `bound`, and publishes the work and the signal that `fill` gives for
    /// its index. If there is no room, returns `None` and does not call `fill`.
    fn try_publish(
        &mut self,
        size: Self::Size,
        bound: PacketIndex,
        fill: impl FnOnce(PacketIndex) -> (Self::Work, DeviceAddress),
    ) -> Option<PacketIndex>;
}

/// A queue for the length of one call.
pub(crate) struct Submitter<'q, R> {
    pub(super) track: &'q Track,
    pub(super) policy: &'q WaitPolicy,
    ring: R,
}

impl<'q, R: Ring> Submitter<'q, R> {
    /// `ring` must be the one that `track` follows. `policy` says what to do when it is full.
    #[inline(always)]
    pub(crate) fn new(track: &'q Track, ring: R, policy: &'q WaitPolicy) -> Self {
        Self {
            track,
            policy,
            ring,
        }
    }

    /// Submits the work that `fill` makes for its slot. The caller borrows all that it `touches`.
    /// `ordered` says that it starts only when all earlier work has finished.
    #[inline(always)]
    pub(crate) fn submit(
        &mut self,
        size: R::Size,
        label: Label,
        ordered: bool,
        touches: &impl Touches,
        mut fill: impl FnMut(PacketIndex) -> R::Work,
    ) -> Result<Completion> {
        let track = self.track;
        let supersedes = self.order_after_uses(touches)?;
        let index = self.publish(
            size,
            #[inline(always)]
            |index| {
                let signal = track.arm(index, ordered, label);
                let work = fill(index);
                Self::record(track, index, touches);
                (work, signal)
            },
        )?;
        if supersedes {
            track.supersede_uses(index, touches);
        }
        Ok(track.completion(index))
    }

    /// Submits a batch, which does not borrow what it `touches`. `publish` reserves, arms and
    /// publishes one of its `parts`, and returns an index that passes when the part has finished.
    ///
    /// The host is kept out until the uses are on record, so they can be recorded once, at the end.
    /// After the first part there is no going back: a full queue is waited for while it makes
    /// progress, and is then given up, so that nobody takes half a batch for all of it.
    pub(crate) fn submit_batch<Part>(
        self,
        touches: &impl Touches,
        parts: impl IntoIterator<Item = Part>,
        mut publish: impl FnMut(&mut Submitter<'_, R>, &Part) -> Result<PacketIndex>,
    ) -> Result<Completion> {
        let (track, brief) = (self.track, self.track.brief_wait());
        let (mut this, mut parts) = (self, parts.into_iter());
        let _host_kept_out = BatchAccess::announce(touches)?;
        let supersedes = this.order_after_uses(touches)?;
        let Some(first) = parts.next() else {
            return this.drain();
        };
        let first = publish(&mut this, &first)?;
        this.policy = &brief;
        let last = parts.try_fold(first, |_, part| {
            track.while_progressing(|| publish(&mut this, &part))
        });
        let Ok(last) = last else {
            let (fault, never) = track.abandon_batch();
            Self::record(track, never, touches);
            return Err(fault.into());
        };
        Self::record(track, last, touches);
        if supersedes {
            track.supersede_uses(last, touches);
        }
        Ok(track.completion(last))
    }

    /// Submits a barrier that completes after all earlier work.
    pub(crate) fn drain(&mut self) -> Result<Completion> {
        let track = self.track;
        track.alive()?;
        let index = self.publish(R::BARRIER_SIZE, |index| {
            (
                Barrier::DRAIN.into(),
                track.arm(index, true, Label::BARRIER),
            )
        })?;
        Ok(track.completion(index))
    }

    /// Records the uses of the work at `index`, whose signal has been armed.
    #[inline(always)]
    fn record(track: &Track, index: PacketIndex, touches: &impl Touches) {
        let (lane, stamp) = (track.lane, track.stamp(index));
        let record = |resource: &Resource, access| match R::EXCLUSIVE {
            true => resource.history.uses.record_exclusive(lane, stamp, access),
            false => resource.history.uses.record_shared(lane, stamp, access),
        };
        if let Some(code) = touches.code() {
            record(code, Access::Read);
        }
        touches.for_each(
            #[inline(always)]
            |resource, how| record(resource, how.access()),
        );
    }

    /// Reserves one slot, and publishes the work and the armed signal that `fill` gives for it.
    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        size: R::Size,
        mut fill: impl FnMut(PacketIndex) -> (R::Work, DeviceAddress),
    ) -> Result<PacketIndex> {
        self.publish_tracked(
            size,
            #[inline(always)]
            |ring, bound| {
                ring.try_publish(
                    size,
                    bound,
                    #[inline(always)]
                    #[expect(clippy::redundant_closure, reason = "it must be inlined")]
                    |index| fill(index),
                )
            },
        )
    }

    /// Calls `attempt` until it has published work of `size`, making room in between. It is given
    /// the first index whose signal and argument block are not free yet.
    #[inline(always)]
    pub(crate) fn publish_tracked(
        &mut self,
        size: R::Size,
        attempt: impl FnMut(&mut R, PacketIndex) -> Option<PacketIndex>,
    ) -> Result<PacketIndex> {
        let timeline = &self.track.timeline;
        self.repeat(size, || timeline.bound(), attempt)
    }

    /// Like [`publish_tracked`](Self::publish_tracked), for packets that need only their slots.
    #[inline(always)]
    pub(crate) fn publish_raw(
        &mut self,
        size: R::Size,
        attempt: impl FnMut(&mut R, PacketIndex) -> Option<PacketIndex>,
    ) -> Result<PacketIndex> {
        self.repeat(size, || PacketIndex::MAX, attempt)
    }

    #[inline(always)]
    fn repeat(
        &mut self,
        size: R::Size,
        bound: impl Fn() -> PacketIndex,
        mut attempt: impl FnMut(&mut R, PacketIndex) -> Option<PacketIndex>,
    ) -> Result<PacketIndex> {
        let mut waiting_since = None;
        loop {
            let bound = bound();
            if let Some(index) = attempt(&mut self.ring, bound) {
                return Ok(index);
            }
            let (slots, has_room) = (R::slots(size), || self.ring.has_room(size));
            (self.track).make_room(slots, bound, self.policy, &mut waiting_since, has_room)?;
        }
    }
}
