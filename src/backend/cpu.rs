//! The CPU agent, by way of [`aql_cpu`].

use super::ring_copier::RingCopier;
use super::{
    AgentFunction, Backend, Clock, Code, Command, Copier, Description, Dispatcher, Engine,
    EventAge, Global, Image, KernelSpec, Memory, QueueSpec, host,
};
use crate::error::{Cause, Error, Fault, FaultKind, Result};
use crate::feature::{Feature, Support};
use crate::kinds::{AgentKind, Budget, Limits, MemoryKind, Parameter, Selector};
use crate::program::Program;
use aql_cpu::{Processor, Queue, QueueOptions};
use aql_packets::{AgentDispatch, Barrier, DeviceAddress, Packet};
use aql_queue::{PacketIndex, RingMemory};
use memmap2::{MmapOptions, MmapRaw};
use std::any::Any;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, slice};

/// The copy engine is a queue of agent dispatches, which call these functions.
const COPY: u16 = 1;
const FILL: u16 = 2;
/// HSA leaves the function numbers from here on to applications.
const FIRST_USER_FUNCTION: u16 = 0x8000;

/// A kernel's private memory is its thread's stack, which is several times this.
const PRIVATE_MEMORY: u32 = 256 << 10;

/// How long a workgroup that is running when its queue is stopped gets to end.
const STOP_TIME: Duration = Duration::from_secs(2);

struct Cpu {
    processor: Processor,
    description: Description,
}

pub(super) fn open(wanted: Selector) -> Result<Box<dyn Backend>, Cause> {
    if wanted.ordinal().is_some_and(|ordinal| ordinal != 0) {
        return Err(Cause::new("there is only one, named `cpu`"));
    }
    let processor = Processor::new().map_err(no_thread)?;
    processor.register(COPY, copy);
    processor.register(FILL, fill);
    let model = host::proc_field("/proc/cpuinfo", "model name");
    let description = Description {
        selector: AgentKind::Cpu.into(),
        name: model.unwrap_or_else(|_| "host processor".into()),
        target: env::consts::ARCH.into(),
        compute_units: processor.threads() as u32,
        limits: Limits {
            workgroup_size: aql_cpu::MAX_WORKGROUP,
            group_memory: aql_cpu::MAX_GROUP_MEMORY,
            private_memory: PRIVATE_MEMORY,
        },
        interrupt: processor.event().interrupt(),
    };
    Ok(Box::new(Cpu {
        processor,
        description,
    }))
}

impl Cpu {
    fn queue(&self, spec: &QueueSpec) -> Result<Arc<Queue>> {
        let options = QueueOptions::new().capacity(spec.capacity);
        let queue = self.processor.queue(options.profiling(spec.profiling));
        Ok(queue.map_err(no_thread).map_err(Error::Exhausted)?.into())
    }
}

impl Backend for Cpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn support(&self, feature: Feature) -> Support {
        let reason = match feature {
            Feature::HostImport
            | Feature::VisibleDeviceMemory
            | Feature::CopyEngine
            | Feature::PeerAccess
            | Feature::Timestamps => return Support::Yes,
            Feature::DmaBufImport | Feature::DmaBufExport => {
                "the CPU agent has no driver to attach a dma-buf to"
            }
            Feature::ContiguousMemory => "the CPU agent's memory is ordinary pages",
            Feature::Prefetch => "the CPU agent's memory is the host's, so nothing can move",
        };
        Support::No(reason.into())
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let error = match MmapOptions::new().len(bytes).map_anon() {
            Ok(pages) => return Ok(Box::new(Pages(pages.into()))),
            Err(error) => error,
        };
        if error.kind() != io::ErrorKind::OutOfMemory {
            return Err(setup(format!("cannot map {bytes} bytes: {error}")));
        }
        Err(Error::OutOfMemory {
            kind,
            requested: bytes as u64,
            available: self.budget(kind).map_or(0, |budget| budget.free),
            purpose: None,
        })
    }

    fn budget(&self, _kind: MemoryKind) -> Result<Budget> {
        host::budget()
    }

    fn load(&self, program: &Program<'_>) -> Result<Code> {
        if program.cpu.is_empty() {
            let lack = "it has no kernel for the CPU agent; `Program::cpu` adds one";
            return Err(Error::Program(Cause::new(lack)));
        }
        let module = self.processor.load(program.cpu.values());
        let kernels = program.cpu.iter().zip(module.kernel_objects());
        // Any kernel can ask for any global by name.
        let has_globals = module.globals().next().is_some();
        let describe = |kernel, object| Ok(describe(kernel, object, has_globals));
        let globals = module.globals().map(|(name, address, size)| Global {
            name: name.into(),
            address,
            size,
            writable: true,
        });
        Ok(Code {
            copies: Vec::new(),
            kernels: kernels
                .map(|((name, kernel), &object)| (name.clone(), describe(kernel, object)))
                .collect(),
            globals: globals.collect(),
            image: Box::new(module),
        })
    }

    fn create_queue(&self, spec: &QueueSpec) -> Result<Arc<dyn Dispatcher>> {
        Ok(self.queue(spec)?)
    }

    fn sleep(&self, age: &mut EventAge, timeout: Duration) {
        let EventAge(first) = EventAge::FIRST;
        age.0 = first + self.processor.event().sleep(age.0 - first, timeout);
    }

    fn wake(&self) {
        self.processor.event().set();
    }

    fn register_function(&self, number: u16, function: Box<AgentFunction>) -> Result<()> {
        if number < FIRST_USER_FUNCTION {
            return Err(Error::Invalid("function numbers below 0x8000 are reserved"));
        }
        self.processor.register(number, function);
        Ok(())
    }

    fn create_copy_queue(&self, spec: &QueueSpec) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
        let queue = self.queue(spec)?;
        // SAFETY: the queue is new, and `copy` and `fill` keep to their ranges.
        let copier = unsafe { RingCopier::new(queue.clone(), encode) };
        Ok((queue, Box::new(copier)))
    }

    unsafe fn import_host(&self, start: NonNull<u8>, _bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(InPlace(DeviceAddress::from_ptr(start.as_ptr()))))
    }

    fn reach(&self, memory: &dyn Memory) -> Result<()> {
        let memory: &dyn Any = memory;
        let is_ours = memory.is::<Pages>() || memory.is::<InPlace>();
        is_ours.then_some(()).ok_or_else(|| Error::Unsupported {
            feature: Feature::PeerAccess,
            reason: "the CPU agent's only peers are other CPU agents".into(),
        })
    }

    fn clock(&self) -> Result<Clock> {
        Ok(Clock {
            ticks: 0,
            instant: self.processor.epoch(),
            ticks_per_second: 1_000_000_000,
        })
    }
}

