//! The host's side of device/layout.h.

use aql_packets::DeviceAddress;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The most work-items in a workgroup.
pub const MAX_WORKGROUP: u32 = 1024;
/// The most bytes of arguments that a kernel can take.
pub const MAX_ARGUMENT_SIZE: u32 = 4096;

/// The threads of a seat's block that run kernels.
pub(crate) const CREW_THREADS: u32 = MAX_WORKGROUP - 64;
/// One for each lane of a scout.
pub(crate) const MAX_SEATS: usize = 32;
pub(crate) const MAX_BLOCKS: u32 = 512;
pub(crate) const BOARD_BYTES: usize = 2_138_880;
/// What every word of a free slot holds.
pub(crate) const POISON: u32 = 0xA5C3_0001;

/// Bits of [`Orders::order`]. The rest count orders, so that each differs from the last.
pub(crate) const SERVE: u32 = 1;
pub(crate) const LEAVE: u32 = 2;
pub(crate) const NEXT_ORDER: u32 = 4;

/// A queue's place at the processor.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Seat {
    pub(crate) orders: Line<Orders>,
    pub(crate) queue: Line<QueueLayout>,
    pub(crate) write_index: Line<AtomicU64>,
    pub(crate) read_index: Line<AtomicU64>,
    pub(crate) status: Line<Status>,
}

const _: () = assert!(size_of::<Seat>() == 640);

#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Line<T>(T);

impl<T> std::ops::Deref for Line<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// What the processor polls.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Orders {
    pub(crate) doorbell: AtomicU64,
    pub(crate) order: AtomicU32,
}

/// Read by the processor when it is ordered to serve.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct QueueLayout {
    pub(crate) ring: AtomicU64,
    pub(crate) pool: [AtomicU64; 2],
    pub(crate) capacity: AtomicU32,
    pub(crate) timestamps: AtomicU32,
}

/// Written by the processor.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Status {
    /// Every packet before this has completed. Updated only in a lull.
    pub(crate) finished: AtomicU64,
    /// The GPU's clock just before it wrote `obeyed`.
    pub(crate) clock: AtomicU64,
    pub(crate) obeyed: AtomicU32,
    pub(crate) fault: AtomicU32,
}

/// The processor's one parameter.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Chip {
    pub(crate) seats: DeviceAddress,
    pub(crate) boards: DeviceAddress,
    pub(crate) seat_count: u32,
    pub(crate) group_size: u32,
}

/// Kernels are numbered below this.
pub(crate) const MAX_KERNELS: usize = 1 << 16;
/// The bit of a kernel object that keeps its dispatches on their queue's own block.
pub(crate) const STAYS_HOME: u64 = 1 << 26;

/// What a packet carries in place of a kernel's address.
pub(crate) fn kernel_object(index: usize, signature: &crate::ptx::Signature) -> DeviceAddress {
    DeviceAddress::new(
        index as u64
            | u64::from(signature.argument_size().div_ceil(16)) << 16
            | u64::from(signature.synchronises) << 25
            | u64::from(signature.group_size / 16) << 32
            | 0xA91C << 48,
    )
}
