//! The plain values that every layer names.

use aql_codeobj::ParameterKind;
use std::fmt;

/// The kinds of agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AgentKind {
    /// An AMD GPU, through `/dev/kfd`.
    Amd,
    /// An NVIDIA GPU, through its driver. Needs the cargo feature `cuda`.
    Cuda,
    /// Threads of the host.
    Cpu,
}

impl AgentKind {
    /// In order of preference.
    pub(crate) const ALL: [Self; 3] = [Self::Amd, Self::Cuda, Self::Cpu];

    /// `amd`, `cuda` or `cpu`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Amd => "amd",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        }
    }
}

/// Which agent to open. As text: `cpu`, `amd`, `amd:1`, `cuda`, `cuda:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    kind: AgentKind,
    ordinal: Option<u32>,
}

impl Selector {
    /// The agent at `ordinal` among the visible ones of its kind.
    pub const fn nth(kind: AgentKind, ordinal: u32) -> Self {
        Self {
            kind,
            ordinal: Some(ordinal),
        }
    }

    /// The kind of agent.
    pub const fn kind(self) -> AgentKind {
        self.kind
    }

    /// Which one; `None` for the best, which is a discrete GPU before an integrated one.
    pub const fn ordinal(self) -> Option<u32> {
        self.ordinal
    }
}

impl From<AgentKind> for Selector {
    fn from(kind: AgentKind) -> Self {
        Self {
            kind,
            ordinal: None,
        }
    }
}

/// The most that one launch may ask of an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Work-items in a workgroup. A kernel may allow fewer.
    pub workgroup_size: u32,
    /// Bytes of group memory for a workgroup.
    pub group_memory: u32,
    /// Bytes of private memory for a work-item. An AMD kernel in waves of 32 may have twice as many.
    pub private_memory: u32,
}

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// System memory that the device reaches over its bus.
    Host,
    /// The device's own memory.
    Device,
    /// Device memory that the host reads and writes directly. Needs
    /// [`Feature::VisibleDeviceMemory`](crate::Feature::VisibleDeviceMemory).
    VisibleDevice,
    /// Device memory in one physical piece if the driver can find one; it does not say whether it
    /// did. Needs [`Feature::ContiguousMemory`](crate::Feature::ContiguousMemory).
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

/// How a device ranks a queue against its others. It is a hint, and not every agent takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// After the others.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Before the others.
    High,
}

/// One of a kernel's own parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Bytes from the start of the argument block.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// What it takes. AMD code objects record this; PTX and CPU kernels do not.
    pub kind: Option<ParameterKind>,
    /// Its name in the source, if the compiler kept that, as OpenCL's `-cl-kernel-arg-info` does.
    pub name: Option<&'static str>,
}

impl Parameter {
    /// A parameter of which only the place is known.
    pub(crate) fn new(offset: u32, size: u32) -> Self {
        Self {
            offset,
            size,
            kind: None,
            name: None,
        }
    }
}
