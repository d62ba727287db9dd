//! Following a queue's work after it has been published. Every kind of queue has one [`Track`],
//! which other threads find by its lane.

use super::agent::Agent;
use super::label::{Label, Labels};
use super::lanes::{self, LaneState};
use super::resource::Handle;
use super::wait::{self, WaitPolicy};
use crate::backend::{Engine, host_start};
use crate::error::{Error, Fault, FaultKind, Result};
use crate::kinds::MemoryKind;
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use aql_queue::{Capacity, Lane, PacketIndex, Stamp, Timeline};
use std::mem;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

/// How a queue's work is followed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrackOptions {
    pub(crate) capacity: Capacity,
    pub(crate) profiling: bool,
    /// Whether every completion raises an interrupt.
    pub(crate) interrupts: bool,
    pub(crate) policy: WaitPolicy,
}

/// The part of a queue that completions, buffers and other queues consult.
pub(crate) struct Track {
    pub(crate) lane: Lane,
    state: &'static LaneState,
    /// The lane's last stamp before this queue.
    base: u64,
    pub(crate) timeline: Timeline,
    pub(crate) capacity: Capacity,
    pub(crate) policy: WaitPolicy,
    /// What ran in each slot, if the queue is profiling.
    pub(crate) labels: Option<Labels>,
    /// For each lane, the stamp that this queue's later packets are known to come after.
    pub(super) awaited: Box<[AtomicU64]>,
    pub(super) stall: wait::Stall,
    pub(super) fault: OnceLock<Fault>,
    // The device goes before the signals that it writes.
    pub(super) engine: Arc<dyn Engine>,
    pub(crate) signals: Handle,
}

/// A queue's ownership of its [`Track`]. Dropping it ends the queue.
pub(crate) struct TrackOwner {
    track: Arc<Track>,
    /// The track's, one load nearer to every submit.
    state: &'static LaneState,
    /// Whether all of the queue's work is known to have finished.
    pub(crate) drained: bool,
    /// Memory that the device may use until it has stopped, such as arguments.
    pub(crate) retained: Option<Box<dyn Send + Sync>>,
}

impl TrackOwner {
    /// Starts following a new queue, whose count of published work is at `published`.
    ///
    /// # Safety
    ///
    /// `published` must hold 0, and stay mapped for as long as `engine` lives.
    pub(crate) unsafe fn new(
        agent: &Agent,
        options: TrackOptions,
        engine: Arc<dyn Engine>,
        published: NonNull<AtomicU64>,
    ) -> Result<Self> {
        let capacity = options.capacity;
        let parts = (|| {
            let signals = agent.allocate(capacity.get() * size_of::<Signal>(), MemoryKind::Host)?;
            Ok((host_start(&*signals)?, signals, lanes::take()?))
        })();
        let (start, signals, (lane, base)) = parts.inspect_err(|_: &Error| {
            if !engine.stop() {
                mem::forget(engine.clone());
            }
        })?;
        let (address, interrupt) = (signals.address(), agent.description().interrupt);
        engine
            .adopt_signals(address..address.offset((capacity.get() * size_of::<Signal>()) as u64));
        // SAFETY: the signals are new and page-aligned; the track keeps them and `engine`.
        let timeline =
            unsafe { Timeline::new(start.cast(), address, capacity, published, interrupt) };
        if options.interrupts {
            timeline.always_interrupt();
        }
        let track = Arc::new(Track {
            lane,
            state: lanes::state(lane),
            base: base.get(),
            timeline,
            capacity,
            policy: options.policy,
            labels: options.profiling.then(|| Labels::new(capacity)),
            awaited: Lane::all().map(|_| AtomicU64::new(0)).collect(),
            stall: wait::Stall::new(),
            fault: OnceLock::new(),
            engine,
            signals: Handle::new(agent, signals),
        });
        track.state.install(Some(track.clone()));
        Ok(Self {
            state: track.state,
            track,
            drained: false,
            retained: None,
        })
    }

    /// [`Track::alive`], for the submit path.
    #[inline(always)]
    pub(crate) fn alive(&self) -> Result<()> {
        self.track.alive_by(self.state)
    }
}

impl std::ops::Deref for TrackOwner {
    type Target = Track;

    #[inline(always)]
    fn deref(&self) -> &Track {
        &self.track
    }
}

