//! Device memory, and host memory that the GPU can reach. Dropping either waits for no kernel.

mod foreign;
mod pool;

use self::pool::{Pool, Side};
use crate::context::{Context, Current, Stream};
use crate::driver::{
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, CUDA_ERROR_INVALID_VALUE,
    CUDA_ERROR_OPERATING_SYSTEM, CUDA_ERROR_OUT_OF_MEMORY, Handle, output,
};
use crate::error::Error;
use crate::gpu::{Gpu, Module};
use crate::threads::lock;
use aql_packets::DeviceAddress;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

const CU_MEMHOSTREGISTER_PORTABLE: u32 = 1;
const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;

/// The driver's memset is a kernel, which waits for room on a multiprocessor. So new memory up to this
/// size is cleared by copies from the host. More would take over a millisecond that way.
const LARGEST_CLEARED_BY_COPIES: usize = 32 << 20;
const ZERO_BYTES: usize = 1 << 20;

/// The memory of one GPU.
#[derive(Debug)]
pub(crate) struct Heap {
    device: Pool,
    host: Pool,
    /// For the host's reads and writes of device memory.
    transfers: Stream,
    /// For memsets, so that nothing else waits behind one.
    memsets: Stream,
    /// [`ZERO_BYTES`] of zeros from the host's pool.
    zeros: DeviceAddress,
    /// Unpinning waits for the kernels of the context that did the pinning, so imports have one
    /// with no kernels. `None` if the GPU allows only one context.
    import_context: OnceLock<Option<Context>>,
    /// Each [`HostMemory`] by its address on the GPU, with its host address and its length.
    mapped: Mutex<BTreeMap<u64, (DeviceAddress, usize)>>,
    gpu: Arc<Gpu>,
}

/// Pinned host memory that kernels read and write across the bus.
#[derive(Debug)]
pub struct HostMemory {
    heap: Arc<Heap>,
    host: DeviceAddress,
    device: DeviceAddress,
    len: usize,
    imported: bool,
}

/// Memory on the GPU.
#[derive(Debug)]
pub struct DeviceMemory {
    heap: Arc<Heap>,
    address: DeviceAddress,
    len: usize,
    owner: Owner,
}

