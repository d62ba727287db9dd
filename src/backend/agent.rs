//! An open agent as a back end hands it over.

use super::code::Code;
use super::graph::GraphBuilder;
use super::memory::{Foreign, Memory};
use super::queue::{Copier, Dispatcher, Engine, QueueSpec};
use super::stream::{RawStream, StreamLink};
use crate::error::{Error, Result};
use crate::feature::{Feature, Support};
use crate::kinds::{Budget, Limits, MemoryKind, Selector};
use crate::program::Program;
use aql_doorbell::Interrupt;
use aql_packets::DeviceAddress;
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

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
pub(crate) trait Backend: Send + Sync {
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

    /// Begins a plan in the back end's own form, if it has one.
    fn graph_builder(&self) -> Option<Box<dyn GraphBuilder>> {
        None
    }

    /// Sets how long a packet processor that occupies the device stays after its last packet.
    fn set_idle_timeout(&self, _timeout: Duration) {}

    /// Sends what kernels print to `sink`.
    fn print_to(&self, _sink: Box<dyn Write + Send>) -> Result<()> {
        Err(Error::Invalid(
            "only the output of AMD kernels can be redirected",
        ))
    }

    /// Has agent dispatch packets with this `number` call `function`.
    fn register_function(&self, _number: u16, _function: Box<AgentFunction>) -> Result<()> {
        Err(Error::Invalid("only the CPU agent runs agent dispatches"))
    }

    /// A new copy engine that runs its commands in order, beside kernels.
    fn create_copy_queue(&self, _spec: &QueueSpec) -> Result<(Arc<dyn Engine>, Box<dyn Copier>)> {
        Err(Error::lacks(Feature::CopyEngine))
    }

    /// Lets the device use host memory in place, at any alignment; other imports may share its
    /// pages. The result's `address` and `host` stand for `start` itself.
    ///
    /// # Safety
    ///
    /// The range, of at least one byte, must stay mapped until the result is dropped.
    unsafe fn import_host(&self, _start: NonNull<u8>, _bytes: usize) -> Result<Box<dyn Memory>> {
        Err(Error::lacks(Feature::HostImport))
    }

    /// Like `import_host`, but the pages can move to the device with [`Memory::prefetch`].
    ///
    /// # Safety
    ///
    /// As for `import_host`.
    unsafe fn import_movable(&self, _start: NonNull<u8>, _bytes: usize) -> Result<Box<dyn Memory>> {
        Err(Error::lacks(Feature::Prefetch))
    }

    /// Maps the whole of a dma-buf, and returns its size too.
    fn import_dma_buf(&self, _dma_buf: BorrowedFd<'_>) -> Result<(Box<dyn Memory>, usize)> {
        Err(Error::lacks(Feature::DmaBufImport))
    }

    /// Asks the driver about a pointer of another runtime's.
    ///
    /// # Safety
    ///
    /// The result may be used only where, and while, that memory is allocated.
    unsafe fn foreign(&self, _pointer: DeviceAddress) -> Result<Foreign> {
        Err(Error::Invalid(
            "the CPU agent wraps only its own buffers; use `import_borrowed` for other memory",
        ))
    }

    /// # Safety
    ///
    /// `stream` must be one of this device's, and outlive the result.
    unsafe fn link_stream(&self, _stream: RawStream) -> Result<StreamLink> {
        Err(Error::Invalid("only a GPU has streams"))
    }

    /// As in `0000:03:00.0`.
    fn pci_bus_id(&self) -> Option<String> {
        None
    }

    /// Makes another agent's `memory` reachable from this one at the same address, for as long as
    /// it lives, or says why not. `memory` may be of any back end, or shared already.
    fn reach(&self, _memory: &dyn Memory) -> Result<()> {
        Err(Error::lacks(Feature::PeerAccess))
    }

    /// Relates the ticks in signals' timestamps to host time, now.
    fn clock(&self) -> Result<Clock> {
        Err(Error::lacks(Feature::Timestamps))
    }
}

/// What an agent dispatch calls: the packet's arguments in, its result out.
pub(crate) type AgentFunction = dyn Fn([u64; 4]) -> u64 + Send + Sync;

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
