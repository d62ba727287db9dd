//! Device memory, and host memory that the GPU can reach.
//!
//! Dropping either never waits: it is freed when the processor is next away.

use crate::context::Current;
use crate::driver::{ALREADY_REGISTERED, INVALID_VALUE, OPERATING_SYSTEM, OUT_OF_MEMORY, output};
use crate::program::Variables;
use crate::resident::{Garbage, Gpu, ZEROS};
use crate::{Device, Error};
use aql_packets::DeviceAddress;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// `CU_MEMHOSTALLOC_DEVICEMAP` and `CU_MEMHOSTREGISTER_DEVICEMAP`.
const DEVICE_MAP: u32 = 2;

/// Zeroed, pinned host memory, which has the same address on the GPU.
pub(crate) fn pinned(driver: &Current<'_>, bytes: usize) -> Result<DeviceAddress, Error> {
    let mut pointer = ptr::null_mut();
    // SAFETY: on success the driver has pointed `pointer` at that many bytes.
    unsafe {
        driver.cuMemHostAlloc(&mut pointer, bytes.max(1), DEVICE_MAP)?;
        pointer.write_bytes(0, bytes);
    }
    Ok(DeviceAddress::from_ptr(pointer))
}

/// Pinned host memory that kernels read and write across the bus.
#[derive(Debug)]
pub struct HostMemory {
    gpu: Arc<Gpu>,
    host: DeviceAddress,
    device: DeviceAddress,
    len: usize,
    imported: bool,
}

/// Memory on the GPU.
#[derive(Debug)]
pub struct DeviceMemory {
    gpu: Arc<Gpu>,
    address: DeviceAddress,
    len: usize,
    /// The owner of the memory, if it is a program's variable.
    module: Option<Arc<Variables>>,
}

/// How much device memory there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// The bytes that nobody has allocated.
    pub free: u64,
    /// All bytes.
    pub total: u64,
}

impl Device {
    /// Allocates zeroed host memory.
    pub fn host_memory(&self, len: usize) -> Result<HostMemory, Error> {
        let host = self.allocate(len, |driver| pinned(driver, len), || Ok(None))?;
        Ok(HostMemory {
            gpu: self.gpu.clone(),
            host,
            device: host,
            len,
            imported: false,
        })
    }

