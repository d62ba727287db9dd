//! Keeping what imported memory belongs to.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// The owner of imported memory. It is kept as a raw pointer because moving a `Box` would assert
/// that nothing else points into it.
pub(crate) struct ImportOwner(NonNull<dyn Any + Send>);

// SAFETY: it owns a `Send` value.
unsafe impl Send for ImportOwner {}
// SAFETY: a shared reference gives no access to the value.
unsafe impl Sync for ImportOwner {}

impl ImportOwner {
    /// Takes `owner`, and says where it lies until it is given back or dropped.
    pub(crate) fn new<O: Send + 'static>(owner: O) -> (Self, NonNull<O>) {
        let place = NonNull::from(Box::leak(Box::new(owner)));
        (Self(place), place)
    }

    /// # Safety
    ///
    /// The value must be an `O`.
    pub(crate) unsafe fn into_inner<O>(self) -> O {
        // SAFETY: the pointer came from a `Box<O>`, and `drop` will not see it again.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).0.cast::<O>().as_ptr()) }
    }
}

impl Drop for ImportOwner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and the memory that it lent is no longer in use.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
