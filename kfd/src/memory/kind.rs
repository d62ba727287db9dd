//! The kinds of memory.

use std::fmt;

/// Where memory is, and what it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// System memory (GTT), coherent between CPU and GPU: for signals, arguments and shared data.
    Host,
    /// The GPU's own memory (VRAM), coherent only at packet fences.
    Device,
    /// The same, but the CPU reads and writes it over the PCIe BAR, with no copy engine.
    Visible,
    /// Device memory in one physical block if the driver finds one. It does not say whether it did.
    Contiguous,
    /// The GPU's own memory, executable.
    Code,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host memory",
            Self::Device => "device memory",
            Self::Visible => "CPU-visible device memory",
            Self::Contiguous => "contiguous device memory",
            Self::Code => "device memory for code",
        })
    }
}
