//! Dispatch GPU work through HSA AQL user-mode queues.
//!
//! Set-up talks to the kernel; dispatch only writes memory.

mod agent;
mod backend;
mod error;
mod feature;
mod fork;
mod launch;
mod memory;
mod module;
mod program;
mod queue;
mod selector;
mod signal;
mod track;

/// Writing kernels for the CPU agent. Add them to a program with [`Program::cpu`].
pub mod cpu {
    pub use aql_cpu::{Global, IntoKernel, Kernel, KernelFn, Parameter, WorkItem, Workgroup};
}

pub use agent::{Agent, Limits};
pub use aql_packets::{self as packets, DeviceAddress, Scope};
pub use aql_queue::{PacketIndex, RingMemory};
pub use bytemuck::{Pod, Zeroable};
pub use error::{Cause, Error, Fault, FaultKind, LaunchProblem, Result};
pub use feature::{Feature, Support};
pub use launch::{
    Argument, ArgumentList, Arguments, Batch, Grid, Indirect, Kernel, Launch, Null, Packed,
    Parameter, Step,
};
pub use memory::{
    Budget, Buffer, Device, Host, HostBuffer, HostVisible, Imported, MemoryKind, Pool, Refused,
    Slice, SliceMut, View, ViewMut,
};
pub use module::Module;
pub use program::Program;
pub use queue::{CopyQueue, Priority, Queue, QueueBuilder, SharedQueue};
pub use selector::{AgentKind, Selector};
pub use signal::Signal;
pub use track::{Completion, Span, Trace, Wait};
