//! AQL queues.

use super::{Buffers, HardwareQueue, QueueOptions};
use crate::memory::{Allocation, flags};
use crate::sys::*;
use crate::topology::{SaveArea, Scratch, ScratchBudget};
use crate::{Error, ErrorKind, Fault, Gpu, MemoryKind, QueueError, Result, lock};
use aql_doorbell::{Doorbell, Signal, fence};
use aql_packets::{DeviceAddress, IndirectBuffer, Packet, QueueDescriptor, SignalBlock};
use aql_queue::{Capacity, RingMemory};
use nix::errno::Errno;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

// The control page starts with the descriptor, which newer firmware takes to be 2,304 bytes long.
const WRITE_INDEX: usize = offset_of!(QueueDescriptor, write_index);
const READ_INDEX: usize = offset_of!(QueueDescriptor, read_index);
const INACTIVE_SIGNAL: usize = 3072;
const DOORBELL_SIGNAL: usize = INACTIVE_SIGNAL + 64;
const ERROR_WORD: usize = DOORBELL_SIGNAL + 64;
const INVALIDATION: usize = 3328;

/// PM4 `ACQUIRE_MEM` over all addresses, for the instruction, scalar, vector and L2 caches.
pub(crate) const INVALIDATE_GFX9: &[u32] = &[0xC005_5800, 0x2884_0000, !0, 0xFF, 0, 0, 0];
pub(crate) const INVALIDATE_GFX10: &[u32] = &[0xC006_5800, 0, !0, 0xFF, 0, 0, 0, 0x4381];

/// A ring of AQL packets that the GPU's firmware reads when its doorbell is rung.
///
/// Dropping it stops the queue without waiting for its work, then frees its memory.
#[derive(Debug)]
pub struct ComputeQueue {
    hardware: HardwareQueue,
    doorbell: Doorbell,
    capacity: Capacity,
    priority: u32,
    private_size: AtomicU32,
    scratch_waves: AtomicU32,
    scratch_budget: ScratchBudget,
    invalidation: Packet,
    /// The words in which the driver and the firmware report errors.
    errors: [NonNull<AtomicU64>; 2],
}

// SAFETY: `errors` points at atomics in memory that the queue or its GPU owns.
unsafe impl Send for ComputeQueue {}
// SAFETY: as for `Send`.
unsafe impl Sync for ComputeQueue {}

impl Gpu {
    /// Creates an AQL queue. Its [save area](crate::Node::save_area) takes tens of megabytes of
    /// host memory, so share a queue between threads rather than make one for each.
    ///
    /// Ioctls: `ALLOC_MEMORY_OF_GPU` and `MAP_MEMORY_TO_GPU` for each of the ring, the descriptor,
    /// the save area and, except on gfx942, the end-of-pipe buffer; then `CREATE_QUEUE`. A GPU's
    /// first queue also maps its doorbells.
    pub fn queue(&'static self, options: &QueueOptions) -> Result<ComputeQueue> {
        self.space.check("create a queue")?;
        let created = ComputeQueue::new(self, options, self.node().save_area());
        match (created, self.node().undersized_save_area()) {
            (Err(error), Some(smaller)) if error.is(Errno::EINVAL) => {
                ComputeQueue::new(self, options, smaller)
            }
            (created, _) => created,
        }
    }
}

