//! A queue's blocks of arguments, one for each slot.
//!
//! They are always written in host memory. The device reads them there, or else in a copy in its own
//! memory. Only a system-scope acquire drops what its caches hold of that copy, so the first packet
//! of every submission must have one.

use crate::backend::{Memory, host_start};
use crate::error::Result;
use crate::kinds::MemoryKind;
use crate::runtime::TrackOwner;
use aql_packets::DeviceAddress;
use aql_queue::{ArgumentPool, PacketIndex};
use std::slice;

pub(super) struct ArgumentBlocks {
    pool: ArgumentPool,
    /// The host's side of blocks that are on the device. The queue's owner keeps what the device reads.
    staging: Option<Box<dyn Memory>>,
}

impl ArgumentBlocks {
    /// New blocks, whose memory replaces any that the idle queue had before.
    pub(super) fn new(owner: &mut TrackOwner, block_size: usize, on_device: bool) -> Result<Self> {
        let (agent, capacity) = (owner.track().agent(), owner.track().capacity());
        let size = block_size * capacity.get();
        let host = agent.allocate(size, MemoryKind::Host)?;
        let start = host_start(&*host)?;
        // Touch every page now. A first touch is a page fault, which would enter the kernel in a launch.
        // SAFETY: the memory is new and this large.
        unsafe { start.write_bytes(0, size) };
        let (memory, staging) = if on_device {
            let device = agent.allocate(size, MemoryKind::VisibleDevice)?;
            // SAFETY: both are new and this large.
            unsafe {
                device.write(
                    device.address(),
                    slice::from_raw_parts(start.as_ptr(), size),
                )
            }?;
            (device, Some(host))
        } else {
            (host, None)
        };
        let pool = ArgumentPool::new(start, memory.address(), block_size, capacity);
        owner.keep_arguments(memory);
        Ok(Self { pool, staging })
    }

    #[inline(always)]
    pub(super) fn block_size(&self) -> usize {
        self.pool.block_size()
    }

    #[inline(always)]
    pub(super) fn are_on_device(&self) -> bool {
        self.staging.is_some()
    }

    /// Has `write` fill `size` bytes from the start of the block of `index`, and returns where the
    /// device sees them. `write` is told that too.
    ///
    /// # Safety
    ///
    /// They must lie in the blocks of slots that the caller has reserved before the timeline's bound
    /// and not yet published, without passing the ring's end. `owner` must be the one given to `new`.
    #[inline(always)]
    pub(super) unsafe fn fill(
        &self,
        owner: &TrackOwner,
        index: PacketIndex,
        size: usize,
        write: impl FnOnce(&mut [u8], DeviceAddress),
    ) -> DeviceAddress {
        let (host, device) = self.pool.block(index);
        // SAFETY: the blocks are initialised, their last users have finished, and the
        // reservation keeps out other threads.
        let bytes = unsafe { slice::from_raw_parts_mut(host, size) };
        write(bytes, device);
        if self.are_on_device() {
            // SAFETY: the same goes for the device's side of the blocks.
            unsafe { copy_to_device(owner, device, bytes) };
        }
        device
    }
}

/// Returns when the bytes have arrived, so that no doorbell can pass them.
///
/// # Safety
///
/// They must fit the owner's arguments at `to`, which nobody else is using.
#[cold]
#[inline(never)]
unsafe fn copy_to_device(owner: &TrackOwner, to: DeviceAddress, bytes: &[u8]) {
    // SAFETY: the caller vouches for the range.
    let written = owner.arguments().map(|it| unsafe { it.write(to, bytes) });
    debug_assert!(
        matches!(written, Some(Ok(()))),
        "only a fork keeps the host from visible memory, and the queue was found alive"
    );
}
