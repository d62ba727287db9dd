//! One buffer object of the driver, from `ALLOC_MEMORY_OF_GPU` to `FREE_MEMORY_OF_GPU`.

use super::{AddressSpace, InPlace, Mapping, MemoryKind};
use crate::sys::*;
use crate::{Error, ErrorKind, Node, Result, lock};
use aql_packets::DeviceAddress;
use bytemuck::Pod;
use nix::errno::Errno;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// The flags of `ALLOC_MEMORY_OF_GPU` for each use.
pub(crate) mod flags {
    use crate::sys::*;

    const ANY: u32 = KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE;
    const SYSTEM: u32 = ANY | KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE;

    pub(crate) const IMPORT: u32 = SYSTEM | KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
    pub(crate) const SAVE_AREA: u32 = SYSTEM | KFD_IOC_ALLOC_MEM_FLAGS_GTT;
    /// Only the GPU's view is uncached. Firmware fetches rings and PM4 commands as code.
    pub(crate) const HOST: u32 = SAVE_AREA | KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED;
    pub(crate) const DEVICE: u32 = ANY | KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    pub(crate) const CODE: u32 = DEVICE | KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE;
}

/// What keeps an allocation's GPU addresses from being used twice.
#[derive(Debug)]
pub(crate) enum Place {
    Reserved(Mapping),
    InPlace(#[expect(dead_code, reason = "held for its Drop")] InPlace),
}

#[derive(Debug)]
pub(crate) struct Allocation {
    pub(super) space: &'static AddressSpace,
    handle: u64,
    address: DeviceAddress,
    size: usize,
    accessible: bool,
    /// The ids of the GPUs that it is mapped to.
    gpus: Mutex<Vec<u32>>,
    abandoned: AtomicBool,
    /// `None` once released.
    place: Option<Place>,
}

impl Allocation {
    /// Allocates whole pages and maps them to the GPU. System memory comes zeroed; VRAM may not.
    pub(crate) fn new(space: &'static AddressSpace, kind: MemoryKind, size: usize) -> Result<Self> {
        let public = match space.node.has_large_bar() {
            true => KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC,
            false => 0,
        };
        let flags = match kind {
            MemoryKind::Host => flags::HOST,
            MemoryKind::Device | MemoryKind::Visible => flags::DEVICE | public,
            MemoryKind::Contiguous => flags::DEVICE | public | KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS,
            MemoryKind::Code => flags::CODE | public,
        };
        Self::with_flags(space, kind, flags, size)
    }

    /// `kind` only names the memory in an error.
    pub(crate) fn with_flags(
        space: &'static AddressSpace,
        kind: MemoryKind,
        flags: u32,
        size: usize,
    ) -> Result<Self> {
        Self::allocate(space, flags, size).map_err(|error| out_of_memory(error, space, kind, size))
    }

    fn allocate(space: &'static AddressSpace, flags: u32, size: usize) -> Result<Self> {
        let mapping = Mapping::reserve(size)?;
        let mut request = AllocMemory {
            va_addr: mapping.address().get(),
            size: mapping.size() as u64,
            gpu_id: space.node.gpu_id(),
            flags,
            ..Default::default()
        };
        // SAFETY: the addresses are reserved until the handle is freed.
        unsafe { space.driver().call_raw(&mut request) }?;
        let (address, size) = (mapping.address(), mapping.size());
        let mut this = Self::adopt(
            space,
            request.handle,
            address,
            size,
            Place::Reserved(mapping),
        );

        this.accessible =
            flags & (KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC) != 0;
        // Debuggers read even inaccessible VRAM through such a mapping.
        if let Some(Place::Reserved(mapping)) = &mut this.place {
            (mapping.attach(space.render.as_fd(), request.mmap_offset, this.accessible))
                .map_err(|error| error.at(space.node.render_node()))?;
        }
        this.map_to(space.node)?;
        Ok(this)
    }

    /// Takes charge of a handle that is not yet mapped to any GPU.
    pub(crate) fn adopt(
        space: &'static AddressSpace,
        handle: u64,
        address: DeviceAddress,
        size: usize,
        place: Place,
    ) -> Self {
        Self {
            space,
            handle,
            address,
            size,
            accessible: false,
            gpus: Mutex::default(),
            abandoned: AtomicBool::new(false),
            place: Some(place),
        }
    }

