//! What the simulator saw.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A family of rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rule {
    /// A doorbell holds the last packet's index, and belongs to a queue.
    Doorbell,
    /// Ring, pointers and EOP buffer are whole, mapped buffers.
    QueueBuffers,
    /// The context save area has the driver's sizes and a header for each die.
    SaveArea,
    /// The read and write indices sit in an `amd_queue_t`.
    QueueDescriptor,
    /// The GPU reaches only what is mapped for it.
    Mapping,
    /// `mmap` takes the right descriptor, offset and size.
    Mmap,
    /// A slot's header is INVALID until the rest of its packet is written.
    RingHeader,
    /// Memory is executable, writable and coherent where its use needs that.
    MemoryFlags,
    /// Arguments stay as they are until their kernel completes.
    KernargReuse,
    /// `kernel_object` is the descriptor of a properly loaded kernel.
    KernelObject,
    /// Hidden arguments agree with the packet.
    HiddenArguments,
    /// Scratch is large enough, encoded for this generation and fixed while the queue is mapped.
    Scratch,
    /// Data is released and acquired between its writer and its reader.
    Fence,
    /// The instruction cache is invalidated when code changes.
    InstructionCache,
    /// The write index covers only finished packets. Waived in a process that has loaded ROCr.
    Publication,
    /// The CPU reaches VRAM only through a large BAR.
    SmallBar,
    /// ACQUIRE_VM, SET_MEMORY_POLICY and RUNTIME_ENABLE come first, in that order.
    BringUp,
    /// The event page, mailboxes and event ages.
    Events,
    /// A program notices its page faults.
    UnseenFault,
    /// One owner for each address space, none after `fork`, and buffers outlive their users.
    Lifetime,
    /// AQL and PM4 packets are well formed.
    Packet,
    /// SDMA packets and pointers are well formed.
    Sdma,
    /// Imported host memory is aligned, writable and stays mapped.
    Userptr,
    /// What can be exported and imported as a dma-buf.
    DmaBuf,
    /// Shared virtual memory ranges.
    Svm,
    /// Queues, events and memory run out.
    Limit,
    /// An ioctl's arguments name things that exist.
    Arguments,
    /// A kernel's own behaviour.
    Kernel,
    /// Not a rule: trouble that was asked for.
    Injected,
    /// Not a rule: something that the simulator cannot vouch for.
    Unmodelled,
}

/// How a real machine would have reacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Severity {
    /// The driver returns this errno.
    Refused(i32),
    /// The GPU reports a fault or a queue error.
    Fault,
    /// It would have misbehaved in silence. This fails the run.
    Violation,
    /// A violation of a waived rule.
    Waived,
}

/// A broken rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// Which.
    pub rule: Rule,
    /// To what effect.
    pub severity: Severity,
    /// How.
    pub detail: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.severity {
            Severity::Refused(errno) => write!(f, "refused with errno {errno}")?,
            Severity::Fault => f.write_str("fault")?,
            Severity::Violation => f.write_str("VIOLATION")?,
            Severity::Waived => f.write_str("waived")?,
        }
        write!(f, " [{:?}] {}", self.rule, self.detail)
    }
}

/// Where a buffer was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    /// The GPU's own memory.
    Vram,
    /// Host memory that the driver allocates.
    Gtt,
    /// Host memory that the program already had.
    Userptr,
    /// An imported dma-buf.
    DmaBuf,
    /// The doorbell or MMIO page.
    Registers,
}

/// The buffers asked for in one [`Place`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// How many there have been.
    pub buffers: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The bytes of those not yet freed.
    pub live_bytes: u64,
    /// How many were asked to be contiguous.
    pub contiguous: u64,
}

/// One process's dealings with the driver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Live buffer handles.
    pub handles: usize,
    /// Live mappings of buffers into GPUs.
    pub gpu_mappings: usize,
    /// Live CPU mappings of buffers, doorbells and registers.
    pub cpu_mappings: usize,
    /// Live events.
    pub events: usize,
    /// Live queues.
    pub queues: usize,
    /// Open descriptors of device nodes and dma-bufs.
    pub descriptors: usize,
    /// Where buffers were asked for.
    pub places: BTreeMap<Place, Usage>,
    /// Opens, ioctls and mmaps of device nodes so far, by name.
    pub calls: BTreeMap<String, u64>,
    /// The names of the calls that were made to fail.
    pub failed_calls: Vec<String>,
    /// How often a rule has been broken, to any effect.
    pub findings: u64,
    /// AQL packets consumed.
    pub packets: u64,
    /// Kernel dispatches among them.
    pub dispatches: u64,
    /// Bytes that the copy engines copied or filled.
    pub sdma_bytes: u64,
    /// Bytes that were asked to be prefetched to a GPU.
    pub prefetched_bytes: u64,
    /// Interrupts that the GPUs raised.
    pub interrupts: u64,
}

impl Report {
    /// Handles, GPU mappings, CPU mappings, events, queues and descriptors: all that can leak.
    pub fn live(&self) -> [usize; 6] {
        [
            self.handles,
            self.gpu_mappings,
            self.cpu_mappings,
            self.events,
            self.queues,
            self.descriptors,
        ]
    }

    /// The buffers asked for in `place`.
    pub fn usage(&self, place: Place) -> Usage {
        self.places.get(&place).copied().unwrap_or_default()
    }
}

/// The inputs of `kfd_ioctl_create_queue_args`, under their names there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct QueueArgs {
    pub ring_base_address: u64,
    pub write_pointer_address: u64,
    pub read_pointer_address: u64,
    pub ring_size: u32,
    pub gpu_id: u32,
    pub queue_type: u32,
    pub queue_percentage: u32,
    pub queue_priority: u32,
    pub eop_buffer_address: u64,
    pub eop_buffer_size: u64,
    pub ctx_save_restore_address: u64,
    pub ctx_save_restore_size: u32,
    pub ctl_stack_size: u32,
}

/// One step of a run. `queue` is the driver's queue id, and descriptors are 64 little-endian words.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Trace {
    /// An open, ioctl or mmap of a device node; `errno` is 0 on success.
    Call { name: String, errno: i32 },
    /// The program marked the start or the end of a stretch.
    Mark,
    /// A buffer was allocated.
    Alloc {
        gpu_id: u32,
        address: u64,
        size: u64,
        flags: u32,
    },
    /// A queue was created. SDMA queues have no descriptor and no save area.
    CreateQueue {
        queue: u32,
        args: QueueArgs,
        descriptor: Vec<u32>,
        save_area_headers: Vec<[u32; 10]>,
    },
    /// A doorbell was seen to change. Doorbells are polled, so of rapid rings only the last shows.
    Doorbell {
        queue: u32,
        value: u64,
        write_index: u64,
    },
    /// An AQL packet was consumed.
    Packet {
        queue: u32,
        index: u64,
        words: [u32; 16],
    },
    /// A dispatch used scratch, `bytes` of which are mapped from its base on.
    Scratch {
        queue: u32,
        private_size: u32,
        bytes: u64,
        descriptor: Vec<u32>,
    },
}

/// A line of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// A broken rule.
    Finding(Finding),
    /// A step, if tracing is on.
    Trace(Trace),
    /// A process's state as it exits.
    Report(Report),
}
