//! NVIDIA GPUs, through `aql-cuda`.

mod code;
mod error;
mod graph;
mod memory;

use self::error::{fault, setup};
use self::memory::{Host, PAGE, Unpadded, to_page};
use super::ring_copier::RingCopier;
use super::{
    Backend, Clock, Code, Command, Copier, Description, Dispatcher, Engine, EventAge, Foreign,
    GraphBuilder, Memory, QueueSpec, RawStream, StreamLink, host, host_start,
};
use crate::error::{Cause, Error, Fault, Result};
use crate::feature::{Feature, Support};
use crate::kinds::{AgentKind, Budget, Limits, MemoryKind, Selector};
use crate::program::Program;
use aql_cuda::{Device, Transfers};
use aql_doorbell::{Interrupt, Signal};
use aql_packets::{Barrier, DeviceAddress, KernelDispatch, Packet};
use aql_queue::{ArgumentPool, PacketIndex, RingMemory};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// How long a queue's last kernels get to end, after the library has stopped waiting for them.
const STOP_TIME: Duration = Duration::from_secs(1);

/// Room for the three arguments of a copy or fill.
const TRANSFER_BLOCK: usize = 32;

pub(super) fn count() -> u32 {
    aql_cuda::devices().map_or(0, |devices| devices.len() as u32)
}

pub(super) fn open(wanted: Selector) -> Result<Box<dyn Backend>, Cause> {
    let device = Device::open(wanted.ordinal().unwrap_or(0)).map_err(Cause::new)?;
    let info = device.info();
    let description = Description {
        selector: Selector::nth(AgentKind::Cuda, info.ordinal),
        name: info.name.clone(),
        target: format!("sm_{}", info.capability),
        compute_units: info.multiprocessors,
        limits: Limits {
            workgroup_size: aql_cuda::MAX_WORKGROUP,
            group_memory: info.group_size,
            // CUDA's own limit. The driver provides the memory, so no kernel reports any.
            private_memory: 512 << 10,
        },
        interrupt: Interrupt::NONE,
    };
    Ok(Box::new(Cuda {
        device,
        description,
    }))
}

struct Cuda {
    device: Device,
    description: Description,
}

impl Backend for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn support(&self, feature: Feature) -> Support {
        Support::No(Arc::from(match feature {
            Feature::HostImport if !self.device.info().can_import => {
                "the driver cannot pin host memory on this system"
            }
            Feature::HostImport | Feature::CopyEngine | Feature::Timestamps => return Support::Yes,
            Feature::DmaBufImport | Feature::DmaBufExport => {
                "the NVIDIA agent does not use dma-bufs"
            }
            Feature::VisibleDeviceMemory => {
                "the NVIDIA driver does not map device memory for the host"
            }
            Feature::ContiguousMemory => "the NVIDIA driver has no way to ask for it",
            Feature::Prefetch => "the NVIDIA agent pins imported memory, so its pages cannot move",
            Feature::PeerAccess => "the NVIDIA agent does not map the memory of other agents",
        }))
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        // The driver promises less alignment than a page.
        let padded = bytes + PAGE - 1;
        let memory = match kind {
            MemoryKind::Host => (self.device.host_memory(padded)).map(|memory| {
                Box::new(Host {
                    skip: to_page(memory.address()),
                    memory,
                }) as _
            }),
            _ => (self.device.device_memory(padded)).map(|memory| Box::new(memory) as _),
        };
        memory.map_err(|error| match error {
            aql_cuda::Error::OutOfMemory { .. } => Error::OutOfMemory {
                kind,
                requested: bytes as u64,
                available: self.budget(kind).map_or(0, |budget| budget.free),
                purpose: None,
            },
            error => setup(error),
        })
    }

    fn budget(&self, kind: MemoryKind) -> Result<Budget> {
        if kind == MemoryKind::Host {
            return host::budget();
        }
        let budget = self.device.budget().map_err(setup)?;
        Ok(Budget {
            free: budget.free,
            total: budget.total,
        })
    }

    fn load(&self, program: &Program<'_>) -> Result<Code> {
        let loaded = match (program.ptx, program.cubin) {
            (Some(ptx), _) => self.device.load(ptx),
            (None, Some(image)) => self.device.load_binary(image),
            (None, None) => {
                let missing = "it has no PTX, cubin or fatbin, which an NVIDIA GPU needs";
                return Err(Error::Program(Cause::new(missing)));
            }
        };
        Ok(code::describe(loaded.map_err(setup)?, self.device.info()))
    }

    fn create_queue(&self, spec: &QueueSpec) -> Result<Arc<dyn Dispatcher>> {
        Ok(Arc::new(self.queue(spec, None)?))
    }

    fn sleep(&self, _age: &mut EventAge, timeout: Duration) {
        // The GPU cannot interrupt. The timeout starts at a millisecond and then grows with the
        // wait, so the delay stays a small part of it.
        let is_early = timeout <= Duration::from_millis(1);
        thread::sleep(timeout / if is_early { 8 } else { 2 });
    }

    fn wake(&self) {}

    fn graph_builder(&self) -> Option<Box<dyn GraphBuilder>> {
        let (device, steps) = (self.device.clone(), Vec::new());
        Some(Box::new(graph::Builder { device, steps }))
    }

    fn set_idle_timeout(&self, timeout: Duration) {
        self.device.set_idle_timeout(timeout);
    }

    fn create_copy_queue(&self, spec: &QueueSpec) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
        let blocks = self.allocate(spec.capacity.get() * TRANSFER_BLOCK, MemoryKind::Host)?;
        let host = host_start(&*blocks)?;
        let arguments = ArgumentPool::new(host, blocks.address(), TRANSFER_BLOCK, spec.capacity);
        let queue = Arc::new(self.queue(spec, Some(blocks))?);
        let encode = encoder(self.device.transfers(), arguments);
        // SAFETY: the queue is new, and copies and fills keep to their ranges.
        let copier = unsafe { RingCopier::new(queue.clone(), encode) };
        Ok((queue, Box::new(copier)))
    }

    unsafe fn import_host(&self, start: NonNull<u8>, bytes: usize) -> Result<Box<dyn Memory>> {
        // SAFETY: the caller keeps the range mapped.
        let memory = unsafe { self.device.import(start, bytes) }.map_err(setup)?;
        Ok(Box::new(Host { memory, skip: 0 }))
    }

    unsafe fn foreign(&self, pointer: DeviceAddress) -> Result<Foreign> {
        // SAFETY: the caller uses only what is allocated, and tracks its uses.
        let (memory, address) = unsafe { self.device.foreign(pointer.get()) }.map_err(setup)?;
        Ok(Foreign {
            bytes: memory.size(),
            memory: Box::new(Unpadded(memory)),
            address,
        })
    }

    unsafe fn link_stream(&self, _stream: RawStream) -> Result<StreamLink> {
        Ok(StreamLink::Events)
    }

    fn pci_bus_id(&self) -> Option<String> {
        Some(self.device.info().pci_bus_id.clone())
    }

    fn clock(&self) -> Result<Clock> {
        let (ticks, instant) = self.device.clock().map_err(setup)?;
        Ok(Clock {
            ticks,
            instant,
            ticks_per_second: 1_000_000_000,
        })
    }
}

