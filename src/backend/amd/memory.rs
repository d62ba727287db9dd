//! Buffers on an AMD GPU.

use super::{convert, refusal};
use crate::backend::Memory;
use crate::error::Result;
use crate::feature::Feature;
use crate::kinds::MemoryKind;
use aql_kfd as kfd;
use aql_packets::DeviceAddress;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;

pub(super) fn kind(kind: MemoryKind) -> kfd::MemoryKind {
    match kind {
        MemoryKind::Host => kfd::MemoryKind::Host,
        MemoryKind::Device => kfd::MemoryKind::Device,
        MemoryKind::VisibleDevice => kfd::MemoryKind::Visible,
        MemoryKind::ContiguousDevice => kfd::MemoryKind::Contiguous,
    }
}

pub(super) fn named(kind: kfd::MemoryKind) -> MemoryKind {
    match kind {
        kfd::MemoryKind::Host => MemoryKind::Host,
        kfd::MemoryKind::Visible => MemoryKind::VisibleDevice,
        kfd::MemoryKind::Contiguous => MemoryKind::ContiguousDevice,
        _ => MemoryKind::Device,
    }
}

pub(super) fn wrap(memory: kfd::Memory) -> Box<dyn Memory> {
    Box::new(memory)
}

fn offset(memory: &kfd::Memory, at: DeviceAddress) -> usize {
    at.get().wrapping_sub(memory.address().get()) as usize
}

// SAFETY: the driver zeroes what it allocates, and keeps it mapped until it is dropped.
unsafe impl Memory for kfd::Memory {
    fn address(&self) -> DeviceAddress {
        self.address()
    }

    fn host(&self) -> Option<NonNull<u8>> {
        self.host_pointer()
            .filter(|_| self.kind() == kfd::MemoryKind::Host)
    }

    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        self.read(offset(self, from), to).map_err(convert)
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        // SAFETY: the caller says that nobody is using the range.
        unsafe { self.write_shared(offset(self, to), from) }.map_err(convert)
    }

    fn export(&self) -> Result<OwnedFd> {
        self.export_dma_buf()
            .map_err(refusal(Feature::DmaBufExport))
    }

    fn prefetch(&self, from: DeviceAddress, bytes: usize) -> Result<()> {
        let start = offset(self, from);
        self.prefetch(start..start + bytes)
            .map_err(refusal(Feature::Prefetch))
    }
}
