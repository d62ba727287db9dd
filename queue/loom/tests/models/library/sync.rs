//! In place of src/sync.rs: the same names, from loom.

pub(crate) use loom::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use loom::thread::{yield_now, yield_now as spin_loop};

use loom::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

pub(crate) fn sleep(_nap: std::time::Duration) {
    yield_now();
}

/// Declares a static array that is made anew for each run of a model.
macro_rules! static_array {
    (static $name:ident: [$type:ty; $len:expr] = $element:expr;) => {
        loom::lazy_static! {
            static ref $name: [$type; $len] = std::array::from_fn(|_| $element);
        }
    };
}
pub(crate) use static_array;

/// The part of the standard lock that the library uses. Loom's own cannot be read twice by one
/// thread.
pub(crate) struct RwLock<T> {
    /// A count of readers, or [`WRITER`].
    holders: AtomicUsize,
    value: UnsafeCell<T>,
}

const WRITER: usize = usize::MAX / 2;

// SAFETY: loom checks that the lock keeps a writer apart from everyone else.
unsafe impl<T: Send + Sync> Sync for RwLock<T> {}

/// Holds a lock, for reading or for writing.
pub(crate) struct Guard<'l, T>(&'l RwLock<T>, usize);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            holders: AtomicUsize::new(0),
            value: UnsafeCell::new(value),
        }
    }

    pub(crate) fn try_read(&self) -> Result<Guard<'_, T>, usize> {
        self.try_hold(1, |holders| holders != WRITER)
    }

    pub(crate) fn try_write(&self) -> Result<Guard<'_, T>, usize> {
        self.try_hold(WRITER, |holders| holders == 0)
    }

    fn try_hold(&self, weight: usize, is_free: fn(usize) -> bool) -> Result<Guard<'_, T>, usize> {
        let hold = |holders| is_free(holders).then_some(holders + weight);
        (self.holders).fetch_update(Ordering::Acquire, Ordering::Relaxed, hold)?;
        Ok(Guard(self, weight))
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        assert_eq!(self.1, WRITER);
        // SAFETY: the lock is held for writing.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.0.holders.fetch_sub(self.1, Ordering::Release);
    }
}
