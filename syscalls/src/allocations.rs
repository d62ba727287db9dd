//! Counting heap allocations, thread by thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use crate::Error;

thread_local! {
    // Constant and without a destructor, so that using it never allocates.
    static COUNT: Cell<u64> = const { Cell::new(0) };
}

/// Wraps an allocator so that [`allocations`] can count.
#[derive(Debug, Default)]
pub struct CountingAllocator<A = System>(A);

impl<A> CountingAllocator<A> {
    /// Counts the requests that it passes on to `inner`.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }

    fn counted(&self) -> &A {
        COUNT.set(COUNT.get().wrapping_add(1));
        &self.0
    }
}

// SAFETY: every request goes unchanged to `A`, and counting neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract for us.
        unsafe { self.counted().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract for us.
        unsafe { self.counted().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the same contract for us, and `block` came from `A`.
        unsafe { self.counted().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract for us, and `block` came from `A`.
        unsafe { self.0.dealloc(block, layout) }
    }
}

/// Runs `code` and returns how many times it allocated or reallocated on this thread.
///
/// ```
/// use aql_syscalls::{CountingAllocator, allocations};
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator::new(std::alloc::System);
///
/// let mut list = Vec::with_capacity(1);
/// assert_eq!(allocations(|| list.push(1)).unwrap(), ((), 0));
/// assert_eq!(allocations(|| list.push(2)).unwrap(), ((), 1));
/// ```
///
/// # Errors
///
/// [`Error::AllocatorNotInstalled`], rather than a count of zero that proves nothing. Finding
/// that out takes one small allocation, before `code` runs.
pub fn allocations<T>(code: impl FnOnce() -> T) -> Result<(T, u64), Error> {
    let before = COUNT.get();
    drop(black_box(Box::new(0_u8)));
    if COUNT.replace(before) == before {
        return Err(Error::AllocatorNotInstalled);
    }
    let value = code();
    Ok((value, COUNT.get().wrapping_sub(before)))
}

/// Runs the harness's own bookkeeping without charging it to the code under test.
pub(crate) fn uncounted(code: impl FnOnce()) {
    let before = COUNT.get();
    code();
    COUNT.set(before);
}