    /// Allocates zeroed device memory.
    pub fn device_memory(&self, len: usize) -> Result<DeviceMemory, Error> {
        let allocate = |driver: &Current<'_>| {
            // SAFETY: the pointer is to a local.
            output(|at| unsafe { driver.cuMemAlloc_v2(at, len.max(1)) }).map(DeviceAddress::new)
        };
        let address = self.allocate(len, allocate, || Ok(Some(self.budget()?.free as usize)))?;
        let memory = DeviceMemory {
            gpu: self.gpu.clone(),
            address,
            len,
            module: None,
        };
        // The driver's memset is a kernel, for which the processor leaves no room.
        memory.transfer(0, len, |driver, to| {
            (0..len).step_by(ZEROS).try_for_each(|done| {
                let (zeros, bytes) = (self.gpu.zeros.as_ptr(), ZEROS.min(len - done));
                // SAFETY: both ranges lie inside their allocations.
                unsafe {
                    driver.cuMemcpyHtoDAsync_v2(to + done as u64, zeros, bytes, self.gpu.transfers)
                }
            })
        })?;
        Ok(memory)
    }

    /// Tries `allocate`, and if memory is short once more after freeing the garbage.
    fn allocate(
        &self,
        requested: usize,
        allocate: impl Fn(&Current<'_>) -> Result<DeviceAddress, Error>,
        available: impl FnOnce() -> Result<Option<usize>, Error>,
    ) -> Result<DeviceAddress, Error> {
        self.gpu.check()?;
        let is_short = |result: &Result<_, _>| {
            matches!(
                result,
                Err(Error::Driver {
                    code: OUT_OF_MEMORY,
                    ..
                })
            )
        };
        let mut result = allocate(&self.gpu.context.enter()?);
        if is_short(&result) && self.gpu.state().garbage_bytes() > 0 {
            self.park()?;
            result = allocate(&self.gpu.context.enter()?);
        }
        if is_short(&result) {
            return Err(Error::OutOfMemory {
                requested,
                available: available()?,
            });
        }
        result
    }

    /// Pins `len` bytes at `pointer` and maps them for the GPU, with no copy.
    ///
    /// Dropping the result waits for running kernels, so that the memory is free of the GPU after.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until the result is dropped.
    pub unsafe fn import(&self, pointer: NonNull<u8>, len: usize) -> Result<HostMemory, Error> {
        let driver = self.gpu.context.enter()?;
        // SAFETY: the caller keeps the memory.
        let pinned = unsafe { driver.cuMemHostRegister_v2(pointer.as_ptr(), len, DEVICE_MAP) };
        pinned.map_err(|error| match error {
            Error::Driver {
                code: INVALID_VALUE | OPERATING_SYSTEM,
                ..
            } => Error::Import(
                "it is read-only, or a shared mapping of a file on disk, which Linux does not let \
                 a device write; map the file privately, or keep it on a tmpfs",
            ),
            Error::Driver {
                code: ALREADY_REGISTERED,
                ..
            } => Error::Import("some of it is imported already"),
            error => error,
        })?;
        let host = DeviceAddress::from_ptr(pointer.as_ptr());
        let mut memory = HostMemory {
            gpu: self.gpu.clone(),
            host,
            device: host,
            len,
            imported: true,
        };
        // SAFETY: the memory is registered, and the other pointer is to a local.
        let device =
            output(|at| unsafe { driver.cuMemHostGetDevicePointer_v2(at, pointer.as_ptr(), 0) })?;
        memory.device = DeviceAddress::new(device);
        Ok(memory)
    }

    /// The GPU's free and total memory. What was dropped but is not yet freed counts as free.
    pub fn budget(&self) -> Result<Budget, Error> {
        let resident = self.gpu.lock()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { resident.driver.cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok(Budget {
            free: total.min(free + resident.state.device_garbage_bytes()) as u64,
            total: total as u64,
        })
    }
}

impl HostMemory {
    /// Where the host sees it.
    pub fn as_ptr(&self) -> *mut u8 {
        self.host.as_ptr()
    }

    /// Where the GPU sees it.
    pub fn address(&self) -> DeviceAddress {
        self.device
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if !self.imported {
            return self.gpu.discard(Garbage::Host(self.host), self.len);
        }
        self.gpu.discard(Garbage::Imported(self.host), self.len);
        // The owner may free the memory next, and import whatever takes its place.
        let _ = self.gpu.lock().and_then(|mut resident| resident.stop());
    }
}

impl DeviceMemory {
    pub(crate) fn variable(
        gpu: &Arc<Gpu>,
        module: &Arc<Variables>,
        address: DeviceAddress,
        len: usize,
    ) -> Self {
        Self {
            gpu: gpu.clone(),
            address,
            len,
            module: Some(module.clone()),
        }
    }

    /// Where the GPU sees it.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Copies from `offset` on into `bytes`, and waits for the copy. Kernels keep running.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: `transfer` checks the range, and waits while `bytes` is still borrowed.
        self.transfer(offset, bytes.len(), |driver, from| unsafe {
            driver.cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), from, bytes.len(), self.gpu.transfers)
        })
    }

    /// Copies `bytes` to `offset`, and waits for the copy. Kernels keep running.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: as in `read`.
        self.transfer(offset, bytes.len(), |driver, to| unsafe {
            driver.cuMemcpyHtoDAsync_v2(to, bytes.as_ptr(), bytes.len(), self.gpu.transfers)
        })
    }

    fn transfer(
        &self,
        offset: usize,
        length: usize,
        start: impl FnOnce(&Current<'_>, u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if offset.checked_add(length).is_none_or(|end| end > self.len) {
            return Err(Error::OutOfRange {
                offset,
                length,
                size: self.len,
            });
        }
        self.gpu.check()?;
        let driver = self.gpu.context.enter()?;
        let started = start(&driver, self.address.offset(offset as u64).get());
        // SAFETY: the stream lives as long as the context.
        started.and(unsafe { driver.cuStreamSynchronize(self.gpu.transfers) })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.module.is_none() {
            self.gpu.discard(Garbage::Device(self.address), self.len);
        }
    }
}
