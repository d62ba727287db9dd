//! The memory behind `malloc` on the device.
//!
//! The device library serves small blocks itself, from slabs of 2 MiB that it must get aligned to
//! their size. It asks the host for those, and for every block above 3 KiB. It recognises such a
//! block later by its address, which must be aligned to a page.

use aql_kfd::{Gpu, Memory, MemoryKind};
use std::collections::HashMap;

/// The device library's own tables, which start as zeros.
pub(super) const HEADER_SIZE: usize = 128 << 10;

const PAGE: u64 = 4096;
/// `aql-kfd` aligns an allocation of this size to its size.
const SLAB: u64 = 2 << 20;

/// The blocks that kernels have asked the host for.
///
/// A process can have only some thousands of allocations, so those of up to half a slab are cut from
/// shared slabs, in powers of two. These slabs are kept for reuse.
#[derive(Default)]
pub(super) struct Heap {
    in_use: HashMap<u64, Block>,
    /// The addresses of the free parts of each size.
    free: HashMap<u64, Vec<u64>>,
    slabs: Vec<Memory>,
}

enum Block {
    Part { size: u64 },
    Whole(#[expect(dead_code, reason = "held for its Drop")] Memory),
}

impl Heap {
    /// The address of `size` bytes, or `None` if there is no room.
    pub(super) fn allocate(&mut self, gpu: &'static Gpu, size: u64) -> Option<u64> {
        let allocate = |size: u64| gpu.allocate(MemoryKind::Device, size as usize).ok();
        let (address, block) = if size > SLAB / 2 {
            let memory = allocate(size)?;
            (memory.address().get(), Block::Whole(memory))
        } else {
            let size = size.next_power_of_two().max(PAGE);
            let free = self.free.entry(size).or_default();
            if free.is_empty() {
                let slab = allocate(SLAB)?;
                let start = slab.address().get();
                free.extend((start..start + SLAB).step_by(size as usize));
                self.slabs.push(slab);
            }
            (free.pop()?, Block::Part { size })
        };
        self.in_use.insert(address, block);
        Some(address)
    }

    /// Frees the block at `address`, and says whether there was one.
    pub(super) fn free(&mut self, address: u64) -> bool {
        let block = self.in_use.remove(&address);
        if let Some(Block::Part { size }) = block {
            self.free.entry(size).or_default().push(address);
        }
        block.is_some()
    }
}
