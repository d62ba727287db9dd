//! Submitting recorded work: a batch or a plan.

use super::packet_ring::PacketRing;
use super::state::QueueState;
use crate::error::{Error, Result};
use crate::launch::{Blocks, Kernel, Recorded};
use crate::runtime::{Completion, Label, Submitter};
use aql_packets::{Barrier, DeviceAddress, KernelDispatch, Packet, Scope};
use aql_queue::{PacketIndex, Reservation};
use std::ops::Range;

/// Ends a part whose last steps overlap. Later work acquires for itself.
const CLOSING: Barrier = Barrier {
    header: Barrier::DRAIN.header.with_acquire(Scope::None),
    ..Barrier::DRAIN
};

/// Steps that are published together: at least one, and no more than fit the ring.
struct Part<'w, W> {
    work: &'w W,
    /// Those of all the work.
    packets: &'w [KernelDispatch],
    steps: Range<usize>,
}

impl<W> Part<'_, W> {
    /// Whether the last step may overlap the others. Its end then does not show that they have
    /// finished, and a barrier has to follow.
    fn needs_barrier(&self) -> bool {
        let packets = &self.packets[self.steps.clone()];
        matches!(packets, [_, .., last] if !last.header.barrier())
    }

    fn slots(&self) -> usize {
        self.steps.len() + usize::from(self.needs_barrier())
    }

    /// The packet of `step`, with the fences that the part's two ends need.
    fn fenced(&self, step: usize, packet: Packet) -> Packet {
        let mut header = packet.header();
        if step == self.steps.start {
            header = header.with_acquire(Scope::System);
        }
        if step + 1 == self.steps.end && !self.needs_barrier() {
            header = header.with_barrier(true).with_release(Scope::System);
        }
        packet.with_header(header)
    }
}

/// The argument blocks of a queue, from one slot's on.
struct BlocksFrom<'q>(&'q QueueState, PacketIndex);

impl Blocks for BlocksFrom<'_> {
    #[inline(always)]
    unsafe fn put(&self, nth: usize, arguments: &[u8], first: &Kernel) -> DeviceAddress {
        let (queue, index) = (self.0, self.1.after(nth));
        let write = |block: &mut [u8], address| {
            block.copy_from_slice(arguments);
            first.write_place(block, address, queue.descriptor);
        };
        // SAFETY: the caller keeps to blocks that are reserved.
        unsafe { (queue.arguments).fill(&queue.owner, index, arguments.len(), write) }
    }
}

impl QueueState {
    /// # Safety
    ///
    /// Every step must be sound to run.
    pub(super) unsafe fn replay(
        &self,
        producer: impl PacketRing,
        work: &impl Recorded,
    ) -> Result<Completion> {
        if work.agent() != self.agent {
            return Err(Error::OtherAgent);
        }
        self.owner.alive()?;
        let mut submitter = self.submitter(producer);
        if !self.is_ready_for(work.needs()) {
            (work.kernels()).try_for_each(|kernel| self.admit(&mut submitter, kernel))?;
        }
        self.check_scratch_waves(work.needs().scratch_waves)
            .or_else(|_| self.check_scratch_waves(work.exact_scratch_waves()))?;
        let packets = work.packets(self.is_resident, self.track().is_profiling())?;
        let part = |steps| Part {
            work,
            packets,
            steps,
        };
        // Of work that does not fit, the device runs one half ring while the next is written.
        let (len, slots) = (packets.len(), self.track().capacity().get());
        let fits = part(0..len).slots() <= slots;
        let size = if fits { slots } else { slots / 2 - 1 };
        let starts = (0..len).step_by(size);
        let parts = starts.map(|start| part(start..len.min(start + size)));
        submitter.submit_batch(work, parts, |submitter, part| {
            // SAFETY: the caller trusts the steps, and the queue was found ready for them.
            unsafe { self.publish_part(submitter, part) }
        })
    }

