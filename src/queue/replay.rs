//! Submitting a recorded batch.

use super::Mode;
use super::submit::Submitter;
use crate::launch::Recorded;
use crate::{Batch, Completion, Error, Result, Scope};
use aql_packets::Barrier;
use std::sync::atomic::{Ordering, fence};

impl<P: Mode> Submitter<'_, P> {
    /// # Safety
    ///
    /// Every step must be sound to run.
    pub(super) unsafe fn replay(&mut self, batch: &Batch) -> Result<Completion> {
        let (core, track) = (self.core, &*self.core.track);
        if batch.agent.id() != core.agent {
            return Err(Error::OtherAgent);
        }
        track.alive()?;
        if !core.is_ready_for(batch.needs) {
            batch
                .steps
                .iter()
                .try_for_each(|step| self.admit(&step.kernel))?;
        }
        if is_claimed(batch) {
            return Err(Error::Busy);
        }
        for (resource, access) in batch.resources() {
            self.order_after_conflicts(resource, access)?;
        }
        let part_size = match track.capacity.get() {
            _ if track.labels.is_some() => 1,
            slots if batch.len() + usize::from(needs_barrier(&batch.steps)) <= slots => slots,
            // The device runs one half while the next is written.
            slots => slots / 2 - 1,
        };
        let mut last = None;
        for part in batch.steps.chunks(part_size) {
            // SAFETY: the caller trusts the steps, and the queue was found ready for them.
            last = Some(unsafe { self.publish_part(batch, part) }?);
            self.insist = true;
        }
        last.map_or_else(|| track.drain(self), Ok)
    }

    /// Publishes `steps`, at least one, under one signal: that of their first slot, which so keeps
    /// all their argument blocks until the last step has finished.
    ///
    /// # Safety
    ///
    /// The steps must be sound to run, and the queue ready for them.
    unsafe fn publish_part(&mut self, batch: &Batch, steps: &[Recorded]) -> Result<Completion> {
        let (core, track) = (self.core, &*self.core.track);
        let mut claimed = false;
        // A profiled step is alone in its part, and must carry the signal that takes its times.
        let barrier = needs_barrier(steps) && track.labels.is_none();
        let first = self.publish_tracked(steps.len() + usize::from(barrier), |slots| {
            let first = slots.next_index();
            let completion = track.arm(first, true, steps[0].kernel.label());
            for (resource, access) in batch.resources() {
                Self::record(core, resource, track.stamp(first), access);
            }
            // A host access that began since the first look has not seen those records.
            fence(Ordering::SeqCst);
            claimed = is_claimed(batch);
            for (position, step) in steps.iter().enumerate().take_while(|_| !claimed) {
                let arguments = &batch.arguments[step.arguments.clone()];
                // SAFETY: the slot is ours, and the queue has space for every step.
                let (block, address) = unsafe { core.block(slots.next_index(), arguments.len()) };
                if !arguments.is_empty() {
                    block.copy_from_slice(arguments);
                    step.kernel.write_queue(block, core.descriptor);
                }
                let mut packet = step.packet;
                packet.kernarg = address;
                if position == 0 {
                    packet.header = packet.header.with_acquire(Scope::System);
                }
                if position + 1 == steps.len() && !barrier {
                    packet.header = packet.header.with_barrier(true).with_release(Scope::System);
                    packet.completion = completion;
                }
                slots.push(packet);
            }
            if barrier || claimed {
                slots.push(Barrier {
                    completion,
                    ..Barrier::DRAIN
                });
            }
        })?;
        if claimed {
            Err(Error::Busy)
        } else {
            Ok(track.completion(first))
        }
    }
}

/// Whether the last step is to overlap the others, and so cannot carry their signal.
fn needs_barrier(steps: &[Recorded]) -> bool {
    steps
        .last()
        .is_some_and(|last| !last.packet.header.barrier())
}

fn is_claimed(batch: &Batch) -> bool {
    batch
        .resources()
        .any(|(resource, access)| resource.is_claimed_against(access))
}