    /// Enters the memory in the page tables of `gpu`, unless it is there.
    pub(crate) fn map_to(&self, gpu: &Node) -> Result<()> {
        self.space.driver().epoch.check(MapMemory::NAME)?;
        let (id, mut gpus) = (gpu.gpu_id(), lock(&self.gpus));
        if gpus.contains(&id) {
            return Ok(());
        }
        let mut request = MapMemory {
            handle: self.handle,
            device_ids_array_ptr: DeviceAddress::from_ptr(&id).get(),
            n_devices: 1,
            n_success: 0,
        };
        // SAFETY: the driver reads `id` during the call.
        let mapped = unsafe { self.space.driver().call_raw(&mut request) };
        // The wait for the page tables can fail after the mapping has been made.
        if mapped.is_ok() || (request.n_success == 1 && self.unmap_from(id).is_err()) {
            gpus.push(id);
        }
        mapped
    }

    fn unmap_from(&self, id: u32) -> Result<()> {
        let mut request = UnmapMemory {
            handle: self.handle,
            device_ids_array_ptr: DeviceAddress::from_ptr(&id).get(),
            n_devices: 1,
            n_success: 0,
        };
        // SAFETY: the driver reads `id` during the call.
        unsafe { self.space.driver().call_raw(&mut request) }
    }

    pub(crate) fn handle(&self) -> u64 {
        self.handle
    }

    pub(crate) fn address(&self) -> DeviceAddress {
        self.address
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Where the CPU sees the memory, if it was mapped for it.
    pub(crate) fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.address.as_ptr()).filter(|_| self.accessible)
    }

    /// The `T` at `offset` in memory that this crate laid out and that the CPU can reach.
    pub(crate) fn at<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.size && offset.is_multiple_of(align_of::<T>()));
        // SAFETY: the offset was just checked to lie inside the mapping.
        unsafe { self.host().expect("system memory").add(offset).cast() }
    }

    /// Writes a value before the GPU is told about the memory.
    pub(crate) fn put<T: Pod>(&mut self, offset: usize, value: T) {
        // SAFETY: `at` checks bounds and alignment, and nothing else is using the memory.
        unsafe { self.at(offset).write(value) };
    }

    pub(crate) fn put_all<T: Pod>(&mut self, offset: usize, values: &[T]) {
        for (index, &value) in values.iter().enumerate() {
            self.put(offset + index * size_of::<T>(), value);
        }
    }

    /// Never frees the memory, because the GPU may still touch it.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Takes the memory from the GPUs and frees it. After an error its addresses stay reserved.
    pub(crate) fn release(&mut self) -> Result<()> {
        let Some(place) = self.place.take() else {
            return Ok(());
        };
        let released = self.free();
        if released.is_err() {
            std::mem::forget(place);
        }
        released
    }

    fn free(&self) -> Result<()> {
        self.space.driver().epoch.check(FreeMemory::NAME)?;
        if self.abandoned.load(Ordering::Relaxed) {
            let cause = "a queue that may be using the memory could not be stopped";
            return Err(Error::new(ErrorKind::Timeout, FreeMemory::NAME, cause));
        }
        lock(&self.gpus)
            .iter()
            .try_for_each(|&id| self.unmap_from(id))?;
        // SAFETY: the handle is ours, and `release` does not use it again.
        unsafe {
            self.space.driver().call_raw(&mut FreeMemory {
                handle: self.handle,
            })
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

fn out_of_memory(error: Error, space: &AddressSpace, kind: MemoryKind, size: usize) -> Error {
    let error = super::mapping::explain_limit(error);
    if !error.is(Errno::ENOMEM) {
        return error;
    }
    let available = space.budget(kind).ok().map(|budget| budget.free);
    let left = available.map_or(String::new(), |bytes| format!(", with {bytes} available"));
    let cause = format!("no room for {size} bytes of {kind}{left}");
    let requested = size as u64;
    let error = error.because(
        ErrorKind::OutOfMemory {
            kind,
            requested,
            available,
        },
        cause,
    );
    error.try_this(match kind {
        MemoryKind::Host => "free host buffers, or raise the limit (ttm.pages_limit)",
        _ => "free device buffers, here or in other processes",
    })
}
