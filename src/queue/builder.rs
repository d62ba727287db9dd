//! Making queues.

use super::copy::CopyQueue;
use super::exclusive::Queue;
use super::shared::SharedQueue;
use super::state::QueueState;
use crate::backend::{QueueSpec, SMALLEST_RING};
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::kinds::Priority;
use crate::runtime::{Agent, TrackOptions, Wait, WaitPolicy};
use aql_queue::{Capacity, Producer};
use std::time::Duration;

/// The options of a queue. Start from [`Agent::queue_builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueBuilder {
    agent: Agent,
    capacity: u32,
    priority: Priority,
    private_memory: u32,
    scratch_budget: Option<u64>,
    profiling: bool,
    resident: bool,
    device_arguments: bool,
    interrupts: bool,
    policy: WaitPolicy,
}

impl Agent {
    /// A queue for one thread at a time, with the default options. [`Queue::launch`] has an example.
    ///
    /// # Errors
    ///
    /// Those of [`QueueBuilder::build`].
    pub fn queue(&self) -> Result<Queue> {
        self.queue_builder().build()
    }

    /// A queue for many threads at once, with the default options.
    pub fn shared_queue(&self) -> Result<SharedQueue> {
        self.queue_builder().build_shared()
    }

    /// A copy queue with the default options. Needs [`Feature::CopyEngine`].
    pub fn copy_queue(&self) -> Result<CopyQueue> {
        self.queue_builder().build_copy()
    }

    /// The default options of a queue, to be changed.
    ///
    /// ```
    /// # let agent = aql::Agent::best()?;
    /// let queue = agent.queue_builder().capacity(4096).wait_when_full(true).build()?;
    /// assert_eq!(queue.capacity(), 4096);
    /// # Ok::<(), aql::Error>(())
    /// ```
    pub fn queue_builder(&self) -> QueueBuilder {
        QueueBuilder {
            agent: self.clone(),
            capacity: 1024,
            priority: Priority::Normal,
            private_memory: 0,
            scratch_budget: None,
            profiling: false,
            resident: false,
            device_arguments: false,
            interrupts: false,
            policy: WaitPolicy {
                mode: Wait::Sleep,
                timeout: Duration::from_secs(30),
                when_full: false,
            },
        }
    }
}

impl QueueBuilder {
    /// The slots in the ring: a power of two from 64 to 131,072. The default is 1,024. Each takes
    /// 832 bytes of host memory, for its packet, signals and arguments.
    pub fn capacity(mut self, packets: u32) -> Self {
        self.capacity = packets;
        self
    }

    /// How the device ranks the queue.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Provides scratch for kernels with up to `bytes` of private memory for each work-item, so
    /// that they need no [`prepare`](Queue::prepare). The default is none.
    pub fn private_memory(mut self, bytes: u32) -> Self {
        self.private_memory = bytes;
        self
    }

    /// On an AMD GPU, keeps the queue's scratch within `bytes` by letting fewer waves use it at once:
    /// down to one for each shader engine on gfx9, and to 16 on later GPUs. A launch whose
    /// workgroups then have too many waves is refused.
    ///
    /// The default is 1 GiB, or a sixteenth of the GPU's memory if that is less, but more if
    /// workgroups of the largest size need it. With any budget, a lack of memory means fewer waves.
    pub fn scratch_budget(mut self, bytes: u64) -> Self {
        self.scratch_budget = Some(bytes);
        self
    }

    /// How waits for the queue's work pass the time, those of buffers too.
    pub fn wait(mut self, mode: Wait) -> Self {
        self.policy.mode = mode;
        self
    }

    /// How long any wait for the queue's work lasts. [Closing](Queue::close) or dropping the queue
    /// counts it from the work's last progress. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// Has submitting wait for room, instead of saying [`Error::Full`].
    pub fn wait_when_full(mut self, wait: bool) -> Self {
        self.policy.when_full = wait;
        self
    }

