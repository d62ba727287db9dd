//! Memory that devices can reach, and the tracking that keeps the host off it while they do.

mod buffer;
mod dma_buf;
mod graveyard;
mod import;
mod pool;
mod resource;
mod slice;
mod view;

pub use buffer::{Buffer, Device, Host, HostBuffer, HostVisible};
pub(crate) use graveyard::Graveyard;
pub use import::{Imported, Refused};
pub use pool::Pool;
pub(crate) use resource::{Handle, Patience, Resource};
pub use slice::{Slice, SliceMut};
pub use view::{View, ViewMut};

use crate::backend::Memory;
use crate::{Agent, Error, Feature, Result};
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::NonNull;

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// System memory that the device reaches over its bus.
    Host,
    /// The device's own memory.
    Device,
    /// Device memory that the host reads and writes directly. Needs
    /// [`Feature::VisibleDeviceMemory`].
    VisibleDevice,
    /// Device memory in one physical piece if the driver can find one; it does not say whether it
    /// did. Needs [`Feature::ContiguousMemory`].
    ContiguousDevice,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Device => "device",
            Self::VisibleDevice => "host-visible device",
            Self::ContiguousDevice => "contiguous device",
        })
    }
}

/// How much memory of one kind there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// Bytes that could be allocated now: an estimate, since other processes draw on them too.
    pub free: u64,
    /// Bytes in all.
    pub total: u64,
}

impl Agent {
    /// How much memory of `kind` there is, after freeing what dropped buffers no longer need.
    pub fn budget(&self, kind: MemoryKind) -> Result<Budget> {
        self.0.owned.graveyard.sweep(self);
        self.backend()?.budget(kind)
    }

    /// Zeroed, page-aligned memory.
    pub(crate) fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let backend = match kind {
            MemoryKind::Host | MemoryKind::Device => self.backend(),
            MemoryKind::VisibleDevice => self.backend_with(Feature::VisibleDeviceMemory),
            MemoryKind::ContiguousDevice => self.backend_with(Feature::ContiguousMemory),
        }?;
        self.0.owned.graveyard.sweep(self);
        // No address space is this large, and back ends may round up without overflow below it.
        if bytes >> 56 != 0 {
            return Err(Error::OutOfMemory {
                kind,
                requested: bytes as u64,
                available: backend.budget(kind)?.free,
            });
        }
        backend.allocate(bytes.max(1), kind)
    }
}

/// The host's pointer to `memory`.
pub(crate) fn host_start(memory: &(impl Memory + ?Sized)) -> Result<NonNull<u8>> {
    memory
        .host()
        .ok_or(Error::Invalid("the host cannot reach this memory"))
}

/// `range` as indices, if it lies within `0..len`.
#[inline]
pub(crate) fn checked_range(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start <= end && end <= len {
        Ok(start..end)
    } else {
        Err(Error::OutOfRange { start, end, len })
    }
}