    /// Publishes `part`, and returns the index whose signal shows that all of it has finished.
    ///
    /// # Safety
    ///
    /// The steps must be sound to run, and the queue ready for them.
    unsafe fn publish_part(
        &self,
        submitter: &mut Submitter<'_, impl PacketRing>,
        part: &Part<'_, impl Recorded>,
    ) -> Result<PacketIndex> {
        let (packets, is_timed) = (part.slots(), self.track().is_profiling());
        let first = submitter.publish_tracked(packets, |ring, bound| {
            // SAFETY: the slots are the part's number before the bound, and the caller says the rest.
            ring.try_fill(packets, bound, |slots| unsafe {
                match is_timed {
                    true => self.write_timed(slots, part),
                    false => self.write_packed(slots, part),
                }
            })
        })?;
        Ok(first.after(if is_timed { packets - 1 } else { 0 }))
    }

    /// Fills `slots` with `part` under one signal. It is that of the first slot, so no slot's
    /// argument block is used again before the last step has finished, and the arguments can be
    /// packed into the first few blocks.
    ///
    /// # Safety
    ///
    /// `slots` must be the part's number of packets before the timeline's bound, and the queue ready
    /// for its steps.
    unsafe fn write_packed(
        &self,
        slots: &mut Reservation<'_, impl PacketRing>,
        part: &Part<'_, impl Recorded>,
    ) {
        let capacity = self.track().capacity();
        let signal = self.track().arm_batch(slots.next_index(), part.slots());
        let (mut step, last) = (part.steps.start, part.steps.end - 1);
        while step <= last {
            // The steps between the first and the last go in bulk, up to the ring's end at a time.
            let index = slots.next_index();
            let bulk = (last - step).min(capacity.get() - capacity.slot(index));
            let is_bulk = part.work.places_many() && step != part.steps.start && bulk > 1;
            let count = if is_bulk { bulk } else { 1 };
            // SAFETY: `count` slots from `index` on are ours, and stop short of the ring's end.
            let packets = unsafe { self.place(index, part, step..step + count) };
            if is_bulk {
                slots.push_all(packets);
            } else if step == last && !part.needs_barrier() {
                slots.push_all(packets.map(|last| part.fenced(step, last).with_completion(signal)));
            } else {
                slots.push_all(packets.map(|packet| part.fenced(step, packet)));
            }
            step += count;
        }
        if part.needs_barrier() {
            slots.push(Packet::from(CLOSING).with_completion(signal));
        }
    }

    /// Fills `slots` with the same packets as [`write_packed`](Self::write_packed), but gives each a
    /// signal for its timestamps, and so an argument block of its own.
    ///
    /// # Safety
    ///
    /// As for `write_packed`.
    unsafe fn write_timed(
        &self,
        slots: &mut Reservation<'_, impl PacketRing>,
        part: &Part<'_, impl Recorded>,
    ) {
        let with_signal = |index, packet: Packet, label| {
            packet.with_completion(self.track().arm(index, packet.header().barrier(), label))
        };
        for step in part.steps.clone() {
            let (index, label) = (slots.next_index(), part.work.label(step));
            // SAFETY: the slot at `index` is ours.
            let packets = unsafe { self.place(index, part, step..step + 1) };
            slots.push_all(packets.map(|it| with_signal(index, part.fenced(step, it), label)));
        }
        if part.needs_barrier() {
            let index = slots.next_index();
            slots.push(with_signal(index, CLOSING.into(), Label::BARRIER));
        }
    }

    /// The packets of `steps`, with any arguments that they need in the blocks from `index` on.
    ///
    /// # Safety
    ///
    /// The caller must hold a slot for each step from `index` on, before the timeline's bound and
    /// without passing the ring's end. The queue must be ready for the steps.
    #[inline(always)]
    unsafe fn place(
        &self,
        index: PacketIndex,
        part: &Part<'_, impl Recorded>,
        steps: Range<usize>,
    ) -> impl Iterator<Item = Packet> {
        // SAFETY: the caller vouches for the slots and the queue.
        unsafe { (part.work).place(part.packets, steps, BlocksFrom(self, index)) }
    }
}
