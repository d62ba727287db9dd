//! Putting one queue's work after another's, on the device.
//!
//! The waiting queue gets a barrier that names the other's signals. It *watches* them, which keeps
//! them from being armed again; the other queue goes on with spare signals meanwhile.

use super::completion::Completion;
use super::history::Use;
use super::label::Label;
use super::lanes;
use super::resource::{Resource, Touches};
use super::submit::{Ring, Submitter};
use super::track::Track;
use crate::error::{Error, Result};
use crate::sync::{AtomicU64, Ordering};
use aql_packets::{Barrier, DeviceAddress, Header, PacketType};
use aql_queue::{Access, Lane, PacketIndex, Stamp};
use std::array;

/// How a queue waits for one lane. Each field is a stamp, and only grows.
#[derive(Default)]
pub(super) struct Dependency {
    /// The lane's latest work that one of our barriers names. If that fails, so do we.
    watched: AtomicU64,
    /// Our latest barrier for the lane.
    barrier: AtomicU64,
    /// All the lane's work up to here finishes before anything behind `barrier` starts.
    covered: AtomicU64,
}

impl Dependency {
    pub(super) fn watched(&self) -> Option<Stamp> {
        let stamp = Stamp::new(self.watched.load(Ordering::Relaxed));
        (stamp != Stamp::NEVER).then_some(stamp)
    }

    /// Whether work that is submitted from now on comes after the lane's `stamp`.
    #[inline]
    fn covers(&self, stamp: Stamp) -> bool {
        stamp.get() <= self.covered.load(Ordering::Acquire)
    }

    /// Whether our work at `own` comes after the lane's `stamp`. On a shared queue, another thread
    /// may have put the barrier behind it.
    fn covers_from(&self, own: Stamp, stamp: Stamp) -> bool {
        self.covers(stamp) && self.barrier.load(Ordering::Relaxed) < own.get()
    }
}

/// The unfinished work of another queue that one barrier is to wait for.
#[derive(Default)]
struct Awaited {
    /// Latest first.
    work: [Option<PacketIndex>; Barrier::DEPENDENCIES],
    /// Where the next barrier goes on, if one is not enough.
    rest: Option<Stamp>,
}

impl<R: Ring> Submitter<'_, R> {
    /// Has later work wait for `completions`.
    pub(crate) fn order_after_all(
        &mut self,
        completions: impl IntoIterator<Item = Completion>,
    ) -> Result<()> {
        self.track.alive()?;
        // A queue's latest completion stands for its earlier ones, so any number of them fit.
        let mut latest = [Stamp::NEVER; Lane::COUNT];
        for Completion { lane, stamp } in completions {
            lanes::outcome(lane, stamp)?;
            latest[lane.index()] = stamp.max(latest[lane.index()]);
        }
        for (lane, stamp) in Lane::all().zip(latest) {
            self.order_after(lane, stamp)?;
            lanes::outcome(lane, stamp)?;
        }
        Ok(())
    }

    /// Has later work wait for the other queues' uses that conflict with `touches`, and refuses a
    /// resource with a lost write. Returns whether there is anything for
    /// [`supersede_uses`](Track::supersede_uses) to do.
    #[inline(always)]
    pub(super) fn order_after_uses(&mut self, touches: &impl Touches) -> Result<bool> {
        let (lane, mut involves_others) = (self.track.lane, self.track.follows_failure);
        touches.for_each(
            #[inline(always)]
            |resource, _| involves_others |= resource.history.uses.used_beyond(lane),
        );
        let mut supersedes = false;
        if involves_others {
            if self.track.follows_failure {
                count_lost_launches(touches);
            }
            touches.try_for_each(
                #[inline(always)]
                |resource, how| {
                    self.order_after_conflicts(resource, how)
                        .map(|it| supersedes |= it)
                },
            )?;
        }
        Ok(supersedes)
    }

    fn order_after_conflicts(&mut self, resource: &Resource, how: Use) -> Result<bool> {
        let (history, own_lane, mut follows_others) = (&resource.history, self.track.lane, false);
        let mut follow = |lane, stamp| {
            if lane == own_lane {
                return Ok(());
            }
            follows_others = true;
            self.order_after(lane, stamp)
        };
        history.for_each_current(how.access(), &mut follow)?;
        match history.lost_write() {
            // The uses that the lost write superseded may still be running.
            Some(_) if how == Use::Overwrite => {
                let mut uses = history.uses.conflicts(Access::Write);
                uses.try_for_each(|(lane, stamp)| follow(lane, stamp))?;
            }
            Some(fault) => return Err(fault.clone().into()),
            None => {}
        }
        Ok(follows_others && how != Use::Read)
    }

    /// Has later work wait until `lane` is past `stamp`. If that queue has ended there is nothing
    /// to wait for, and the caller is to ask how it ended.
    #[inline]
    fn order_after(&mut self, lane: Lane, stamp: Stamp) -> Result<()> {
        let dependency = &self.track.dependencies[lane.index()];
        if dependency.covers(stamp) {
            return Ok(());
        }
        let mut next = Some(stamp);
        while let Some(latest) = next {
            // The other lane is let go between these steps, because the second may wait for room.
            let awaited = lanes::with_track(lane, latest, |other, index| self.plan(other, index))?;
            let Some(awaited) = awaited else {
                return Ok(());
            };
            if awaited.work[0].is_some() && !self.publish_barrier(lane, latest, &awaited)? {
                return Ok(());
            }
            next = awaited.rest;
        }
        dependency.covered.fetch_max(stamp.get(), Ordering::Release);
        Ok(())
    }

    /// Finds what to wait for so that `other` is past `index`, and makes it ready to be watched.
    fn plan(&self, other: &Track, index: PacketIndex) -> Result<Awaited> {
        let track = self.track;
        // We are about to forget what we watched on this lane before, perhaps on an earlier queue.
        if let Some(watched) = track.dependencies[other.lane.index()].watched() {
            track.report(lanes::outcome(other.lane, watched).err())?;
        }
        if other.has_passed(index) {
            return Ok(Awaited::default());
        }
        other.alive()?;
        if !other.signals.reachable_from(track.agent().id()) {
            return Err(Error::OtherAgent);
        }
        loop {
            if let Some(awaited) = other.watchable_work(index, track) {
                return Ok(awaited);
            }
            if !self.policy.when_full {
                return other.check_health().and(Err(Error::Full));
            }
            let is_ready = || other.watchable_work(index, track).is_some();
            other.wait_until(self.policy, is_ready, || {})?;
        }
    }

    /// Publishes a barrier for `awaited`, which is the work of `lane` up to `latest`. Returns false
    /// if that queue has ended by now, in which case the barrier waits for nothing.
    fn publish_barrier(&mut self, lane: Lane, latest: Stamp, awaited: &Awaited) -> Result<bool> {
        let (track, mut is_alive) = (self.track, false);
        self.publish(R::BARRIER_SIZE, |own| {
            let signal = track.arm(own, false, Label::BARRIER);
            let watch = |other: &Track, _| Ok(track.watch(own, other, latest, awaited));
            let signals = lanes::with_track(lane, latest, watch).ok().flatten();
            is_alive = signals.is_some();
            let barrier = Barrier {
                // The work behind it brings its own fence, and need not wait for ours before it.
                header: Header::relaxed(PacketType::BarrierAnd),
                dependencies: signals.unwrap_or(Barrier::NOTHING.dependencies),
                ..Barrier::NOTHING
            };
            (barrier.into(), signal)
        })?;
        Ok(is_alive)
    }
}

