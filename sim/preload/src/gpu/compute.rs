//! The packet processor of one AQL queue. It is as awkward as hardware is allowed to be.

use std::sync::atomic::Ordering::{Acquire, Release};

use kfd_sim_protocol::{Processor, Rule, Trace};

use super::dispatch::{Origin, Running};
use super::packet::{DISPATCH, INVALID, Packet};
use super::ring::Ring;
use super::stop::Stop;
use super::vm::{Access, Vm};
use super::{Gpu, scratch, signal};
use crate::host::{self, Span};
use crate::log::{self, CONFIG};
use crate::process::Device;

// Offsets in `amd_queue_t`.
const BASE_ADDRESS: u64 = 8;
const SIZE: u64 = 24;
const WRITE_DISPATCH_ID: u64 = 56;
const APERTURES: u64 = 64;
const MAX_CU_ID: u64 = 72;
const READ_DISPATCH_ID: u64 = 128;
const READ_DISPATCH_ID_OFFSET: u64 = 136;
const PROPERTIES: usize = 180 / 4;
const INACTIVE_SIGNAL: usize = 192 / 4;
// Its properties.
const IS_PTR64: u32 = 2;
const PROFILING: u32 = 8;
const SCRATCH_ONCE: u32 = 16;

/// The words of `amd_queue_t`.
pub(super) type Descriptor = [u32; 64];

/// The most kernels of one queue that overlap.
const MOST_IN_FLIGHT: usize = 4;
/// How many packets are started or advanced in one turn.
const TURN: usize = 64;

pub(crate) struct Compute {
    /// As firmware cached it when it mapped the queue.
    pub(crate) descriptor: Descriptor,
    in_flight: Vec<Running>,
    /// Finished dispatches, kept for their buffers.
    spare: Vec<Running>,
    /// Slots before this index have been seen finished.
    checked: u64,
    /// The read index that the program has been told.
    published: u64,
    /// The next packet as it was when its header first became valid.
    glimpse: Option<Packet>,
    /// The second half of the next slot, if it was fetched while its header was INVALID.
    early_half: Option<[u8; 32]>,
    /// The next packet's signals that have been seen at 0.
    met: [bool; 5],
    /// Waiting for the program to clear `queue_inactive_signal`.
    stalled: bool,
}

fn descriptor_of(vm: &Vm, ring: &Ring) -> Option<Span> {
    vm.span(
        ring.read_pointer.wrapping_sub(READ_DISPATCH_ID),
        256,
        Access::Read,
    )
    .ok()
}

fn slot(slots: Span, index: u64) -> Span {
    slots.part(index * 64 % slots.len(), 64)
}

fn is_valid(slot: Span) -> bool {
    slot.word(0).load(Acquire) as u8 != INVALID
}

impl Compute {
    pub(crate) fn new(device: &Device, ring: &Ring) -> Self {
        let mut compute = Self {
            descriptor: [0; 64],
            in_flight: Vec::new(),
            spare: Vec::new(),
            checked: 0,
            published: 0,
            glimpse: None,
            early_half: None,
            met: [false; 5],
            stalled: false,
        };
        compute.cache_descriptor(&device.vm, ring);
        compute.check_descriptor(device, ring);
        if let Ok(slots) = device.vm.span(ring.base, ring.size, Access::Read) {
            let blank = (0..ring.size / 64).all(|index| !is_valid(slot(slots, index)));
            expect!(
                blank,
                RingHeader,
                "a new ring's headers must all be INVALID (1); 0 is a vendor packet"
            );
        }
        compute
    }

    fn check_descriptor(&self, device: &Device, ring: &Ring) {
        let laid_out = descriptor_of(&device.vm, ring).filter(|queue| {
            queue.start() % 64 == 0
                && ring.read_pointer.wrapping_sub(ring.write_pointer)
                    == READ_DISPATCH_ID - WRITE_DISPATCH_ID
                && u64::from(queue.read::<u32>(READ_DISPATCH_ID_OFFSET)) == READ_DISPATCH_ID
        });
        let Some(queue) = laid_out else {
            return violation!(
                QueueDescriptor,
                "the pointers must be at 56 and 128 of an amd_queue_t whose field 136 is 128"
            );
        };
        let field = |name: &str, found: u64, wanted: u64| {
            expect!(
                found == wanted,
                QueueDescriptor,
                "amd_queue_t.{name} is {found:#x}, not {wanted:#x}"
            );
        };
        field("base_address", queue.read(BASE_ADDRESS), ring.base);
        field("size", queue.read::<u32>(SIZE).into(), ring.size / 64);
        field(
            "aperture_base_hi",
            queue.read(APERTURES),
            0x2_0000 << 32 | 0x1_0000,
        );
        field(
            "max_cu_id",
            queue.read::<u32>(MAX_CU_ID).into(),
            (device.node.compute_units - 1).into(),
        );
        field("read_dispatch_id", queue.read(READ_DISPATCH_ID), 0);
        field(
            "queue_properties & IS_PTR64",
            (self.descriptor[PROPERTIES] & IS_PTR64).into(),
            IS_PTR64.into(),
        );
    }

