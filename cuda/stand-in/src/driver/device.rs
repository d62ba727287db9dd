//! The one GPU, which is a small Hopper, and its contexts.

use super::call::{CONTEXT_USERS, INITIALISED, PRIMARY, PUSHED, entry_points};
use super::handles::{Handle, Table};
use crate::memory::DEVICE_BYTES;
use crate::status::{Result, Status, abort};
use crate::stream::wait_for_all;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};

const NAME: &CStr = c"libcuda stand-in";

pub(super) const MULTIPROCESSORS: u32 = 8;
pub(super) const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub(super) const MAX_THREADS: u32 = 1024;
pub(super) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// A block's shared memory, unless its kernel asks for more, and the most that it can ask for.
pub(super) const USUAL_SHARED: u32 = 48 << 10;
pub(super) const MAX_SHARED: u32 = 227 << 10;

/// Besides the primary one. Nothing runs in them.
pub(super) static OTHER_CONTEXTS: Table<()> = Table::new();

const STACK_SIZE: i32 = 0;
static STACK_BYTES: AtomicUsize = AtomicUsize::new(1024);

pub(super) fn grow_stacks(bytes: usize) -> Result {
    match STACK_BYTES.fetch_max(bytes, Ordering::SeqCst) < bytes {
        true => wait_for_all(),
        false => Ok(()),
    }
}

entry_points! { Nothing:
    fn cuInit(flags: u32) {
        Status::INVALID_VALUE.unless(flags == 0)?;
        INITIALISED.store(true, Ordering::SeqCst);
    }

    fn cuGetErrorString(code: i32, text: &mut *const c_char) {
        *text = match Status(code) {
            Status::OUT_OF_MEMORY => c"out of memory",
            Status::ILLEGAL_ADDRESS => c"illegal address",
            _ => c"an error of the stand-in",
        }
        .as_ptr();
    }
}

entry_points! { Init:
    fn cuDeviceGetCount(count: &mut i32) {
        *count = 1;
    }

    fn cuDeviceGet(device: &mut i32, ordinal: i32) {
        Status::INVALID_DEVICE.unless(ordinal == 0)?;
        *device = 0;
    }

    fn cuDeviceGetName(name: *mut c_char, length: i32, _device: i32) {
        Status::INVALID_VALUE.unless(length as usize > NAME.count_bytes())?;
        // SAFETY: the client has room for `length` bytes.
        unsafe { name.copy_from(NAME.as_ptr(), NAME.count_bytes() + 1) };
    }

    fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: i32) {
        *bytes = DEVICE_BYTES;
    }

    fn cuDeviceGetAttribute(value: &mut u32, attribute: u32, _device: i32) {
        *value = match attribute as usize {
            1 => MAX_THREADS,
            axis @ 2..=4 => MAX_BLOCK[axis - 2],
            axis @ 5..=7 => MAX_GRID[axis - 5],
            // Its PCI bus, device and domain.
            33 => 0x3B,
            34 | 50 => 0,
            8 => USUAL_SHARED,
            16 => MULTIPROCESSORS,
            39 => THREADS_PER_MULTIPROCESSOR,
            // The compute capability.
            75 => 9,
            76 => 0,
            81 | 97 => MAX_SHARED,
            // A multiprocessor's registers and blocks, and the shared memory that each block reserves.
            82 => 65_536,
            106 => 32,
            111 => 0,
            // It can register memory.
            99 => 1,
            other => abort(format!("device attribute {other} is not modelled")),
        };
    }

    fn cuDevicePrimaryCtxRetain(context: &mut Handle, _device: i32) {
        CONTEXT_USERS.fetch_add(1, Ordering::SeqCst);
        *context = PRIMARY;
    }

    fn cuDevicePrimaryCtxRelease_v2(_device: i32) {
        if CONTEXT_USERS.fetch_sub(1, Ordering::SeqCst) == 0 {
            abort("the context was released more often than it was retained");
        }
    }

    fn cuCtxCreate_v2(context: &mut Handle, _flags: u32, _device: i32) {
        *context = OTHER_CONTEXTS.add(());
        PUSHED.with_borrow_mut(|pushed| pushed.push(*context));
    }

    fn cuCtxDestroy_v2(context: Handle) {
        OTHER_CONTEXTS.remove(context);
    }

    fn cuCtxGetLimit(value: &mut usize, limit: i32) {
        Status::INVALID_VALUE.unless(limit == STACK_SIZE)?;
        *value = STACK_BYTES.load(Ordering::SeqCst);
    }

    fn cuCtxSetLimit(limit: i32, value: usize) {
        if PUSHED.with_borrow(|pushed| pushed.last() == Some(&PRIMARY)) {
            if limit != STACK_SIZE || value < STACK_BYTES.load(Ordering::SeqCst) {
                abort("this would take something from other code's kernels");
            }
            grow_stacks(value)?;
        }
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        if context != PRIMARY {
            OTHER_CONTEXTS.get(context);
        }
        PUSHED.with_borrow_mut(|pushed| pushed.push(context));
    }

    fn cuCtxPopCurrent_v2(context: &mut Handle) {
        *context = PUSHED.with_borrow_mut(Vec::pop).ok_or(Status::INVALID_CONTEXT)?;
    }
}
