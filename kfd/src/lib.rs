//! AMD GPUs straight through `/dev/kfd`, with no ROCm or libdrm library.
//!
//! This crate does the set-up, which is where all the syscalls are. What it hands over, a ring and
//! a doorbell, is then driven with plain stores.
//!
//! ```no_run
//! use aql_doorbell::Signal;
//! use aql_kfd::{Kfd, MemoryKind, QueueOptions};
//! use aql_packets::{Barrier, Packet};
//! use aql_queue::Producer;
//! use std::time::Duration;
//!
//! let kfd = Kfd::open()?;
//! let gpu = kfd.gpu(kfd.topology().best()?)?;
//! let memory = gpu.allocate(MemoryKind::Host, size_of::<Signal>())?;
//! let queue = gpu.queue(&QueueOptions::new())?;
//!
//! let signal = memory.address().as_ptr::<Signal>();
//! // The memory is ours, aligned to a page, and outlives the queue.
//! let signal = unsafe {
//!     signal.write(Signal::new(1, gpu.interrupt()));
//!     &*signal
//! };
//! // This is the ring's only producer, and the packet touches only the signal.
//! let mut producer = unsafe { Producer::new(queue.ring()) };
//! producer.submit(Packet::from(Barrier::DRAIN).with_completion(memory.address()))?;
//! queue.wait(signal, Duration::from_secs(1))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each call's page names the ioctls that it makes, and [`trace`] lists them as they happen.
//!
//! # Guarantees
//!
//! - A call that fails leaves nothing behind, and may be repeated. Interrupted calls are retried.
//! - A [`Fault`] is permanent, and ends every wait on that GPU or queue, in every thread.
//! - Memory that the driver refuses to let go of is leaked, never reused.
//! - In a forked child, inherited objects give [`Fault::Forked`] and do nothing when dropped. The
//!   child can call [`Kfd::open`] again.
//! - No thread is started. The only hidden queue is one copy queue for each GPU, made when its own
//!   memory is first cleared, read or written.
//!
//! # Limits
//!
//! It needs x86-64 Linux 6.1 or later and a GPU from gfx9 to gfx12.0. ROCr, and so HIP, can share the
//! process only if it starts first: see [`Kfd::start_rocr`].

mod buffer;
mod diagnose;
mod error;
mod event;
mod fault;
mod feature;
mod fork;
mod gpu;
mod kfd;
mod memory;
mod queue;
mod rocr;
mod sys;
mod topology;
mod trap;

pub use buffer::Memory;
pub use error::{Error, ErrorKind, Result};
pub use event::Age;
pub use fault::{Fault, PageFault, QueueError};
pub use feature::Feature;
#[doc(hidden)]
pub use fork::Epoch;
pub use gpu::{ClockSample, Gpu};
pub use kfd::Kfd;
pub use memory::{Budget, MemoryKind};
pub use queue::{ComputeQueue, CopyJob, CopyQueue, Priority, QueueOptions};
pub use sys::{Ioctl, observe, trace};
pub use topology::{Node, SaveArea, Skipped, Target, Topology};

/// Locks data that a panic cannot leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    (mutex.lock()).unwrap_or_else(std::sync::PoisonError::into_inner)
}
