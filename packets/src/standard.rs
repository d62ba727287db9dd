//! The packets that the HSA specification defines.

use crate::{DeviceAddress, Header, PacketType};
use bytemuck::{Pod, Zeroable};

/// Runs a kernel over a grid (`hsa_kernel_dispatch_packet_t`).
///
/// The default is one work-item under the safe [`Header::new`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct KernelDispatch {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// How many of the three dimensions are in use.
    pub dimensions: u16,
    /// Work-items in a workgroup; 1 in unused dimensions.
    pub workgroup: [u16; 3],
    /// Zero.
    pub reserved0: u16,
    /// Work-items, not workgroups, in the grid; 1 in unused dimensions.
    pub grid: [u32; 3],
    /// Bytes of private memory for each work-item.
    pub private_size: u32,
    /// Bytes of group memory for each workgroup, fixed and dynamic together.
    pub group_size: u32,
    /// The kernel's descriptor, not its entry point.
    pub kernel_object: DeviceAddress,
    /// The arguments. The kernel reads them in place for as long as it runs.
    pub kernarg: DeviceAddress,
    /// Zero.
    pub reserved1: u64,
    /// The signal to subtract 1 from on completion, or null.
    pub completion: DeviceAddress,
}

impl Default for KernelDispatch {
    fn default() -> Self {
        Self {
            header: Header::new(PacketType::KernelDispatch),
            dimensions: 1,
            workgroup: [1; 3],
            grid: [1; 3],
            ..Self::zeroed()
        }
    }
}

/// Calls a function that the agent defines (`hsa_agent_dispatch_packet_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AgentDispatch {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// Which function. HSA leaves 0x8000 and up to applications.
    pub function: u16,
    /// Zero.
    pub reserved0: u32,
    /// Where the function puts its result, or null.
    pub result: DeviceAddress,
    /// The function's arguments.
    pub arguments: [u64; 4],
    /// Zero.
    pub reserved1: u64,
    /// The signal to subtract 1 from on completion, or null.
    pub completion: DeviceAddress,
}

impl AgentDispatch {
    /// A call of `function` under the safe [`Header::new`].
    pub fn new(function: u16, arguments: [u64; 4]) -> Self {
        Self {
            header: Header::new(PacketType::AgentDispatch),
            function,
            arguments,
            ..Self::zeroed()
        }
    }
}

/// Holds back later packets until signals are zero (`hsa_barrier_and_packet_t` and
/// `hsa_barrier_or_packet_t`; the header tells which).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Barrier {
    /// Type, barrier bit and fences.
    pub header: Header,
    /// Zero.
    pub reserved0: [u16; 3],
    /// The signals to wait for; null entries are unused.
    pub dependencies: [DeviceAddress; Barrier::DEPENDENCIES],
    /// Zero.
    pub reserved1: u64,
    /// The signal to subtract 1 from on completion, or null.
    pub completion: DeviceAddress,
}

impl Barrier {
    /// How many signals one packet can wait for.
    pub const DEPENDENCIES: usize = 5;

    /// A packet that waits for nothing, fences nothing and does nothing.
    pub const NOTHING: Self = Self::with(Header::relaxed(PacketType::BarrierAnd), NO_SIGNALS);

    /// Completes once every earlier packet has, and fences against the whole system.
    pub const DRAIN: Self = Self::all(NO_SIGNALS);

    /// Barrier-AND under the safe [`Header::new`].
    pub const fn all(dependencies: [DeviceAddress; Self::DEPENDENCIES]) -> Self {
        Self::with(Header::new(PacketType::BarrierAnd), dependencies)
    }

    /// Barrier-OR under the safe [`Header::new`]. With only null entries it never completes.
    pub const fn any(dependencies: [DeviceAddress; Self::DEPENDENCIES]) -> Self {
        Self::with(Header::new(PacketType::BarrierOr), dependencies)
    }

    const fn with(header: Header, dependencies: [DeviceAddress; Self::DEPENDENCIES]) -> Self {
        Self {
            header,
            reserved0: [0; 3],
            dependencies,
            reserved1: 0,
            completion: DeviceAddress::NULL,
        }
    }
}

const NO_SIGNALS: [DeviceAddress; Barrier::DEPENDENCIES] =
    [DeviceAddress::NULL; Barrier::DEPENDENCIES];
