//! Compute and copy queues on an AMD GPU.

use super::services::{Client, HostServices};
use super::{convert, convert_fault};
use crate::backend::{Command, Copier, Dispatcher, Engine, QueueSpec};
use crate::error::{Fault, Result};
use crate::kinds::Priority;
use aql_kfd::{self as kfd, ComputeQueue, CopyJob, CopyQueue, Gpu, QueueOptions};
use aql_packets::{DeviceAddress, Packet};
use aql_queue::RingMemory;
use std::sync::Arc;

struct Compute {
    gpu: &'static Gpu,
    queue: ComputeQueue,
    services: Client,
}

pub(super) fn compute(
    gpu: &'static Gpu,
    services: &Arc<HostServices>,
    spec: &QueueSpec,
) -> Result<Arc<dyn Dispatcher>> {
    let mut options = QueueOptions::new()
        .capacity(spec.capacity.get() as u32)
        .scratch(spec.private_size)
        .profiling(spec.profiling)
        .priority(match spec.priority {
            Priority::Low => kfd::Priority::Low,
            Priority::Normal => kfd::Priority::Normal,
            Priority::High => kfd::Priority::High,
        });
    if let Some(bytes) = spec.scratch_budget {
        options = options.scratch_budget(bytes);
    }
    Ok(Arc::new(Compute {
        gpu,
        queue: gpu.queue(&options).map_err(convert)?,
        services: services.admit_queue(),
    }))
}

// SAFETY: `stop` is true only once the driver has destroyed the queue.
unsafe impl Engine for Compute {
    fn fault(&self) -> Option<Fault> {
        self.queue.fault().map(|fault| self.services.explain(fault))
    }

    fn query_fault(&self) -> Option<Fault> {
        self.services.host.nudge();
        // A fault that this finds is recorded, and any other error says nothing about the queue.
        let _ = self.gpu.check();
        self.fault()
    }

    fn acknowledge_fault(&self) {
        self.gpu.acknowledge_fault();
    }

    fn deliver_output(&self) {
        self.services.host.deliver_output();
    }

    fn stop(&self) -> bool {
        // SAFETY: the library stops a queue only when its producer is gone.
        let stopped = unsafe { self.queue.stop() };
        stopped.map(|()| self.services.stopped()).is_ok()
    }
}

// SAFETY: the ring is mapped for the queue's life, and the firmware completes signals as HSA says.
unsafe impl Dispatcher for Compute {
    fn ring(&self) -> RingMemory<'_> {
        self.queue.ring()
    }

    fn descriptor(&self) -> DeviceAddress {
        self.queue.descriptor()
    }

    fn invalidation(&self) -> Option<Packet> {
        Some(self.queue.invalidation())
    }

    fn scratch_waves(&self) -> u32 {
        self.queue.scratch_waves()
    }

    fn grow_scratch(&self, private_size: u32) -> Result<()> {
        // SAFETY: the trait says that the queue is idle.
        unsafe { self.queue.grow_scratch(private_size) }.map_err(convert)
    }
}

struct Sdma {
    gpu: &'static Gpu,
    queue: CopyQueue,
    profiling: bool,
    /// A copy may be what a program waits for after a kernel.
    services: Arc<HostServices>,
}

/// The one writer to a copy queue.
struct SdmaCopier(Arc<Sdma>);

pub(super) fn copy(
    gpu: &'static Gpu,
    services: &Arc<HostServices>,
    spec: &QueueSpec,
) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
    let (queue, profiling) = (gpu.copy_queue().map_err(convert)?, spec.profiling);
    let sdma = Arc::new(Sdma {
        gpu,
        queue,
        profiling,
        services: services.clone(),
    });
    Ok((sdma.clone(), Box::new(SdmaCopier(sdma))))
}

impl Sdma {
    /// The engine cannot be asked for an interrupt once a job is submitted, so every job raises one
    /// but for a wait, which other work follows.
    fn job<'a>(&self, command: &'a Command, completion: DeviceAddress) -> CopyJob<'a> {
        let job = match command {
            Command::Wait(signals) if signals.iter().any(|signal| !signal.is_null()) => {
                CopyJob::nothing().after(signals)
            }
            Command::Wait(_) => CopyJob::nothing().interrupting(),
            &Command::Copy { to, from, bytes } => CopyJob::copy(to, from, bytes).interrupting(),
            &Command::Fill { to, pattern, bytes } => {
                CopyJob::fill(to, pattern, bytes).interrupting()
            }
        };
        match (completion.is_null(), self.profiling) {
            (true, _) => job,
            (false, false) => job.completing(completion),
            (false, true) => job.completing(completion).timed(),
        }
    }
}

// SAFETY: as for `Compute`.
unsafe impl Engine for Sdma {
    fn fault(&self) -> Option<Fault> {
        self.queue.fault().map(convert_fault)
    }

    fn query_fault(&self) -> Option<Fault> {
        self.services.nudge();
        let _ = self.gpu.check();
        self.fault()
    }

    fn acknowledge_fault(&self) {
        self.gpu.acknowledge_fault();
    }

    fn deliver_output(&self) {
        self.services.deliver_output();
    }

    fn stop(&self) -> bool {
        self.queue.stop().is_ok()
    }
}

impl Copier for SdmaCopier {
    fn has_room(&mut self, command: &Command) -> bool {
        let any_signal = DeviceAddress::new(1);
        self.0.queue.has_room(&self.0.job(command, any_signal))
    }

    unsafe fn submit(&mut self, command: &Command, completion: DeviceAddress) {
        // SAFETY: the caller keeps the ranges and signals, and `&mut self` excludes other threads.
        let submitted = unsafe { self.0.queue.submit(&self.0.job(command, completion)) };
        debug_assert!(submitted.is_ok(), "the caller has checked for room");
    }
}
