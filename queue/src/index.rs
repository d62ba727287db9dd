//! Positions in a ring, and its size.

use core::fmt;

/// How many packets came before this one on its queue. It never wraps; its slot does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PacketIndex(pub(crate) u64);

impl PacketIndex {
    /// Later than every packet.
    pub const MAX: Self = Self(u64::MAX);

    /// Wraps a raw index.
    pub const fn new(index: u64) -> Self {
        Self(index)
    }

    /// The raw index.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The index `packets` later.
    #[must_use]
    pub const fn after(self, packets: usize) -> Self {
        Self(self.0 + packets as u64)
    }
}

impl fmt::Display for PacketIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The number of slots in a ring: a power of two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capacity {
    mask: u32,
}

impl Capacity {
    /// `None` unless `packets` is a power of two.
    pub const fn new(packets: u32) -> Option<Self> {
        if packets.is_power_of_two() {
            Some(Self { mask: packets - 1 })
        } else {
            None
        }
    }

    /// The number of slots.
    pub const fn get(self) -> usize {
        self.mask as usize + 1
    }

    /// The slot that holds `index`; always less than [`get`](Self::get).
    pub const fn slot(self, index: PacketIndex) -> usize {
        (index.0 as u32 & self.mask) as usize
    }
}

impl fmt::Debug for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Capacity").field(&self.get()).finish()
    }
}
