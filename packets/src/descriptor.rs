//! The structure around a queue's read and write index.

use crate::DeviceAddress;
use bytemuck::{Pod, Zeroable};
use core::mem::offset_of;

/// A queue as AMD's firmware sees it (`amd_queue_t`).
///
/// The driver is told only where the two indices are. Firmware finds the rest by going back
/// `read_index_offset` bytes from the read index, and caches it when the queue is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct QueueDescriptor {
    /// [`Self::MULTI_PRODUCER`].
    pub queue_type: u32,
    /// [`Self::KERNEL_DISPATCH`].
    pub features: u32,
    /// The ring's first slot.
    pub ring: DeviceAddress,
    /// A doorbell signal, for kernels that enqueue packets themselves.
    pub doorbell_signal: DeviceAddress,
    /// The ring's size in packets.
    pub capacity: u32,
    /// Zero.
    pub reserved0: u32,
    /// A number unique among the process's queues.
    pub id: u64,
    /// Extensions that software offers firmware; zero for none.
    pub caps: u32,
    /// Zero.
    pub reserved1: [u32; 3],
    /// How many packets the host has published.
    pub write_index: u64,
    /// The high half of the address at which group memory appears.
    pub group_aperture_high: u32,
    /// The high half of the address at which private memory appears.
    pub private_aperture_high: u32,
    /// The number of compute units, less one.
    pub max_cu_id: u32,
    /// The number of waves that a compute unit holds, less one.
    pub max_wave_id: u32,
    /// Zero.
    pub reserved2: [u32; 12],
    /// How many packets the device has fetched. They may still be running.
    pub read_index: u64,
    /// The offset of `read_index` in this structure.
    pub read_index_offset: u32,
    /// The `COMPUTE_TMPRING_SIZE` register: how many waves have scratch, and how much each.
    pub scratch_ring_size: u32,
    /// The buffer descriptor through which kernels reach scratch.
    pub scratch_resource: [u32; 4],
    /// The scratch memory.
    pub scratch: DeviceAddress,
    /// Bytes of scratch for each XCC. Debuggers read it.
    pub scratch_size: u64,
    /// Bytes of scratch for each lane of a 64-lane wave.
    pub scratch_lane_size: u32,
    /// [`Self::POINTERS_64`] and the other property bits.
    pub properties: u32,
    /// The last packet that may use the scratch memory; all ones for no limit.
    pub scratch_last_index: u64,
    /// The signal in which firmware reports why the queue stopped.
    pub inactive_signal: DeviceAddress,
    /// The same as `scratch_last_index`, for a second scratch buffer.
    pub alternate_scratch_last_index: u64,
    /// Zero.
    pub reserved3: [u32; 12],
}

impl QueueDescriptor {
    /// The queue type that allows several producers.
    pub const MULTI_PRODUCER: u32 = 0;
    /// The feature bit of a queue that takes kernel dispatches.
    pub const KERNEL_DISPATCH: u32 = 1;
    /// The property bit for 64-bit addresses.
    pub const POINTERS_64: u32 = 1 << 1;
    /// The property bit that has firmware put timestamps in completion signals.
    pub const PROFILING: u32 = 1 << 3;

    /// An empty queue over `capacity` slots at `ring`, with the fields that no GPU varies.
    pub fn new(ring: DeviceAddress, capacity: u32) -> Self {
        Self {
            queue_type: Self::MULTI_PRODUCER,
            features: Self::KERNEL_DISPATCH,
            ring,
            capacity,
            read_index_offset: offset_of!(Self, read_index) as u32,
            properties: Self::POINTERS_64,
            scratch_last_index: u64::MAX,
            alternate_scratch_last_index: u64::MAX,
            ..Self::zeroed()
        }
    }
}
