//! The first 16 bits of every AQL packet.

use bytemuck::{Pod, Zeroable};
use core::fmt;

/// What a packet asks for (`hsa_packet_type_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum PacketType {
    /// The vendor defines the rest. Zeroed memory reads as this, not as `Invalid`.
    Vendor = 0,
    /// The slot is empty.
    Invalid = 1,
    /// Run a kernel over a grid.
    KernelDispatch = 2,
    /// Hold the queue until all of some signals are zero.
    BarrierAnd = 3,
    /// Call a function that the agent defines.
    AgentDispatch = 4,
    /// Hold the queue until any of some signals is zero.
    BarrierOr = 5,
}

/// How far a packet's acquire or release fence reaches (`hsa_fence_scope_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Scope {
    /// No fence.
    None = 0,
    /// Other work on the same agent.
    Agent = 1,
    /// The host and every agent.
    System = 2,
}

/// A packet's type, barrier bit and fence scopes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Header(u16);

const BARRIER_SHIFT: u32 = 8;
const ACQUIRE_SHIFT: u32 = 9;
const RELEASE_SHIFT: u32 = 11;
const SCOPE_MASK: u16 = 0b11;

impl Header {
    /// The header of an empty slot.
    pub const INVALID: Self = Self::relaxed(PacketType::Invalid);

    /// The safe choice: the packet waits for all earlier ones and fences against the whole system.
    pub const fn new(kind: PacketType) -> Self {
        Self::relaxed(kind)
            .with_barrier(true)
            .with_acquire(Scope::System)
            .with_release(Scope::System)
    }

    /// No barrier bit and no fences.
    pub const fn relaxed(kind: PacketType) -> Self {
        Self(kind as u16)
    }

    /// Wraps raw bits.
    pub const fn from_bits(bits: u16) -> Self {
        Self(bits)
    }

    /// The raw bits.
    pub const fn bits(self) -> u16 {
        self.0
    }

    /// The packet's type, unless it is one that HSA does not define.
    pub const fn packet_type(self) -> Option<PacketType> {
        Some(match self.0 as u8 {
            0 => PacketType::Vendor,
            1 => PacketType::Invalid,
            2 => PacketType::KernelDispatch,
            3 => PacketType::BarrierAnd,
            4 => PacketType::AgentDispatch,
            5 => PacketType::BarrierOr,
            _ => return None,
        })
    }

    /// Whether the packet starts only after all earlier ones on its queue have completed.
    pub const fn barrier(self) -> bool {
        self.0 >> BARRIER_SHIFT & 1 != 0
    }

    /// The fence before the packet runs. The reserved encoding reads as `System`.
    pub const fn acquire(self) -> Scope {
        self.scope(ACQUIRE_SHIFT)
    }

    /// The fence before the packet completes. The reserved encoding reads as `System`.
    pub const fn release(self) -> Scope {
        self.scope(RELEASE_SHIFT)
    }

    /// Sets or clears the [barrier bit](Self::barrier).
    #[must_use]
    pub const fn with_barrier(self, barrier: bool) -> Self {
        self.with_field(BARRIER_SHIFT, 1, barrier as u16)
    }

    /// Sets the [acquire scope](Self::acquire).
    #[must_use]
    pub const fn with_acquire(self, scope: Scope) -> Self {
        self.with_field(ACQUIRE_SHIFT, SCOPE_MASK, scope as u16)
    }

    /// Sets the [release scope](Self::release).
    #[must_use]
    pub const fn with_release(self, scope: Scope) -> Self {
        self.with_field(RELEASE_SHIFT, SCOPE_MASK, scope as u16)
    }

    const fn scope(self, shift: u32) -> Scope {
        match self.0 >> shift & SCOPE_MASK {
            0 => Scope::None,
            1 => Scope::Agent,
            _ => Scope::System,
        }
    }

    const fn with_field(self, shift: u32, mask: u16, value: u16) -> Self {
        Self(self.0 & !(mask << shift) | value << shift)
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.packet_type() {
            Some(kind) => write!(f, "{kind:?}")?,
            None => write!(f, "type {}", self.0 as u8)?,
        }
        let barrier = if self.barrier() { "barrier, " } else { "" };
        let (acquire, release) = (self.acquire(), self.release());
        write!(f, "({barrier}acquire {acquire:?}, release {release:?})")
    }
}
