//! The host's access to host buffers in place.

use super::{Buffer, HostVisible};
use crate::backend::host_start;
use crate::error::Result;
use crate::runtime::{HostAccess, WhenBusy};
use aql_queue::Access;
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::time::Duration;

/// A host buffer's elements, as a slice. While it lives, no device writes them.
pub struct View<'b, T> {
    /// Not a reference, which would promise that the elements stay as they are until a function
    /// that was given the view returns, even if it drops the view and a batch then writes them.
    elements: NonNull<[T]>,
    _access: HostAccess<'b>,
    borrow: PhantomData<&'b [T]>,
}

/// A host buffer's elements, as a mutable slice. While it lives, no device uses them.
pub struct ViewMut<'b, T>(View<'b, T>, PhantomData<&'b mut [T]>);

// SAFETY: a view stands for a `&[T]`. A `ViewMut` also needs what its `&mut [T]` does.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for View<'_, T> {}

impl<T: Pod, M: HostVisible> Buffer<T, M> {
    /// Waits for the work that writes the buffer, then lends its elements.
    ///
    /// ```
    /// # let agent = aql::Agent::best()?;
    /// let mut buffer = agent.host_buffer::<u32>(3)?;
    /// buffer.view_mut()?[1] = 5;
    /// assert_eq!(*buffer.view()?, [0, 5, 0]);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Timeout`](crate::Error::Timeout) and [`Fault`](crate::Error::Fault), as for
    /// [`read`](Self::read). The other views fail likewise.
    pub fn view(&self) -> Result<View<'_, T>> {
        self.lend(Access::Read, WhenBusy::Wait)
    }

    /// Like [`view`](Self::view), but waits up to `timeout`.
    pub fn view_timeout(&self, timeout: Duration) -> Result<View<'_, T>> {
        self.lend(Access::Read, WhenBusy::WaitFor(timeout))
    }

    /// Lends the elements, or says [`Busy`](crate::Error::Busy).
    pub fn try_view(&self) -> Result<View<'_, T>> {
        self.lend(Access::Read, WhenBusy::Refuse)
    }

    /// Waits for the work that uses the buffer, then lends its elements for writing.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        self.lend_mut(WhenBusy::Wait)
    }

    /// Like [`view_mut`](Self::view_mut), but waits up to `timeout`.
    pub fn view_mut_timeout(&mut self, timeout: Duration) -> Result<ViewMut<'_, T>> {
        self.lend_mut(WhenBusy::WaitFor(timeout))
    }

    /// Lends the elements for writing, or says [`Busy`](crate::Error::Busy).
    pub fn try_view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        self.lend_mut(WhenBusy::Refuse)
    }

    fn lend(&self, access: Access, when_busy: WhenBusy) -> Result<View<'_, T>> {
        let access = self.handle.host_access(access, when_busy)?;
        access.check_contents()?;
        Ok(View {
            _access: access,
            elements: self.elements()?,
            borrow: PhantomData,
        })
    }

    fn lend_mut(&mut self, when_busy: WhenBusy) -> Result<ViewMut<'_, T>> {
        Ok(ViewMut(self.lend(Access::Write, when_busy)?, PhantomData))
    }

    fn elements(&self) -> Result<NonNull<[T]>> {
        let memory = self.handle.memory();
        let offset = self.address().get() - memory.address().get();
        // SAFETY: the buffer lies within its memory.
        let start = unsafe { host_start(memory)?.add(offset as usize) };
        Ok(NonNull::slice_from_raw_parts(start.cast(), self.len()))
    }
}

impl<T> Deref for View<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are initialised and aligned. Earlier writers have finished; the
        // buffer's borrow keeps out new launches that write, and `_access` keeps out batches that do.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for ViewMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for ViewMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for a `View`, with an exclusive borrow and access keeping out readers as well.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
