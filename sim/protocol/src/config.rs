//! What to simulate.

use serde::{Deserialize, Serialize};

use crate::{Node, Rule};

/// Which kernel's driver is simulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Interface {
    /// Linux 6.1: no event ages, no queue errors, and almost no checks on a queue's buffers.
    Linux6_1,
    /// Linux 6.12.
    #[default]
    Linux6_12,
    /// Linux 6.12 with the additions up to interface 1.22.
    Current,
}

impl Interface {
    /// Every interface.
    pub const ALL: [Self; 3] = [Self::Linux6_1, Self::Linux6_12, Self::Current];

    /// The minor version that GET_VERSION reports.
    pub fn minor(self) -> u32 {
        match self {
            Self::Linux6_1 => 11,
            Self::Linux6_12 => 17,
            Self::Current => 22,
        }
    }
}

/// How much the packet processor does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Processor {
    /// Checks every packet and runs every kernel.
    #[default]
    Execute,
    /// Checks every packet, and completes kernels without running them.
    Check,
    /// Completes AQL packets unchecked and unexecuted, to keep out of a benchmark's way.
    Drain,
}

/// Something that goes wrong on the GPU through no fault of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    /// The GPU is reset, and every queue on it stops for good.
    Reset,
    /// A page fault at this address.
    PageFault(u64),
    /// Compute queues stop with this `EC_QUEUE_*` exception code.
    QueueError(u32),
    /// Kernels start and never finish, and copy engines stand still.
    Hang,
}

/// A call that is made to fail. Opens, ioctls and mmaps of device nodes count as calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// Count only calls of this name, such as `CREATE_QUEUE`, `open` or `mmap`.
    pub name: Option<String>,
    /// Which call fails, counting from 1.
    pub nth: u64,
    /// What it fails with.
    pub errno: i32,
}

/// A whole simulated machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// Its GPUs, hidden ones included.
    pub gpus: Vec<Node>,
    /// How many nodes the topology has, CPUs included.
    pub node_count: u32,
    /// The driver's version.
    pub interface: Interface,
    /// How much the packet processor does.
    pub processor: Processor,
    /// Seeds the packet processor's choices.
    pub seed: u64,
    /// No overlap, no lagging read index and no spurious wake-ups.
    pub calm: bool,
    /// Firmware reads a signal's mailbox as the kernel starts, and not as it completes.
    pub early_mailbox: bool,
    /// A packet's system-scope acquire does no more than an agent-scope one.
    pub narrow_acquires: bool,
    /// The minor version that GET_VERSION reports, if not the interface's own.
    pub claimed_minor: Option<u32>,
    /// Record a [`Trace`](crate::Trace).
    pub trace: bool,
    /// Another runtime in the process owns the address spaces and the event page.
    pub owned: bool,
    /// Rules whose violation does not fail the run.
    pub waived: Vec<Rule>,
    /// Paths whose `open` fails, and the errno.
    pub open_errors: Vec<(String, i32)>,
    /// Calls that fail.
    pub failures: Vec<Failure>,
    /// Trouble that strikes as the Nth kernel dispatch, counting from 1, starts.
    pub trouble: Option<(u64, Trouble)>,
    /// The most queues on one GPU, if fewer than the driver allows.
    pub queue_limit: Option<usize>,
    /// The most signal events, if fewer than the driver allows.
    pub event_limit: Option<usize>,
}

/// What a program may ask of the simulator under it. The answer is a [`Report`](crate::Report).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Nothing but the report.
    Report,
    /// Put a [`Mark`](crate::Trace::Mark) in the trace.
    Mark,
    /// Stop reading packets.
    Pause,
    /// End a pause or a hang.
    Resume,
    /// Change how much the packet processor does.
    Processor(Processor),
    /// Strike every GPU in use now.
    Inject(Trouble),
    /// Fail a call, counting from now; `None` cancels the failures still to come.
    Fail(Option<Failure>),
}
