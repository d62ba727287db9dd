//! AMD GPUs, through `aql-kfd`.

mod code;
mod hip;
mod kernel;
mod memory;
mod queue;
mod residency;
mod services;
mod symbols;

use super::{
    Backend, Clock, Code, Copier, Description, Dispatcher, Engine, EventAge, Foreign, Memory,
    QueueSpec, RawStream, StreamLink,
};
use crate::error::{Cause, Error, Fault, FaultKind, Result};
use crate::feature::{Feature, Support};
use crate::kinds::{AgentKind, Budget, Limits, MemoryKind, Selector};
use crate::program::Program;
use aql_kfd::{self as kfd, ClockSample, ErrorKind, Gpu, Kfd, Node};
use aql_packets::DeviceAddress;
use hip::HipStream;
use services::HostServices;
use std::any::Any;
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

/// The same on every supported GPU.
const MAX_WORKGROUP_SIZE: u32 = 1024;

/// The least time between the two readings from which the clock's rate is taken.
const CLOCK_BASELINE: Duration = Duration::from_millis(10);

struct Amd {
    gpu: &'static Gpu,
    description: Description,
    services: Arc<HostServices>,
    /// Taken before the first timestamp, so that every timestamp lies between two readings.
    first_reading: OnceLock<ClockSample>,
}

pub(super) fn count() -> u32 {
    Kfd::open().map_or(0, |kfd| kfd.topology().gpus().len() as u32)
}

pub(super) fn is_integrated(ordinal: u32) -> bool {
    let gpus = Kfd::open().map_or(&[][..], |kfd| kfd.topology().gpus());
    gpus.get(ordinal as usize).is_some_and(Node::is_integrated)
}

/// Whether a GPU would not open because it has died under this process.
pub(super) fn has_died(cause: &Cause) -> bool {
    cause.downcast_ref::<kfd::Fault>().is_some()
}

pub(crate) fn start_rocr() -> Result<()> {
    Kfd::open().and_then(Kfd::start_rocr).map_err(convert)
}

pub(super) fn open(ordinal: Option<u32>) -> Result<Box<dyn Backend>, Cause> {
    let kfd = Kfd::open().map_err(Cause::new)?;
    let (best, gpus) = (
        kfd.topology().best().map_err(Cause::new)?,
        kfd.topology().gpus(),
    );
    let ordinal =
        ordinal.unwrap_or_else(|| gpus.iter().take_while(|gpu| *gpu != best).count() as u32);
    let node = (gpus.get(ordinal as usize))
        .ok_or_else(|| Cause::new(format!("the last visible one is amd:{}", gpus.len() - 1)))?;
    let gpu = kfd.gpu(node).map_err(Cause::new)?;
    if let Some(fault) = gpu.fault() {
        return Err(Cause::new(fault));
    }
    let description = Description {
        selector: Selector::nth(AgentKind::Amd, ordinal),
        name: name(node),
        target: node.target().to_string(),
        compute_units: node.compute_units(),
        limits: Limits {
            workgroup_size: MAX_WORKGROUP_SIZE,
            group_memory: node.max_group_size(),
            private_memory: node.max_private_size(),
        },
        interrupt: gpu.interrupt(),
    };
    Ok(Box::new(Amd {
        gpu,
        description,
        services: HostServices::new(gpu),
        first_reading: OnceLock::new(),
    }))
}

/// The kernel knows no marketing names, so this is what `lspci` goes by.
fn name(node: &Node) -> String {
    let device = node.property("device_id").unwrap_or(0);
    format!("AMD GPU {device:04x} at {}", pci_location(node))
}

fn pci_bus_id(node: &Node) -> String {
    let domain = node.property("domain").unwrap_or(0);
    format!("{domain:04x}:{}", pci_location(node))
}

fn pci_location(node: &Node) -> String {
    let location = node.property("location_id").unwrap_or(0);
    let (bus, slot, function) = (location >> 8, location >> 3 & 0x1F, location & 7);
    format!("{bus:02x}:{slot:02x}.{function}")
}

