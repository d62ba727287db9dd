//! Everything that can go wrong.

use crate::feature::Feature;
use crate::kinds::{MemoryKind, Selector};
use crate::names::{List, copy_hint, nearest_first};
use aql_packets::DeviceAddress;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The errors of launching and waiting are made without allocating.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The ring, or its pool of signals and arguments, has no room now. Try again later, or build
    /// the queue with [`wait_when_full`](crate::QueueBuilder::wait_when_full). As with
    /// [`Wait::Spin`](crate::Wait::Spin), a retry makes one syscall to look for a fault if the
    /// queue has finished nothing for a second.
    ///
    /// A queue is also full for work that must wait for another queue, while it has yet to reach its
    /// waits for three earlier laps of that queue's ring. Two queues that lag so at once can cause
    /// this for any other. There it is the awaited queue that needs a larger capacity.
    #[error(
        "the queue is full; try again later, or build it with `wait_when_full` or a larger \
         `capacity`"
    )]
    Full,

    /// A batch of raw packets can never be submitted.
    #[error("a batch must have 1 to {capacity} packets, the ring's size, not {packets}")]
    #[non_exhaustive]
    BatchSize {
        /// The packets in the batch.
        packets: usize,
        /// The slots in the ring.
        capacity: usize,
    },

    /// The other side is using the buffer: the device, for a host access that does not wait; the
    /// host, for a batch.
    #[error("the buffer is in use")]
    Busy,

    /// The work had not finished in time. It may still.
    #[error("the device had not finished after {0:?}")]
    Timeout(Duration),

    /// The queue is dead, or a buffer has [lost a write](crate::Buffer#lost-writes) to one that was.
    #[error(transparent)]
    Fault(#[from] Fault),

    /// The object was made before a `fork` and this is the child.
    #[error("this belongs to the parent process; open a new agent after fork")]
    Forked,

    /// A launch was refused. Nothing was published and the queue is usable.
    #[error("cannot launch `{kernel}`: {problem}")]
    #[non_exhaustive]
    Launch {
        /// The kernel's name.
        kernel: Arc<str>,
        /// What is wrong.
        problem: LaunchProblem,
    },

    /// A buffer, batch or completion belongs to an agent that has not shared it with this one.
    #[error("this belongs to another agent; `share_with` lets a peer use a buffer or a queue")]
    OtherAgent,

    /// A range does not lie within what it indexes.
    #[error("the range {start}..{end} is not within 0..{len}")]
    #[non_exhaustive]
    OutOfRange {
        /// The range's start.
        start: usize,
        /// The range's end.
        end: usize,
        /// The length available.
        len: usize,
    },

    /// An argument makes no sense, which is a mistake in the caller. The text says what would, and
    /// is for people: it may change.
    #[error("{0}")]
    Invalid(&'static str),

    /// The module has no kernel or global of that name. The message gives the nearest names.
    #[error(
        "no {what} named `{name}`; the module has, nearest first: {}",
        List(&nearest_first(.name, .present))
    )]
    #[non_exhaustive]
    NotFound {
        /// `"kernel"` or `"global"`.
        what: &'static str,
        /// The name asked for.
        name: Arc<str>,
        /// The names that exist.
        present: Arc<[Arc<str>]>,
    },

    /// The agent asked for is absent or cannot be used.
    #[error("no usable `{wanted}` agent: {cause}")]
    #[non_exhaustive]
    NoAgent {
        /// What was asked for.
        wanted: Selector,
        /// Why not.
        cause: Cause,
    },

    /// The agent lacks a feature.
    #[error("{feature} is not available: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The feature.
        feature: Feature,
        /// Why not.
        reason: Arc<str>,
    },

    /// An allocation was refused.
    #[error("out of {kind} memory{}: asked for {requested} bytes, {available} available", .purpose.map(|it| format!(" for {it}")).unwrap_or_default())]
    #[non_exhaustive]
    OutOfMemory {
        /// The kind of memory.
        kind: MemoryKind,
        /// The bytes asked for.
        requested: u64,
        /// An estimate of the bytes that were free.
        available: u64,
        /// What the library needed it for, if that is not plain from the call.
        purpose: Option<&'static str>,
    },

    /// The process or the device has no queue left, or has run out of something else that set-up
    /// takes, such as doorbells or threads. Dropping a queue may help.
    #[error("{0}")]
    Exhausted(Cause),

    /// The program is malformed, has no form that this agent runs, or needs what it lacks.
    #[error("cannot load the program: {0}")]
    Program(Cause),

    /// The driver or the operating system refused a set-up step.
    #[error("{0}")]
    Setup(Cause),

    /// The name fits several kernels or globals: overloads, instances of a template, or copies from
    /// different source files.
    #[error("the {what} name `{name}` is ambiguous; give one of {}{}", List(.candidates), copy_hint(.candidates))]
    #[non_exhaustive]
    Ambiguous {
        /// `"kernel"` or `"global"`.
        what: &'static str,
        /// The name asked for.
        name: Arc<str>,
        /// A name for each, which fits it alone.
        candidates: Arc<[Arc<str>]>,
    },
}

impl Error {
    /// The answer of a back end that does not implement `feature`.
    pub(crate) fn lacks(feature: Feature) -> Self {
        let reason = "this kind of agent or memory does not have it".into();
        Self::Unsupported { feature, reason }
    }
}

