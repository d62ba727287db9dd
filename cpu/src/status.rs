//! How a queue is doing, as the threads that run its packets report it.

use crate::{Cause, Event, Fault};
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use aql_queue::PacketIndex;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// The part of a queue that its own thread and the pool's both hold.
pub(crate) struct Status {
    event: Arc<Event>,
    epoch: Option<Instant>,
    pub(crate) stopping: AtomicBool,
    pub(crate) fault: OnceLock<Fault>,
    /// How many of its dispatches the pool still has.
    pub(crate) jobs: CachePadded<AtomicUsize>,
}

/// What it takes to end a packet that has started.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) index: PacketIndex,
    pub(crate) signal: Option<&'static Signal>,
    /// When it started, if the queue is profiling.
    pub(crate) start: Option<u64>,
}

/// The signal that a packet names, or `None` for null.
#[inline]
pub(crate) fn signal_at(address: DeviceAddress) -> Result<Option<&'static Signal>, Cause> {
    let signal = address.as_ptr::<Signal>();
    if !signal.is_aligned() {
        return Err(Cause::MisalignedSignal(address));
    }
    // SAFETY: the packet's submitter keeps its signals until the queue has stopped, and the queue
    // has not stopped while any of its threads holds one.
    Ok(unsafe { signal.as_ref() })
}

impl Status {
    /// `epoch` is the time that timestamps count from, if the queue is profiling.
    pub(crate) fn new(event: Arc<Event>, epoch: Option<Instant>) -> Self {
        Self {
            event,
            epoch,
            stopping: AtomicBool::new(false),
            fault: OnceLock::new(),
            jobs: CachePadded::default(),
        }
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed) || self.fault.get().is_some()
    }

    #[inline]
    pub(crate) fn has_jobs(&self) -> bool {
        self.jobs.load(Ordering::Acquire) != 0
    }

    /// The time, if the queue is profiling.
    #[inline]
    pub(crate) fn timestamp(&self) -> Option<u64> {
        self.epoch.map(|epoch| epoch.elapsed().as_nanos() as u64)
    }

    #[inline]
    pub(crate) fn complete(&self, ticket: Ticket) {
        let Some(signal) = ticket.signal else { return };
        if let Some(times) = ticket.start.zip(self.timestamp()) {
            signal.set_timestamps(times.into());
        }
        if signal.complete().is_some() {
            self.event.set();
        }
    }

    /// Stops the queue. The first cause is the one that is kept.
    #[cold]
    pub(crate) fn fail(&self, packet: PacketIndex, cause: Cause) {
        self.fault.get_or_init(|| Fault { packet, cause });
        self.event.set();
    }
}
