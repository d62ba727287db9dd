//! Memory as a back end hands it over.

use crate::error::{Error, Result};
use crate::feature::Feature;
use aql_packets::DeviceAddress;
use std::any::Any;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;

/// Memory that the device can reach, freed on drop. The library drops it only once no tracked work
/// can touch it, and calls `read` and `write` only within it and while no such work conflicts.
///
/// # Safety
///
/// `address` and `host` must never change, and must stand for the same bytes: as many as were asked
/// for, initialised, and mapped until the drop.
pub(crate) unsafe trait Memory: Any + Send + Sync {
    fn address(&self) -> DeviceAddress;

    /// The host's pointer, for memory that is ordinary and coherent on the host's side.
    fn host(&self) -> Option<NonNull<u8>>;

    /// Copies out the bytes at `from`.
    ///
    /// # Safety
    ///
    /// They must lie within this memory, and nobody may be writing them.
    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        let from = host_pointer(self, from)?;
        // SAFETY: the caller vouches for the range, and `to` is borrowed exclusively.
        unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    /// Copies bytes in at `to`, so that any later packet sees them.
    ///
    /// # Safety
    ///
    /// They must lie within this memory, and nobody may be using them.
    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        let to = host_pointer(self, to)?;
        // SAFETY: the caller vouches for the range, which rules out `from` being part of it.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(())
    }

    /// A dma-buf for the whole of this memory.
    fn export(&self) -> Result<OwnedFd> {
        Err(Error::lacks(Feature::DmaBufExport))
    }

    /// Moves pages from [`Backend::import_movable`] to the device, and returns when they are there.
    fn prefetch(&self, _from: DeviceAddress, _bytes: usize) -> Result<()> {
        Err(Error::lacks(Feature::Prefetch))
    }
}

/// One of another runtime's allocations, and a place in it.
pub(crate) struct Foreign {
    /// All of it. Dropping this frees nothing.
    pub(crate) memory: Box<dyn Memory>,
    pub(crate) bytes: usize,
    /// Where the device sees the pointer that was asked about.
    pub(crate) address: DeviceAddress,
}

fn host_pointer(memory: &(impl Memory + ?Sized), at: DeviceAddress) -> Result<*mut u8> {
    let host = host_start(memory)?;
    let offset = at.get() - memory.address().get();
    Ok(host.as_ptr().wrapping_add(offset as usize))
}

/// The host's pointer to `memory`.
pub(crate) fn host_start(memory: &(impl Memory + ?Sized)) -> Result<NonNull<u8>> {
    memory
        .host()
        .ok_or(Error::Invalid("the host cannot reach this memory"))
}