impl Amd {
    fn first_reading(&self) -> Result<ClockSample> {
        if let Some(reading) = self.first_reading.get() {
            return Ok(*reading);
        }
        let reading = self.read_clock()?;
        Ok(*self.first_reading.get_or_init(|| reading))
    }

    /// The better of two readings, since the thread may be preempted in one.
    fn read_clock(&self) -> Result<ClockSample> {
        let [one, other] = [(); 2].map(|()| self.gpu.clock().map_err(convert));
        Ok(std::cmp::min_by_key(one?, other?, |reading| {
            reading.uncertainty
        }))
    }

    fn prepare_clock(&self, spec: &QueueSpec) -> Result<()> {
        if spec.profiling {
            self.first_reading()?;
        }
        Ok(())
    }
}

impl Backend for Amd {
    fn description(&self) -> &Description {
        &self.description
    }

    fn support(&self, feature: Feature) -> Support {
        let needed = match feature {
            // Whether a peer reaches device memory too is known for each pair, when it is shared.
            Feature::HostImport | Feature::PeerAccess | Feature::Timestamps => return Support::Yes,
            Feature::DmaBufImport => kfd::Feature::DmaBufImport,
            Feature::DmaBufExport => kfd::Feature::DmaBufExport,
            Feature::VisibleDeviceMemory => kfd::Feature::VisibleMemory,
            Feature::ContiguousMemory => kfd::Feature::ContiguousMemory,
            Feature::CopyEngine => kfd::Feature::CopyDependencies,
            Feature::Prefetch => kfd::Feature::Prefetch,
        };
        (self.gpu.lacks(needed)).map_or(Support::Yes, |reason| Support::No(reason.into()))
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let allocated = self
            .gpu
            .allocate(memory::kind(kind), bytes)
            .map_err(convert)?;
        Ok(memory::wrap(allocated))
    }

    fn budget(&self, kind: MemoryKind) -> Result<Budget> {
        let kfd::Budget { free, total, .. } =
            self.gpu.budget(memory::kind(kind)).map_err(convert)?;
        Ok(Budget { free, total })
    }

    fn load(&self, program: &Program<'_>) -> Result<Code> {
        code::load(self.gpu, &self.services, program)
    }

    fn print_to(&self, sink: Box<dyn Write + Send>) -> Result<()> {
        self.services.print_to(sink);
        Ok(())
    }

    fn create_queue(&self, spec: &QueueSpec) -> Result<Arc<dyn Dispatcher>> {
        self.prepare_clock(spec)?;
        queue::compute(self.gpu, &self.services, spec)
    }

