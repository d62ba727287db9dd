//! Putting one queue's work after another's, on the device.

use super::resource::Resource;
use super::{Completion, Label, Track, lanes};
use crate::error::{Error, Fault, Result};
use aql_packets::{Barrier, DeviceAddress, Header, PacketType};
use aql_queue::{Access, Lane, PacketIndex, Stamp};
use std::sync::atomic::Ordering;
use std::{array, hint, mem};

/// A queue that can be made to wait for signals.
pub(crate) trait Barriers {
    /// Reserves one slot, and publishes what `fill` makes of its index.
    fn barrier(&mut self, fill: &mut dyn FnMut(PacketIndex) -> Barrier) -> Result<PacketIndex>;
}

impl Track {
    /// Submits a barrier that completes after all earlier work.
    pub(crate) fn drain(&self, queue: &mut dyn Barriers) -> Result<Completion> {
        self.alive()?;
        let index = queue.barrier(&mut |index| Barrier {
            completion: self.arm(index, true, Label::BARRIER),
            ..Barrier::DRAIN
        })?;
        Ok(self.completion(index))
    }

    /// Has later work wait for `completions`.
    pub(crate) fn order_after_all(
        &self,
        queue: &mut dyn Barriers,
        completions: impl IntoIterator<Item = Completion>,
    ) -> Result<()> {
        self.alive()?;
        // A queue's latest completion stands for its earlier ones, so any number of them fit.
        let mut latest = [Stamp::NEVER; Lane::COUNT];
        for Completion { lane, stamp } in completions {
            lanes::outcome(lane, stamp)?;
            latest[lane.index()] = stamp.max(latest[lane.index()]);
        }
        for (lane, stamp) in Lane::all().zip(latest) {
            if self.order_after(queue, lane, stamp)?.is_none() {
                lanes::outcome(lane, stamp)?;
            }
        }
        Ok(())
    }

    /// Has later work wait for the other queues' uses of `resource` that conflict with `access`.
    pub(crate) fn order_after_conflicts(
        &self,
        queue: &mut dyn Barriers,
        resource: &Resource,
        access: Access,
    ) -> Result<()> {
        for (lane, stamp) in resource.uses.conflicts(access) {
            if lane != self.lane {
                self.order_after(queue, lane, stamp)?;
            }
        }
        Ok(())
    }

    /// Has later work wait until `lane` is past `stamp`. `None` if that queue has ended.
    #[inline]
    fn order_after(
        &self,
        queue: &mut dyn Barriers,
        lane: Lane,
        stamp: Stamp,
    ) -> Result<Option<()>> {
        let awaited = &self.awaited[lane.index()];
        if stamp.get() <= awaited.load(Ordering::Acquire) {
            return Ok(Some(()));
        }
        lanes::with_track(lane, stamp, |other, index| {
            self.wait_on_device(queue, other, index)?;
            awaited.fetch_max(stamp.get(), Ordering::Release);
            Ok(())
        })
    }

    fn wait_on_device(
        &self,
        queue: &mut dyn Barriers,
        other: &Track,
        index: PacketIndex,
    ) -> Result<()> {
        if other.has_passed(index) {
            return Ok(());
        }
        other.alive()?;
        if !other.signals.reachable_from(self.agent().id()) {
            return Err(Error::OtherAgent);
        }
        let mut pending = match other.timeline.frontier(index) {
            Some(pending) => pending.peekable(),
            // Another thread is in the middle of an earlier launch there.
            None if self.policy.when_full => {
                let published = || other.timeline.published() > index;
                other.wait_until(self.policy, published, hint::spin_loop)?;
                return self.wait_on_device(queue, other, index);
            }
            None => return Err(Error::Full),
        };
        while pending.peek().is_some() {
            queue.barrier(&mut |own| {
                let stamp = self.stamp(own);
                other
                    .signals
                    .uses
                    .record_shared(self.lane, stamp, Access::Read);
                let mut watch = || other.timeline.watch(pending.next()?, self.lane, stamp);
                Barrier {
                    // The work behind it brings its own fence, and need not wait for ours before it.
                    header: Header::relaxed(PacketType::BarrierAnd),
                    dependencies: array::from_fn(|_| watch().unwrap_or(DeviceAddress::NULL)),
                    completion: self.arm(own, false, Label::BARRIER),
                    ..Barrier::NOTHING
                }
            })?;
        }
        Ok(())
    }

    /// The fault of a queue whose work this one waits for, and so would wait for for ever.
    pub(super) fn inherited_fault(&self) -> Option<Fault> {
        self.fault_upstream(&mut [false; Lane::COUNT])
    }

    /// Follows the chain of waits, through queues that are not yet `visited`.
    fn fault_upstream(&self, visited: &mut [bool; Lane::COUNT]) -> Option<Fault> {
        if mem::replace(&mut visited[self.lane.index()], true) {
            return None;
        }
        Lane::all().zip(&self.awaited).find_map(|(lane, awaited)| {
            let stamp = Stamp::new(awaited.load(Ordering::Relaxed));
            if stamp == Stamp::NEVER || lane == self.lane {
                return None;
            }
            let live = lanes::with_track(lane, stamp, |other, index| {
                if other.has_passed(index) {
                    return Ok(None);
                }
                let fault = other.fault.get().cloned().or_else(|| other.engine.fault());
                let fault = fault.or_else(|| other.fault_upstream(visited));
                Ok(fault.filter(|_| !other.has_passed(index)))
            });
            live.ok()?
                .unwrap_or_else(|| lanes::outcome(lane, stamp).err())
        })
    }
}
