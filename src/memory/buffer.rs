//! Typed, owned device-visible memory.

use super::{Slice, SliceMut, checked_range};
use crate::error::{Error, Result};
use crate::kinds::MemoryKind;
use crate::runtime::{Agent, Handle, WhenBusy};
use aql_packets::DeviceAddress;
use aql_queue::Access;
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::time::Duration;

/// Marks a [`Buffer`] that the host reaches only by copying.
#[derive(Clone, Copy, Debug)]
pub enum Device {}

/// Marks a [`Buffer`] that the host can [view](Buffer::view) in place.
#[derive(Clone, Copy, Debug)]
pub enum Host {}

/// The kinds of [`Buffer`] that the host can [view](Buffer::view) in place.
pub trait HostVisible: sealed::Sealed {}

pub(super) mod sealed {
    pub trait Sealed {}
}

impl sealed::Sealed for Host {}
impl HostVisible for Host {}

/// A [`Buffer`] in host memory.
pub type HostBuffer<T> = Buffer<T, Host>;

/// An array that kernels can use, in [`Device`] or [`Host`] memory.
///
/// Pass `&buffer` to a kernel that reads it and `&mut buffer` to one that writes it. The buffer
/// records that use: host access waits for it, and if the buffer is dropped first, its memory is
/// freed later. Tracking is by the whole buffer, whatever range was passed.
///
/// ```
/// # let agent = aql::Agent::best()?;
/// let mut buffer = agent.buffer::<u32>(4)?;
/// buffer.write(1, &[5, 6])?;
/// assert_eq!(buffer.to_vec()?, [0, 5, 6, 0]);
/// # Ok::<(), aql::Error>(())
/// ```
///
/// # Lost writes
///
/// If work that was to write a buffer never finishes, because its queue faulted or was
/// [closed](crate::Queue::close) on a timeout, the buffer does not hold what was asked for. Reading
/// it, viewing it and passing it to a kernel then give [`Error::Fault`], even after that queue is
/// gone. Once the queue is gone, either of these makes the buffer usable again:
///
/// - one [`write`](Self::write), [copy](crate::CopyQueue::copy) or [fill](crate::CopyQueue::fill)
///   of all of it;
/// - [`accept_contents`](Self::accept_contents), for a kernel that is to write all of it. The
///   library cannot tell that from one that adds to what is there.
pub struct Buffer<T, M = Device> {
    pub(crate) handle: Handle,
    address: DeviceAddress,
    len: usize,
    /// Whether writing all of it replaces all that its resource's lost writes could have spoilt.
    pub(super) is_whole: bool,
    element: PhantomData<fn() -> (T, M)>,
}

impl Agent {
    /// `len` zeroed elements in the device's own memory. [`Buffer`] has an example.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`], or [`Error::Setup`] if the driver refuses for another reason. The
    /// other ways to make a buffer fail likewise.
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, len, MemoryKind::Device)
    }

    /// `len` zeroed elements in host memory, which the device reaches over its bus.
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        Buffer::allocate(self, len, MemoryKind::Host)
    }

    /// `len` zeroed elements in memory of exactly this `kind`.
    pub fn buffer_in<T: Pod>(&self, kind: MemoryKind, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, len, kind)
    }

    /// A copy of `data` in the device's own memory.
    pub fn buffer_from<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.buffer(data.len())?.holding(data)
    }

    /// A copy of `data` in host memory.
    pub fn host_buffer_from<T: Pod>(&self, data: &[T]) -> Result<HostBuffer<T>> {
        self.host_buffer(data.len())?.holding(data)
    }
}

impl<T: Pod, M> Buffer<T, M> {
    fn allocate(agent: &Agent, len: usize, kind: MemoryKind) -> Result<Self> {
        let memory = agent.allocate(len.saturating_mul(size_of::<T>()), kind)?;
        Self::whole(Handle::new(agent, memory), len)
    }

    /// A buffer over the first `len` elements of `handle`'s memory, which has that many.
    pub(super) fn whole(handle: Handle, len: usize) -> Result<Self> {
        Self::over(handle.listed(0, len * size_of::<T>()), 0, len)
    }

    /// A buffer over `len` elements from `offset` bytes into `handle`'s memory, which has them.
    pub(super) fn over(handle: Handle, offset: usize, len: usize) -> Result<Self> {
        let host = handle
            .memory()
            .host()
            .map(|host| host.as_ptr().wrapping_add(offset));
        if host.is_some_and(|host| !host.cast::<T>().is_aligned()) {
            return Err(Error::Invalid(
                "the memory is not aligned for the element type",
            ));
        }
        Ok(Self::aligned(handle, offset, len))
    }

    /// As [`over`](Self::over), where the host's side is known to be aligned.
    pub(super) fn aligned(handle: Handle, offset: usize, len: usize) -> Self {
        const { assert!(size_of::<T>() != 0, "a buffer's elements must have a size") };
        Self {
            address: handle.memory().address().offset(offset as u64),
            handle,
            len,
            is_whole: true,
            element: PhantomData,
        }
    }

