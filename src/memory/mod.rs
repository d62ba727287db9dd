//! Memory that devices can reach, as users hold it: buffers, their ranges and views, and pools.

mod buffer;
mod dma_buf;
mod import;
mod pool;
mod slice;
mod view;
mod wrap;

pub use buffer::{Buffer, Device, Host, HostBuffer, HostVisible};
pub use import::{Imported, Refused};
pub use pool::Pool;
pub use slice::{Alias, Slice, SliceMut};
pub use view::{View, ViewMut};

use crate::error::{Error, Result};
use std::ops::{Bound, Range, RangeBounds};

/// `range` as indices, if it lies within `0..len`.
#[inline]
pub(crate) fn checked_range(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start <= end && end <= len {
        Ok(start..end)
    } else {
        Err(Error::OutOfRange { start, end, len })
    }
}
