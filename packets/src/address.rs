//! Addresses as a device sees them.

use bytemuck::{Pod, Zeroable};
use core::fmt;

/// A virtual address in a device's address space. The host may or may not be able to follow it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct DeviceAddress(u64);

impl DeviceAddress {
    /// No address: an unused signal or a null pointer.
    pub const NULL: Self = Self(0);

    /// Wraps a raw address.
    pub const fn new(address: u64) -> Self {
        Self(address)
    }

    /// The address of memory that host and device map at the same place.
    pub fn from_ptr<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance() as u64)
    }

    /// The host's pointer to memory that host and device map at the same place.
    pub fn as_ptr<T>(self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    /// The raw address.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// Whether this is [`NULL`](Self::NULL).
    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The address `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl fmt::Debug for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