impl ComputeQueue {
    fn new(gpu: &'static Gpu, options: &QueueOptions, sizes: SaveArea) -> Result<Self> {
        let capacity = options.checked_capacity()?;
        let scratch_budget = match options.scratch_budget {
            Some(bytes) => ScratchBudget::Chosen(bytes),
            None => ScratchBudget::Usual((gpu.node().memory_size() / 16).min(1 << 30)),
        };
        let (scratch, scratch_memory) =
            allocate_scratch(gpu, options.private_size, scratch_budget)?;

        let mut ring = Allocation::new(gpu.space, MemoryKind::Host, capacity.get() * Packet::SIZE)?;
        for slot in 0..capacity.get() {
            ring.put(slot * Packet::SIZE, Packet::INVALID);
        }

        let mut control = Allocation::new(gpu.space, MemoryKind::Host, PAGE)?;
        let mut descriptor = describe(gpu, ring.address(), capacity, control.address(), options);
        scratch.describe(address_of(&scratch_memory), &mut descriptor);
        control.put(0, descriptor);
        let inactive = SignalBlock {
            mailbox: gpu.interrupt().mailbox,
            event_id: gpu.interrupt().event_id,
            ..SignalBlock::new(0)
        };
        control.put(INACTIVE_SIGNAL, inactive);
        let invalidation = write_invalidation(gpu, &mut control)?;

        let save_area = allocate_save_area(gpu, sizes, control.address())?;
        // Firmware keeps the end-of-pipe buffer of a gfx942 AQL queue elsewhere.
        let eop = (gpu.node().target().version() != (9, 4, 2))
            .then(|| Allocation::with_flags(gpu.space, MemoryKind::Device, flags::CODE, PAGE))
            .transpose()?;
        let request = CreateQueue {
            queue_type: KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
            queue_priority: options.priority.level(),
            eop_buffer_address: address_of(&eop).get(),
            eop_buffer_size: eop.as_ref().map_or(0, |eop| eop.size() as u64),
            ctx_save_restore_address: save_area.address().get(),
            ctx_save_restore_size: sizes.cwsr_size(),
            ctl_stack_size: sizes.ctl_stack_size(),
            ..Default::default()
        };
        let buffers = Buffers {
            ring,
            control,
            others: eop.into_iter().chain([save_area]).collect(),
            scratch: scratch_memory.into(),
        };
        let (mut hardware, bell) =
            HardwareQueue::create(gpu, buffers, [WRITE_INDEX, READ_INDEX], request)?;

        let control = &mut hardware.buffers.control;
        let doorbell_signal = SignalBlock {
            kind: SignalBlock::DOORBELL,
            queue: control.address(),
            ..SignalBlock::new(bell.address.get() as i64)
        };
        control.put(DOORBELL_SIGNAL, doorbell_signal);
        let reported = (gpu.trap_handler.as_ref()).and_then(|handler| handler.claim(bell.index));
        let exceptions = reported.unwrap_or_else(|| control.at(ERROR_WORD));
        let stop_code = INACTIVE_SIGNAL + offset_of!(SignalBlock, value);
        Ok(Self {
            errors: [exceptions, control.at(stop_code)],
            hardware,
            doorbell: bell.doorbell,
            capacity,
            priority: request.queue_priority,
            private_size: scratch.private_size().into(),
            scratch_waves: scratch.waves().into(),
            scratch_budget,
            invalidation,
        })
    }

