//! The choices made when a compute queue is created.

use crate::sys::KFD_MAX_QUEUE_PRIORITY;
use crate::{Error, Result};
use aql_queue::Capacity;

/// How the GPU's scheduler ranks a queue against others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Behind all others.
    Low,
    /// What other runtimes use unless told otherwise.
    #[default]
    Normal,
    /// Ahead of the others.
    High,
}

impl Priority {
    pub(super) fn level(self) -> u32 {
        match self {
            Self::Low => 0,
            Self::Normal => 7,
            Self::High => KFD_MAX_QUEUE_PRIORITY,
        }
    }
}

/// How to create a [`ComputeQueue`](crate::ComputeQueue).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct QueueOptions {
    packets: u32,
    pub(super) priority: Priority,
    pub(super) private_size: u32,
    pub(super) scratch_budget: Option<u64>,
    pub(super) profiling: bool,
}

impl QueueOptions {
    /// The smallest ring, which fills one page.
    pub const MIN_CAPACITY: u32 = 64;
    /// The largest ring.
    pub const MAX_CAPACITY: u32 = 1 << 17;

    /// 1,024 packets, normal priority, no scratch and no timestamps.
    pub fn new() -> Self {
        Self {
            packets: 1024,
            priority: Priority::Normal,
            private_size: 0,
            scratch_budget: None,
            profiling: false,
        }
    }

    /// The ring's size in packets: a power of two from 64 to 131,072.
    pub fn capacity(self, packets: u32) -> Self {
        Self { packets, ..self }
    }

    /// The queue's priority.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Starts with scratch for kernels that need `private_size` bytes for each work-item, or twice
    /// that in waves of 32.
    pub fn scratch(self, private_size: u32) -> Self {
        Self {
            private_size,
            ..self
        }
    }

    /// Keeps scratch within `bytes`, by letting fewer waves use it at once: down to one for each
    /// shader engine on gfx9, and to 16 on later GPUs. A workgroup that uses scratch never starts
    /// if it has more waves than [`scratch_waves`](crate::ComputeQueue::scratch_waves).
    ///
    /// The default is 1 GiB, or a sixteenth of the GPU's memory if that is less, but more if
    /// workgroups of the largest size need it. With any budget, a lack of memory means fewer waves.
    pub fn scratch_budget(self, bytes: u64) -> Self {
        Self {
            scratch_budget: Some(bytes),
            ..self
        }
    }

    /// Whether firmware writes start and end times into completion signals.
    pub fn profiling(self, profiling: bool) -> Self {
        Self { profiling, ..self }
    }

    pub(super) fn checked_capacity(&self) -> Result<Capacity> {
        let (packets, allowed) = (self.packets, Self::MIN_CAPACITY..=Self::MAX_CAPACITY);
        (Capacity::new(packets).filter(|_| allowed.contains(&packets))).ok_or_else(|| {
            let cause = format!("{packets} packets is not a power of two in {allowed:?}");
            Error::invalid("create a queue", cause)
        })
    }
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self::new()
    }
}
