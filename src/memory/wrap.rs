//! Using the memory of HIP, CUDA and the libraries on top of them where it is.

use super::{Buffer, Refused, checked_range};
use crate::error::{Error, Result};
use crate::runtime::{Agent, Handle, ImportOwner};
use aql_packets::DeviceAddress;
use bytemuck::Pod;

impl Agent {
    /// A buffer over `len` elements at `pointer`, in device or pinned memory that HIP, ROCr or CUDA
    /// has allocated, or in one of this agent's own buffers. Nothing is copied.
    ///
    /// `owner` is whatever keeps that memory allocated, such as a tensor. It is dropped after the
    /// buffer, once the work on it has finished: at once if it has, and else when the agent next
    /// allocates, wraps, loads or drops a queue.
    ///
    /// Buffers over one allocation see each other's uses, whether or not they overlap, and share
    /// their [lost writes](Buffer#lost-writes). None sees the other runtime's work: order that with a
    /// [`Stream`](crate::Stream).
    ///
    /// ```
    /// # let agent = aql::Agent::best()?;
    /// let whole = agent.buffer_from(&[1u32, 2, 3, 4])?;
    /// let pointer = whole.address().offset(8);
    /// // Nothing else uses the memory, which stays allocated while `half` lives.
    /// let half = unsafe { agent.wrap::<u32, _>(pointer, 2, ()) }?;
    /// assert_eq!(half.to_vec()?, [3, 4]);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Each comes with the owner.
    ///
    /// - [`Error::Invalid`] or [`Error::Setup`] if the driver does not know the pointer, it is
    ///   another GPU's, it is from `hipMemMap`, or it is not aligned for `T`.
    /// - [`Error::OutOfRange`], in bytes, if the allocation ends too soon. The driver knows only
    ///   the blocks that a caching allocator has asked it for, not what that has made of them.
    ///
    /// # Safety
    ///
    /// The elements must stay allocated until `owner` is dropped. Use of them by other runtimes and
    /// agents, and by the host other than through a buffer, must not race with this buffer's.
    /// Buffers that overlap must be used as one would be: while a call or a view borrows one by
    /// `&mut`, nothing may borrow another, and while one borrows it by `&`, nothing may by `&mut`.
    pub unsafe fn wrap<T: Pod, O: Send + 'static>(
        &self,
        pointer: DeviceAddress,
        len: usize,
        owner: O,
    ) -> Result<Buffer<T>, Refused<O>> {
        // SAFETY: the caller keeps the elements, and the buffer reaches no others.
        match unsafe { self.locate(pointer, len) } {
            Ok(mut buffer) => {
                buffer.handle = buffer.handle.leased(ImportOwner::new(owner).0);
                Ok(buffer)
            }
            Err(error) => Err(Refused::new(error, owner)),
        }
    }

    /// # Safety
    ///
    /// As for [`wrap`](Self::wrap).
    unsafe fn locate<T: Pod>(&self, pointer: DeviceAddress, len: usize) -> Result<Buffer<T>> {
        self.backend()?;
        self.free_finished();
        if len == 0 {
            // An empty tensor has no allocation.
            return self.buffer(0);
        } else if !pointer.get().is_multiple_of(align_of::<T>() as u64) {
            return Err(Error::Invalid(
                "the memory is not aligned for the element type",
            ));
        }
        // SAFETY: the caller's promise.
        let (handle, range, address) = unsafe { Handle::at(self, pointer) }?;
        let [start, size] = [address, range.end].map(|at| at.get().wrapping_sub(range.start.get()));
        let (start, bytes) = (start as usize, len.saturating_mul(size_of::<T>()));
        checked_range(start..start.saturating_add(bytes), size as usize)?;
        let offset = address.get() - handle.memory().address().get();
        let mut buffer = Buffer::over(handle, offset as usize, len)?;
        buffer.is_whole = bytes == size as usize;
        Ok(buffer)
    }
}
