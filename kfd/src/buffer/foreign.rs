//! Memory that belongs to ROCr, and so to HIP.

use super::Backing;
use crate::{Error, ErrorKind, Gpu, Memory, MemoryKind, Result};
use aql_packets::DeviceAddress;
use std::ptr::NonNull;

const NAME: &str = "wrap";

impl Gpu {
    /// The whole of ROCr's allocation that holds `pointer`, and where GPUs see `pointer`, which for
    /// pinned memory may be the CPU's. Dropping the result frees nothing.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] unless it is this GPU's memory, or host memory that it reaches.
    ///
    /// # Safety
    ///
    /// The result may be read and written only where the memory is still allocated, and in ways that
    /// race with none of its other users.
    pub unsafe fn foreign(&'static self, pointer: u64) -> Result<(Memory, DeviceAddress)> {
        self.space.check(NAME)?;
        let rocr = self.kfd().rocr();
        let found = rocr
            .filter(|_| pointer != 0)
            .map(|rocr| rocr.allocation(pointer))
            .transpose()?;
        let Some(found) = found.flatten() else {
            let cause = format!("neither HIP nor ROCr has allocated or pinned {pointer:#x}");
            return Err(Error::invalid(NAME, cause)
                .try_this("pass memory from hipMalloc or hipHostMalloc, and import any other"));
        };
        let gpu_id = self.node().gpu_id();
        if !found.users.contains(&gpu_id) || found.owner.is_some_and(|owner| owner != gpu_id) {
            let cause = format!("{pointer:#x} is memory for another GPU than {self:?}");
            return Err(Error::invalid(NAME, cause).try_this("open the GPU that HIP used"));
        }
        let start = match found.host {
            Some(host) if !found.device.contains(&pointer) => host,
            _ => found.device.start,
        };
        let host = (found.host).and_then(|host| NonNull::new(DeviceAddress::new(host).as_ptr()));
        let memory = Memory {
            gpu: self,
            kind: host.map_or(MemoryKind::Device, |_| MemoryKind::Host),
            address: DeviceAddress::new(found.device.start),
            size: (found.device.end - found.device.start) as usize,
            host,
            backing: Backing::Foreign,
        };
        let address = memory.address.offset(pointer.wrapping_sub(start));
        Ok((memory, address))
    }
}

impl Memory {
    /// Only its owner can map foreign memory on a peer, so this looks whether that has been done.
    pub(super) fn check_reach(&self, peer: &Gpu) -> Result<()> {
        let rocr = self.gpu.kfd().rocr();
        let found = rocr.map(|rocr| rocr.allocation(self.address.get()));
        match found.transpose()?.flatten() {
            Some(found) if found.users.contains(&peer.node().gpu_id()) => Ok(()),
            _ => {
                let cause = format!("HIP has not mapped this memory for {peer:?}");
                Err(Error::new(ErrorKind::Unsupported, "share", cause)
                    .try_this("call hipDeviceEnablePeerAccess first"))
            }
        }
    }
}
