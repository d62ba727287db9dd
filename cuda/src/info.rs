//! Which NVIDIA GPUs there are.

use crate::Error;
use crate::driver::{Driver, output};
use std::ffi::CStr;

// `CUdevice_attribute`s.
const MULTIPROCESSORS: i32 = 16;
const THREADS_PER_MULTIPROCESSOR: i32 = 39;
const CAPABILITY_MAJOR: i32 = 75;
const CAPABILITY_MINOR: i32 = 76;
const SHARED_PER_BLOCK: i32 = 97;
const HOST_REGISTER: i32 = 99;

/// Shared memory that a block keeps for the processor itself, rounded up.
const OWN_SHARED_BYTES: u32 = 16 << 10;

/// A GPU, as the driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The driver's number for it, among those that `CUDA_VISIBLE_DEVICES` leaves.
    pub ordinal: u32,
    /// Its product name.
    pub name: String,
    /// Its compute capability, as in 90 for `sm_90`.
    pub capability: u32,
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The size of its memory.
    pub memory_bytes: usize,
    /// The most group memory that a workgroup can have.
    pub group_size: u32,
    /// Whether it can use host memory that was allocated elsewhere.
    pub can_import: bool,
    pub(crate) threads_per_multiprocessor: u32,
}

/// Lists the GPUs, without opening any.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    let driver = Driver::get()?;
    // SAFETY: the pointer is to a local.
    let count = output(|count| unsafe { driver.cuDeviceGetCount(count) })?;
    (0..count as u32).map(DeviceInfo::query).collect()
}

impl DeviceInfo {
    pub(crate) fn query(ordinal: u32) -> Result<Self, Error> {
        let driver = Driver::get()?;
        let mut name = [0_u8; 256];
        // SAFETY: every pointer is to a local, and the name's length leaves its last zero alone.
        unsafe {
            let device = output(|device| driver.cuDeviceGet(device, ordinal as i32))?;
            let attribute = |which| {
                output(|value| driver.cuDeviceGetAttribute(value, which, device)).map(|v| v as u32)
            };
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)?;
            Ok(Self {
                ordinal,
                name: CStr::from_ptr(name.as_ptr().cast())
                    .to_string_lossy()
                    .into(),
                capability: attribute(CAPABILITY_MAJOR)? * 10 + attribute(CAPABILITY_MINOR)?,
                multiprocessors: attribute(MULTIPROCESSORS)?,
                memory_bytes: output(|bytes| driver.cuDeviceTotalMem_v2(bytes, device))?,
                // More would come out of the L1 cache.
                group_size: (attribute(SHARED_PER_BLOCK)?.saturating_sub(OWN_SHARED_BYTES))
                    .min(64 << 10),
                can_import: attribute(HOST_REGISTER)? != 0,
                threads_per_multiprocessor: attribute(THREADS_PER_MULTIPROCESSOR)?,
            })
        }
    }
}
