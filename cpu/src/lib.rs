//! An HSA AQL packet processor on host threads, running kernels written in Rust.
//!
//! It reads the same ring and the same packets as a GPU. A [`Kernel`] is a function that is called
//! once for each [`Workgroup`] of a grid.
//!
//! ```
//! use aql_cpu::{Global, Kernel, Processor, QueueOptions, Workgroup};
//! use aql_doorbell::Signal;
//! use aql_packets::{DeviceAddress, KernelDispatch};
//! use aql_queue::Producer;
//!
//! fn squares(group: &Workgroup, out: Global<usize>) {
//!     for i in group.span(0) {
//!         out.set(i, i * i);
//!     }
//! }
//!
//! let processor = Processor::new()?;
//! let module = processor.load([&Kernel::new(squares)]);
//! let mut out = [0usize; 100];
//! let arguments = [DeviceAddress::from_ptr(out.as_mut_ptr())];
//! let done = Signal::new(1, processor.event().interrupt());
//! let queue = processor.queue(QueueOptions::new())?;
//!
//! // Sound because this is the only producer, and all that the packet names outlives the queue.
//! unsafe { Producer::new(queue.ring()) }.submit(KernelDispatch {
//!     grid: [100, 1, 1],
//!     workgroup: [32, 1, 1],
//!     kernel_object: module.kernel_objects()[0],
//!     kernarg: DeviceAddress::from_ptr(&arguments),
//!     completion: DeviceAddress::from_ptr(&done),
//!     ..KernelDispatch::default()
//! })?;
//! while done.value() != 0 {
//!     std::thread::yield_now();
//! }
//! assert_eq!(out[99], 9801);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # How packets run
//!
//! - Each [`Queue`] has a thread, so a long kernel holds up no other queue. A short dispatch runs
//!   on that thread with no hand-off, lock or allocation. A long one is shared, by the workgroup,
//!   with the processor's pool.
//! - A packet without the barrier bit starts once every workgroup of the one before it has started.
//! - Every packet fences as if its scopes were [`System`](aql_packets::Scope::System).
//! - Nothing wakes a queue. It polls for 100 µs after its last packet; from then on one thread
//!   looks at all idle queues, at intervals that grow to 2 ms.
//! - A kernel that panics, or a malformed packet, stops its queue for good with a [`Fault`].
//!
//! # What a packet must promise
//!
//! There is no memory protection. Whoever submits a packet, which is `unsafe`, vouches that its
//! arguments are readable until it completes, that its signals live until its queue has stopped,
//! and that its kernel stays inside the memory it was given, keeps no pointer to it, and has no
//! data race.

mod dispatch;
mod event;
mod fault;
mod global;
mod idle;
mod kernel;
mod module;
mod pool;
mod processor;
mod queue;
mod runner;
mod shared;
mod status;
mod variable;
mod workgroup;

pub use event::Event;
pub use fault::{Cause, Fault};
pub use global::Global;
pub use kernel::{IntoKernel, Kernel, KernelFn, Parameter};
pub use module::Module;
pub use processor::Processor;
pub use queue::{Queue, QueueOptions};
pub use workgroup::{WorkItem, Workgroup};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The most work-items in a workgroup.
pub const MAX_WORKGROUP: u32 = 1024;

/// The most bytes of group memory, fixed and dynamic together, that a workgroup can have.
pub const MAX_GROUP_MEMORY: u32 = 64 << 10;

/// No lock of this crate guards a state that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
