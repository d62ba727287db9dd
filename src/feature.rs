//! What an agent may or may not be able to do.

use std::fmt;
use std::sync::Arc;

/// An optional ability of an agent. Ask with [`Agent::support`](crate::Agent::support).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// Using ordinary host memory in place.
    HostImport,
    /// Using another driver's or process's dma-buf in place.
    DmaBufImport,
    /// Handing out a buffer as a dma-buf.
    DmaBufExport,
    /// Device memory that the host reads and writes with no copy engine.
    VisibleDeviceMemory,
    /// Asking for physically contiguous device memory, which the driver takes as a wish.
    ContiguousMemory,
    /// Copies and fills that run beside kernels.
    CopyEngine,
    /// Moving ordinary host memory to the device ahead of its use.
    Prefetch,
    /// Using the buffers and completions of another agent of the same kind.
    PeerAccess,
    /// The device's own start and end time for each dispatch.
    Timestamps,
}

impl Feature {
    /// Every feature.
    pub const ALL: &[Self] = &[
        Self::HostImport,
        Self::DmaBufImport,
        Self::DmaBufExport,
        Self::VisibleDeviceMemory,
        Self::ContiguousMemory,
        Self::CopyEngine,
        Self::Prefetch,
        Self::PeerAccess,
        Self::Timestamps,
    ];

    /// A stable name in snake case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::HostImport => "host_import",
            Self::DmaBufImport => "dma_buf_import",
            Self::DmaBufExport => "dma_buf_export",
            Self::VisibleDeviceMemory => "visible_device_memory",
            Self::ContiguousMemory => "contiguous_memory",
            Self::CopyEngine => "copy_engine",
            Self::Prefetch => "prefetch",
            Self::PeerAccess => "peer_access",
            Self::Timestamps => "timestamps",
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Whether an agent has a [`Feature`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Support {
    /// It has.
    Yes,
    /// It has not, for this reason. Calls that need the feature fail; none falls back to a copy.
    No(Arc<str>),
}

impl Support {
    /// Whether the answer is yes.
    pub fn is_yes(&self) -> bool {
        *self == Self::Yes
    }
}
