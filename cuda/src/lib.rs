//! HSA AQL queues on an NVIDIA GPU.
//!
//! NVIDIA's hardware reads no AQL, so a kernel that stays on the GPU acts as the packet processor.
//! It polls the same rings, doorbells and signals as an AMD GPU would, in pinned host memory, and
//! runs ordinary PTX kernels, which are compiled into it when they are loaded. Only the NVIDIA
//! driver is needed, and only at run time. Most programs use this through the `aql` crate.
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
//! # Limits
//!
//! - While it is resident the processor holds the whole GPU, so other CUDA work gets time slices.
//!   It leaves when [idle](Device::set_idle_timeout).
//! - Workgroups are assigned to blocks in advance, so a kernel must not wait for another.
//! - [`PtxError::Unsupported`] names what a kernel cannot use.
//! - The GPU has no atomics on host memory: the host must not change a signal that a packet may be
//!   completing.

mod context;
mod device;
// For `aqlbench`, which calls CUDA as a peer. Like `Context` below, it is no part of the API.
#[doc(hidden)]
pub mod driver;
mod error;
mod info;
mod layout;
mod linker;
mod memory;
mod program;
mod ptx;
mod queue;
mod resident;
mod supervisor;
mod transfer;

#[doc(hidden)]
pub use context::{Context, Current};
pub use device::Device;
pub use error::{Error, Fault};
pub use info::{DeviceInfo, devices};
pub use layout::{MAX_ARGUMENT_SIZE, MAX_WORKGROUP};
pub use memory::{Budget, DeviceMemory, HostMemory};
pub use program::{Kernel, Program};
pub use ptx::PtxError;
pub use queue::{MAX_QUEUES, Queue, QueueOptions};
pub use transfer::Transfers;
