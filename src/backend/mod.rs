//! What the library asks of a kind of agent.
//!
//! These traits are for set-up, sleeping and copies. A back end hands over a [`RingMemory`] and
//! from there on has no part in a launch.

mod amd;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use crate::launch::KernelSpec;
use crate::{
    AgentKind, Budget, Cause, DeviceAddress, Error, Fault, Feature, Limits, MemoryKind, Priority,
    Program, Result, Selector, Support,
};
use aql_doorbell::Interrupt;
use aql_packets::{Barrier, Packet};
use aql_queue::{Capacity, RingMemory};
use std::any::Any;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Opens an agent. The error of one that is absent or unusable becomes [`Error::NoAgent`].
pub(crate) fn open(wanted: Selector) -> Result<Box<dyn Backend>, Cause> {
    match wanted.kind() {
        AgentKind::Amd => amd::open(wanted.ordinal()),
        #[cfg(feature = "cuda")]
        AgentKind::Cuda => cuda::open(wanted),
        #[cfg(not(feature = "cuda"))]
        AgentKind::Cuda => Err(Cause::new("aql was built without its `cuda` feature")),
        AgentKind::Cpu => cpu::open(wanted),
    }
}

/// How many agents of `kind` are visible, found without opening any.
pub(crate) fn count(kind: AgentKind) -> u32 {
    match kind {
        AgentKind::Amd => amd::count(),
        #[cfg(feature = "cuda")]
        AgentKind::Cuda => cuda::count(),
        #[cfg(not(feature = "cuda"))]
        AgentKind::Cuda => 0,
        AgentKind::Cpu => 1,
    }
}

/// What never changes about an open agent.
#[derive(Debug)]
pub(crate) struct Description {
    /// With the ordinal filled in, except for the CPU.
    pub(crate) selector: Selector,
    pub(crate) name: String,
    /// The instruction set, such as `gfx942`.
    pub(crate) target: String,
    pub(crate) compute_units: u32,
    pub(crate) limits: Limits,
    /// The agent's one wake-up event, shared by all of its signals.
    pub(crate) interrupt: Interrupt,
}

/// An open agent. Everything it returns keeps alive whatever that needs, and may outlive it.
///
/// The methods with defaults are called only where [`support`](Self::support) says yes.
pub(crate) trait Backend: Any + Send + Sync {
    fn description(&self) -> &Description;

    fn support(&self, feature: Feature) -> Support;

    /// Zeroed, page-aligned memory of at least one byte. Running out is [`Error::OutOfMemory`].
    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn Memory>>;

    fn budget(&self, kind: MemoryKind) -> Result<Budget>;

    /// Uploads the form of `program` that this agent runs.
    fn load(&self, program: &Program<'_>) -> Result<Code>;

    /// A new, empty queue whose indices start at 0.
    fn create_queue(&self, spec: &QueueSpec) -> Result<Arc<dyn Dispatcher>>;

    /// Sleeps until the wake-up event's age differs from `age`, the agent faults or about `timeout`
    /// passes, and updates `age`. It may return early. A sleeper starts from `EventAge::FIRST`.
    fn sleep(&self, age: &mut EventAge, timeout: Duration);

    /// Sets the wake-up event from the host.
    fn wake(&self);

    /// Sets how long a packet processor that occupies the device stays after its last packet.
    fn set_idle_timeout(&self, _timeout: Duration) {}

    /// A new copy engine that runs its commands in order, beside kernels.
    fn create_copy_queue(&self, _spec: &QueueSpec) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
        Err(lacks(Feature::CopyEngine))
    }

    /// Lets the device use host memory in place, at any alignment; other imports may share its
    /// pages. The result's `address` and `host` stand for `start` itself.
    ///
    /// # Safety
    ///
    /// The range, of at least one byte, must stay mapped until the result is dropped.
    unsafe fn import_host(&self, _start: NonNull<u8>, _bytes: usize) -> Result<Box<dyn Memory>> {
        Err(lacks(Feature::HostImport))
    }

    /// Like `import_host`, but the pages can move to the device with [`Memory::prefetch`].
    ///
    /// # Safety
    ///
    /// As for `import_host`.
    unsafe fn import_movable(&self, _start: NonNull<u8>, _bytes: usize) -> Result<Box<dyn Memory>> {
        Err(lacks(Feature::Prefetch))
    }

    /// Maps the whole of a dma-buf, and returns its size too.
    fn import_dma_buf(&self, _dma_buf: BorrowedFd<'_>) -> Result<(Box<dyn Memory>, usize)> {
        Err(lacks(Feature::DmaBufImport))
    }

    /// Makes another agent's `memory` reachable from this one at the same address, for as long as
    /// it lives, or says why not. `memory` may be of any back end, or shared already.
    fn reach(&self, _memory: &dyn Memory) -> Result<()> {
        Err(lacks(Feature::PeerAccess))
    }

    /// Relates the ticks in signals' timestamps to host time, now.
    fn clock(&self) -> Result<Clock> {
        Err(lacks(Feature::Timestamps))
    }
}

/// How often the wake-up event had been set when a sleeper last looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EventAge(pub(crate) u64);

impl EventAge {
    /// The age of an event that was never set. An age of 0 would turn the driver's check off.
    pub(crate) const FIRST: Self = Self(1);
}

/// One moment on the device's clock and the host's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub(crate) ticks: u64,
    pub(crate) instant: Instant,
    pub(crate) ticks_per_second: u64,
}

