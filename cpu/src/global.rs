//! A kernel's pointer to memory.

use aql_packets::DeviceAddress;
use bytemuck::Pod;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{fmt, slice};

/// A kernel parameter that points to `T`s, as `T *` does in a GPU kernel.
///
/// Like that pointer it has no length. Its methods are safe because only a dispatch makes one, and
/// the `unsafe` launch vouches that the kernel stays in bounds, writes only what it was given to
/// write, and uses atomics for whatever two workgroups share. Going through null panics.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Global<T>(*mut T);

impl<T: Pod> Global<T> {
    pub(crate) fn new(address: DeviceAddress) -> Self {
        Self(address.as_ptr())
    }

    /// Whether the launch passed null.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The raw pointer.
    pub fn as_ptr(self) -> *mut T {
        self.0
    }

    /// Reads element `index`.
    #[inline]
    #[track_caller]
    pub fn get(self, index: usize) -> T {
        // SAFETY: the launch vouches that the element exists and that nothing is writing it.
        unsafe { self.element(index).read_unaligned() }
    }

    /// Writes element `index`.
    #[inline]
    #[track_caller]
    pub fn set(self, index: usize, value: T) {
        // SAFETY: the launch vouches that the element exists and that nothing else is using it.
        unsafe { self.element(index).write_unaligned(value) }
    }

    /// The elements of `range`, for code that takes slices.
    ///
    /// # Safety
    ///
    /// Nothing may write them while the slice is in use.
    #[track_caller]
    pub unsafe fn slice(&self, range: Range<usize>) -> &[T] {
        // SAFETY: the launch vouches that they exist, and the caller that they do not change.
        unsafe { slice::from_raw_parts(self.aligned(range.start), range.len()) }
    }

    /// The elements of `range`, for code that takes mutable slices.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write them while the slice is in use.
    #[track_caller]
    pub unsafe fn slice_mut(&mut self, range: Range<usize>) -> &mut [T] {
        // SAFETY: the launch vouches that they exist, and the caller that they are ours alone.
        unsafe { slice::from_raw_parts_mut(self.aligned(range.start), range.len()) }
    }

    #[inline]
    #[track_caller]
    fn element(self, index: usize) -> *mut T {
        assert!(!self.is_null(), "access through a null pointer");
        self.0.wrapping_add(index)
    }

    #[inline]
    #[track_caller]
    fn aligned<U>(self, index: usize) -> *mut U {
        let element = self.element(index).cast::<U>();
        assert!(element.is_aligned(), "{element:p} is misaligned");
        element
    }
}

macro_rules! atomic {
    ($($integer:ty => $atomic:ty),*) => {$(
        impl Global<$integer> {
            /// Element `index`, for sharing with other workgroups or with the host.
            #[inline]
            #[track_caller]
            pub fn atomic(&self, index: usize) -> &$atomic {
                // SAFETY: it is aligned, and the launch vouches that it exists and has no race.
                unsafe { &*self.aligned(index) }
            }
        }
    )*};
}

atomic!(u32 => AtomicU32, u64 => AtomicU64);

impl<T> fmt::Debug for Global<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Global").field(&self.0).finish()
    }
}
