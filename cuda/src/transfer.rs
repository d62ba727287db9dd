//! Copies and fills as dispatch packets.

use crate::context::Current;
use crate::driver::Handle;
use crate::error::Error;
use crate::kernel::FIRST_OBJECT;
use aql_packets::{DeviceAddress, KernelDispatch};

pub(crate) const COPY: DeviceAddress = DeviceAddress::new(FIRST_OBJECT - 2);
pub(crate) const FILL: DeviceAddress = DeviceAddress::new(FIRST_OBJECT - 1);

/// Packets that copy and fill, for a default queue. The driver gives them to its own engines.
///
/// The arguments of both are three `u64`s: the destination; the source, or a pattern of four bytes;
/// and the number of bytes. Any alignment will do. Source and destination must not overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfers {
    /// Copies, once it has arguments.
    pub copy: KernelDispatch,
    /// Fills, once it has arguments: the byte at address `a` becomes byte `a % 4` of the pattern.
    pub fill: KernelDispatch,
}

impl Transfers {
    pub(crate) fn new() -> Self {
        let [copy, fill] = [COPY, FILL].map(|kernel_object| KernelDispatch {
            kernel_object,
            ..KernelDispatch::default()
        });
        Self { copy, fill }
    }
}

/// Puts a fill on `stream`: whole words, and singly the bytes before and after them.
///
/// # Safety
///
/// The stream must be live, and the range the caller's to write.
pub(crate) unsafe fn fill(
    driver: &Current<'_>,
    stream: Handle,
    to: u64,
    pattern: u32,
    bytes: u64,
) -> Result<(), Error> {
    let (each, end) = (pattern.to_le_bytes(), to.saturating_add(bytes));
    let words_start = to.saturating_add(to.wrapping_neg() % 4).min(end);
    let words_end = (end - end % 4).max(words_start);
    // SAFETY: every part lies within the range.
    unsafe {
        if each == [each[0]; 4] {
            return driver.cuMemsetD8Async(to, each[0], bytes as usize, stream);
        }
        for at in (to..words_start).chain(words_end..end) {
            driver.cuMemsetD8Async(at, each[at as usize % 4], 1, stream)?;
        }
        match (words_end - words_start) as usize / 4 {
            0 => Ok(()),
            words => driver.cuMemsetD32Async(words_start, pattern, words, stream),
        }
    }
}
