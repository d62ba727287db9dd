//! Dispatch GPU work through HSA AQL user-mode queues, with no syscall and no ROCm install.
//!
//! Set-up talks to the kernel; dispatch only writes memory. The same code drives AMD GPUs through
//! `/dev/kfd`, NVIDIA GPUs (with the feature `cuda`) and the CPU.
//!
//! ```
//! use aql::{Agent, Grid};
//!
//! let agent = Agent::best()?;
//! let add = agent.load(&aql_kernels::program())?.kernel("vector_add")?;
//! let (a, b) = (agent.buffer_from(&[1.0f32, 2.0])?, agent.buffer_from(&[10.0f32, 20.0])?);
//! let mut sum = agent.buffer::<f32>(2)?;
//! let mut queue = agent.queue()?;
//!
//! // The kernel is trusted: it stays within the first two elements and writes only `sum`.
//! let done = unsafe { queue.launch(&add, Grid::blocks(1, 64), (&a, &b, &mut sum, 2u32)) }?;
//! done.wait()?;
//! assert_eq!(sum.to_vec()?, [11.0, 22.0]);
//! # Ok::<(), aql::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Open a device | [`Agent`], [`Feature`] |
//! | Load kernels | [`Program`], [`Module`], [`cpu`] |
//! | Get memory | [`Buffer`], [`Pool`], [`Agent::import`] |
//! | Launch | [`Queue`], [`SharedQueue`], [`Launch`], [`Argument`], [`Batch`] |
//! | Run the same work many times | [`Graph`], [`Plan`] |
//! | Copy | [`CopyQueue`] |
//! | Wait and measure | [`Completion`], [`Trace`] |
//! | Live beside HIP or CUDA | [`Stream`], [`Agent::wrap`], [`Agent::start_rocr`] |
//! | Write packets by hand | [`Queue::submit_packet`], [`packets`], [`Signal`] |
//!
//! # Guarantees
//!
//! - Launching, submitting and copying make no syscall, take no lock and allocate nothing. A full
//!   queue gives [`Error::Full`], or a wait if you chose one.
//! - A launch is checked before anything is published, and a refusal leaves the queue usable.
//! - Memory that a checked launch can reach is never freed, reused or lent to safe host code until
//!   that launch has finished, whatever is dropped, forgotten or unwound.
//! - No wait outlives a fault, and every wait has a timeout.
//! - The library never aborts or panics on bad input, and prints only on behalf of a kernel.
//!
//! # Limits
//!
//! It needs x86-64 Linux. No AMD hardware has run it yet, only AMD's emulator and a simulator.

mod backend;
#[cfg(doctest)]
mod doctests;
mod error;
mod feature;
mod graph;
mod kinds;
mod launch;
mod memory;
mod module;
mod names;
mod program;
mod queue;
mod runtime;
mod selector;
mod signal;
mod stream;
mod sync;
mod trace;

/// Writing kernels for the CPU agent. Add them to a program with [`Program::cpu`].
pub mod cpu {
    pub use aql_cpu::{Global, IntoKernel, Kernel, KernelFn, Parameter, WorkItem, Workgroup};
}

pub use aql_codeobj::ParameterKind;
pub use aql_packets::{self as packets, DeviceAddress, Scope};
pub use aql_queue::{Capacity, PacketIndex, RingMemory};
pub use bytemuck::{Pod, Zeroable};
pub use error::{Cause, Error, Fault, FaultKind, LaunchProblem, Result};
pub use feature::{Feature, Support};
pub use graph::{Graph, Plan};
pub use kinds::{AgentKind, Budget, Limits, MemoryKind, Parameter, Priority, Selector};
pub use launch::{
    Argument, ArgumentList, Arguments, Batch, Grid, Indirect, Kernel, Launch, Null, Packed, Step,
};
pub use memory::{
    Alias, Buffer, Device, Host, HostBuffer, HostVisible, Imported, Pool, Refused, Slice, SliceMut,
    View, ViewMut,
};
pub use module::Module;
pub use program::Program;
pub use queue::{CopyQueue, Queue, QueueBuilder, SharedQueue, Submit};
pub use runtime::{Agent, Completion, Wait};
pub use signal::Signal;
pub use stream::Stream;
pub use trace::{Span, Trace};
