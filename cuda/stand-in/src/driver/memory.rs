//! Allocating, copying and filling.

use super::call::{PRIMARY, PUSHED, entry_points};
use super::handles::{Handle, Table};
use super::stream::STREAMS;
use crate::memory::{self, DEVICE_BYTES, Kind};
use crate::status::{Result, Status, abort};
use crate::stream::wait_for_all;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

const LOCATION_DEVICE: u32 = 1;
// The attributes of a pointer.
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;

pub(super) static POOLS: Table<Kind> = Table::new();
/// Device memory that was freed to a pool, which has not given it back yet.
static POOLED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn device_bytes_taken() -> usize {
    memory::held(Kind::Device) + POOLED_BYTES.load(Ordering::SeqCst)
}

pub(super) fn trim_pools() {
    POOLED_BYTES.store(0, Ordering::SeqCst);
}

/// The start of `CUmemPoolProps`.
#[repr(C)]
struct PoolProperties {
    allocation: u32,
    handles: u32,
    location: u32,
}

fn check(address: u64, bytes: usize) -> Result {
    Status::INVALID_VALUE.unless(bytes == 0 || memory::find(address, bytes).is_some())
}

fn copy(to: u64, from: u64, bytes: usize, stream: Handle) -> Result {
    check(to, bytes).and(check(from, bytes))?;
    if bytes > 0 {
        STREAMS.get(stream).push(move || {
            let copy_to = |to: *mut u8| {
                // SAFETY: both ranges are mapped, and the client keeps others away during a copy.
                memory::with(from, bytes, |from| unsafe { to.copy_from(from, bytes) })
            };
            memory::with(to, bytes, copy_to)?
        });
    }
    Ok(())
}

fn fill<T: Copy + Send + 'static>(to: u64, value: T, count: usize, stream: Handle) -> Result {
    let bytes = count * size_of::<T>();
    Status::INVALID_VALUE.unless(to.is_multiple_of(size_of::<T>() as u64))?;
    check(to, bytes)?;
    if bytes > 0 {
        STREAMS.get(stream).push(move || {
            // SAFETY: the range is mapped and aligned, and the client keeps others away from it.
            memory::with(to, bytes, |to| unsafe {
                slice::from_raw_parts_mut(to.cast(), count).fill(value);
            })
        });
    }
    Ok(())
}

entry_points! { Context:
    fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) {
        (*free, *total) = (DEVICE_BYTES.saturating_sub(device_bytes_taken()), DEVICE_BYTES);
    }

    fn cuMemAlloc_v2(address: &mut u64, bytes: usize) {
        *address = memory::allocate(Kind::Device, bytes)?;
    }

    fn cuMemFree_v2(address: u64) {
        wait_for_all()?;
        memory::release(Kind::Device, address)?;
    }

    fn cuMemHostAlloc(address: &mut u64, bytes: usize, _flags: u32) {
        *address = memory::allocate(Kind::Pinned, bytes)?;
    }

    fn cuMemFreeHost(address: u64) {
        wait_for_all()?;
        memory::release(Kind::Pinned, address)?;
    }

    fn cuMemHostRegister_v2(address: u64, bytes: usize, _flags: u32) {
        memory::register(address, bytes)?;
    }

    fn cuMemHostUnregister(address: u64) {
        if PUSHED.with_borrow(|pushed| pushed.last() == Some(&PRIMARY)) {
            wait_for_all()?;
        }
        memory::release(Kind::Registered, address).or(Err(Status::NOT_REGISTERED))?;
    }

    fn cuMemHostGetDevicePointer_v2(device: &mut u64, host: u64, _flags: u32) {
        check(host, 1)?;
        *device = host;
    }

    fn cuPointerGetAttribute(value: *mut u64, attribute: u32, address: u64) {
        let region = memory::find(address, 1).ok_or(Status::INVALID_VALUE)?;
        let (answer, bytes) = match attribute {
            MEMORY_TYPE => (if region.kind == Kind::Device { 2 } else { 1 }, 4),
            DEVICE_POINTER => (address, 8),
            IS_MANAGED | DEVICE_ORDINAL => (0, 4),
            RANGE_START => (region.address, 8),
            RANGE_SIZE => (region.bytes as u64, 8),
            other => abort(format!("it knows no pointer attribute {other}")),
        };
        // SAFETY: the client has room for the attribute.
        unsafe { value.cast::<u8>().copy_from(answer.to_le_bytes().as_ptr(), bytes) };
    }

    fn cuMemPoolCreate(pool: &mut Handle, properties: &PoolProperties) {
        let on_device = properties.location == LOCATION_DEVICE;
        *pool = POOLS.add(if on_device { Kind::Device } else { Kind::Pinned });
    }

    fn cuMemPoolDestroy(pool: Handle) {
        POOLS.remove(pool);
        trim_pools();
    }

    fn cuMemPoolSetAccess(pool: Handle, _access: *const u32, _count: usize) {
        POOLS.get(pool);
    }

    fn cuMemAllocFromPoolAsync(address: &mut u64, bytes: usize, pool: Handle, stream: Handle) {
        STREAMS.get(stream);
        let kind = *POOLS.get(pool);
        *address = memory::allocate(kind, bytes)?;
        if kind == Kind::Device {
            let reuse = |pooled: usize| Some(pooled.saturating_sub(bytes));
            let _ = POOLED_BYTES.fetch_update(Ordering::SeqCst, Ordering::SeqCst, reuse);
        }
    }

    fn cuMemFreeAsync(address: u64, stream: Handle) {
        let region = memory::find(address, 1).ok_or(Status::INVALID_VALUE)?;
        STREAMS.get(stream).push(move || {
            if region.kind == Kind::Device {
                POOLED_BYTES.fetch_add(region.bytes, Ordering::SeqCst);
            }
            memory::release(region.kind, address)
        });
    }

    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Handle) {
        copy(to, from, bytes, stream)?;
    }

    // Pageable memory is read before the call returns.
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) {
        if check(from as u64, bytes).is_ok() {
            return copy(to, from as u64, bytes, stream);
        }
        check(to, bytes)?;
        // SAFETY: the client has this many bytes there.
        let staged = unsafe { slice::from_raw_parts(from, bytes) }.to_vec();
        STREAMS.get(stream).push(move || memory::write(to, &staged));
    }

    // Pageable memory is written before the call returns.
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) {
        if check(to as u64, bytes).is_ok() {
            return copy(to as u64, from, bytes, stream);
        }
        check(from, bytes)?;
        STREAMS.get(stream).end().wait()?;
        // SAFETY: the source is mapped, and the client has room for this many bytes.
        memory::with(from, bytes, |from| unsafe { to.copy_from(from, bytes) })?;
    }

    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) {
        fill(to, value, count, stream)?;
    }

    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) {
        fill(to, value, count, stream)?;
    }
}
