//! The model agent, and what a model does with it.

use super::device::Device;
use super::memory::{self, Allocation};
use crate::backend::hidden::Hidden;
use crate::backend::{
    Backend, Code, Description, Dispatcher, EventAge, Image, KernelSpec, Memory, QueueSpec,
};
use crate::error::Result;
use crate::feature::{Feature, Support};
use crate::kinds::{AgentKind, Budget, Limits, MemoryKind, Parameter};
use crate::launch::{Argument, Batch, Grid, Kernel, Null};
use crate::memory::HostBuffer;
use crate::program::Program;
use crate::queue::{Queue, QueueBuilder, SharedQueue, Submit};
use crate::runtime::{Agent, Completion, Handle, Wait};
use aql_doorbell::Interrupt;
use aql_packets::DeviceAddress;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

thread_local! {
    /// The device of each queue of this run, oldest first.
    static DEVICES: RefCell<Vec<Arc<Device>>> = RefCell::default();
}

pub(crate) struct ModelAgent(Description);

impl ModelAgent {
    pub(crate) fn new() -> Self {
        Self(Description {
            selector: AgentKind::Cpu.into(),
            name: "model".into(),
            target: "loom".into(),
            compute_units: 1,
            limits: Limits {
                workgroup_size: 1,
                group_memory: 0,
                private_memory: 0,
            },
            interrupt: Interrupt::NONE,
        })
    }
}

impl Backend for ModelAgent {
    fn description(&self) -> &Description {
        &self.0
    }

    fn support(&self, _feature: Feature) -> Support {
        Support::Yes
    }

    fn allocate(&self, bytes: usize, _kind: MemoryKind) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::new(bytes)))
    }

    fn budget(&self, _kind: MemoryKind) -> Result<Budget> {
        unreachable!("no model runs out of memory")
    }

    fn load(&self, _program: &Program<'_>) -> Result<Code> {
        unreachable!("the one kernel is built in")
    }

    fn create_queue(&self, spec: &QueueSpec) -> Result<Arc<dyn Dispatcher>> {
        let device = Arc::new(Device::new(spec.capacity));
        DEVICES.with_borrow_mut(|devices| devices.push(device.clone()));
        Ok(device)
    }

    fn sleep(&self, _age: &mut EventAge, _timeout: Duration) {
        unreachable!("the models' queues spin")
    }

    fn wake(&self) {}
}

struct NoImage;

impl Image for NoImage {
    unsafe fn read(&self, _from: DeviceAddress, _to: &mut [u8]) -> Result<()> {
        unreachable!("there are no globals")
    }

    unsafe fn write(&self, _to: DeviceAddress, _from: &[u8]) -> Result<()> {
        unreachable!("there are no globals")
    }
}

/// An open model agent, and its kernel.
pub(super) struct Rig {
    pub(super) agent: Agent,
    add: Kernel,
}

impl Rig {
    /// Begins a run.
    pub(super) fn new() -> Self {
        DEVICES.take();
        memory::reset();
        let agent = Agent::open(AgentKind::Cpu).unwrap();
        let spec = KernelSpec {
            parameters: [0, 8, 16].map(|offset| Parameter::new(offset, 8)).into(),
            max_workgroup_size: 1,
            hidden: Some(Hidden::default()),
            ..KernelSpec::default()
        };
        let code = Handle::for_image(&agent, Arc::new(NoImage));
        let add = Kernel::new("add".into(), spec, &code, 0).unwrap();
        Self { agent, add }
    }

    /// No wait times out, so that the clock decides nothing.
    pub(super) fn options(&self, slots: u32) -> QueueBuilder {
        let options = self.agent.queue_builder().capacity(slots);
        options.wait(Wait::Spin).timeout(Duration::MAX)
    }

    pub(super) fn queue(&self, slots: u32) -> (Queue, Arc<Device>) {
        (self.options(slots).build().unwrap(), newest_device())
    }

    pub(super) fn shared_queue(&self, slots: u32) -> (SharedQueue, Arc<Device>) {
        (self.options(slots).build_shared().unwrap(), newest_device())
    }

    /// A buffer that holds 0.
    pub(super) fn buffer(&self) -> HostBuffer<u64> {
        self.agent.host_buffer(1).unwrap()
    }

    /// Launches `to += from + amount`.
    pub(super) fn add(
        &self,
        mut queue: impl Submit,
        to: &mut HostBuffer<u64>,
        from: impl Argument,
        amount: u64,
    ) -> Result<Completion> {
        // SAFETY: loom checks every access that the kernel makes.
        unsafe { queue.launch(&self.add, Grid::SINGLE, (to, from, amount)) }
    }

    /// A batch of `steps` that each add 1 to `to`.
    pub(super) fn batch(&self, to: &mut HostBuffer<u64>, steps: usize) -> Batch {
        let mut batch = self.agent.batch();
        for _ in 0..steps {
            let step = batch.push(&self.add, Grid::SINGLE, (&mut *to, Null, 1u64));
            step.unwrap();
        }
        batch
    }

    /// Runs all work to its end, and lets the queues be dropped. The race is over.
    pub(super) fn finish(&self) {
        loom::stop_exploring();
        let devices = DEVICES.with_borrow(Vec::clone);
        let live = || devices.iter().filter(|device| device.is_running());
        while live().any(|device| device.step()) {}
        live().for_each(|device| device.run_when_awaited());
    }
}

pub(super) fn newest_device() -> Arc<Device> {
    DEVICES.with_borrow(|devices| devices.last().unwrap().clone())
}

pub(super) fn submit(mut queue: impl Submit, batch: &Batch) -> Result<Completion> {
    // SAFETY: loom checks every access that the kernel makes.
    unsafe { queue.submit(batch) }
}

pub(super) fn value(buffer: &HostBuffer<u64>) -> u64 {
    buffer.to_vec().unwrap()[0]
}