    /// The slots, indices and doorbell, for a producer. A forked child has none of them.
    pub fn ring(&self) -> RingMemory<'_> {
        let Buffers { ring, control, .. } = &self.hardware.buffers;
        let (write, read) = (control.at(WRITE_INDEX), control.at(READ_INDEX));
        // SAFETY: the slots were made empty, all of it is mapped for as long as `self` is borrowed,
        // and firmware keeps to the protocol.
        unsafe { RingMemory::new(ring.at(0), self.capacity, write, read, self.doorbell) }
    }

    /// Where the queue's [`QueueDescriptor`] is, for the CPU and for kernels.
    pub fn descriptor(&self) -> DeviceAddress {
        self.hardware.buffers.control.address()
    }

    /// A packet that empties the GPU's caches. Submit it between writing code and running it.
    pub fn invalidation(&self) -> Packet {
        self.invalidation
    }

    /// Why the queue has stopped, as far as memory tells. While it has not, this makes no syscall:
    /// a page fault or reset shows only after some thread has [checked](Gpu::check) or
    /// [slept](Gpu::sleep).
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        let gpu = self.hardware.gpu;
        gpu.fault().or_else(|| {
            // SAFETY: this is not a forked child, so the words are mapped.
            let words = self.errors.map(|word| unsafe { word.as_ref() });
            let [exceptions, stop_code] = words.map(|word| word.load(Ordering::Acquire));
            let error = QueueError::new(exceptions, stop_code)?;
            // A page fault also traps its wave, and is the better report: it has the address.
            let _ = gpu.check();
            gpu.fault().or(Some(Fault::Queue(error)))
        })
    }

    /// Waits until `signal`, made with this GPU's [interrupt](Gpu::interrupt), is 0. It spins
    /// briefly, then sleeps. A fault or a timeout is an error.
    pub fn wait(&self, signal: &Signal, timeout: Duration) -> Result<()> {
        self.hardware.gpu.wait(signal, timeout, || self.fault())
    }

    /// The private memory that a dispatch may ask for, in bytes for each work-item of a wave of 64,
    /// or twice that in a wave of 32. One that asks for more stops the queue.
    pub fn private_size(&self) -> u32 {
        self.private_size.load(Ordering::Acquire)
    }

    /// How many waves of each [shader engine](crate::Node::shader_engines) can have scratch at once.
    pub fn scratch_waves(&self) -> u32 {
        self.scratch_waves.load(Ordering::Acquire)
    }

    /// Raises [`private_size`](Self::private_size) to at least the size given.
    ///
    /// Ioctls: those of an allocation, and `UPDATE_QUEUE` twice. Firmware reads the scratch fields
    /// when it maps the queue, so the queue is taken off the hardware while they change.
    ///
    /// # Safety
    ///
    /// No dispatch that uses scratch may be unfinished, or be submitted meanwhile.
    pub unsafe fn grow_scratch(&self, private_size: u32) -> Result<()> {
        const NAME: &str = "grow scratch";
        if let Some(fault) = self.fault() {
            return Err(Error::fault(NAME, fault));
        }
        let stopped = lock(&self.hardware.stopped);
        if stopped.is_some() {
            return Err(Error::invalid(NAME, "the queue has been stopped"));
        } else if private_size <= self.private_size() {
            return Ok(());
        }
        let (scratch, memory) =
            allocate_scratch(self.hardware.gpu, private_size, self.scratch_budget)?;

        let paused = self.schedule(0);
        if paused.is_ok() {
            // SAFETY: the queue is off the hardware, and the lock keeps other callers out.
            unsafe { self.describe_scratch(scratch, address_of(&memory)) };
            *lock(&self.hardware.buffers.scratch) = memory;
            self.scratch_waves.store(scratch.waves(), Ordering::Release);
            self.private_size
                .store(scratch.private_size(), Ordering::Release);
        }
        // Even a pause that failed may have taken effect. A queue left paused must not look alive.
        let resume = || self.schedule(KFD_MAX_QUEUE_PERCENTAGE);
        let resumed = resume().or_else(|_| resume());
        if resumed.is_err() {
            // SAFETY: this is not a forked child, so the word is mapped.
            unsafe { self.errors[1].as_ref() }.store(QueueError::NOT_RESUMED, Ordering::Release);
        }
        paused.and(resumed)
    }

    /// # Safety
    ///
    /// Nothing else may be using the descriptor's scratch fields.
    unsafe fn describe_scratch(&self, scratch: Scratch, base: DeviceAddress) {
        let live = self.descriptor().as_ptr::<QueueDescriptor>();
        let mut new = QueueDescriptor::new(DeviceAddress::NULL, 0);
        scratch.describe(base, &mut new);
        // SAFETY: the descriptor is mapped. Producers may be writing its write index, so only the
        // scratch fields are touched.
        unsafe {
            (*live).scratch_resource = new.scratch_resource;
            (*live).scratch_ring_size = new.scratch_ring_size;
            (*live).scratch = new.scratch;
            (*live).scratch_size = new.scratch_size;
            (*live).scratch_lane_size = new.scratch_lane_size;
        }
        fence::stores();
    }

    /// The driver overwrites every field, so each must be passed again.
    fn schedule(&self, queue_percentage: u32) -> Result<()> {
        let ring = &self.hardware.buffers.ring;
        let mut request = UpdateQueue {
            ring_base_address: ring.address().get(),
            ring_size: ring.size() as u32,
            queue_id: self.hardware.id,
            queue_percentage,
            queue_priority: self.priority,
        };
        // SAFETY: it is the ring that the queue already has.
        unsafe { self.hardware.gpu.space.driver().call_raw(&mut request) }
    }

    /// Stops the queue for good, as dropping it does. After an error the GPU may still be running
    /// its packets: the queue's own memory is leaked, and so should be all that they point at.
    ///
    /// Ioctl: `DESTROY_QUEUE`.
    ///
    /// # Safety
    ///
    /// Nothing may be submitted afterwards, since the doorbell may pass to another queue.
    pub unsafe fn stop(&self) -> Result<()> {
        self.hardware.stop()
    }
}

