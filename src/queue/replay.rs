//! Submitting a recorded batch.

use super::Mode;
use super::submit::{QueueState, Submitter};
use crate::error::{Error, Result};
use crate::launch::Batch;
use crate::runtime::Completion;
use aql_packets::{Barrier, DeviceAddress, KernelDispatch, Packet, Scope};
use aql_queue::{PacketIndex, Reservation};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

const KERNARG_WORD: usize = offset_of!(KernelDispatch, kernarg) / size_of::<u64>();

impl<P: Mode> Submitter<'_, P> {
    /// # Safety
    ///
    /// Every step must be sound to run.
    pub(super) unsafe fn replay(&mut self, batch: &Batch) -> Result<Completion> {
        let (state, track) = (self.state, &*self.state.track);
        if batch.agent.id() != state.agent {
            return Err(Error::OtherAgent);
        }
        track.alive()?;
        if !state.is_ready_for(batch.needs) {
            batch
                .kernels
                .iter()
                .try_for_each(|kernel| self.admit(kernel))?;
        }
        if is_claimed(batch) {
            return Err(Error::Busy);
        }
        for (resource, access) in batch.resources() {
            track.order_after_conflicts(self, resource, access)?;
        }
        let part_size = match track.capacity.get() {
            _ if track.labels.is_some() => 1,
            slots if batch.len() + usize::from(needs_barrier(&batch.packets)) <= slots => slots,
            // The device runs one half while the next is written.
            slots => slots / 2 - 1,
        };
        let mut last = None;
        for start in (0..batch.len()).step_by(part_size) {
            let part = start..batch.len().min(start + part_size);
            // SAFETY: the caller trusts the steps, and the queue was found ready for them.
            last = Some(unsafe { self.publish_part(batch, part) }?);
            self.wait_for_room = true;
        }
        last.map_or_else(|| track.drain(self), Ok)
    }

    /// Publishes `steps`, at least one, under one signal: that of their first slot, which so keeps
    /// all their argument blocks until the last step has finished.
    ///
    /// # Safety
    ///
    /// The steps must be sound to run, and the queue ready for them.
    unsafe fn publish_part(&mut self, batch: &Batch, steps: Range<usize>) -> Result<Completion> {
        let (state, track) = (self.state, &*self.state.track);
        let mut claimed = false;
        let barrier = needs_barrier(&batch.packets[steps.clone()]);
        let packets = steps.len() + usize::from(barrier);
        let first = self.publish_tracked(packets, |slots| {
            let first = slots.next_index();
            let completion = track.arm_batch(first, packets, batch.kernels[steps.start].label());
            for (resource, access) in batch.resources() {
                Self::record(track.lane, resource, track.stamp(first), access);
            }
            // A host access that began since the first look has not seen those records.
            fence(Ordering::SeqCst);
            claimed = is_claimed(batch);
            if !claimed {
                // SAFETY: there is a slot for each step, and the queue is ready for them.
                unsafe {
                    write_steps(state, slots, batch, steps, (!barrier).then_some(completion))
                };
            }
            if barrier || claimed {
                slots.push(Packet::from(Barrier::DRAIN).with_completion(completion));
            }
        })?;
        if claimed {
            Err(Error::Busy)
        } else {
            Ok(track.completion(first))
        }
    }
}

/// Fills `slots` with `steps`, of which the last completes `signal`, if there is one.
///
/// # Safety
///
/// `slots` must have room for the steps before the timeline's bound, and the queue be ready for
/// them.
unsafe fn write_steps<P: Mode>(
    state: &QueueState,
    slots: &mut Reservation<'_, P>,
    batch: &Batch,
    steps: Range<usize>,
    signal: Option<DeviceAddress>,
) {
    let (capacity, last) = (state.track.capacity, steps.end - 1);
    let mut step = steps.start;
    while step <= last {
        // The steps between the first and the last go in bulk, up to the ring's end at a time.
        let index = slots.next_index();
        let bulk = (last - step).min(capacity.get() - capacity.slot(index));
        let count = if batch.is_packed && step != steps.start {
            bulk.max(1)
        } else {
            1
        };
        // SAFETY: `count` slots from `index` on are ours, and stop short of the ring's end.
        let mut packets = unsafe { place(state, index, batch, step..step + count) };
        if count > 1 {
            slots.push_all(packets);
        } else if let Some(mut packet) = packets.next() {
            let mut header = packet.header();
            if step == steps.start {
                header = header.with_acquire(Scope::System);
            }
            if let Some(signal) = signal.filter(|_| step == last) {
                header = header.with_barrier(true).with_release(Scope::System);
                packet = packet.with_completion(signal);
            }
            slots.push(packet.with_header(header));
        }
        step += count;
    }
}

/// Copies the arguments of `steps`, back to back, to the blocks from `index` on, and returns their
/// packets. One dense copy touches a fraction of the cache lines that a block each would.
///
/// # Safety
///
/// The caller must hold a slot for each step from `index` on, before the timeline's bound and
/// without passing the ring's end. The queue must be ready for the steps.
#[inline(always)]
unsafe fn place<'b>(
    state: &QueueState,
    index: PacketIndex,
    batch: &'b Batch,
    steps: Range<usize>,
) -> impl Iterator<Item = Packet> + use<'b> {
    let (arguments, offset) = batch.arguments(steps.clone());
    // SAFETY: each step's padded arguments fit one block, so all of them fit the steps' blocks.
    let (blocks, address) = unsafe { state.block(index, arguments.len()) };
    blocks.copy_from_slice(arguments);
    batch.kernels[steps.start].write_queue(blocks, state.descriptor);
    let shift = address.get().wrapping_sub(offset);
    batch.packets[steps].iter().map(move |&packet| {
        // By whole words, which the compiler copies better than fields.
        let mut words = *Packet::from(packet).words();
        words[KERNARG_WORD] = words[KERNARG_WORD].wrapping_add(shift);
        Packet::from_words(words)
    })
}

/// Whether the last step is to overlap the others, and so cannot carry their signal.
fn needs_barrier(steps: &[KernelDispatch]) -> bool {
    matches!(steps, [_, .., last] if !last.header.barrier())
}

fn is_claimed(batch: &Batch) -> bool {
    batch
        .resources()
        .any(|(resource, access)| resource.is_claimed_against(access))
}
