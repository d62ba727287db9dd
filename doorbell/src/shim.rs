//! The atomics that this crate uses, so that the loom models can build the same source over theirs.

#[cfg(not(aql_loom))]
pub(crate) use core::sync::atomic::{AtomicI64, AtomicU64, Ordering, fence};
#[cfg(aql_loom)]
pub(crate) use loom::sync::atomic::{AtomicI64, AtomicU64, Ordering, fence};

/// Polls between two looks at the clock. Loom would explore each of them.
pub(crate) const POLLS: u32 = if cfg!(aql_loom) { 1 } else { 256 };
