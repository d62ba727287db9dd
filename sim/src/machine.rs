//! The description of a simulated machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use kfd_sim_protocol::{Config, Failure};

use crate::{Gpu, Interface, Processor, Rule, Trouble};

/// A simulated machine. GPUs are numbered from 0 in the order of their topology nodes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sim {
    pub(crate) config: Config,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) topology: Option<PathBuf>,
    pub(crate) small_bar: bool,
    pub(crate) no_atomics: bool,
    pub(crate) vram: Option<u64>,
    pub(crate) hidden: Vec<usize>,
    pub(crate) removed: Vec<String>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) timeout: Option<Duration>,
}

impl Sim {
    /// One CPU and one GPU with a large BAR, under Linux 6.12. [`Sim::default`] has no GPU.
    pub fn new(gpu: Gpu) -> Self {
        Self::default().gpu(gpu)
    }

    /// Adds a GPU. Its render node is `/dev/dri/renderD128` plus its number.
    pub fn gpu(mut self, gpu: Gpu) -> Self {
        self.gpus.push(gpu);
        self
    }

    /// Takes the nodes from a captured sysfs tree, the folder holding `nodes/`, instead of from
    /// profiles. Missing `gpu_id` files, memory banks and links are made up.
    pub fn topology(mut self, folder: impl Into<PathBuf>) -> Self {
        self.topology = Some(folder.into());
        self
    }

    /// Chooses the driver's version.
    pub fn interface(mut self, interface: Interface) -> Self {
        self.config.interface = interface;
        self
    }

    /// Puts the VRAM of discrete GPUs out of the CPU's reach, and out of each other's.
    pub fn small_bar(mut self) -> Self {
        self.small_bar = true;
        self
    }

    /// Links the GPUs to the host without PCIe atomics.
    pub fn no_atomics(mut self) -> Self {
        self.no_atomics = true;
        self
    }

    /// Seeds the order in which kernels overlap, the read index's lag and spurious wake-ups.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.seed = seed;
        self
    }

    /// Turns off overlap, lag and spurious wake-ups.
    pub fn calm(mut self) -> Self {
        self.config.calm = true;
        self
    }

    /// Has firmware look at a signal's mailbox as the kernel starts, so that one written later
    /// raises no interrupt. Whether real firmware does is not known.
    pub fn early_mailbox(mut self) -> Self {
        self.config.early_mailbox = true;
        self
    }

    /// Broken firmware: a packet's system-scope acquire does no more than an agent-scope one.
    pub fn narrow_acquires(mut self) -> Self {
        self.config.narrow_acquires = true;
        self
    }

    /// Has GET_VERSION report this minor version. Nothing else changes.
    pub fn claim_minor(mut self, minor: u32) -> Self {
        self.config.claimed_minor = Some(minor);
        self
    }

    /// Chooses how much the packet processor does.
    pub fn processor(mut self, processor: Processor) -> Self {
        self.config.processor = processor;
        self
    }

    /// Records a [`Trace`](crate::Trace).
    pub fn trace(mut self) -> Self {
        self.config.trace = true;
        self
    }

    /// Lets violations of `rule` pass. They are still recorded.
    pub fn waive(mut self, rule: Rule) -> Self {
        self.config.waived.push(rule);
        self
    }

    /// Behaves as if another runtime, such as ROCr, had opened the GPUs first in every process.
    pub fn owned(mut self) -> Self {
        self.config.owned = true;
        self
    }

    /// Hides a GPU as a container does: reading its node gives EPERM, and it has no render node.
    pub fn hide(mut self, gpu: usize) -> Self {
        self.hidden.push(gpu);
        self
    }

    /// Removes a simulated file or folder, such as `/dev/kfd` or `/sys/module/amdgpu`.
    pub fn remove(mut self, path: &str) -> Self {
        self.removed.push(path.into());
        self
    }

    /// Makes every `open` of a simulated path fail.
    pub fn open_error(mut self, path: &str, errno: i32) -> Self {
        self.config.open_errors.push((path.into(), errno));
        self
    }

    /// Fails a process's `nth` call, counting from 1 its opens, ioctls and mmaps of device nodes.
    pub fn fail(mut self, nth: u64, errno: i32) -> Self {
        self.config.failures.push(Failure {
            name: None,
            nth,
            errno,
        });
        self
    }

    /// As [`fail`](Self::fail), counting only calls of one name in [`Report::calls`](crate::Report).
    pub fn fail_named(mut self, name: &str, nth: u64, errno: i32) -> Self {
        self.config.failures.push(Failure {
            name: Some(name.into()),
            nth,
            errno,
        });
        self
    }

    /// Strikes as a process's `nth` kernel dispatch, counting from 1, starts.
    pub fn trouble(mut self, nth: u64, trouble: Trouble) -> Self {
        self.config.trouble = Some((nth, trouble));
        self
    }

    /// Allows only so many queues on each GPU.
    pub fn queue_limit(mut self, queues: usize) -> Self {
        self.config.queue_limit = Some(queues);
        self
    }

    /// Allows only so many signal events.
    pub fn event_limit(mut self, events: usize) -> Self {
        self.config.event_limit = Some(events);
        self
    }

    /// Gives each GPU this much VRAM.
    pub fn vram(mut self, bytes: u64) -> Self {
        self.vram = Some(bytes);
        self
    }

    /// Sets an environment variable for what runs on the machine.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Kills what [`output`](Self::output) or [`test`](Self::test) runs after this long, instead
    /// of after five minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}
