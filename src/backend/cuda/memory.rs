//! Memory on an NVIDIA GPU.

use super::error::setup;
use crate::backend::Memory;
use crate::error::Result;
use aql_cuda::{DeviceMemory, HostMemory};
use aql_packets::DeviceAddress;
use std::ptr::NonNull;

pub(super) const PAGE: usize = 4096;

/// The bytes from `address` to the next page.
pub(super) fn to_page(address: DeviceAddress) -> usize {
    address.get().wrapping_neg() as usize % PAGE
}

pub(super) struct Host {
    pub(super) memory: HostMemory,
    /// The padding at its start.
    pub(super) skip: usize,
}

// SAFETY: the memory is pinned until dropped, and both sides skip the same padding.
unsafe impl Memory for Host {
    fn address(&self) -> DeviceAddress {
        self.memory.address().offset(self.skip as u64)
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.memory.as_ptr().wrapping_add(self.skip))
    }
}

// SAFETY: the allocation was padded for the alignment, and lasts until dropped.
unsafe impl Memory for DeviceMemory {
    fn address(&self) -> DeviceAddress {
        self.address().offset(to_page(self.address()) as u64)
    }

    fn host(&self) -> Option<NonNull<u8>> {
        None
    }

    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        self.read(offset(self, from), to).map_err(setup)
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        self.write(offset(self, to), from).map_err(setup)
    }
}

/// Memory that starts where the driver says, on a page or not.
pub(super) struct Unpadded(pub(super) DeviceMemory);

// SAFETY: whoever asked for it keeps the part that they use.
unsafe impl Memory for Unpadded {
    fn address(&self) -> DeviceAddress {
        self.0.address()
    }

    fn host(&self) -> Option<NonNull<u8>> {
        None
    }

    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { Memory::read(&self.0, from, to) }
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { Memory::write(&self.0, to, from) }
    }
}

pub(super) fn offset(memory: &DeviceMemory, address: DeviceAddress) -> usize {
    address.get().wrapping_sub(memory.address().get()) as usize
}