fn address_of(memory: &Option<Allocation>) -> DeviceAddress {
    memory
        .as_ref()
        .map_or(DeviceAddress::NULL, Allocation::address)
}

fn describe(
    gpu: &Gpu,
    ring: DeviceAddress,
    capacity: Capacity,
    control: DeviceAddress,
    options: &QueueOptions,
) -> QueueDescriptor {
    static QUEUES: AtomicU64 = AtomicU64::new(0);
    let [group_aperture_high, private_aperture_high] = gpu.apertures();
    let mut descriptor = QueueDescriptor {
        id: QUEUES.fetch_add(1, Ordering::Relaxed),
        doorbell_signal: control.offset(DOORBELL_SIGNAL as u64),
        inactive_signal: control.offset(INACTIVE_SIGNAL as u64),
        group_aperture_high,
        private_aperture_high,
        max_cu_id: gpu.node().compute_units() - 1,
        max_wave_id: gpu.node().shape.waves_per_unit - 1,
        ..QueueDescriptor::new(ring, capacity.get() as u32)
    };
    if options.profiling {
        descriptor.properties |= QueueDescriptor::PROFILING;
    }
    descriptor
}

fn write_invalidation(gpu: &Gpu, control: &mut Allocation) -> Result<Packet> {
    let commands = match gpu.node().target().major() {
        9 => INVALIDATE_GFX9,
        _ => INVALIDATE_GFX10,
    };
    control.put_all(INVALIDATION, commands);
    let address = control.address().offset(INVALIDATION as u64);
    let packet = IndirectBuffer::new(address, commands.len() as u32).map(Packet::from);
    packet.ok_or_else(|| Error::invalid("create a queue", "an address is beyond 48 bits"))
}

fn allocate_save_area(gpu: &Gpu, sizes: SaveArea, control: DeviceAddress) -> Result<Allocation> {
    let size = sizes.total_size();
    let mut area = Allocation::with_flags(gpu.space, MemoryKind::Host, flags::SAVE_AREA, size)?;
    let errors = SaveAreaHeader {
        err_payload_addr: control.offset(ERROR_WORD as u64).get(),
        err_event_id: gpu.interrupt().event_id,
        ..Default::default()
    };
    for (offset, header) in sizes.headers(errors) {
        area.put(offset, header);
    }
    Ok(area)
}

/// Takes fewer waves for as long as there is no room.
fn allocate_scratch(
    gpu: &Gpu,
    private_size: u32,
    budget: ScratchBudget,
) -> Result<(Scratch, Option<Allocation>)> {
    const NAME: &str = "allocate scratch";
    let mut scratch = Scratch::new(&gpu.node().shape, private_size, budget).ok_or_else(|| {
        let most = gpu.node().max_private_size();
        let cause =
            format!("{private_size} bytes for each work-item is more than the GPU's {most}");
        Error::invalid(NAME, cause)
    })?;
    while scratch.bytes() > 0 {
        match Allocation::with_flags(
            gpu.space,
            MemoryKind::Device,
            flags::DEVICE,
            scratch.bytes(),
        ) {
            Ok(memory) => return Ok((scratch, Some(memory))),
            Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory { .. }) => {
                let cure = "free some device memory, or give the kernel less private memory";
                scratch = (scratch.halved()).ok_or_else(|| error.during(NAME).try_this(cure))?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok((scratch, None))
}