impl Drop for TrackOwner {
    /// The lane keeps the track, so not releasing it leaks all that the queue could reach.
    fn drop(&mut self) {
        if self.agent().backend().is_err() {
            return mem::forget(self.retained.take());
        }
        let fault = (!self.drained).then(|| {
            let reason = "the queue was dropped and its work did not finish in time";
            let known = self.engine.query_fault();
            self.fail(known.unwrap_or_else(|| Fault::new(FaultKind::Abandoned, None, reason)))
        });
        if !self.engine.stop() {
            return mem::forget(self.retained.take());
        }
        let unfinished = self.stamp(self.timeline.retire(PacketIndex::MAX));
        let end = self.stamp(self.timeline.published());
        lanes::release(self.lane, end, fault.map(|fault| (unfinished, fault)));
        self.agent().free_finished();
    }
}

impl Track {
    pub(crate) fn agent(&self) -> &Agent {
        &self.signals.agent
    }

    /// What tells this queue from every other that the process has had.
    pub(crate) fn identity(&self) -> (Lane, u64) {
        (self.lane, self.base)
    }

    /// Lets the queues of `peer` wait on our signals.
    pub(crate) fn share_with(&self, peer: &Agent) -> Result<()> {
        self.alive()?;
        self.signals.share_with(peer)
    }

    /// The stamp of the work at `index`.
    #[inline(always)]
    pub(crate) fn stamp(&self, index: PacketIndex) -> Stamp {
        Stamp::new(self.base + index.get() + 1)
    }

    /// The index of `stamp`, unless it is an earlier queue's.
    #[inline]
    pub(super) fn index(&self, stamp: Stamp) -> Option<PacketIndex> {
        stamp.get().checked_sub(self.base + 1).map(PacketIndex::new)
    }

    /// Arms the signal of the reserved slot `index`, and returns its address.
    #[inline(always)]
    pub(crate) fn arm(&self, index: PacketIndex, ordered: bool, label: Label) -> DeviceAddress {
        self.label(index, label);
        self.timeline.arm(index, ordered)
    }

    /// Arms one signal for the reserved slots of a batch, and returns its address.
    pub(crate) fn arm_batch(
        &self,
        first: PacketIndex,
        packets: usize,
        label: Label,
    ) -> DeviceAddress {
        self.label(first, label);
        self.timeline.arm_batch(first, packets)
    }

    #[inline(always)]
    fn label(&self, index: PacketIndex, label: Label) {
        if let Some(labels) = &self.labels {
            labels.set(index, label);
        }
    }

    /// Whether the work at `index`, and all before it, has finished.
    pub(crate) fn has_passed(&self, index: PacketIndex) -> bool {
        self.timeline.retired() > index || self.timeline.retire(index.after(1)) > index
    }

    /// Fails if the queue is known to be dead. One load.
    #[inline(always)]
    pub(crate) fn alive(&self) -> Result<()> {
        self.alive_by(self.state)
    }

    #[inline(always)]
    fn alive_by(&self, state: &LaneState) -> Result<()> {
        if state.is_healthy() {
            Ok(())
        } else {
            Err(self.cause_of_death())
        }
    }

    #[cold]
    fn cause_of_death(&self) -> Error {
        match (self.agent().backend(), self.fault.get()) {
            (Ok(_), Some(fault)) => Error::Fault(fault.clone()),
            _ => Error::Forked,
        }
    }

    /// Looks for a fault in memory: the device's, or that of a queue which this one waits for.
    pub(crate) fn check(&self) -> Result<()> {
        self.alive()?;
        self.report(self.fault_in_memory())
    }

    /// Asks the driver for a fault too.
    pub(super) fn query(&self) -> Result<()> {
        self.check()?;
        self.report(self.engine.query_fault())
    }

    fn report(&self, fault: Option<Fault>) -> Result<()> {
        fault.map_or(Ok(()), |fault| Err(self.fail(fault).into()))
    }

    fn fault_in_memory(&self) -> Option<Fault> {
        self.engine.fault().or_else(|| self.inherited_fault())
    }

    /// Marks the queue dead, and returns the first cause given.
    ///
    /// The fault may have taken the whole device, or work that other queues wait for. They learn of
    /// it now, since what they wait for on this lane may later be another queue's.
    fn fail(&self, fault: Fault) -> Fault {
        let fault = self.mark_dead(fault);
        lanes::for_each_track(|other| {
            other.fault_in_memory().map(|fault| other.mark_dead(fault));
        });
        fault
    }

    fn mark_dead(&self, fault: Fault) -> Fault {
        let fault = self.fault.get_or_init(|| fault).clone();
        self.state.mark_dead();
        fault
    }
}
