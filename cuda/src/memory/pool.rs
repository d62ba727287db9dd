//! Where memory comes from.
//!
//! `cuMemFree` and `cuMemFreeHost` wait for every kernel of the context, and hold up every launch
//! meanwhile. Freeing to a pool does neither, so memory comes from pools wherever there are any.

use crate::context::{Current, Stream};
use crate::driver::{Access, Handle, Location, PoolProperties, output};
use crate::error::Error;
use crate::gpu::Gpu;
use aql_packets::DeviceAddress;
use std::ptr;
use std::sync::Arc;

const CU_MEM_ALLOCATION_TYPE_PINNED: u32 = 1;
const CU_MEM_LOCATION_TYPE_DEVICE: u32 = 1;
const CU_MEM_LOCATION_TYPE_HOST: u32 = 2;
const CU_MEM_LOCATION_TYPE_HOST_NUMA: u32 = 3;
const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: u32 = 3;
const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Side {
    Device,
    /// Pinned, and at the same address on the GPU.
    Host,
}

#[derive(Debug)]
pub(super) struct Pool {
    gpu: Arc<Gpu>,
    side: Side,
    /// `None` on a system that has no pools of this side.
    handle: Option<Handle>,
    /// Runs nothing, so that waiting for it takes no time.
    stream: Stream,
}

impl Pool {
    pub(super) fn new(gpu: &Arc<Gpu>, side: Side) -> Result<Self, Error> {
        let (driver, stream) = (gpu.enter()?, Stream::new(&gpu.context)?);
        let device = Location {
            kind: CU_MEM_LOCATION_TYPE_DEVICE,
            id: gpu.info.ordinal as i32,
        };
        let create = |location| {
            let properties = PoolProperties {
                allocation: CU_MEM_ALLOCATION_TYPE_PINNED,
                location,
                ..Default::default()
            };
            // SAFETY: the pointers are to locals.
            output(|pool| unsafe { driver.cuMemPoolCreate(pool, &properties) }).ok()
        };
        let handle = match side {
            Side::Device => create(device),
            // Drivers before 580 have host pools only on a named NUMA node.
            Side::Host => [CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA]
                .into_iter()
                .find_map(|kind| create(Location { kind, id: 0 })),
        };
        let pool = Self {
            gpu: gpu.clone(),
            side,
            handle,
            stream,
        };
        if let Some(handle) = handle {
            let access = Access {
                location: device,
                flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            };
            // SAFETY: the pool is live, and the pointer is to one description.
            unsafe { driver.cuMemPoolSetAccess(handle, &access, 1) }?;
        }
        Ok(pool)
    }

    /// Memory that holds anything, ready for use on any stream.
    pub(super) fn allocate(
        &self,
        driver: &Current<'_>,
        bytes: usize,
    ) -> Result<DeviceAddress, Error> {
        let (bytes, stream) = (bytes.max(1), self.stream.handle);
        // SAFETY: the handles are live, and the pointers are to locals.
        unsafe {
            match (self.handle, self.side) {
                (Some(pool), _) => {
                    let address =
                        output(|at| driver.cuMemAllocFromPoolAsync(at, bytes, pool, stream));
                    let (finished, address) = (driver.cuStreamSynchronize(stream), address?);
                    let address = DeviceAddress::new(address);
                    finished
                        .inspect_err(|_| self.free(address))
                        .map(|()| address)
                }
                (None, Side::Device) => {
                    output(|at| driver.cuMemAlloc_v2(at, bytes)).map(DeviceAddress::new)
                }
                (None, Side::Host) => {
                    let mut pointer = ptr::null_mut();
                    driver.cuMemHostAlloc(&mut pointer, bytes, CU_MEMHOSTALLOC_DEVICEMAP)?;
                    Ok(DeviceAddress::from_ptr(pointer))
                }
            }
        }
    }

    /// Gives memory back. After a fault that fails, and it goes with the context.
    ///
    /// # Safety
    ///
    /// It must have come from [`allocate`](Self::allocate), and nothing may use it again.
    pub(super) unsafe fn free(&self, address: DeviceAddress) {
        let Ok(driver) = self.gpu.context.enter() else {
            return;
        };
        let _paused = self.handle.is_none().then(|| self.gpu.blocks.pause());
        // SAFETY: the caller vouches for the address.
        let _ = unsafe {
            match (self.handle, self.side) {
                // It is at a synchronisation that a pool releases what it does not use.
                (Some(_), _) => (driver.cuMemFreeAsync(address.get(), self.stream.handle))
                    .and_then(|()| driver.cuStreamSynchronize(self.stream.handle)),
                (None, Side::Device) => driver.cuMemFree_v2(address.get()),
                (None, Side::Host) => driver.cuMemFreeHost(address.as_ptr()),
            }
        };
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let (Some(pool), Ok(driver)) = (self.handle, self.gpu.context.enter()) {
            // SAFETY: it is not used again.
            let _ = unsafe { driver.cuMemPoolDestroy(pool) };
        }
    }
}