impl Track {
    /// What a barrier of `waiter` has to name to wait for `index` and all before it.
    ///
    /// `None` if it cannot be had just now: a thread is in the middle of submitting earlier work,
    /// or barriers that have not run yet hold the spare signals that `waiter` could have.
    fn watchable_work(&self, index: PacketIndex, waiter: &Track) -> Option<Awaited> {
        let earlier = &waiter.dependencies[self.lane.index()];
        let is_new = |&index: &PacketIndex| !earlier.covers(self.stamp(index));
        let mut unfinished = self.timeline.frontier(index)?.take_while(is_new).fuse();
        let awaited = Awaited {
            work: array::from_fn(|_| unfinished.next()),
            rest: unfinished.next().map(|index| self.stamp(index)),
        };
        let is_watchable = |index| {
            self.timeline
                .make_watchable(index, waiter.lane, has_stopped_watching)
        };
        let is_ready = awaited.work.into_iter().flatten().all(is_watchable);
        is_ready.then_some(awaited)
    }

    /// Has our barrier at `own` watch the `awaited` work of `other`, and returns the signals.
    fn watch(
        &self,
        own: PacketIndex,
        other: &Track,
        latest: Stamp,
        awaited: &Awaited,
    ) -> [DeviceAddress; Barrier::DEPENDENCIES] {
        let (stamp, dependency) = (self.stamp(own), &self.dependencies[other.lane.index()]);
        (dependency.watched).fetch_max(latest.get(), Ordering::Relaxed);
        (dependency.barrier).fetch_max(stamp.get(), Ordering::Relaxed);
        self.barriers.set(own, other.lane, latest);
        // The signals' memory must outlast the barrier, even if their queue does not.
        (other.signals.history.uses).record_shared(self.lane, stamp, Access::Read);
        awaited.work.map(|index| {
            let signal = index.and_then(|index| other.timeline.watch(index, self.lane, stamp));
            signal.unwrap_or(DeviceAddress::NULL)
        })
    }

    /// Lets the writes of the work at `index`, which are on record, stand in for the uses that it
    /// comes after.
    #[cold]
    pub(super) fn supersede_uses(&self, index: PacketIndex, touches: &impl Touches) {
        let own = self.stamp(index);
        let is_covered = |lane: Lane, stamp| {
            let is_awaited = self.dependencies[lane.index()].covers_from(own, stamp);
            lane != self.lane && (is_awaited || lanes::has_ended(lane, stamp))
        };
        touches.for_each(|resource, how| {
            if how != Use::Read {
                resource.history.supersede(is_covered);
            }
        });
    }
}

/// Has each module among `touches` take note of its lost launches, before their record is replaced.
#[cold]
fn count_lost_launches(touches: &impl Touches) {
    let count = |resource: &Resource| {
        if resource.is_code() {
            resource.history.count_lost_uses();
        }
    };
    touches.code().into_iter().for_each(count);
    touches.for_each(|resource, _| count(resource));
}

/// Whether the barrier at `stamp` no longer needs the signals that it watches. That of a dead queue
/// may still look at them, but nothing depends on what it sees.
pub(super) fn has_stopped_watching(lane: Lane, stamp: Stamp) -> bool {
    let stopped = lanes::with_track(lane, stamp, |track, index| {
        Ok(track.has_passed(index) || track.check().is_err())
    });
    matches!(stopped, Ok(None | Some(true)))
}
