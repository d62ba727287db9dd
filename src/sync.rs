//! Every way in which the threads that submit and wait share memory.
//!
//! The loom models build the crate's source over a file of their own in place of this one.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::RwLock;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use std::thread::{sleep, yield_now};

/// Declares a static array, every element of which starts as `$element`.
macro_rules! static_array {
    (static $name:ident: [$type:ty; $len:expr] = $element:expr;) => {
        static $name: [$type; $len] = [const { $element }; $len];
    };
}
pub(crate) use static_array;