/// A back end's own error. Its text is complete; [`downcast_ref`](Self::downcast_ref) gives its
/// structure.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    pub(crate) fn new(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(error.into().into())
    }

    /// The error as its own type, such as `aql_kfd::Error`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What is wrong with a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum LaunchProblem {
    /// Too few or too many arguments.
    #[error("it takes {expected} arguments, not {given}")]
    ArgumentCount { expected: usize, given: usize },
    /// An argument of the wrong size; `index` counts from 0.
    #[error("argument {index} takes {expected} bytes, not {given}")]
    ArgumentSize {
        index: u32,
        expected: u32,
        given: usize,
    },
    /// [`Packed`](crate::Packed) arguments of the wrong size, or beside others.
    #[error("packed arguments must stand alone and be {expected} bytes, not {given}")]
    PackedSize { expected: usize, given: usize },
    /// A buffer of another agent; `index` counts from 0.
    #[error("argument {index} is a buffer of another agent, not shared with this one")]
    ForeignBuffer { index: u32 },
    /// The kernel was loaded on another agent.
    #[error("it was loaded on another agent")]
    ForeignKernel,
    /// A zero or oversized grid.
    #[error(
        "each dimension of the grid must have 1 to {} work-items, the whole grid fewer than 2^64, \
         and on gfx12 and NVIDIA GPUs the second and third dimension at most 65535 workgroups",
        u32::MAX
    )]
    Grid,
    /// A zero or oversized workgroup.
    #[error("a workgroup must have 1 to {limit} work-items")]
    Workgroup { limit: u32 },
    /// The kernel was compiled for one workgroup size only.
    #[error("it was compiled for workgroups of exactly {required:?}")]
    RequiredWorkgroup { required: [u32; 3] },
    /// Too much group memory, fixed and dynamic together.
    #[error("it needs {needed} bytes of group memory, and the agent has {limit}")]
    GroupMemory { needed: u64, limit: u32 },
    /// More private memory than the agent can ever give.
    #[error(
        "it needs {needed} bytes of private memory (scratch) per work-item, and the limit is {limit}"
    )]
    PrivateMemory { needed: u32, limit: u32 },
    /// More private memory, or larger arguments, than the queue is set up for; or a kernel that has
    /// yet to be compiled into a [resident](crate::QueueBuilder::resident) queue's block.
    #[error(
        "the queue has too little scratch or argument space for it, or is resident and lacks its code; call `prepare` first"
    )]
    Unprepared,
    /// The grid would leave a workgroup smaller than the one size that the kernel was compiled for.
    #[error(
        "it was compiled for workgroups of exactly {required:?}, and the grid would cut one short; \
         round the grid up to whole workgroups"
    )]
    CutWorkgroup { required: [u32; 3] },
    /// A [ragged grid](crate::Grid#ragged-grids), for a kernel that needs whole workgroups.
    #[error(
        "it needs every work-item of a workgroup, and the grid leaves the last one partial; \
         round the grid up to whole workgroups (or, if it is PTX of an older aql.h, rebuild it)"
    )]
    RaggedGrid,
    /// This kernel, agent or call has no [cooperative](crate::Launch::cooperative) launches.
    #[error("the launch cannot be cooperative: {reason}")]
    NotCooperative { reason: &'static str },
    /// A cooperative launch whose workgroups would not all run at once.
    #[error(
        "a cooperative launch must fit on the GPU at once, which holds {limit} of these workgroups, not {workgroups}"
    )]
    NotResident { workgroups: usize, limit: u32 },
    /// Too many workgroups along the first axis.
    #[error("a grid may have at most {limit} workgroups of this size along its first axis")]
    Workgroups { limit: u32 },
    /// A workgroup too long along its third axis.
    #[error("a workgroup may have at most {limit} work-items along its third axis")]
    WorkgroupDepth { limit: u32 },
    /// The launch's [clusters](crate::Launch::cluster), or the kernel's own, do not fit.
    #[error("it cannot run in these clusters: {reason}")]
    Cluster { reason: &'static str },
    /// A [resident queue](crate::QueueBuilder::resident) cannot run this kernel, or this much of it.
    #[error("a resident queue cannot run it, since {reason}; launch it on a default queue")]
    NeedsDefaultQueue { reason: &'static str },
}

/// Why a queue died. Its unfinished work never completes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.description)]
pub struct Fault(Arc<FaultDetail>);

#[derive(Debug, PartialEq, Eq)]
struct FaultDetail {
    kind: FaultKind,
    address: Option<DeviceAddress>,
    description: String,
}

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The device touched memory that it may not.
    Memory,
    /// The device was reset, perhaps because of another process.
    Reset,
    /// The packet processor refused a packet.
    Queue,
    /// A kernel trapped, aborted or panicked.
    Kernel,
    /// The queue was closed, dropped or given a batch longer than its ring, and its work made no
    /// progress for a whole timeout.
    Abandoned,
}

impl Fault {
    pub(crate) fn new(
        kind: FaultKind,
        address: Option<DeviceAddress>,
        description: impl fmt::Display,
    ) -> Self {
        Self(Arc::new(FaultDetail {
            kind,
            address,
            description: description.to_string(),
        }))
    }

    /// What kind of fault it is.
    pub fn kind(&self) -> FaultKind {
        self.0.kind
    }

    /// The address that the device touched, where it says. AMD GPUs report the page.
    pub fn address(&self) -> Option<DeviceAddress> {
        self.0.address
    }
}
