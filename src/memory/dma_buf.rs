//! Sharing memory with other drivers and processes.

use super::Buffer;
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::runtime::{Agent, Handle};
use bytemuck::Pod;
use std::os::fd::{AsFd, OwnedFd};

impl Agent {
    /// Lets the device use a dma-buf in place, as many whole elements as it holds: another GPU's
    /// export, a camera's frame, a block of a DMA heap such as CMA. The descriptor may be closed
    /// afterwards. Needs [`Feature::DmaBufImport`].
    ///
    /// The buffer tracks only its own uses. Keeping out of the way of the memory's other users is
    /// up to the caller.
    pub fn import_dma_buf<T: Pod>(&self, dma_buf: impl AsFd) -> Result<Buffer<T>> {
        let backend = self.backend_with(Feature::DmaBufImport)?;
        let (memory, bytes) = backend.import_dma_buf(dma_buf.as_fd())?;
        Buffer::whole(Handle::new(self, memory), bytes / size_of::<T>())
    }
}

impl<T: Pod> Buffer<T> {
    /// A dma-buf for the buffer's memory, rounded up to pages, which keeps that memory alive.
    /// Needs [`Feature::DmaBufExport`].
    pub fn export_dma_buf(&self) -> Result<OwnedFd> {
        self.agent().backend_with(Feature::DmaBufExport)?;
        if self.handle.has_neighbours() {
            return Err(Error::Invalid(
                "a pool's buffer, or a wrapped one, cannot be exported without its neighbours",
            ));
        }
        self.handle.memory().export()
    }
}
