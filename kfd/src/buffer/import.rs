//! Memory that comes from elsewhere, or goes there, without a copy.

use crate::memory::{Allocation, InPlace, Mapping, Place, flags};
use crate::sys::*;
use crate::{Error, ErrorKind, Feature, Gpu, Memory, MemoryKind, Result};
use aql_packets::DeviceAddress;
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{Whence, lseek};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;

/// The pages that hold `bytes`.
pub(super) fn pages_of(bytes: NonNull<[u8]>, operation: &'static str) -> Result<Range<usize>> {
    let start = bytes.cast::<u8>().as_ptr().expose_provenance();
    let end = (start.checked_add(bytes.len())).and_then(|end| end.checked_next_multiple_of(PAGE));
    let end = end.filter(|_| !bytes.is_empty());
    Ok(start / PAGE * PAGE..end.ok_or_else(|| Error::invalid(operation, "the range is empty"))?)
}

impl Gpu {
    /// Lets the GPU use ordinary writable memory, at any alignment. The GPU can also reach the rest
    /// of the first and last page.
    ///
    /// Its GPU address is its CPU address, unless it shares a page with another import.
    ///
    /// Ioctls: `ALLOC_MEMORY_OF_GPU` with `USERPTR`, and `MAP_MEMORY_TO_GPU`.
    ///
    /// # Safety
    ///
    /// `bytes` must stay valid and writable until the result has been [released](Memory::release),
    /// and be used only in ways that do not race with the GPU or with the result's methods.
    pub unsafe fn import(&'static self, bytes: NonNull<[u8]>) -> Result<Memory> {
        self.space.check("import")?;
        let pages = pages_of(bytes, "import")?;
        let (address, place) = match InPlace::claim(&pages)? {
            Some(claim) => (
                DeviceAddress::new(pages.start as u64),
                Place::InPlace(claim),
            ),
            None => {
                let mapping = Mapping::reserve(pages.len())?;
                (mapping.address(), Place::Reserved(mapping))
            }
        };
        let mut request = AllocMemory {
            va_addr: address.get(),
            size: pages.len() as u64,
            mmap_offset: pages.start as u64,
            gpu_id: self.node().gpu_id(),
            flags: flags::IMPORT,
            handle: 0,
        };
        // SAFETY: the caller keeps the pages until the handle is freed.
        match unsafe { self.space.driver().call_raw(&mut request) } {
            // The pages were once movable, which they stay until they are unmapped.
            Err(error) if error.is(Errno::EADDRINUSE) => {
                return self.adopt_virtual(bytes, KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE);
            }
            result => result.map_err(explain_import)?,
        }
        let allocation = Allocation::adopt(self.space, request.handle, address, pages.len(), place);
        allocation.map_to(self.node())?;
        let mut memory = Memory::whole(self, allocation, MemoryKind::Host, bytes.len());
        memory.address = address.offset((bytes.addr().get() - pages.start) as u64);
        memory.host = Some(bytes.cast());
        Ok(memory)
    }

    /// Lets the GPU use the whole of a dma-buf, which stays alive as long as the result.
    ///
    /// Ioctls: `IMPORT_DMABUF` and `MAP_MEMORY_TO_GPU`.
    pub fn import_dma_buf(&'static self, dmabuf: BorrowedFd<'_>) -> Result<Memory> {
        self.space.check("import")?;
        let explain = |error: Error| match (error.os_error(), self.lacks(Feature::DmaBufImport)) {
            (Some(Errno::EINVAL), Some(reason)) => error.because(ErrorKind::Unsupported, reason),
            (Some(Errno::EINVAL | Errno::ESPIPE), _) => error.because(
                ErrorKind::InvalidInput,
                "this is not a dma-buf that the GPU can use",
            ),
            _ => error,
        };
        // `GET_DMABUF_INFO` knows only amdgpu's own buffers.
        let size = lseek(dmabuf, 0, Whence::SeekEnd);
        let size = size.map_err(|errno| explain(Error::os("lseek", errno)))? as usize;
        let mapping = Mapping::reserve(size)?;
        let (address, pages) = (mapping.address(), mapping.size());
        let request = ImportDmabuf {
            va_addr: address.get(),
            gpu_id: self.node().gpu_id(),
            dmabuf_fd: dmabuf.as_raw_fd() as u32,
            handle: 0,
        };
        let handle = self.space.driver().call(request).map_err(explain)?.handle;
        let allocation =
            Allocation::adopt(self.space, handle, address, pages, Place::Reserved(mapping));
        allocation.map_to(self.node())?;
        Ok(Memory::whole(self, allocation, MemoryKind::Device, size))
    }
}

impl Memory {
    /// Makes a dma-buf of the memory, for another device or process.
    ///
    /// Ioctl: `EXPORT_DMABUF`.
    pub fn export_dma_buf(&self) -> Result<OwnedFd> {
        self.gpu.require(Feature::DmaBufExport, "export")?;
        let imported = || {
            Error::new(
                ErrorKind::Unsupported,
                "export",
                "imported host memory cannot be exported, nor can another runtime's",
            )
            .try_this("export memory that the GPU allocated")
        };
        let request = ExportDmabuf {
            handle: self.allocation().ok_or_else(imported)?.handle(),
            flags: (libc::O_RDWR | libc::O_CLOEXEC) as u32,
            dmabuf_fd: 0,
        };
        let exported = self.gpu.space.driver().call(request);
        let exported = exported.map_err(|error| match error.os_error() {
            Some(Errno::EPERM) => imported(),
            _ => error,
        })?;
        // SAFETY: the driver has just opened this descriptor for us.
        Ok(unsafe { OwnedFd::from_raw_fd(exported.dmabuf_fd as i32) })
    }
}

pub(super) fn explain_import(error: Error) -> Error {
    let (cause, cure) = match error.os_error() {
        Some(Errno::EPERM) => (
            "the memory is read-only, and the driver takes every page for writing",
            "map it writable; a private mapping leaves the file as it is",
        ),
        Some(Errno::EFAULT) => (
            "part of the range is unmapped, inaccessible or a device's memory",
            "pass ordinary memory",
        ),
        Some(Errno::EADDRINUSE) => (
            "a page cannot be movable while another import holds it in place",
            "keep the two uses on separate pages",
        ),
        _ => return error,
    };
    error.because(ErrorKind::Unsupported, cause).try_this(cure)
}