impl Cuda {
    fn queue(&self, spec: &QueueSpec, arguments: Option<Box<dyn Memory>>) -> Result<Queue> {
        let is_resident = spec.resident && arguments.is_none();
        let options = aql_cuda::QueueOptions::new(spec.capacity)
            .profiling(spec.profiling)
            .resident(is_resident);
        let queue = self.device.queue(options).map_err(setup)?;
        Ok(Queue {
            queue,
            is_resident,
            _arguments: arguments,
        })
    }
}

struct Queue {
    queue: aql_cuda::Queue,
    is_resident: bool,
    /// A copy queue's argument blocks.
    _arguments: Option<Box<dyn Memory>>,
}

// SAFETY: `stop` is true only once the packet processor has let go of the queue.
unsafe impl Engine for Queue {
    fn fault(&self) -> Option<Fault> {
        self.queue.fault().map(fault)
    }

    fn query_fault(&self) -> Option<Fault> {
        self.queue.check().map(fault)
    }

    fn adopt_signals(&self, signals: Range<DeviceAddress>) {
        self.queue.set_signal_pool(signals);
    }

    fn admit_stream(&self) -> Result<()> {
        (!self.is_resident).then_some(()).ok_or(Error::Invalid(
            "a resident queue cannot be ordered with a stream; use a default queue",
        ))
    }

    unsafe fn follow(
        &self,
        stream: RawStream,
        submit: &mut dyn FnMut(Packet) -> Result<()>,
    ) -> Result<()> {
        self.admit_stream()?;
        // SAFETY: the caller vouches for the stream.
        let mark = unsafe { self.queue.mark(stream.get()) };
        mark.map_err(setup)?.submit(submit)
    }

    unsafe fn hold_back(&self, stream: RawStream, signal: &Signal) -> Result<bool> {
        // SAFETY: as for `follow`.
        unsafe { self.queue.hold_back(stream.get(), signal) }.map_err(setup)
    }

    fn stops_with_its_kernel(&self) -> bool {
        true
    }

    fn stop(&self) -> bool {
        self.queue.stop(STOP_TIME)
    }
}

// SAFETY: the ring does not move, and a signal is completed after its packet's last workgroup.
unsafe impl Dispatcher for Queue {
    fn ring(&self) -> RingMemory<'_> {
        self.queue.ring()
    }

    fn prepare(&self, kernel_object: DeviceAddress) -> Result<()> {
        self.queue.prepare(kernel_object).map_err(setup)
    }
}

/// Makes packets that copy and fill, with their arguments in `arguments`.
fn encoder(
    transfers: Transfers,
    arguments: ArgumentPool,
) -> impl FnMut(&Command, PacketIndex) -> Packet {
    move |command, index| {
        let (block, kernarg) = arguments.block(index);
        let dispatch = |packet: KernelDispatch, arguments: [u64; 3]| {
            // SAFETY: the block is aligned and large enough. The processor copies arguments when it
            // fetches a packet, so a free slot's block is free too.
            unsafe { block.cast::<[u64; 3]>().write(arguments) };
            Packet::from(KernelDispatch { kernarg, ..packet })
        };
        match *command {
            Command::Wait(signals) => Barrier::all(signals).into(),
            Command::Copy { to, from, bytes } => {
                dispatch(transfers.copy, [to.get(), from.get(), bytes])
            }
            Command::Fill { to, pattern, bytes } => dispatch(
                transfers.fill,
                [to.get(), u32::from_le_bytes(pattern).into(), bytes],
            ),
        }
    }
}
