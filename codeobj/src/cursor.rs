//! Taking fields off the front of a bundle's header.

use crate::error::{Result, malformed};

pub(crate) fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    let taken = bytes.split_off(..count);
    taken.ok_or_else(|| malformed("the bundle ends early"))
}

/// Takes a little-endian number of `N` bytes.
pub(crate) fn take_size<const N: usize>(bytes: &mut &[u8]) -> Result<usize> {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(take(bytes, N)?);
    Ok(u64::from_le_bytes(wide).try_into().unwrap_or(usize::MAX))
}