    pub(crate) fn cache_descriptor(&mut self, vm: &Vm, ring: &Ring) {
        if let Some(queue) = descriptor_of(vm, ring) {
            self.descriptor = queue.read(0);
        }
    }

    pub(super) fn inactive_signal(&self) -> u64 {
        u64::from(self.descriptor[INACTIVE_SIGNAL + 1]) << 32
            | u64::from(self.descriptor[INACTIVE_SIGNAL])
    }

    /// Does a little work, and says whether there was any.
    pub(super) fn turn(&mut self, gpu: &mut Gpu, ring: &mut Ring) -> Result<bool, Stop> {
        let written = ring.listen(&gpu.device.vm, 1)?;
        if self.stalled {
            self.stalled = signal::load(gpu, self.inactive_signal())? != 0;
            self.cache_descriptor(&gpu.device.vm, ring);
            return Ok(!self.stalled);
        }
        let access = if ring.next < ring.limit {
            Access::Execute
        } else {
            Access::Read
        };
        let slots = gpu.device.vm.span(ring.base, ring.size, access)?;
        if gpu.mood.processor == Processor::Drain && self.in_flight.is_empty() {
            return self.drain(gpu, ring, slots);
        }
        self.check_publication(ring, slots, written);

        // The read index either runs ahead of the kernels in flight, or lags behind completion.
        let lagging = gpu.mood.choose(2) == 1;
        let mut busy = false;
        for _ in 0..TURN {
            let room = self.in_flight.len() < if CONFIG.calm { 1 } else { MOST_IN_FLIGHT };
            let started = room && !self.stalled && self.start_next(gpu, ring, slots)?;
            if started && !lagging {
                self.publish(gpu, ring)?;
            }
            if !started && !self.advance(gpu, ring)? {
                break;
            }
            busy = true;
        }
        if !(busy && lagging) {
            self.publish(gpu, ring)?;
        }
        if self.glimpse.is_none() && is_valid(slot(slots, ring.next)) {
            self.glimpse = Some(Packet(slot(slots, ring.next).read(0)));
        }
        Ok(busy)
    }

    fn publish(&mut self, gpu: &Gpu, ring: &Ring) -> Result<(), Stop> {
        if self.published != ring.next {
            ring.publish(&gpu.device.vm)?;
            self.published = ring.next;
        }
        Ok(())
    }

    /// Only finished slots are safe from a split fetch, so the write index must cover no other.
    fn check_publication(&mut self, ring: &Ring, slots: Span, written: u64) {
        let (id, end) = (ring.id, self.published + ring.size / 64);
        if self.checked >= written {
            return;
        }
        expect!(
            written <= end,
            Publication,
            "queue {id}: write index {written} laps read index {}",
            self.published
        );
        if let Some(index) = (self.checked.max(ring.next)..written.min(end))
            .find(|&index| !is_valid(slot(slots, index)))
        {
            violation!(
                Publication,
                "queue {id}: write index {written} covers unfinished packet {index}, so a split fetch can tear it"
            );
        }
        self.checked = written;
    }

    /// Reads an announced slot in two halves, the header's last. If the slot was announced before
    /// it was finished, its packet runs with the second half of the lap before.
    fn fetch(&mut self, place: Span) -> Option<Packet> {
        if !is_valid(place) {
            if !log::is_waived(Rule::Publication) {
                self.early_half.get_or_insert_with(|| place.read(32));
            }
            return None;
        }
        let mut packet = Packet(place.read(0));
        if let Some(half) = self.early_half.take() {
            packet.0[32..].copy_from_slice(&half);
        }
        Some(packet)
    }

