//! Memory that other CUDA code in the process has allocated or pinned.

use super::{DeviceMemory, Heap, Owner};
use crate::driver::{CUDA_ERROR_INVALID_VALUE, output};
use crate::error::Error;
use aql_packets::DeviceAddress;
use std::sync::Arc;

const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: u32 = 2;
const CU_POINTER_ATTRIBUTE_DEVICE_POINTER: u32 = 3;
const CU_POINTER_ATTRIBUTE_IS_MANAGED: u32 = 8;
const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9;
const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: u32 = 11;
const CU_POINTER_ATTRIBUTE_RANGE_SIZE: u32 = 12;
const CU_MEMORYTYPE_DEVICE: u64 = 2;

impl Heap {
    pub(crate) fn foreign(
        self: &Arc<Self>,
        pointer: u64,
    ) -> Result<(DeviceMemory, DeviceAddress), Error> {
        let driver = self.gpu.enter()?;
        let attribute = |which, of| {
            // SAFETY: the address is only looked up, and no attribute named here has over 8 bytes.
            let value = output(|value| unsafe { driver.cuPointerGetAttribute(value, which, of) });
            value.map_err(|error| match error.code() {
                Some(CUDA_ERROR_INVALID_VALUE) => Error::Foreign(
                    "CUDA has not allocated or pinned that address for this GPU; pass memory from \
                     cudaMalloc, cudaHostAlloc or cudaHostRegister, or import it",
                ),
                _ => error,
            })
        };
        if attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer)? == CU_MEMORYTYPE_DEVICE
            && attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, pointer)? == 0
            && attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)?
                != u64::from(self.gpu.info.ordinal)
        {
            return Err(Error::Foreign(
                "that is the memory of another GPU; open the one that CUDA used",
            ));
        }
        let address = attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer)?;
        let memory = DeviceMemory {
            heap: self.clone(),
            address: DeviceAddress::new(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address)?),
            len: attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address)? as usize,
            owner: Owner::Foreign,
        };
        Ok((memory, DeviceAddress::new(address)))
    }
}
