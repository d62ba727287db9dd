//! Memory for kernel arguments, a block for each ring slot.

use crate::{Capacity, PacketIndex};
use aql_packets::DeviceAddress;
use core::ptr::NonNull;

/// Equal blocks of device-visible memory, one for each slot of a ring.
///
/// A kernel reads its arguments for as long as it runs, well after the read index has passed it.
/// So a block belongs to whoever reserved its slot *before [`Timeline::bound`]*, until the signal
/// armed for it completes.
///
/// [`Timeline::bound`]: crate::Timeline::bound
#[derive(Clone, Copy, Debug)]
pub struct ArgumentPool {
    host: NonNull<u8>,
    device: DeviceAddress,
    block_size: usize,
    capacity: Capacity,
}

// SAFETY: the pool only computes addresses; it accesses nothing.
unsafe impl Send for ArgumentPool {}
// SAFETY: as for `Send`.
unsafe impl Sync for ArgumentPool {}

impl ArgumentPool {
    /// A pool over `capacity` blocks that the host sees at `host` and the device at `device`.
    pub const fn new(
        host: NonNull<u8>,
        device: DeviceAddress,
        block_size: usize,
        capacity: Capacity,
    ) -> Self {
        Self {
            host,
            device,
            block_size,
            capacity,
        }
    }

    /// The bytes in a block.
    pub const fn block_size(&self) -> usize {
        self.block_size
    }

    /// The block of packet `index`, as the host and as the device see it.
    #[inline(always)]
    pub fn block(&self, index: PacketIndex) -> (*mut u8, DeviceAddress) {
        let offset = self.capacity.slot(index) * self.block_size;
        (
            self.host.as_ptr().wrapping_add(offset),
            self.device.offset(offset as u64),
        )
    }
}