    /// Starts the next packet if it may start now.
    fn start_next(&mut self, gpu: &mut Gpu, ring: &mut Ring, slots: Span) -> Result<bool, Stop> {
        let (index, place) = (ring.next, slot(slots, ring.next));
        if index >= ring.limit {
            return Ok(false);
        }
        let Some(packet) = self.fetch(place) else {
            return Ok(false);
        };
        if packet.barrier_bit() && !self.in_flight.is_empty() {
            return Ok(false);
        }
        let intact = self.glimpse.take().is_none_or(|glimpse| glimpse == packet);
        expect!(
            intact,
            RingHeader,
            "queue {}: packet {index} changed after its header was valid",
            ring.id
        );
        packet.check_reserved();
        let live = descriptor_of(&gpu.device.vm, ring);
        let properties = live.map_or(0, |queue| queue.read(PROPERTIES as u64 * 4));
        let started = (properties & PROFILING != 0).then(host::gpu_ticks);

        if packet.kind() == DISPATCH {
            let mut running = self.spare.pop().unwrap_or_default();
            running.inspect(gpu, packet, started)?;
            if running.uses_scratch() && !self.claim_scratch(gpu, ring, &running)? {
                self.spare.push(running);
                return Ok(false);
            }
            let origin = Origin {
                index,
                slot: ring.base + index * 64 % ring.size,
                queue: ring.read_pointer.wrapping_sub(READ_DISPATCH_ID),
                descriptor: &self.descriptor,
                doorbell: ring.doorbell as u32,
            };
            running.launch(gpu, &origin)?;
            self.in_flight.push(running);
        } else if !packet.run(gpu, &mut self.met)? {
            return Ok(false);
        }
        log::trace(|| Trace::Packet {
            queue: ring.id,
            index,
            words: packet.field(0),
        });
        place.word(0).store(
            packet.field::<u32>(0) & !0xffff | u32::from(INVALID),
            Release,
        );
        ring.next += 1;
        self.met = [false; 5];
        gpu.totals.packets += 1;
        if packet.kind() != DISPATCH {
            gpu.device.caches.release(packet.release());
            gpu.device.caches.acquire(packet.acquire());
            signal::complete(gpu, packet.completion(), started)?;
        } else if let Some((_, trouble)) = CONFIG
            .trouble
            .filter(|&(nth, _)| nth == gpu.totals.dispatches)
        {
            return Err(Stop::Trouble(trouble));
        }
        Ok(true)
    }

    /// Whether a dispatch can have the queue's scratch now. If there is too little, the queue stalls.
    fn claim_scratch(
        &mut self,
        gpu: &mut Gpu,
        ring: &Ring,
        running: &Running,
    ) -> Result<bool, Stop> {
        // The interpreter gives every dispatch the same wave slots, so they take turns.
        if self.in_flight.iter().any(Running::uses_scratch) {
            return Ok(false);
        }
        let live =
            descriptor_of(&gpu.device.vm, ring).map_or(self.descriptor, |queue| queue.read(0));
        if scratch::suffices(
            gpu.device,
            ring.id,
            [&self.descriptor, &live],
            running.private_size(),
            running.wave_shape(),
        )? {
            return Ok(true);
        }
        self.stall(gpu, ring, if running.is_wave32() { 0x400 } else { 0x1 })?;
        Ok(false)
    }

    fn stall(&mut self, gpu: &mut Gpu, ring: &Ring, reason: u64) -> Result<(), Stop> {
        self.publish(gpu, ring)?;
        self.stalled = true;
        let signal = self.inactive_signal();
        super::stop::demand!(
            signal != 0,
            Violation,
            Scratch,
            UNSUPPORTED,
            "queue {} stalls, with no queue_inactive_signal to say so",
            ring.id
        );
        signal::store(gpu, signal, reason)
    }

    /// Runs any one of the kernels in flight for a while.
    fn advance(&mut self, gpu: &mut Gpu, ring: &Ring) -> Result<bool, Stop> {
        if gpu.mood.hung || self.in_flight.iter().all(Running::is_halted) {
            return Ok(false);
        }
        let choice = gpu.mood.choose(self.in_flight.len());
        if self.in_flight[choice].advance(gpu)? {
            let done = self.in_flight.remove(choice);
            if done.uses_scratch() && self.descriptor[PROPERTIES] & SCRATCH_ONCE != 0 {
                self.stall(gpu, ring, 0x200)?;
            }
            self.spare.push(done);
        }
        Ok(true)
    }

    /// Completes every announced packet without looking at it.
    fn drain(&mut self, gpu: &mut Gpu, ring: &mut Ring, slots: Span) -> Result<bool, Stop> {
        let first = ring.next;
        while ring.next < ring.limit && is_valid(slot(slots, ring.next)) {
            let place = slot(slots, ring.next);
            let packet = Packet(place.read(0));
            place.word(0).store(INVALID.into(), Release);
            ring.next += 1;
            gpu.totals.packets += 1;
            gpu.totals.dispatches += u64::from(packet.kind() == DISPATCH);
            signal::complete(gpu, packet.completion(), None)?;
        }
        self.glimpse = None;
        self.publish(gpu, ring)?;
        Ok(ring.next != first)
    }
}