    fn holding(mut self, data: &[T]) -> Result<Self> {
        self.write(0, data)?;
        Ok(self)
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the device sees the first element. A kernel that gets there through a pointer of its
    /// own needs the buffer named as [`Indirect`](crate::Indirect).
    #[inline]
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// The agent that owns the memory.
    pub fn agent(&self) -> &Agent {
        self.handle.agent()
    }

    /// A range for a kernel or a copy to read.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Slice::from(self).slice(range)
    }

    /// A range for a kernel or a copy to write.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        SliceMut::from(self).slice(range)
    }

    /// The elements before `middle` and the rest, both writable.
    #[inline]
    pub fn split_at_mut(&mut self, middle: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        SliceMut::from(self).split_at(middle)
    }

    /// Waits for the work that writes the buffer, then fills `to` from element `start` on.
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`] if the buffer is too short.
    /// - [`Error::Timeout`] if the work outlasts its queue's
    ///   [timeout](crate::QueueBuilder::timeout).
    /// - [`Error::Fault`] if that queue has faulted, or the buffer has [lost a write](#lost-writes).
    pub fn read(&self, start: usize, to: &mut [T]) -> Result<()> {
        self.copy_out(start, to, WhenBusy::Wait)
    }

    /// Like [`read`](Self::read), but waits up to `timeout`.
    pub fn read_timeout(&self, start: usize, to: &mut [T], timeout: Duration) -> Result<()> {
        self.copy_out(start, to, WhenBusy::WaitFor(timeout))
    }

    /// Waits for the work that writes the buffer, then copies all of it out.
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read), and [`Error::OutOfMemory`] if the host has no room for it.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.copy_all_out(WhenBusy::Wait)
    }

    /// Like [`to_vec`](Self::to_vec), but waits up to `timeout`.
    pub fn to_vec_timeout(&self, timeout: Duration) -> Result<Vec<T>> {
        self.copy_all_out(WhenBusy::WaitFor(timeout))
    }

    /// Waits for the work that uses the buffer, then copies `from` in from element `start` on.
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read), except that a lost write is no obstacle.
    pub fn write(&mut self, start: usize, from: &[T]) -> Result<()> {
        let to = self.element_address(start, from.len())?;
        let access = self.handle.host_access(Access::Write, WhenBusy::Wait)?;
        if !from.is_empty() {
            // SAFETY: the range is ours; `access` keeps out devices, and `&mut self` the host.
            unsafe { self.handle.memory().write(to, bytemuck::cast_slice(from)) }?;
        }
        if self.is_whole && from.len() == self.len {
            access.accept_contents();
        }
        Ok(())
    }

    /// Waits for the work that uses the buffer, and then lets it be used as it is, although it has
    /// [lost a write](#lost-writes). It fails as [`write`](Self::write) does.
    pub fn accept_contents(&mut self) -> Result<()> {
        let access = self.handle.host_access(Access::Write, WhenBusy::Wait)?;
        access.accept_contents();
        Ok(())
    }

    /// Whether any work that uses the buffer is unfinished. Work that met a fault stays so until
    /// its queue is dropped, so do not loop on this: poll a [`Completion`](crate::Completion).
    pub fn is_busy(&self) -> bool {
        self.handle.is_busy()
    }

    /// Lets `peer`'s kernels and copies use the buffer in place. Needs
    /// [`Feature::PeerAccess`](crate::Feature::PeerAccess).
    pub fn share_with(&self, peer: &Agent) -> Result<()> {
        self.agent().backend()?;
        self.handle.share_with(peer)
    }

    fn copy_out(&self, start: usize, to: &mut [T], when_busy: WhenBusy) -> Result<()> {
        let from = self.element_address(start, to.len())?;
        let access = self.handle.host_access(Access::Read, when_busy)?;
        access.check_contents()?;
        if to.is_empty() {
            return Ok(());
        }
        let to = bytemuck::cast_slice_mut(to);
        // SAFETY: the range is ours; `access` keeps out devices, and `&self` the host's writes.
        unsafe { self.handle.memory().read(from, to) }
    }

    fn copy_all_out(&self, when_busy: WhenBusy) -> Result<Vec<T>> {
        let mut elements = bytemuck::try_zeroed_vec(self.len).map_err(|()| {
            let kind = MemoryKind::Host;
            Error::OutOfMemory {
                kind,
                requested: (self.len * size_of::<T>()) as u64,
                available: self.agent().budget(kind).map_or(0, |budget| budget.free),
                purpose: None,
            }
        })?;
        self.copy_out(0, &mut elements, when_busy)?;
        Ok(elements)
    }

    pub(super) fn element_address(&self, start: usize, count: usize) -> Result<DeviceAddress> {
        checked_range(start..start.saturating_add(count), self.len)?;
        Ok(self.address.offset((start * size_of::<T>()) as u64))
    }
}

impl<T, M> fmt::Debug for Buffer<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("address", &self.address)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
