//! HSA AQL queues on an NVIDIA GPU.
//!
//! NVIDIA's hardware reads no AQL, so each queue has a packet processor in software, which follows
//! the same rings, doorbells and signals as an AMD GPU would. Only the NVIDIA driver is needed, and
//! only at run time. Most programs use this through the `aql` crate.
//!
//! - By default the processor is a host thread, which launches kernels through the driver. It runs
//!   whatever CUDA does.
//! - On a [resident](QueueOptions::resident) queue it is one block that stays on the GPU. That has
//!   the shortest round trip, for [small launches of simple kernels](Kernel::check_resident).
//!
//! ```no_run
//! use aql_cuda::{Device, QueueOptions};
//! use aql_packets::KernelDispatch;
//! use aql_queue::{Capacity, Producer};
//!
//! let device = Device::open(0)?;
//! let program = device.load(&std::fs::read_to_string("kernels.ptx")?)?;
//! let queue = device.queue(QueueOptions::new(Capacity::new(256).unwrap()))?;
//! // Sound, since this is the only producer, and the kernel touches no memory.
//! let mut producer = unsafe { Producer::new(queue.ring()) };
//! producer.submit(KernelDispatch {
//!     kernel_object: program.kernel("empty").unwrap().object(),
//!     ..KernelDispatch::default()
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Packets
//!
//! Kernel dispatch, barrier-AND and barrier-OR packets run, all with system scope. Signals must be
//! in [`HostMemory`].
//!
//! The bytes of a dispatch's `reserved1`, from the lowest, hold a cluster's size in workgroups along
//! x, y and z, or zeros for the kernel's own; and then 1 for a cooperative launch.

// Each group of modules imports only from the groups before it.

// The driver, and code as text and bytes.
mod binary;
mod context;
// For `aqlbench`, which calls CUDA as a peer. Like `Context` below, it is no part of the API.
#[doc(hidden)]
pub mod driver;
mod error;
mod info;
mod ptx;
mod shape;
mod threads;

// What everything on an open GPU shares.
mod gpu;
mod unloader;

// What packets name.
mod clock;
mod graph;
mod hand_over;
mod kernel;
mod memory;
mod paster;
mod program;
mod transfer;

// What both packet processors need.
mod serve;
mod warm_up;
mod work;

// The packet processors.
mod launcher;
mod resident;
mod runs;

// The owners.
mod device;
mod queue;

#[doc(hidden)]
pub use context::{Context, Current};
pub use device::Device;
pub use error::{Error, Fault, PtxError};
#[doc(hidden)]
pub use graph::{Graph, Step};
pub use hand_over::StreamMark;
pub use info::{DeviceInfo, devices};
pub use kernel::{Kernel, MAX_ARGUMENT_SIZE, MAX_WORKGROUP, Ragged};
pub use memory::{Budget, DeviceMemory, HostMemory};
pub use program::Program;
#[doc(hidden)]
pub use ptx::outline::{KernelOutline, Outline, ParameterOutline};
pub use queue::{MAX_QUEUES, Queue, QueueOptions};
pub use transfer::Transfers;