fn describe(kernel: &aql_cpu::Kernel, object: DeviceAddress, may_use_globals: bool) -> KernelSpec {
    // Sizes that do not fit are far past the limit on arguments, and stay so.
    let narrow = |bytes: usize| bytes.try_into().unwrap_or(u32::MAX);
    let parameters = kernel
        .parameters()
        .iter()
        .map(|bytes| Parameter::new(narrow(bytes.start), narrow(bytes.len())));
    KernelSpec {
        object,
        parameters: parameters.collect(),
        argument_size: narrow(kernel.argument_size()),
        group_size: kernel.group_size(),
        max_workgroup_size: aql_cpu::MAX_WORKGROUP,
        may_use_globals,
        ..KernelSpec::default()
    }
}

fn no_thread(error: io::Error) -> Cause {
    Cause::new(format!(
        "cannot start a thread: {error}; check `ulimit -u` and the cgroup's pids.max"
    ))
}

fn setup(message: String) -> Error {
    Error::Setup(Cause::new(message))
}

/// Memory of any kind: to this agent they are all the same.
struct Pages(MmapRaw);

// SAFETY: an anonymous mapping is zeroed, and stays where it is until dropped.
unsafe impl Memory for Pages {
    fn address(&self) -> DeviceAddress {
        DeviceAddress::from_ptr(self.0.as_mut_ptr())
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_mut_ptr())
    }
}

/// Imported memory.
struct InPlace(DeviceAddress);

// SAFETY: whoever imports the memory keeps it mapped.
unsafe impl Memory for InPlace {
    fn address(&self) -> DeviceAddress {
        self.0
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_ptr())
    }
}

/// A module's globals lie apart on the heap, each at its device address.
impl Image for aql_cpu::Module {
    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, which is part of a global.
        unsafe { InPlace(from).read(from, to) }
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe { InPlace(to).write(to, from) }
    }
}

// SAFETY: `Queue::stop` is true only once all of the queue's threads have let go.
unsafe impl Engine for Queue {
    fn fault(&self) -> Option<Fault> {
        let fault = Queue::fault(self)?;
        let kind = match fault.cause {
            aql_cpu::Cause::Panic(_) => FaultKind::Kernel,
            _ => FaultKind::Queue,
        };
        Some(Fault::new(kind, None, fault))
    }

    fn stops_with_its_kernel(&self) -> bool {
        true
    }

    fn stop(&self) -> bool {
        Queue::stop(self, STOP_TIME)
    }
}

// SAFETY: the ring is on the heap, and a signal is completed after its packet's last workgroup.
unsafe impl Dispatcher for Queue {
    fn ring(&self) -> RingMemory<'_> {
        Queue::ring(self)
    }
}

fn encode(command: &Command, _index: PacketIndex) -> Packet {
    match *command {
        Command::Wait(signals) => Barrier::all(signals).into(),
        Command::Copy { to, from, bytes } => {
            AgentDispatch::new(COPY, [to.get(), from.get(), bytes, 0]).into()
        }
        Command::Fill { to, pattern, bytes } => {
            let pattern = u32::from_le_bytes(pattern).into();
            AgentDispatch::new(FILL, [to.get(), pattern, bytes, 0]).into()
        }
    }
}

fn copy([to, from, bytes, _]: [u64; 4]) -> u64 {
    let [to, from] = [to, from].map(|address| DeviceAddress::new(address).as_ptr::<u8>());
    // SAFETY: the packet's submitter keeps both ranges, which do not overlap, for it alone.
    unsafe { ptr::copy_nonoverlapping(from, to, bytes as usize) };
    0
}

fn fill([to, pattern, bytes, _]: [u64; 4]) -> u64 {
    let pattern = (pattern as u32)
        .rotate_right(to as u32 % 4 * 8)
        .to_le_bytes();
    // SAFETY: the packet's submitter keeps the range for it alone.
    let to = unsafe { slice::from_raw_parts_mut(DeviceAddress::new(to).as_ptr(), bytes as usize) };
    let (words, rest) = to.as_chunks_mut();
    words.fill(pattern);
    rest.copy_from_slice(&pattern[..rest.len()]);
    0
}
