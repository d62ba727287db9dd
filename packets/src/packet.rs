//! Any AQL packet, as the 64 bytes that fill a ring slot.

use crate::{
    AgentDispatch, Barrier, BarrierValue, DeviceAddress, Header, IndirectBuffer, KernelDispatch,
    PacketType,
};
use bytemuck::{Pod, Zeroable, cast};
use core::fmt;

/// An AQL packet of any type. Encode with `From`, decode with [`decode`](Self::decode).
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Packet([u64; 8]);

/// A [`Packet`] told apart by its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoded {
    /// An empty slot.
    Invalid,
    /// A kernel dispatch.
    KernelDispatch(KernelDispatch),
    /// An agent dispatch.
    AgentDispatch(AgentDispatch),
    /// A barrier that waits for all of its signals.
    BarrierAnd(Barrier),
    /// A barrier that waits for any of its signals.
    BarrierOr(Barrier),
    /// AMD's barrier on a signal's value.
    BarrierValue(BarrierValue),
    /// AMD's PM4 indirect buffer.
    IndirectBuffer(IndirectBuffer),
    /// A type or vendor format that this crate does not know.
    Unknown,
}

impl Packet {
    /// The size of every packet, in bytes.
    pub const SIZE: usize = size_of::<Self>();

    /// An empty slot.
    pub const INVALID: Self = Self([Header::INVALID.bits() as u64, 0, 0, 0, 0, 0, 0, 0]);

    /// A packet from its eight little-endian words.
    pub const fn from_words(words: [u64; 8]) -> Self {
        Self(words)
    }

    /// The eight little-endian words.
    pub const fn words(&self) -> &[u64; 8] {
        &self.0
    }

    /// The bytes, as the device reads them.
    #[inline]
    pub fn as_bytes(&self) -> &[u8; Self::SIZE] {
        bytemuck::cast_ref(self)
    }

    /// Type, barrier bit and fences.
    pub const fn header(&self) -> Header {
        Header::from_bits(self.0[0] as u16)
    }

    /// The completion signal, which every type keeps in its last word.
    pub const fn completion(&self) -> DeviceAddress {
        DeviceAddress::new(self.0[7])
    }

    /// Replaces the header.
    #[must_use]
    pub const fn with_header(mut self, header: Header) -> Self {
        self.0[0] = self.0[0] & !0xFFFF | header.bits() as u64;
        self
    }

    /// Replaces the completion signal.
    #[must_use]
    pub const fn with_completion(mut self, signal: DeviceAddress) -> Self {
        self.0[7] = signal.get();
        self
    }

    /// The typed packet that these bytes hold.
    #[inline]
    pub fn decode(self) -> Decoded {
        let vendor_format = u16::from(self.as_bytes()[2]);
        match (self.header().packet_type(), vendor_format) {
            (Some(PacketType::Invalid), _) => Decoded::Invalid,
            (Some(PacketType::KernelDispatch), _) => Decoded::KernelDispatch(cast(self)),
            (Some(PacketType::AgentDispatch), _) => Decoded::AgentDispatch(cast(self)),
            (Some(PacketType::BarrierAnd), _) => Decoded::BarrierAnd(cast(self)),
            (Some(PacketType::BarrierOr), _) => Decoded::BarrierOr(cast(self)),
            (Some(PacketType::Vendor), BarrierValue::FORMAT) => Decoded::BarrierValue(cast(self)),
            (Some(PacketType::Vendor), IndirectBuffer::FORMAT) => {
                Decoded::IndirectBuffer(cast(self))
            }
            (Some(PacketType::Vendor) | None, _) => Decoded::Unknown,
        }
    }
}

macro_rules! encode {
    ($($typed:ty),*) => {$(
        impl From<$typed> for Packet {
            #[inline]
            fn from(packet: $typed) -> Self {
                bytemuck::must_cast(packet)
            }
        }
    )*};
}

encode!(
    KernelDispatch,
    AgentDispatch,
    Barrier,
    BarrierValue,
    IndirectBuffer
);

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.decode() {
            Decoded::Invalid => f.write_str("Invalid"),
            Decoded::KernelDispatch(packet) => packet.fmt(f),
            Decoded::AgentDispatch(packet) => packet.fmt(f),
            Decoded::BarrierAnd(packet) | Decoded::BarrierOr(packet) => packet.fmt(f),
            Decoded::BarrierValue(packet) => packet.fmt(f),
            Decoded::IndirectBuffer(packet) => packet.fmt(f),
            Decoded::Unknown => write!(f, "Unknown({:#x?})", self.0),
        }
    }
}
