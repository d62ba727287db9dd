//! Why a queue stopped.

use crate::{MAX_GROUP_MEMORY, MAX_WORKGROUP};
use aql_packets::{DeviceAddress, Packet};
use aql_queue::PacketIndex;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The packet that stopped a queue. It never completes, and nothing more is started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("packet {packet}: {cause}")]
#[non_exhaustive]
pub struct Fault {
    /// Which packet.
    pub packet: PacketIndex,
    /// What was wrong with it.
    pub cause: Cause,
}

/// What was wrong with a packet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// Its kernel or function panicked with this message.
    #[error("the kernel panicked: {0}")]
    Panic(String),
    /// Its type, vendor format or condition is not one that this processor runs.
    #[error("the CPU agent cannot run {0:?}")]
    Unsupported(Box<Packet>),
    /// Its kernel object is not, or is no longer, loaded.
    #[error("no kernel is loaded at {0}")]
    UnknownKernel(DeviceAddress),
    /// No function is registered under its number.
    #[error("no function {0:#x} is registered")]
    UnknownFunction(u16),
    /// Its grid or workgroup is empty, too large or at odds with its number of dimensions.
    #[error(
        "grid {grid:?} and workgroup {workgroup:?} are not a {dimensions}-dimensional launch \
         with 1 to {MAX_WORKGROUP} work-items in a workgroup"
    )]
    Shape {
        /// The packet's number of dimensions.
        dimensions: u16,
        /// The packet's grid.
        grid: [u32; 3],
        /// The packet's workgroup.
        workgroup: [u16; 3],
    },
    /// It gives less group memory than its kernel needs, or more than there is.
    #[error("{given} bytes of group memory are not between {needed} and {MAX_GROUP_MEMORY}")]
    GroupMemory {
        /// The packet's group size.
        given: u32,
        /// The kernel's fixed group memory.
        needed: u32,
    },
    /// Its kernel has parameters and its argument address is null.
    #[error("the kernel has parameters but the packet has no arguments")]
    NoArguments,
    /// It names a signal at an address that no signal can have.
    #[error("{0} is not aligned as a signal is")]
    MisalignedSignal(DeviceAddress),
}

/// Runs a user's code, and turns its panic into a cause.
#[inline(always)]
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Result<T, Cause> {
    // Nothing half done is relied on: the queue stops, and the host is told.
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| {
        let literal = payload.downcast_ref::<&str>().copied();
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = literal.or(formatted).map(str::to_owned);
        Cause::Panic(message.unwrap_or_else(|| {
            // Dropping it could panic again.
            std::mem::forget(payload);
            "no message".into()
        }))
    })
}
