//! Submitting one launch, or raw packets. It is the same code for every agent, and it only writes
//! memory.

use super::packet_ring::PacketRing;
use super::state::QueueState;
use crate::error::{Error, Result};
use crate::launch::{Arguments, Kernel, Launch, LaunchResources};
use crate::runtime::Completion;
use aql_packets::{KernelDispatch, Packet, Scope};
use aql_queue::PacketIndex;

impl QueueState {
    /// # Safety
    ///
    /// The kernel must be sound to run with these arguments.
    #[inline(always)]
    pub(super) unsafe fn launch(
        &self,
        producer: impl PacketRing,
        kernel: &Kernel,
        launch: Launch,
        arguments: &impl Arguments,
    ) -> Result<Completion> {
        let mut submitter = self.submitter(producer);
        let mut packet = kernel.check(self.agent, launch, arguments)?;
        packet.header = kernel.seeing_arguments(packet.header);
        if self.arguments.are_on_device() {
            packet.header = packet.header.with_acquire(Scope::System);
        }
        self.owner.alive()?;
        if !self.is_ready_for(kernel.needs()) {
            self.admit(&mut submitter, kernel)?;
        }
        self.check_scratch_waves(kernel.scratch_waves(launch))?;
        if self.is_resident {
            kernel.check_resident(packet)?;
        }
        let code = kernel.code();
        submitter.submit(
            1,
            kernel.label(),
            packet.header.barrier(),
            &LaunchResources { code, arguments },
            #[inline(always)]
            |index| {
                // SAFETY: the slot is ours, and the queue was found ready for the kernel.
                let kernarg = unsafe {
                    self.arguments.fill(
                        &self.owner,
                        index,
                        kernel.argument_size(),
                        #[inline(always)]
                        |block, kernarg| {
                            kernel.write_parameters(block, arguments);
                            if kernel.has_hidden_part() {
                                kernel.write_hidden(block, launch);
                                kernel.write_place(block, kernarg, self.descriptor);
                            }
                        },
                    )
                };
                KernelDispatch { kernarg, ..packet }.into()
            },
        )
    }

    /// # Safety
    ///
    /// The packet must be sound to run.
    #[inline(always)]
    pub(super) unsafe fn submit_packet(
        &self,
        mut producer: impl PacketRing,
        packet: Packet,
    ) -> Result<PacketIndex> {
        self.owner.alive()?;
        match producer.try_fill(1, PacketIndex::MAX, |slots| _ = slots.push(packet)) {
            Some(index) => Ok(index),
            // SAFETY: the caller vouches for the packet.
            None => unsafe { self.submit_to_full_ring(producer, &[packet]) },
        }
    }

    /// Being out of line, this costs a packet that finds room no stores to the stack.
    ///
    /// # Safety
    ///
    /// The packet must be sound to run.
    #[cold]
    #[inline(never)]
    unsafe fn submit_to_full_ring(
        &self,
        producer: impl PacketRing,
        packet: &[Packet; 1],
    ) -> Result<PacketIndex> {
        // SAFETY: the caller vouches for the packet.
        unsafe { self.submit_packets(producer, packet) }
    }

    /// # Safety
    ///
    /// The packets must be sound to run.
    #[inline(always)]
    pub(super) unsafe fn submit_packets(
        &self,
        producer: impl PacketRing,
        all: &[Packet],
    ) -> Result<PacketIndex> {
        self.owner.alive()?;
        let (packets, capacity) = (all.len(), self.track().capacity().get());
        if !(1..=capacity).contains(&packets) {
            return Err(Error::BatchSize { packets, capacity });
        }
        self.submitter(producer).publish_raw(
            packets,
            #[inline(always)]
            |ring, bound| {
                ring.try_fill(packets, bound, |slots| slots.push_all(all.iter().copied()))
            },
        )
    }
}
