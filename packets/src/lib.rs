//! The bytes that an HSA packet processor reads: AQL packets, the queue descriptor and the signal.
//!
//! Everything here is plain data with the hardware's exact layout. Nothing touches shared memory
//! or the operating system.
//!
//! ```
//! use aql_packets::{Decoded, DeviceAddress, KernelDispatch, Packet};
//!
//! let dispatch = KernelDispatch {
//!     workgroup: [64, 1, 1],
//!     grid: [1000, 1, 1],
//!     kernel_object: DeviceAddress::new(0x7000_0040),
//!     ..KernelDispatch::default()
//! };
//! let packet = Packet::from(dispatch);
//! assert_eq!(packet.as_bytes()[..2], [0x02, 0x15]);
//! assert_eq!(packet.decode(), Decoded::KernelDispatch(dispatch));
//! ```

#![no_std]
#![forbid(unsafe_code)]

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("these layouts are those of HSA's little-endian large machine model");

mod address;
mod descriptor;
mod header;
mod packet;
pub mod sdma;
mod signal;
mod standard;
mod vendor;

pub use address::DeviceAddress;
pub use descriptor::QueueDescriptor;
pub use header::{Header, PacketType, Scope};
pub use packet::{Decoded, Packet};
pub use signal::SignalBlock;
pub use standard::{AgentDispatch, Barrier, KernelDispatch};
pub use vendor::{BarrierValue, Condition, IndirectBuffer};