    /// Has every completion raise an interrupt.
    ///
    /// By default only a thread that is about to sleep asks for one. Firmware that has read the
    /// signal by then would miss the request, and the sleeper would wake late, by 1 ms or an eighth
    /// of its wait. This rules that out, at the cost of an interrupt for each launch.
    pub fn always_interrupt(mut self, always: bool) -> Self {
        self.interrupts = always;
        self
    }

    /// Has the device record when each launch starts and ends. Needs [`Feature::Timestamps`].
    /// Each step of a batch then has a completion signal; its order and fences stay as they are.
    pub fn profiling(mut self, profiling: bool) -> Self {
        self.profiling = profiling;
        self
    }

    /// On an NVIDIA GPU, serves the queue from a block that stays on one multiprocessor. That gives
    /// the shortest round trip, but takes only small launches of simple kernels: any other is
    /// [refused](crate::LaunchProblem::NeedsDefaultQueue). Each kernel must first be compiled into
    /// the block, by [`prepare`](Queue::prepare).
    ///
    /// On AMD GPUs and the CPU, and for a copy queue, it changes nothing.
    pub fn resident(mut self, resident: bool) -> Self {
        self.resident = resident;
        self
    }

    /// Keeps the arguments of launches and batches in the device's memory, where a kernel reads them
    /// sooner than over the bus. Needs [`Feature::VisibleDeviceMemory`], and 512 bytes of that memory
    /// for each slot. For a copy queue it changes nothing.
    ///
    /// Submitting still makes no syscall, but waits for one read over the bus. A single launch then
    /// always [acquires](crate::Launch::acquire) against the whole system.
    pub fn device_arguments(mut self, in_device_memory: bool) -> Self {
        self.device_arguments = in_device_memory;
        self
    }

    /// Makes a queue for one thread at a time.
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if an option is out of range, or [`Error::Unsupported`] if it needs a
    ///   feature that the agent lacks.
    /// - [`Error::Exhausted`] if the device has no queue left, or the process has 128 already.
    /// - [`Error::OutOfMemory`], or [`Error::Setup`] if the driver refuses for another reason.
    pub fn build(&self) -> Result<Queue> {
        let (state, producer) = self.start()?;
        Ok(Queue { producer, state })
    }

    /// Makes a queue for many threads at once. It fails as [`build`](Self::build) does.
    pub fn build_shared(&self) -> Result<SharedQueue> {
        let (state, producer) = self.start()?;
        let producer = producer.into();
        Ok(SharedQueue { producer, state })
    }

    fn start(&self) -> Result<(QueueState, Producer<'static>)> {
        let (spec, options) = self.checked()?;
        if self.device_arguments {
            self.agent.backend_with(Feature::VisibleDeviceMemory)?;
        }
        QueueState::new(&self.agent, &spec, options, self.device_arguments)
    }

    /// Makes a copy queue. Needs [`Feature::CopyEngine`], and fails as [`build`](Self::build) does.
    pub fn build_copy(&self) -> Result<CopyQueue> {
        let (spec, options) = self.checked()?;
        CopyQueue::new(&self.agent, &spec, options)
    }

    /// The options for the back end, and those for following the queue's work.
    fn checked(&self) -> Result<(QueueSpec, TrackOptions)> {
        let is_allowed = |slots: &Capacity| (SMALLEST_RING..=131_072).contains(&slots.get());
        let capacity = Capacity::new(self.capacity).filter(is_allowed);
        let capacity = capacity.ok_or(Error::Invalid(
            "a queue's capacity must be a power of two from 64 to 131,072",
        ))?;
        if self.private_memory > self.agent.limits().private_memory {
            return Err(Error::Invalid(
                "more private memory than `Agent::limits` allows",
            ));
        }
        if self.profiling {
            self.agent.backend_with(Feature::Timestamps)?;
        }
        let spec = QueueSpec {
            capacity,
            priority: self.priority,
            profiling: self.profiling,
            resident: self.resident,
            private_size: self.private_memory,
            scratch_budget: self.scratch_budget,
        };
        let options = TrackOptions {
            capacity,
            profiling: self.profiling,
            interrupts: self.interrupts,
            policy: self.policy,
        };
        Ok((spec, options))
    }
}
