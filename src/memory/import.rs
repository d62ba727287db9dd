//! Letting a device use ordinary memory where it is.

use super::buffer::sealed::Sealed;
use super::{Buffer, HostBuffer, HostVisible, checked_range};
use crate::backend::Memory;
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::kinds::MemoryKind;
use crate::runtime::{Agent, Handle, ImportOwner};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::{error, fmt};

/// Marks a [`Buffer`] over the memory of an `O`, such as a `Vec`, which it can
/// [give back](Buffer::into_inner).
#[derive(Debug)]
pub struct Imported<O>(PhantomData<fn(O) -> O>);

impl<O> Sealed for Imported<O> {}
impl<O> HostVisible for Imported<O> {}

/// An error, together with the value that the failed call was given.
pub struct Refused<V> {
    error: Error,
    value: V,
}

impl<V> Refused<V> {
    pub(super) fn new(error: Error, value: V) -> Self {
        Self { error, value }
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The value, as it was.
    pub fn into_inner(self) -> V {
        self.value
    }
}

impl Agent {
    /// Lets the device use `owner`'s elements where they are: a `Vec`, a boxed slice, a writable
    /// memory-mapped file. Nothing is copied, ever. Needs [`Feature::HostImport`].
    ///
    /// Any alignment will do. The device is given whole pages, so a kernel that strays can reach
    /// the neighbouring bytes.
    ///
    /// ```
    /// # let agent = aql::Agent::best()?;
    /// let mut imported = agent.import(vec![0_u32; 4])?;
    /// agent.copy_queue()?.fill(&mut imported, 7)?;
    /// assert_eq!(imported.into_inner()?, [7; 4]);
    /// # Ok::<(), aql::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without the feature, or [`Error::Setup`] if the driver refuses the
    /// memory, as it does a read-only mapping. Either comes with the owner.
    pub fn import<T: Pod, O>(&self, owner: O) -> Result<Buffer<T, Imported<O>>, Refused<O>>
    where
        O: AsMut<[T]> + Send + 'static,
    {
        self.import_as(Feature::HostImport, owner)
    }

    /// Like [`import`](Self::import), but the driver may move the pages to the device, as
    /// [`prefetch`](Buffer::prefetch) asks it to, and back when the host touches them. Needs
    /// [`Feature::Prefetch`].
    pub fn import_movable<T: Pod, O>(&self, owner: O) -> Result<Buffer<T, Imported<O>>, Refused<O>>
    where
        O: AsMut<[T]> + Send + 'static,
    {
        self.import_as(Feature::Prefetch, owner)
    }

    /// Like [`import`](Self::import), for memory that the buffer does not own, such as a
    /// `&mut [T]`. Drivers refuse memory that is mapped read-only.
    ///
    /// # Safety
    ///
    /// `elements` must stay allocated and initialised until the buffer, and every batch, graph or
    /// plan that holds it, is dropped with all its work finished. Until then the host may access it
    /// other than through the buffer only while no conflicting work is unfinished and no view exists.
    /// If it is not writable, nothing may write it through the buffer.
    pub unsafe fn import_borrowed<T: Pod>(&self, elements: *mut [T]) -> Result<HostBuffer<T>> {
        let elements = NonNull::new(elements).ok_or(Error::Invalid("the pointer is null"))?;
        // SAFETY: the caller keeps the memory until the buffer's is freed.
        let memory = unsafe { self.map(Feature::HostImport, elements) }?;
        Buffer::whole(Handle::new(self, memory), elements.len())
    }

    fn import_as<T: Pod, O>(
        &self,
        feature: Feature,
        owner: O,
    ) -> Result<Buffer<T, Imported<O>>, Refused<O>>
    where
        O: AsMut<[T]> + Send + 'static,
    {
        let (kept, mut place) = ImportOwner::new(owner);
        // SAFETY: the owner is neither moved nor touched again while `kept` lives, so this one
        // exclusive borrow lasts that long, whatever the type does.
        let elements = NonNull::from(unsafe { place.as_mut() }.as_mut());
        // SAFETY: a resource drops the owner after its memory.
        match unsafe { self.map(feature, elements) } {
            Ok(memory) => {
                let handle = Handle::with(self, memory.into(), Some(kept));
                let handle = handle.listed(0, elements.len() * size_of::<T>());
                Ok(Buffer::aligned(handle, 0, elements.len()))
            }
            Err(error) => {
                // SAFETY: `kept` was made from an `O` above.
                let value = unsafe { kept.into_inner() };
                Err(Refused { error, value })
            }
        }
    }

    /// # Safety
    ///
    /// `elements` must stay allocated until the result is dropped.
    unsafe fn map<T: Pod>(
        &self,
        feature: Feature,
        elements: NonNull<[T]>,
    ) -> Result<Box<dyn Memory>> {
        const {
            assert!(
                align_of::<T>() <= 4096,
                "elements cannot be aligned beyond a page"
            )
        };
        let backend = self.backend_with(feature)?;
        let (bytes, start) = (elements.len() * size_of::<T>(), elements.cast());
        self.free_finished();
        match feature {
            _ if bytes == 0 => self.allocate(0, MemoryKind::Host),
            // SAFETY: the caller keeps the range mapped.
            Feature::Prefetch => unsafe { backend.import_movable(start, bytes) },
            // SAFETY: as above.
            _ => unsafe { backend.import_host(start, bytes) },
        }
    }
}

impl<T: Pod, O: 'static> Buffer<T, Imported<O>> {
    /// Waits for the buffer's work, takes the memory from the device and gives its owner back.
    /// Says [`Error::Busy`] if a batch, graph or plan still holds the buffer, or another
    /// [wraps](Agent::wrap) it.
    pub fn into_inner(mut self) -> Result<O, Refused<Self>> {
        match self.handle.take_import_owner() {
            Ok(kept) => {
                drop(self);
                // SAFETY: only `import_as` makes this type of buffer, with an owner that is an `O`.
                Ok(unsafe { kept.into_inner() })
            }
            Err(error) => Err(Refused { error, value: self }),
        }
    }

    /// Asks the driver to move the pages of `range` to the device, for a buffer from
    /// [`Agent::import_movable`]. It blocks while they move, so it is set-up; and it is a wish,
    /// which the driver may decline without saying so.
    pub fn prefetch(&self, range: impl RangeBounds<usize>) -> Result<()> {
        self.agent().backend_with(Feature::Prefetch)?;
        let range = checked_range(range, self.len())?;
        if range.is_empty() {
            return Ok(());
        }
        let from = self.element_address(range.start, range.len())?;
        self.handle
            .memory()
            .prefetch(from, range.len() * size_of::<T>())
    }
}

impl<V> From<Refused<V>> for Error {
    fn from(refused: Refused<V>) -> Self {
        refused.error
    }
}

impl<V> fmt::Debug for Refused<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<V> fmt::Display for Refused<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<V> error::Error for Refused<V> {}