    fn create_copy_queue(&self, spec: &QueueSpec) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
        self.prepare_clock(spec)?;
        queue::copy(self.gpu, &self.services, spec)
    }

    fn sleep(&self, age: &mut EventAge, timeout: Duration) {
        let latest = self.gpu.age();
        let failed = latest.get() == age.0 && self.gpu.sleep(latest, timeout).is_err();
        if failed && self.gpu.fault().is_none() {
            // The caller will try again, and must not spin on a driver that keeps refusing.
            thread::sleep(timeout.min(Duration::from_millis(1)));
        }
        age.0 = self.gpu.age().get();
    }

    fn wake(&self) {
        // Sleepers wake by themselves a little later.
        let _ = self.gpu.wake();
    }

    unsafe fn import_host(&self, start: NonNull<u8>, bytes: usize) -> Result<Box<dyn Memory>> {
        // SAFETY: the caller keeps the range mapped, and tracks its uses.
        let imported = unsafe { self.gpu.import(NonNull::slice_from_raw_parts(start, bytes)) };
        imported
            .map(memory::wrap)
            .map_err(refusal(Feature::HostImport))
    }

    unsafe fn import_movable(&self, start: NonNull<u8>, bytes: usize) -> Result<Box<dyn Memory>> {
        let range = NonNull::slice_from_raw_parts(start, bytes);
        // SAFETY: as for `import_host`.
        let imported = unsafe { self.gpu.import_movable(range) };
        imported
            .map(memory::wrap)
            .map_err(refusal(Feature::Prefetch))
    }

    fn import_dma_buf(&self, dma_buf: BorrowedFd<'_>) -> Result<(Box<dyn Memory>, usize)> {
        let imported = self
            .gpu
            .import_dma_buf(dma_buf)
            .map_err(refusal(Feature::DmaBufImport))?;
        let size = imported.size();
        Ok((memory::wrap(imported), size))
    }

    unsafe fn foreign(&self, pointer: DeviceAddress) -> Result<Foreign> {
        // SAFETY: the caller uses only what is allocated, and tracks its uses.
        let (memory, address) = unsafe { self.gpu.foreign(pointer.get()) }.map_err(convert)?;
        Ok(Foreign {
            bytes: memory.size(),
            memory: memory::wrap(memory),
            address,
        })
    }

    unsafe fn link_stream(&self, stream: RawStream) -> Result<StreamLink> {
        // SAFETY: the caller keeps the stream.
        let stream = unsafe { HipStream::new(self.gpu, stream) }?;
        Ok(StreamLink::Signals(Box::new(stream)))
    }

    fn pci_bus_id(&self) -> Option<String> {
        Some(pci_bus_id(self.gpu.node()))
    }

    fn reach(&self, memory: &dyn Memory) -> Result<()> {
        let theirs = (memory as &dyn Any).downcast_ref::<kfd::Memory>();
        let theirs = theirs.ok_or_else(|| Error::Unsupported {
            feature: Feature::PeerAccess,
            reason: "an AMD GPU reaches only the memory of AMD agents".into(),
        })?;
        theirs
            .share_with(self.gpu)
            .map_err(refusal(Feature::PeerAccess))
    }

    fn clock(&self) -> Result<Clock> {
        let first = self.first_reading()?;
        thread::sleep(CLOCK_BASELINE.saturating_sub(first.host.elapsed()));
        let now = self.read_clock()?;
        let rate =
            now.ticks.wrapping_sub(first.ticks) as f64 / (now.host - first.host).as_secs_f64();
        Ok(Clock {
            ticks: now.ticks,
            instant: now.host,
            ticks_per_second: (rate.round() as u64).max(1),
        })
    }
}

fn convert(error: kfd::Error) -> Error {
    match error.kind() {
        ErrorKind::Fault(kfd::Fault::Forked) => Error::Forked,
        ErrorKind::Fault(fault) => Error::Fault(convert_fault(fault)),
        ErrorKind::OutOfMemory {
            kind,
            requested,
            available,
        } => Error::OutOfMemory {
            kind: memory::named(kind),
            requested,
            available: available.unwrap_or(0),
            purpose: (error.operation().ends_with("scratch")).then_some(
                "scratch (free some, or give the kernel smaller private arrays or a smaller stack)",
            ),
        },
        ErrorKind::Exhausted => Error::Exhausted(Cause::new(error)),
        _ => Error::Setup(Cause::new(error)),
    }
}

/// Converts the errors of a call that uses `feature`.
fn refusal(feature: Feature) -> impl Fn(kfd::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Unsupported => Error::Unsupported {
            feature,
            reason: error.to_string().into(),
        },
        _ => convert(error),
    }
}

#[cold]
fn convert_fault(fault: kfd::Fault) -> Fault {
    let (kind, address) = match fault {
        kfd::Fault::Page(page) => (FaultKind::Memory, Some(page.address())),
        kfd::Fault::Reset | kfd::Fault::Ecc => (FaultKind::Reset, None),
        kfd::Fault::Queue(error) if error.is_from_kernel() => (FaultKind::Kernel, None),
        _ => (FaultKind::Queue, None),
    };
    Fault::new(kind, address, fault)
}
