//! Borrowed ranges of a buffer, for the device's use.

use super::{Buffer, checked_range};
use crate::error::{Error, Result};
use crate::runtime::Handle;
use aql_packets::DeviceAddress;
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::RangeBounds;

/// A range of a [`Buffer`] that a kernel or a copy reads.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'b, T> {
    pub(crate) handle: &'b Handle,
    address: DeviceAddress,
    len: usize,
    /// Whether it is all of its buffer.
    pub(crate) is_whole: bool,
    element: PhantomData<fn() -> T>,
}

/// A range of a [`Buffer`] that a kernel or a copy writes. Pass `&mut` of it to use it again.
#[derive(Debug)]
pub struct SliceMut<'b, T>(pub(crate) Slice<'b, T>);

/// A range that a kernel writes, and that may overlap its other arguments. [`SliceMut::alias`] makes
/// one.
#[derive(Clone, Copy, Debug)]
pub struct Alias<'b, T>(pub(crate) Slice<'b, T>);

impl<'b, T: Pod> Slice<'b, T> {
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

    /// Where the device sees the first element.
    #[inline]
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// A part of this range.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = checked_range(range, self.len)?;
        Ok(Self {
            address: self.address.offset((range.start * size_of::<T>()) as u64),
            len: range.len(),
            is_whole: self.is_whole && range.len() == self.len,
            ..self
        })
    }

    /// The same bytes as elements of another type, such as the numbers in a mapped file.
    #[inline]
    pub fn cast<U: Pod>(self) -> Result<Slice<'b, U>> {
        const { assert!(size_of::<U>() != 0, "a slice's elements must have a size") };
        let bytes = self.len * size_of::<T>();
        let aligned = self.address.get().is_multiple_of(align_of::<U>() as u64);
        if !aligned || !bytes.is_multiple_of(size_of::<U>()) {
            return Err(Error::Invalid(
                "the range is not a whole number of aligned elements of that type",
            ));
        }
        Ok(Slice {
            handle: self.handle,
            address: self.address,
            len: bytes / size_of::<U>(),
            is_whole: self.is_whole,
            element: PhantomData,
        })
    }
}

impl<'b, T: Pod> SliceMut<'b, T> {
    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where the device sees the first element.
    #[inline]
    pub fn address(&self) -> DeviceAddress {
        self.0.address
    }

    /// A part of this range.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// As [`Slice::cast`].
    #[inline]
    pub fn cast<U: Pod>(self) -> Result<SliceMut<'b, U>> {
        self.0.cast().map(SliceMut)
    }

    /// The elements before `middle` and the rest.
    #[inline]
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..middle)?), self.slice(middle..)?))
    }

    /// The same range, for reading.
    #[inline]
    pub fn as_slice(&self) -> Slice<'_, T> {
        self.0
    }

    /// A part of this range for a kernel to write, which leaves the range free for its other
    /// arguments. It is for kernels that work in place, and for tensors that share one arena.
    ///
    /// ```
    /// # use aql::{Agent, Grid, SliceMut};
    /// # let agent = Agent::best()?;
    /// let add = agent.load(&aql_kernels::program())?.kernel("vector_add")?;
    /// let mut arena = agent.buffer_from(&[1.0f32, 2.0, 10.0, 20.0])?;
    /// let all = SliceMut::from(&mut arena);
    /// let (x, y) = (all.as_slice().slice(..2)?, all.as_slice().slice(2..)?);
    ///
    /// // x += y. Each work-item reads its element before it writes it.
    /// unsafe { agent.queue()?.launch(&add, Grid::blocks(1, 64), (x, y, all.alias(..2)?, 2u32)) }?;
    /// assert_eq!(arena.to_vec()?, [11.0, 22.0, 10.0, 20.0]);
    /// # Ok::<(), aql::Error>(())
    /// ```
    #[inline]
    pub fn alias(&self, range: impl RangeBounds<usize>) -> Result<Alias<'_, T>> {
        self.0.slice(range).map(Alias)
    }
}

impl<'b, T: Pod, M> From<&'b Buffer<T, M>> for Slice<'b, T> {
    #[inline(always)]
    fn from(buffer: &'b Buffer<T, M>) -> Self {
        Self {
            handle: &buffer.handle,
            address: buffer.address(),
            len: buffer.len(),
            is_whole: buffer.is_whole,
            element: PhantomData,
        }
    }
}

impl<'b, T: Pod, M> From<&'b mut Buffer<T, M>> for SliceMut<'b, T> {
    #[inline(always)]
    fn from(buffer: &'b mut Buffer<T, M>) -> Self {
        Self(Slice::from(&*buffer))
    }
}

impl<'b, T: Pod> From<&'b mut SliceMut<'_, T>> for SliceMut<'b, T> {
    #[inline(always)]
    fn from(slice: &'b mut SliceMut<'_, T>) -> Self {
        Self(slice.0)
    }
}
