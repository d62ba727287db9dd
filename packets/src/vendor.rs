//! AMD's vendor packets. Byte 2 tells them apart.

use crate::{DeviceAddress, Header, PacketType};
use bytemuck::{Pod, Zeroable};

/// How a [`BarrierValue`] compares its signal (`hsa_signal_condition_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Condition {
    /// Equal to the value.
    Equal = 0,
    /// Not equal to the value.
    NotEqual = 1,
    /// Less than the value.
    Less = 2,
    /// Greater than or equal to the value.
    GreaterOrEqual = 3,
}

/// Holds back later packets until a signal meets a condition (`hsa_amd_barrier_value_packet_t`).
///
/// AMD's own software sends it only to gfx90a, gfx942 and gfx950.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct BarrierValue {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// [`Self::FORMAT`].
    pub format: u16,
    /// Zero.
    pub reserved0: u32,
    /// The signal to watch; null counts as met.
    pub signal: DeviceAddress,
    /// What to compare with.
    pub value: i64,
    /// The bits of the signal that take part.
    pub mask: i64,
    /// A [`Condition`].
    pub condition: u32,
    /// Zero.
    pub reserved1: [u32; 5],
    /// The signal to subtract 1 from on completion, or null.
    pub completion: DeviceAddress,
}

impl BarrierValue {
    /// Marks a vendor packet as this one.
    pub const FORMAT: u16 = 2;

    /// Compares all bits of `signal` with `value`, under the safe [`Header::new`].
    pub fn new(signal: DeviceAddress, condition: Condition, value: i64) -> Self {
        Self {
            header: Header::new(PacketType::Vendor),
            format: Self::FORMAT,
            signal,
            value,
            mask: !0,
            condition: condition as u32,
            ..Self::zeroed()
        }
    }

    /// Whether a signal holding `observed` lets the packet complete; `None` if the condition is
    /// not a [`Condition`].
    pub const fn is_met_by(&self, observed: i64) -> Option<bool> {
        let observed = observed & self.mask;
        Some(match self.condition {
            0 => observed == self.value,
            1 => observed != self.value,
            2 => observed < self.value,
            3 => observed >= self.value,
            _ => return None,
        })
    }
}

/// Runs PM4 commands, the packet processor's native language, from a buffer.
///
/// The buffer must be mapped executable and stay intact until the packet completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct IndirectBuffer {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// [`Self::FORMAT`].
    pub format: u16,
    /// A PM4 `INDIRECT_BUFFER` command: opcode, address low, address high, length and valid bit.
    pub jump: [u32; 4],
    /// How many dwords of the packet follow the jump.
    pub remaining: u32,
    /// Zero.
    pub reserved: [u32; 8],
    /// The signal to subtract 1 from on completion, or null.
    pub completion: DeviceAddress,
}

impl IndirectBuffer {
    /// Marks a vendor packet as this one.
    pub const FORMAT: u16 = 1;

    const OPCODE: u32 = 0xC002_3F00;
    const VALID: u32 = 1 << 23;
    const MAX_DWORDS: u32 = (1 << 20) - 1;

    /// Runs `dwords` words at `commands`, under the safe [`Header::new`].
    ///
    /// `None` unless the address is 4-aligned and fits 48 bits and the length fits 20.
    pub fn new(commands: DeviceAddress, dwords: u32) -> Option<Self> {
        let address = commands.get();
        let fits = address.is_multiple_of(4) && address >> 48 == 0 && dwords <= Self::MAX_DWORDS;
        fits.then(|| Self {
            header: Header::new(PacketType::Vendor),
            format: Self::FORMAT,
            jump: [
                Self::OPCODE,
                address as u32,
                (address >> 32) as u32,
                dwords | Self::VALID,
            ],
            remaining: 10,
            ..Self::zeroed()
        })
    }

    /// Where the commands are.
    pub const fn commands(&self) -> DeviceAddress {
        DeviceAddress::new((self.jump[2] as u64) << 32 | self.jump[1] as u64)
    }

    /// How many 32-bit words of commands there are.
    pub const fn dwords(&self) -> u32 {
        self.jump[3] & Self::MAX_DWORDS
    }
}
