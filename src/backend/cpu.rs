//! The CPU agent, by way of [`aql_cpu`].

use super::{
    Backend, Clock, Code, Command, Copier, Description, Dispatcher, Engine, EventAge, Global,
    Memory, QueueSpec,
};
use crate::launch::KernelSpec;
use crate::{
    Agent, AgentKind, Budget, Cause, DeviceAddress, Error, Fault, FaultKind, Feature, Limits,
    MemoryKind, Parameter, Program, Result, Selector, Support,
};
use aql_cpu::{Processor, Queue, QueueOptions};
use aql_packets::{AgentDispatch, Barrier, Packet};
use aql_queue::{Producer, RingMemory};
use memmap2::{MmapOptions, MmapRaw};
use std::any::Any;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io, mem, slice};

/// The copy engine is a queue of agent dispatches, which call these functions.
const COPY: u16 = 1;
const FILL: u16 = 2;
/// HSA leaves the function numbers from here on to applications.
const FIRST_USER_FUNCTION: u16 = 0x8000;

/// A kernel's private memory is its thread's stack, which is several times this.
const PRIVATE_MEMORY: u32 = 256 << 10;

/// How long a workgroup that is running when its queue is stopped gets to end.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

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
    let model = proc_field("/proc/cpuinfo", "model name");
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

impl Agent {
    /// Has the CPU agent call `function` for [`AgentDispatch`] packets with this `number`, which is
    /// 0x8000 or more. It takes the packet's arguments and returns its result.
    pub fn register_function(
        &self,
        number: u16,
        function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Result<()> {
        let backend: &dyn Any = self.backend()?;
        match backend.downcast_ref::<Cpu>() {
            None => Err(Error::Invalid("only the CPU agent runs agent dispatches")),
            Some(_) if number < FIRST_USER_FUNCTION => {
                Err(Error::Invalid("function numbers below 0x8000 are reserved"))
            }
            Some(cpu) => {
                cpu.processor.register(number, function);
                Ok(())
            }
        }
    }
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
        })
    }

    fn budget(&self, _kind: MemoryKind) -> Result<Budget> {
        host_budget()
    }

    fn load(&self, program: &Program<'_>) -> Result<Code> {
        if program.cpu.is_empty() {
            let lack = "it has no kernel for the CPU agent; `Program::cpu` adds one";
            return Err(Error::Program(Cause::new(lack)));
        }
        let module = self.processor.load(program.cpu.values());
        let kernels = program.cpu.iter().zip(module.kernel_objects());
        let globals = module.globals().map(|(name, address, size)| Global {
            name: name.into(),
            address,
            size,
            writable: true,
        });
        Ok(Code {
            kernels: kernels
                .map(|((name, kernel), &object)| (name.clone(), Ok(describe(kernel, object))))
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

    fn create_copy_queue(&self, spec: &QueueSpec) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
        let queue = self.queue(spec)?;
        // SAFETY: the ring is new, and `Copier::submit`'s caller vouches for each packet.
        let producer = unsafe { Producer::new(Dispatcher::ring(&*queue)) };
        Ok((queue.clone(), Box::new(Copies { producer, queue })))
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

fn describe(kernel: &aql_cpu::Kernel, object: DeviceAddress) -> KernelSpec {
    // Sizes that do not fit are far past the limit on arguments, and stay so.
    let narrow = |bytes: usize| bytes.try_into().unwrap_or(u32::MAX);
    let parameters = kernel.parameters().iter().map(|bytes| Parameter {
        offset: narrow(bytes.start),
        size: narrow(bytes.len()),
    });
    KernelSpec {
        object,
        parameters: parameters.collect(),
        argument_size: narrow(kernel.argument_size()),
        group_size: kernel.group_size(),
        max_workgroup_size: aql_cpu::MAX_WORKGROUP,
        ..KernelSpec::default()
    }
}

/// How much memory the machine has.
pub(super) fn host_budget() -> Result<Budget> {
    const PATH: &str = "/proc/meminfo";
    let bytes = |name| {
        let kibibytes = proc_field(PATH, name).and_then(|text| {
            let number = text.trim_end_matches(" kB").parse::<u64>();
            number.map_err(io::Error::other)
        });
        let explain = |error| setup(format!("cannot read {name} from {PATH}: {error}"));
        kibibytes.map(|size| size << 10).map_err(explain)
    };
    Ok(Budget {
        free: bytes("MemAvailable")?,
        total: bytes("MemTotal")?,
    })
}

/// The first value called `name` in a file of `name: value` lines.
fn proc_field(path: &str, name: &str) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let field = fields.find(|(key, _)| key.trim() == name);
    Ok(field.ok_or(io::ErrorKind::NotFound)?.1.trim().to_owned())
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

impl Memory for Pages {
    fn address(&self) -> DeviceAddress {
        DeviceAddress::from_ptr(self.0.as_mut_ptr())
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_mut_ptr())
    }
}

/// Imported memory.
struct InPlace(DeviceAddress);

impl Memory for InPlace {
    fn address(&self) -> DeviceAddress {
        self.0
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.as_ptr())
    }
}

/// A module's globals lie apart on the heap, each at its device address.
impl Memory for aql_cpu::Module {
    fn address(&self) -> DeviceAddress {
        DeviceAddress::NULL
    }

    fn host(&self) -> Option<NonNull<u8>> {
        None
    }

    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, which is part of a global.
        unsafe { InPlace(from).read(from, to) }
    }

    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe { InPlace(to).write(to, from) }
    }
}

impl Engine for Queue {
    fn fault(&self) -> Option<Fault> {
        let fault = Queue::fault(self)?;
        let kind = match fault.cause {
            aql_cpu::Cause::Panic(_) => FaultKind::Kernel,
            _ => FaultKind::Queue,
        };
        Some(Fault::new(kind, None, fault))
    }

    fn stop(&self) -> bool {
        Queue::stop(self, STOP_PATIENCE)
    }
}

impl Dispatcher for Queue {
    fn ring(&self) -> RingMemory<'static> {
        // SAFETY: the ring is on the heap, and the trait's users drop it before the queue.
        unsafe { mem::transmute::<RingMemory<'_>, RingMemory<'static>>(Queue::ring(self)) }
    }
}

/// The host's end of a copy queue.
struct Copies {
    producer: Producer<'static>,
    queue: Arc<Queue>,
}

impl Copier for Copies {
    fn has_room(&mut self, _command: &Command) -> bool {
        let ring = self.queue.ring();
        ring.write_index() < ring.read_index().after(ring.capacity().get())
    }

    unsafe fn submit(&mut self, command: &Command, completion: DeviceAddress) {
        let packet: Packet = match *command {
            Command::Wait(signals) => Barrier::all(signals).into(),
            Command::Copy { to, from, bytes } => {
                AgentDispatch::new(COPY, [to.get(), from.get(), bytes, 0]).into()
            }
            Command::Fill { to, pattern, bytes } => {
                let pattern = u32::from_le_bytes(pattern).into();
                AgentDispatch::new(FILL, [to.get(), pattern, bytes, 0]).into()
            }
        };
        let submitted = self.producer.submit(packet.with_completion(completion));
        debug_assert!(submitted.is_ok(), "the caller found room");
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
