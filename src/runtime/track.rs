//! Following a queue's work after it has been published. Every kind of queue has one [`Track`],
//! which other threads find by its lane.

use super::agent::Agent;
use super::label::{Label, Labels};
use super::lanes::{self, LaneState};
use super::order::Dependency;
use super::outcome::Barriers;
use super::resource::Handle;
use super::wait::{Stall, WaitPolicy};
use crate::backend::{Engine, host_start};
use crate::error::{Fault, Result};
use crate::kinds::MemoryKind;
use crate::sync::AtomicU64;
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use aql_queue::{Capacity, Lane, PacketIndex, Stamp, Timeline};
use std::fmt;
use std::ptr::NonNull;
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

/// Counts the work that the device has begun, which shows progress within a batch.
pub(crate) type Fetched = Box<dyn Fn() -> PacketIndex + Send + Sync>;

/// The part of a queue that completions, buffers and other queues consult.
pub(crate) struct Track {
    pub(super) lane: Lane,
    pub(super) state: &'static LaneState,
    /// The lane's last stamp before this queue.
    base: u64,
    /// Whether an earlier queue on this lane left work unfinished, and so perhaps lost a write.
    pub(super) follows_failure: bool,
    pub(super) timeline: Timeline,
    capacity: Capacity,
    policy: WaitPolicy,
    /// What ran in each slot, if the queue is profiling.
    pub(super) labels: Option<Labels>,
    /// How this queue waits for each lane.
    pub(super) dependencies: Box<[Dependency]>,
    pub(super) barriers: Barriers,
    pub(super) stall: Stall,
    pub(super) fault: OnceLock<Fault>,
    /// The last stamp of work that was begun and will never be published whole, if there is any.
    pub(super) torn: AtomicU64,
    pub(super) fetched: Fetched,
    /// It is declared, and so dropped, before the signals that the device writes.
    pub(super) engine: Arc<dyn Engine>,
    pub(super) signals: Handle,
}

impl Track {
    /// Takes a lane and signals for a new queue, whose count of published work is at `published`.
    ///
    /// # Safety
    ///
    /// `published` must hold 0, and stay mapped for as long as `engine` lives.
    pub(super) unsafe fn new(
        agent: &Agent,
        options: TrackOptions,
        engine: Arc<dyn Engine>,
        published: NonNull<AtomicU64>,
        fetched: Fetched,
    ) -> Result<Self> {
        let capacity = options.capacity;
        let bytes = Timeline::SIGNALS_WITH_SPARES * capacity.get() * size_of::<Signal>();
        let signals = agent.allocate(bytes, MemoryKind::Host)?;
        let (start, address) = (host_start(&*signals)?.cast(), signals.address());
        let (lane, base) = lanes::take()?;
        engine.adopt_signals(address..address.offset(bytes as u64));
        let interrupt = agent.description().interrupt;
        // SAFETY: the signals are new and page-aligned; the track keeps them and `engine`.
        let timeline =
            unsafe { Timeline::with_spares(start, address, capacity, published, interrupt) };
        if options.interrupts {
            timeline.always_interrupt();
        }
        Ok(Self {
            lane,
            state: lanes::state(lane),
            base: base.get(),
            follows_failure: lanes::state(lane).has_failures(),
            timeline,
            capacity,
            policy: options.policy,
            labels: options.profiling.then(|| Labels::new(capacity)),
            dependencies: Lane::all().map(|_| Dependency::default()).collect(),
            barriers: Barriers::new(capacity),
            stall: Stall::new(),
            fault: OnceLock::new(),
            torn: AtomicU64::new(0),
            fetched,
            engine,
            signals: Handle::new(agent, signals),
        })
    }

    pub(crate) fn agent(&self) -> &Agent {
        self.signals.agent()
    }

    #[inline(always)]
    pub(crate) fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// How the user asked for this queue's work to be waited for.
    #[inline(always)]
    pub(crate) fn policy(&self) -> &WaitPolicy {
        &self.policy
    }

    /// The index after all that has been published.
    pub(crate) fn published(&self) -> PacketIndex {
        self.timeline.published()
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
    pub(super) fn stamp(&self, index: PacketIndex) -> Stamp {
        Stamp::new(self.base + index.get() + 1)
    }

    /// The index of `stamp`, unless it is an earlier queue's.
    #[inline]
    pub(super) fn index(&self, stamp: Stamp) -> Option<PacketIndex> {
        stamp.get().checked_sub(self.base + 1).map(PacketIndex::new)
    }

    /// Arms the signal of the reserved slot `index`, and returns its address. `ordered` says that
    /// the slot's work starts only when all before it has finished.
    #[inline(always)]
    pub(crate) fn arm(&self, index: PacketIndex, ordered: bool, label: Label) -> DeviceAddress {
        if let Some(labels) = &self.labels {
            labels.set(index, label, self.timeline.signal(index));
        }
        self.timeline.arm(index, ordered)
    }

    /// Arms one signal for the reserved slots of a batch, and returns its address.
    pub(crate) fn arm_batch(&self, first: PacketIndex, packets: usize) -> DeviceAddress {
        self.timeline.arm_batch(first, packets)
    }

    /// Whether the work at `index`, and all before it, has finished.
    pub(super) fn has_passed(&self, index: PacketIndex) -> bool {
        self.timeline.retired() > index || self.timeline.retire(index.after(1)) > index
    }
}

impl fmt::Debug for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timeline.fmt(f)
    }
}
