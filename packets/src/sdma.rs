//! Commands for SDMA, the copy engine of AMD GPUs from gfx9 to gfx12.0.
//!
//! An SDMA ring is a stream of 32-bit words with no valid bit, and commands differ in length. A
//! zero word does nothing.
//!
//! ```
//! use aql_packets::{DeviceAddress, sdma};
//!
//! let (to, from) = (DeviceAddress::new(0x2000), DeviceAddress::new(0x1000));
//! assert_eq!(sdma::copy(to, from, 64), Some([1, 63, 0, 0x1000, 0, 0x2000, 0]));
//! ```

use crate::DeviceAddress;

/// The most bytes that one copy or fill moves on every engine.
pub const MAX_BYTES: u32 = 0x3F_FFE0;

const COPY: u32 = 1;
const FENCE: u32 = 5;
const TRAP: u32 = 6;
const POLL: u32 = 8;
const FILL: u32 = 11;
const GLOBAL_TIMESTAMP: u32 = 13 | 2 << 8;
const USER_CACHE_CONTROL: u32 = 17 | 1 << 8;

/// The engines whose commands differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Bypasses the GPU's caches.
    Gfx9,
    /// Goes through the GPU's L2 cache; also in gfx11.
    Gfx10,
    /// The same, and must be told that a fence is in system memory.
    Gfx12,
}

const fn halves(address: DeviceAddress) -> [u32; 2] {
    [address.get() as u32, (address.get() >> 32) as u32]
}

const fn fits(bytes: u32) -> bool {
    matches!(bytes, 1..=MAX_BYTES)
}

/// Copies 1 to [`MAX_BYTES`] bytes, at any alignment.
pub fn copy(to: DeviceAddress, from: DeviceAddress, bytes: u32) -> Option<[u32; 7]> {
    let ([to_low, to_high], [from_low, from_high]) = (halves(to), halves(from));
    fits(bytes).then(|| [COPY, bytes - 1, 0, from_low, from_high, to_low, to_high])
}

/// Fills 1 to [`MAX_BYTES`] bytes with a repeating little-endian word.
///
/// `to` and `bytes` must be multiples of 4, unless the word's four bytes are equal.
pub fn fill(to: DeviceAddress, word: u32, bytes: u32) -> Option<[u32; 5]> {
    const BY_WORDS: u32 = 2 << 30;
    let [low, high] = halves(to);
    if !fits(bytes) {
        None
    } else if (low | bytes).is_multiple_of(4) {
        Some([FILL | BY_WORDS, low, high, word, bytes - 4])
    } else {
        (word == word.rotate_left(8)).then_some([FILL, low, high, word, bytes - 1])
    }
}

/// Holds back later commands until the aligned word at `address` equals `value`.
pub const fn poll(address: DeviceAddress, value: u32) -> [u32; 6] {
    const MEMORY_EQUALS: u32 = 1 << 31 | 3 << 28;
    const RETRY_FOREVER: u32 = 0xFFF << 16 | 4;
    let [low, high] = halves(address);
    [POLL | MEMORY_EQUALS, low, high, value, !0, RETRY_FOREVER]
}

/// Writes the GPU's 64-bit clock to `address`, a multiple of 8.
pub const fn timestamp(address: DeviceAddress) -> [u32; 3] {
    let [low, high] = halves(address);
    [GLOBAL_TIMESTAMP, low, high]
}

/// Interrupts the host. The driver sets the event if its mailbox has been written.
pub const fn trap(event_id: u32) -> [u32; 2] {
    [TRAP, event_id]
}

impl Engine {
    /// Writes `value` to an aligned word of host memory, once all earlier commands have finished.
    pub const fn fence(self, address: DeviceAddress, value: u32) -> [u32; 4] {
        const UNCACHED: u32 = 3 << 16;
        const SYSTEM: u32 = 1 << 20;
        let header = match self {
            Self::Gfx9 => FENCE,
            Self::Gfx10 => FENCE | UNCACHED,
            Self::Gfx12 => FENCE | UNCACHED | SYSTEM,
        };
        let [low, high] = halves(address);
        [header, low, high, value]
    }

    /// What must come before a transfer, if anything: caches written back and invalidated.
    pub const fn acquire(self) -> Option<[u32; 5]> {
        self.cache_control(0xC3C0_0000)
    }

    /// What must come after a transfer, if anything: caches written back.
    pub const fn release(self) -> Option<[u32; 5]> {
        self.cache_control(0x8040_0000)
    }

    const fn cache_control(self, actions: u32) -> Option<[u32; 5]> {
        match self {
            Self::Gfx9 => None,
            Self::Gfx10 | Self::Gfx12 => Some([USER_CACHE_CONTROL, 0, actions, 0, 0]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: DeviceAddress = DeviceAddress::new(0x7F00_0000_1000);

    #[test]
    fn lengths_outside_one_command_are_refused() {
        for bytes in [0, MAX_BYTES + 1] {
            assert_eq!((copy(AT, AT, bytes), fill(AT, 0, bytes)), (None, None));
        }
    }

    #[test]
    fn only_a_repeated_byte_fills_an_unaligned_range() {
        assert_eq!(fill(AT, 7, 8), Some([0x8000_000B, 0x1000, 0x7F00, 7, 4]));
        assert_eq!(fill(AT.offset(1), !0, 8), Some([11, 0x1001, 0x7F00, !0, 7]));
        assert_eq!((fill(AT.offset(1), 7, 8), fill(AT, 7, 6)), (None, None));
    }
}
