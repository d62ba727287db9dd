//! Small buffers without a syscall.

use super::{Buffer, Device, Host};
use crate::backend::Memory;
use crate::error::{Error, Result};
use crate::kinds::MemoryKind;
use crate::runtime::{Agent, Handle};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// No two blocks share a cache line, on any agent.
const BLOCK_ALIGN: usize = 256;

/// One allocation cut into equal blocks, which it hands out as buffers with no syscall and no heap
/// allocation.
///
/// A block comes back by itself once its buffer is dropped and its work has finished. The memory is
/// freed when the pool and all of its buffers are gone. Each block costs 3 KiB of bookkeeping.
///
/// ```
/// # let agent = aql::Agent::best()?;
/// let mut pool = agent.host_pool(1024, 16)?;
/// let mut small = pool.take::<u32>(3)?;
/// small.write(0, &[1, 2, 3])?;
/// assert_eq!(*small.view()?, [1, 2, 3]);
/// # Ok::<(), aql::Error>(())
/// ```
pub struct Pool<M = Device> {
    blocks: Arc<[Handle]>,
    block_size: usize,
    kind: MemoryKind,
    /// Where the next search starts: the block that has been out the longest.
    next: usize,
    memory: PhantomData<M>,
}

impl Agent {
    /// A pool of `blocks` blocks of at least `block_size` bytes, in the device's own memory.
    /// [`Pool`] has an example.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless there are 1 to 1,048,576 blocks, and those of
    /// [`buffer`](Self::buffer).
    pub fn pool(&self, block_size: usize, blocks: usize) -> Result<Pool> {
        Pool::new(self, MemoryKind::Device, block_size, blocks)
    }

    /// A pool of `blocks` blocks of at least `block_size` bytes, in host memory.
    pub fn host_pool(&self, block_size: usize, blocks: usize) -> Result<Pool<Host>> {
        Pool::new(self, MemoryKind::Host, block_size, blocks)
    }
}

impl<M> Pool<M> {
    fn new(agent: &Agent, kind: MemoryKind, block_size: usize, blocks: usize) -> Result<Self> {
        if !(1..=1 << 20).contains(&blocks) {
            return Err(Error::Invalid("a pool must have 1 to 1,048,576 blocks"));
        }
        let block_size = block_size
            .max(1)
            .div_ceil(BLOCK_ALIGN)
            .saturating_mul(BLOCK_ALIGN);
        let memory: Arc<dyn Memory> = agent
            .allocate(block_size.saturating_mul(blocks), kind)?
            .into();
        Ok(Self {
            blocks: (0..blocks)
                .map(|block| {
                    Handle::with(agent, memory.clone(), None).listed(block * block_size, block_size)
                })
                .collect(),
            block_size,
            kind,
            next: 0,
            memory: PhantomData,
        })
    }

    /// The most bytes that one buffer can have.
    pub fn block_size(&self) -> usize {
        self.block_size
    }

    /// A buffer of `len` elements, which hold whatever the block's last user left in them.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] if no block is free, and [`Error::Invalid`] if the buffer would be
    /// larger than one.
    pub fn take<T: Pod>(&mut self, len: usize) -> Result<Buffer<T, M>> {
        self.blocks[0].agent().backend()?;
        let requested = len.saturating_mul(size_of::<T>());
        if requested > self.block_size {
            return Err(Error::Invalid(
                "the buffer is larger than the pool's blocks",
            ));
        }
        let mut candidates = (self.next..self.blocks.len()).chain(0..self.next);
        let taken = candidates.find_map(|block| Some((block, Handle::take(&self.blocks, block)?)));
        let (block, handle) = taken.ok_or(Error::OutOfMemory {
            kind: self.kind,
            requested: requested as u64,
            available: 0,
            purpose: None,
        })?;
        self.next = block + 1;
        Buffer::over(handle, block * self.block_size, len)
    }
}

impl<M> fmt::Debug for Pool<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("kind", &self.kind)
            .field("block_size", &self.block_size)
            .field("blocks", &self.blocks.len())
            .finish()
    }
}