/// Who frees a [`DeviceMemory`].
#[derive(Debug)]
enum Owner {
    Pool,
    /// It is a program's variable.
    Module(#[expect(dead_code, reason = "it is only kept loaded")] Arc<Module>),
    Foreign,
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

impl Heap {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Result<Arc<Self>, Error> {
        let (device, host) = (Pool::new(gpu, Side::Device)?, Pool::new(gpu, Side::Host)?);
        let (transfers, memsets) = (Stream::new(&gpu.context)?, Stream::new(&gpu.context)?);
        let zeros = host.allocate(&gpu.enter()?, ZERO_BYTES)?;
        // SAFETY: the memory is new and this long.
        unsafe { zeros.as_ptr::<u8>().write_bytes(0, ZERO_BYTES) };
        Ok(Arc::new(Self {
            device,
            host,
            transfers,
            memsets,
            zeros,
            import_context: OnceLock::new(),
            mapped: Mutex::default(),
            gpu: gpu.clone(),
        }))
    }

    pub(crate) fn host_memory(self: &Arc<Self>, len: usize) -> Result<HostMemory, Error> {
        let host = self.host.allocate(&self.gpu.enter()?, len);
        let host = host.map_err(|error| explain(error, len, None))?;
        // SAFETY: the memory is new and this long.
        unsafe { host.as_ptr::<u8>().write_bytes(0, len) };
        Ok(self.map(host, host, len, false))
    }

    pub(crate) fn device_memory(self: &Arc<Self>, len: usize) -> Result<DeviceMemory, Error> {
        let available = || Some(self.budget().map_or(0, |budget| budget.free as usize));
        let driver = self.gpu.enter()?;
        let address = self.gpu.with_retry(|| self.device.allocate(&driver, len));
        let address = address.map_err(|error| explain(error, len, available()))?;
        let memory = DeviceMemory {
            heap: self.clone(),
            address,
            len,
            owner: Owner::Pool,
        };
        // SAFETY: `transfer` checks the range, and no copy is longer than the zeros.
        memory.transfer(0, len, |driver, to, stream| unsafe {
            if len > LARGEST_CLEARED_BY_COPIES {
                driver.cuMemsetD8Async(to, 0, len, self.memsets.handle)?;
                return driver.cuStreamSynchronize(self.memsets.handle);
            }
            (0..len).step_by(ZERO_BYTES).try_for_each(|done| {
                let bytes = ZERO_BYTES.min(len - done);
                driver.cuMemcpyHtoDAsync_v2(to + done as u64, self.zeros.as_ptr(), bytes, stream)
            })
        })?;
        Ok(memory)
    }

    /// # Safety
    ///
    /// The memory must stay allocated until the result is dropped.
    pub(crate) unsafe fn import(
        self: &Arc<Self>,
        pointer: NonNull<u8>,
        len: usize,
    ) -> Result<HostMemory, Error> {
        let driver = self.gpu.enter()?;
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller keeps the memory.
        let pinned = unsafe {
            self.import_context()
                .enter()?
                .cuMemHostRegister_v2(pointer.as_ptr(), len, flags)
        };
        pinned.map_err(|error| match error.code() {
            Some(CUDA_ERROR_INVALID_VALUE | CUDA_ERROR_OPERATING_SYSTEM) => Error::Import(
                "it is read-only, or a shared mapping of a file on disk, which Linux does not let \
                 a device write; map the file privately, or keep it on a tmpfs",
            ),
            Some(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) => {
                Error::Import("some of it is imported already")
            }
            _ => error,
        })?;
        let host = DeviceAddress::from_ptr(pointer.as_ptr());
        // SAFETY: the memory is registered, and the other pointer is to a local.
        let device =
            output(|at| unsafe { driver.cuMemHostGetDevicePointer_v2(at, pointer.as_ptr(), 0) });
        // Made even on failure, since dropping it unpins.
        let memory = self.map(
            host,
            device.clone().map_or(host, DeviceAddress::new),
            len,
            true,
        );
        device.map(|_| memory)
    }

    fn import_context(&self) -> &Context {
        let own = self.import_context.get_or_init(|| {
            let _paused = self.gpu.blocks.pause();
            self.gpu.context.sibling().ok()
        });
        own.as_ref().unwrap_or(&self.gpu.context)
    }

    fn map(
        self: &Arc<Self>,
        host: DeviceAddress,
        device: DeviceAddress,
        len: usize,
        imported: bool,
    ) -> HostMemory {
        lock(&self.mapped).insert(device.get(), (host, len));
        HostMemory {
            heap: self.clone(),
            host,
            device,
            len,
            imported,
        }
    }

    /// Where the host sees `len` bytes at `address`, if they are all in one [`HostMemory`].
    pub(crate) fn host_pointer(&self, address: DeviceAddress, len: usize) -> Option<NonNull<u8>> {
        let mapped = lock(&self.mapped);
        let (start, &(host, size)) = mapped.range(..=address.get()).next_back()?;
        let offset = address.get() - start;
        let fits = len <= size.checked_sub(offset as usize)?;
        NonNull::new(host.offset(offset).as_ptr()).filter(|_| fits)
    }

    pub(crate) fn budget(&self) -> Result<Budget, Error> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { self.gpu.enter()?.cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok(Budget {
            free: free as u64,
            total: total as u64,
        })
    }

    /// A variable of `module`, which it keeps loaded.
    pub(crate) fn variable(
        self: &Arc<Self>,
        module: &Arc<Module>,
        address: DeviceAddress,
        len: usize,
    ) -> DeviceMemory {
        module.variable_bytes.fetch_add(len, Ordering::Relaxed);
        DeviceMemory {
            heap: self.clone(),
            address,
            len,
            owner: Owner::Module(module.clone()),
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: it came from this pool, and every copy from it has been waited for.
        unsafe { self.host.free(self.zeros) };
    }
}

fn explain(error: Error, requested: usize, available: Option<usize>) -> Error {
    match error.code() {
        // The size is the only value that can be invalid.
        Some(CUDA_ERROR_OUT_OF_MEMORY | CUDA_ERROR_INVALID_VALUE) => Error::OutOfMemory {
            requested,
            available,
        },
        _ => error,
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
        lock(&self.heap.mapped).remove(&self.device.get());
        if !self.imported {
            // SAFETY: it came from this pool, and its one owner is letting go.
            return unsafe { self.heap.host.free(self.host) };
        }
        if let Ok(driver) = self.heap.import_context().enter() {
            // SAFETY: it was registered in this context.
            let _ = unsafe { driver.cuMemHostUnregister(self.as_ptr()) };
        }
    }
}

impl DeviceMemory {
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
        self.transfer(offset, bytes.len(), |driver, from, stream| unsafe {
            driver.cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), from, bytes.len(), stream)
        })
    }

    /// Copies `bytes` to `offset`, and waits for the copy. Kernels keep running.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: as in `read`.
        self.transfer(offset, bytes.len(), |driver, to, stream| unsafe {
            driver.cuMemcpyHtoDAsync_v2(to, bytes.as_ptr(), bytes.len(), stream)
        })
    }

    fn transfer(
        &self,
        offset: usize,
        length: usize,
        start: impl FnOnce(&Current<'_>, u64, Handle) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if offset.checked_add(length).is_none_or(|end| end > self.len) {
            return Err(Error::OutOfRange {
                offset,
                length,
                size: self.len,
            });
        }
        let (driver, stream) = (self.heap.gpu.enter()?, self.heap.transfers.handle);
        let started = start(&driver, self.address.offset(offset as u64).get(), stream);
        // SAFETY: the stream is live.
        started.and(unsafe { driver.cuStreamSynchronize(stream) })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if matches!(self.owner, Owner::Pool) {
            // SAFETY: it came from this pool, and its one owner is letting go.
            unsafe { self.heap.device.free(self.address) };
        }
    }
}
