//! The buffers that users hold: allocating, importing, reading and writing them.

mod foreign;
mod import;
mod movable;
mod transfer;

pub(crate) use transfer::Transfers;

use crate::memory::Allocation;
use crate::{ErrorKind, Feature, Gpu, MemoryKind, Result};
use aql_packets::DeviceAddress;
use nix::errno::Errno;
use std::ptr::NonNull;

/// A buffer in a GPU's address space.
///
/// Dropping it does not wait for the GPU, which faults if it is still using it.
#[derive(Debug)]
pub struct Memory {
    gpu: &'static Gpu,
    backing: Backing,
    kind: MemoryKind,
    /// An import need not start on a page.
    address: DeviceAddress,
    size: usize,
    host: Option<NonNull<u8>>,
}

/// How the driver knows a [`Memory`].
#[derive(Debug)]
enum Backing {
    Allocation(Allocation),
    /// Only by its addresses, as shared virtual memory.
    Virtual,
    /// As ROCr's.
    Foreign,
}

// SAFETY: it owns the memory behind `host`, or has been promised it, and `&self` only reads it.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Gpu {
    /// Allocates `size` zeroed bytes, aligned to a page.
    ///
    /// Ioctls: `ALLOC_MEMORY_OF_GPU` and `MAP_MEMORY_TO_GPU`. Dropping the result makes
    /// `UNMAP_MEMORY_FROM_GPU` and `FREE_MEMORY_OF_GPU`.
    pub fn allocate(&'static self, kind: MemoryKind, size: usize) -> Result<Memory> {
        self.space.check("allocate")?;
        match kind {
            MemoryKind::Visible => self.require(Feature::VisibleMemory, "allocate")?,
            MemoryKind::Contiguous => self.require(Feature::ContiguousMemory, "allocate")?,
            _ => {}
        }
        let mut memory = Memory::whole(self, Allocation::new(self.space, kind, size)?, kind, size);
        if kind != MemoryKind::Host {
            // Only recent kernels clear VRAM before they hand it out.
            memory.clear()?;
        }
        Ok(memory)
    }
}

impl Memory {
    fn whole(gpu: &'static Gpu, allocation: Allocation, kind: MemoryKind, size: usize) -> Self {
        Self {
            gpu,
            kind,
            address: allocation.address(),
            size,
            host: allocation.host(),
            backing: Backing::Allocation(allocation),
        }
    }

    fn allocation(&self) -> Option<&Allocation> {
        match &self.backing {
            Backing::Allocation(allocation) => Some(allocation),
            Backing::Virtual | Backing::Foreign => None,
        }
    }

    /// Where GPUs see the memory.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// What it was allocated as. Imports count as host memory, and dma-bufs as device memory.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where the CPU sees the memory, if it can. Unless it was imported, that is its
    /// [address](Self::address). A forked child has nothing there.
    ///
    /// Device memory is slow to read this way, and writes to it need a flush: prefer
    /// [`read`](Self::read) and [`write`](Self::write).
    pub fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.host
    }

    /// Lets `peer` use the memory too, at the same address. Device memory needs a link between
    /// the two GPUs.
    ///
    /// Ioctl: `MAP_MEMORY_TO_GPU`, the first time.
    pub fn share_with(&self, peer: &Gpu) -> Result<()> {
        let allocation = match &self.backing {
            Backing::Allocation(allocation) => allocation,
            Backing::Virtual => return self.grant(peer),
            Backing::Foreign => return self.check_reach(peer),
        };
        allocation.map_to(peer.node()).map_err(|error| {
            if !error.is(Errno::EINVAL) || self.kind == MemoryKind::Host {
                return error;
            }
            let cause = format!("{peer:?} cannot reach the memory of {:?}", self.gpu);
            error.because(ErrorKind::Unsupported, cause).try_this(
                "copy through host memory; peers need XGMI, or a large BAR and CONFIG_HSA_AMD_P2P",
            )
        })
    }

    /// Frees the memory, as dropping it does. After an error GPUs may still be able to reach it.
    pub fn release(mut self) -> Result<()> {
        match &mut self.backing {
            Backing::Allocation(allocation) => allocation.release(),
            Backing::Virtual | Backing::Foreign => Ok(()),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if matches!(self.backing, Backing::Virtual) {
            let _ = self.move_to_host();
        }
    }
}
