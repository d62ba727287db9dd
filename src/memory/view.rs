//! The host's access to host buffers in place.

use super::resource::Claim;
use super::{Buffer, HostVisible, Patience, host_start};
use crate::{Pod, Result};
use aql_queue::Access;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A host buffer's elements, as a slice. While it lives, no device writes them.
pub struct View<'b, T> {
    elements: &'b [T],
    _claim: Claim<'b>,
}

/// A host buffer's elements, as a mutable slice. While it lives, no device uses them.
pub struct ViewMut<'b, T> {
    elements: &'b mut [T],
    _claim: Claim<'b>,
}

impl<T: Pod, M: HostVisible> Buffer<T, M> {
    /// Waits for the work that writes the buffer, then lends its elements.
    pub fn view(&self) -> Result<View<'_, T>> {
        self.lend(Patience::Wait)
    }

    /// Lends the elements, or says [`Busy`](crate::Error::Busy).
    pub fn try_view(&self) -> Result<View<'_, T>> {
        self.lend(Patience::Refuse)
    }

    /// Waits for the work that uses the buffer, then lends its elements for writing.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        self.lend_mut(Patience::Wait)
    }

    /// Lends the elements for writing, or says [`Busy`](crate::Error::Busy).
    pub fn try_view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        self.lend_mut(Patience::Refuse)
    }

    fn lend(&self, patience: Patience) -> Result<View<'_, T>> {
        let _claim = self.handle.claim(Access::Read, patience)?;
        // SAFETY: the elements are initialised and aligned. Earlier writers have finished; `&self`
        // keeps out new launches that write, and the claim keeps out batches that do.
        let elements = unsafe { self.elements()?.as_ref() };
        Ok(View { elements, _claim })
    }

    fn lend_mut(&mut self, patience: Patience) -> Result<ViewMut<'_, T>> {
        let _claim = self.handle.claim(Access::Write, patience)?;
        // SAFETY: as in `lend`, with `&mut self` and this claim keeping out readers as well.
        let elements = unsafe { self.elements()?.as_mut() };
        Ok(ViewMut { elements, _claim })
    }

    fn elements(&self) -> Result<NonNull<[T]>> {
        let memory = &*self.handle.memory;
        let offset = self.address().get() - memory.address().get();
        // SAFETY: the buffer lies within its memory.
        let start = unsafe { host_start(memory)?.add(offset as usize) };
        Ok(NonNull::slice_from_raw_parts(start.cast(), self.len()))
    }
}

impl<T> Deref for View<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> Deref for ViewMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> DerefMut for ViewMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.elements
    }
}

impl<T: fmt::Debug> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements.fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements.fmt(f)
    }
}
