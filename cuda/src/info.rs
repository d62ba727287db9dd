//! Which NVIDIA GPUs there are.

use crate::driver::{Driver, output};
use crate::error::Error;
use std::ffi::CStr;

const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: i32 = 16;
const CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: i32 = 33;
const CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: i32 = 34;
const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: i32 = 39;
const CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: i32 = 50;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: i32 = 76;
const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: i32 = 81;
const CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: i32 = 82;
const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
const CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED: i32 = 99;
const CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: i32 = 106;
const CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: i32 = 111;

/// A GPU, as the driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The driver's number for it, among those that `CUDA_VISIBLE_DEVICES` leaves.
    pub ordinal: u32,
    /// Its product name.
    pub name: String,
    /// Where it is, as in `0000:03:00.0`.
    pub pci_bus_id: String,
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
    pub(crate) room: Room,
}

/// What one multiprocessor has to share out among its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Room {
    threads: u32,
    blocks: u32,
    registers: u32,
    shared_bytes: u32,
    /// What the driver takes of that for each block.
    reserved_bytes: u32,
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
                pci_bus_id: format!(
                    "{:04x}:{:02x}:{:02x}.0",
                    attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
                    attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
                    attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
                ),
                capability: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                    + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                memory_bytes: output(|bytes| driver.cuDeviceTotalMem_v2(bytes, device))?,
                group_size: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
                can_import: attribute(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)? != 0,
                room: Room {
                    threads: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
                    blocks: attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
                    registers: attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
                    shared_bytes: attribute(
                        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
                    )?,
                    reserved_bytes: attribute(
                        CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK,
                    )?,
                },
            })
        }
    }

    /// How many blocks the GPU holds at once, by the rules of CUDA's occupancy calculator. The
    /// driver would say the same, but a launch may not call it.
    pub(crate) fn blocks_at_once(&self, threads: u32, registers: u32, shared_bytes: u32) -> u32 {
        // Each quarter of a multiprocessor has its own registers.
        const QUARTERS: u32 = 4;
        let (room, warps) = (self.room, threads.div_ceil(32).max(1));
        let registers_of_warp = (32 * registers.max(1)).next_multiple_of(256);
        let most_warps =
            (room.threads / 32).min(room.registers / QUARTERS / registers_of_warp * QUARTERS);
        let granule = if self.capability < 80 { 256 } else { 128 };
        let granules = shared_bytes
            .saturating_add(room.reserved_bytes)
            .div_ceil(granule);
        let by_memory = (room.shared_bytes / granule)
            .checked_div(granules)
            .unwrap_or(u32::MAX);
        self.multiprocessors * room.blocks.min(most_warps / warps).min(by_memory)
    }
}
