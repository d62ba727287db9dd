//! Queues as a back end hands them over.

use super::stream::RawStream;
use crate::error::{Error, Fault, Result};
use crate::kinds::Priority;
use aql_doorbell::Signal;
use aql_packets::{Barrier, DeviceAddress, Packet};
use aql_queue::{Capacity, Producer, RingMemory};
use std::mem;
use std::ops::Range;

/// What a queue is made with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueSpec {
    /// From 64 to 131,072 packets, or commands.
    pub(crate) capacity: Capacity,
    pub(crate) priority: Priority,
    /// Whether completion signals get timestamps.
    pub(crate) profiling: bool,
    /// Whether the packet processor is to stay on the device, where there is a choice.
    pub(crate) resident: bool,
    /// Bytes of private memory for each work-item, within the agent's limit.
    pub(crate) private_size: u32,
    /// The bytes that scratch should stay within, if the user has said.
    pub(crate) scratch_budget: Option<u64>,
}

/// The device's end of any queue.
///
/// # Safety
///
/// Once `stop` has returned true, the device must touch nothing on this queue's behalf.
pub(crate) unsafe trait Engine: Send + Sync {
    /// The queue's or the agent's fault, as far as memory shows. Makes no syscall; until there is
    /// a fault, takes no lock and allocates nothing.
    fn fault(&self) -> Option<Fault>;

    /// The same, but asks the driver too.
    fn query_fault(&self) -> Option<Fault> {
        self.fault()
    }

    /// Prints what the agent's kernels have left in buffers. Called as each wait ends; unless there
    /// is such output, it makes no syscall.
    fn deliver_output(&self) {}

    /// Learns, before any work, where the queue's own signals are: they only ever go from 1 to 0.
    fn adopt_signals(&self, _signals: Range<DeviceAddress>) {}

    /// Learns that the program is being told of the fault that the queue has met.
    fn acknowledge_fault(&self) {}

    /// Fails if this kind of queue cannot be ordered with a stream.
    fn admit_stream(&self) -> Result<()> {
        Ok(())
    }

    /// Has `submit` put a packet on this queue that waits for what `stream` has been given so far.
    ///
    /// # Safety
    ///
    /// `stream` must be a live one that the back end has linked by events.
    unsafe fn follow(
        &self,
        _stream: RawStream,
        _submit: &mut dyn FnMut(Packet) -> Result<()>,
    ) -> Result<()> {
        Err(Error::OtherAgent)
    }

    /// Has `stream` wait for the packet that completes `signal`, or says that it cannot just now.
    ///
    /// # Safety
    ///
    /// As for [`follow`](Self::follow).
    unsafe fn hold_back(&self, _stream: RawStream, _signal: &Signal) -> Result<bool> {
        Err(Error::OtherAgent)
    }

    /// Whether a `stop` that failed is only waiting for a kernel, and may be called again.
    fn stops_with_its_kernel(&self) -> bool {
        false
    }

    /// Ends the queue, once, whether or not its work has finished, and says whether the device has
    /// surely let go of everything. If not, this and all that the queue could reach is leaked.
    fn stop(&self) -> bool;
}

/// The device's end of an AQL queue.
///
/// # Safety
///
/// `ring` must always give the same memory, mapped until `self` is dropped. The device must complete
/// a packet's signal only when it has finished with all that the packet names.
pub(crate) unsafe trait Dispatcher: Engine {
    fn ring(&self) -> RingMemory<'_>;

    /// The queue descriptor, for kernels that take a pointer to it.
    fn descriptor(&self) -> DeviceAddress {
        DeviceAddress::NULL
    }

    /// The packet that makes the queue forget cached code, if it needs one.
    fn invalidation(&self) -> Option<Packet> {
        None
    }

    /// How many waves of each shader engine can have scratch at once. Only reads memory.
    fn scratch_waves(&self) -> u32 {
        u32::MAX
    }

    /// Does now what the first dispatch of this kernel would otherwise wait for.
    fn prepare(&self, _kernel_object: DeviceAddress) -> Result<()> {
        Ok(())
    }

    /// Provides `private_size` bytes for each work-item, if it does not yet. The queue is idle.
    fn grow_scratch(&self, _private_size: u32) -> Result<()> {
        Ok(())
    }
}

impl dyn Dispatcher {
    /// The ring's producer, which can be stored beside the dispatcher that it borrows from.
    ///
    /// # Safety
    ///
    /// Call this once for a queue, and drop the producer before the queue. Every packet submitted
    /// must be sound to run.
    pub(crate) unsafe fn producer(&self) -> Producer<'static> {
        // SAFETY: only the lifetime changes, and the caller keeps the queue for that long.
        let ring = unsafe { mem::transmute::<RingMemory<'_>, RingMemory<'static>>(self.ring()) };
        // SAFETY: the caller makes no other producer, and vouches for the packets.
        unsafe { Producer::new(ring) }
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

/// A copy engine runs its commands in order, so of a barrier only the dependencies matter.
impl From<Barrier> for Command {
    fn from(barrier: Barrier) -> Self {
        Self::Wait(barrier.dependencies)
    }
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
