//! The memory behind an HSA signal.

use crate::DeviceAddress;
use bytemuck::{Pod, Zeroable};

/// A signal as AMD's packet processors lay it out (`amd_signal_t`).
///
/// Packets carry the address of this structure, not of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct SignalBlock {
    /// [`Self::USER`] or [`Self::DOORBELL`].
    pub kind: i64,
    /// The value; for a doorbell signal, the doorbell's address.
    pub value: i64,
    /// Where the device writes `event_id` before it interrupts; null for no interrupt.
    pub mailbox: DeviceAddress,
    /// The driver's event to set.
    pub event_id: u32,
    /// Zero.
    pub reserved0: u32,
    /// When the packet started, in device ticks, if its queue is profiling.
    pub start: u64,
    /// When the packet ended, in device ticks, if its queue is profiling.
    pub end: u64,
    /// For a doorbell signal, its queue's descriptor.
    pub queue: DeviceAddress,
    /// Zero.
    pub reserved1: u64,
}

impl SignalBlock {
    /// An ordinary signal.
    pub const USER: i64 = 1;
    /// A signal that stands for a queue's doorbell.
    pub const DOORBELL: i64 = -1;

    /// An ordinary signal that raises no interrupt.
    pub fn new(value: i64) -> Self {
        Self {
            kind: Self::USER,
            value,
            ..Self::zeroed()
        }
    }
}