/// Memory that the device can reach, freed on drop. The library drops it only once no tracked work
/// can touch it, and calls `read` and `write` only within it and while no such work conflicts.
pub(crate) trait Memory: Any + Send + Sync {
    fn address(&self) -> DeviceAddress;

    /// The host's pointer, for memory that is ordinary and coherent on the host's side.
    fn host(&self) -> Option<NonNull<u8>>;

    /// Copies out the bytes at `from`.
    ///
    /// # Safety
    ///
    /// They must lie within this memory, and nobody may be writing them.
    unsafe fn read(&self, from: DeviceAddress, to: &mut [u8]) -> Result<()> {
        let from = host_pointer(self, from)?;
        // SAFETY: the caller vouches for the range, and `to` is borrowed exclusively.
        unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    /// Copies bytes in at `to`, so that any later packet sees them.
    ///
    /// # Safety
    ///
    /// They must lie within this memory, and nobody may be using them.
    unsafe fn write(&self, to: DeviceAddress, from: &[u8]) -> Result<()> {
        let to = host_pointer(self, to)?;
        // SAFETY: the caller vouches for the range, which rules out `from` being part of it.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(())
    }

    /// A dma-buf for the whole of this memory.
    fn export(&self) -> Result<OwnedFd> {
        Err(lacks(Feature::DmaBufExport))
    }

    /// Moves pages from [`Backend::import_movable`] to the device, and returns when they are there.
    fn prefetch(&self, _from: DeviceAddress, _bytes: usize) -> Result<()> {
        Err(lacks(Feature::Prefetch))
    }
}

fn host_pointer(memory: &(impl Memory + ?Sized), at: DeviceAddress) -> Result<*mut u8> {
    let host = crate::memory::host_start(memory)?;
    let offset = at.get() - memory.address().get();
    Ok(host.as_ptr().wrapping_add(offset as usize))
}

fn lacks(feature: Feature) -> Error {
    let reason = "this kind of agent or memory does not have it".into();
    Error::Unsupported { feature, reason }
}

/// A loaded program.
pub(crate) struct Code {
    /// Unloads on drop. Its `read` and `write` reach the globals; its `address` is not used.
    pub(crate) image: Box<dyn Memory>,
    /// Each kernel by name, or why it cannot run here, which is reported when it is asked for.
    pub(crate) kernels: Vec<(Arc<str>, Result<KernelSpec, Cause>)>,
    pub(crate) globals: Vec<Global>,
}

/// A variable of a loaded program.
#[derive(Debug)]
pub(crate) struct Global {
    pub(crate) name: Arc<str>,
    pub(crate) address: DeviceAddress,
    pub(crate) size: usize,
    pub(crate) writable: bool,
}

/// What a queue is made with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueSpec {
    /// From 64 to 131,072 packets, or commands.
    pub(crate) capacity: Capacity,
    pub(crate) priority: Priority,
    /// Whether completion signals get timestamps.
    pub(crate) profiling: bool,
    /// Bytes of private memory for each work-item, within the agent's limit.
    pub(crate) private_size: u32,
}

/// The device's end of any queue.
pub(crate) trait Engine: Send + Sync {
    /// The queue's or the agent's fault, as far as memory shows. Makes no syscall; until there is
    /// a fault, takes no lock and allocates nothing.
    fn fault(&self) -> Option<Fault>;

    /// The same, but asks the driver too.
    fn query_fault(&self) -> Option<Fault> {
        self.fault()
    }

    /// Learns, before any work, where the queue's own signals are: they only ever go from 1 to 0.
    fn adopt_signals(&self, _signals: Range<DeviceAddress>) {}

    /// Ends the queue, once, whether or not its work has finished, and says whether the device has
    /// surely let go of everything. If not, this and all that the queue could reach is leaked.
    fn stop(&self) -> bool;
}

/// The device's end of an AQL queue.
pub(crate) trait Dispatcher: Engine {
    /// The ring, which stays mapped, at one place, until `self` is dropped.
    fn ring(&self) -> RingMemory<'static>;

    /// The queue descriptor, for kernels that take a pointer to it.
    fn descriptor(&self) -> DeviceAddress {
        DeviceAddress::NULL
    }

    /// The packet that makes the queue forget cached code, if it needs one.
    fn invalidation(&self) -> Option<Packet> {
        None
    }

    /// Provides `private_size` bytes for each work-item, if it does not yet. The queue is idle.
    fn grow_scratch(&self, _private_size: u32) -> Result<()> {
        Ok(())
    }
}

/// One piece of work for a copy engine. Ranges have at least one byte and any alignment.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    /// Holds back later commands until these signals are 0; null entries are unused.
    Wait([DeviceAddress; Barrier::DEPENDENCIES]),
    /// The ranges do not overlap.
    Copy {
        to: DeviceAddress,
        from: DeviceAddress,
        bytes: u64,
    },
    /// The byte at address `a` becomes byte `a % 4` of `pattern`.
    Fill {
        to: DeviceAddress,
        pattern: [u8; 4],
        bytes: u64,
    },
}

/// The host's end of a copy queue. No method makes a syscall, takes a lock or allocates.
pub(crate) trait Copier: Send + Sync {
    /// Whether `command` fits now. Any command must fit an idle queue.
    fn has_room(&mut self, command: &Command) -> bool;

    /// Publishes `command`, for which there is room. It starts after all earlier ones, fences
    /// against the whole system, and then takes the signal at `completion` from 1 to 0.
    ///
    /// # Safety
    ///
    /// The ranges and signals must stay reachable from the device until then.
    unsafe fn submit(&mut self, command: &Command, completion: DeviceAddress);
}
