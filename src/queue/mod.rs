//! Queues: the public types, and behind them the one submit path that serves every agent.

mod builder;
mod copy;
mod replay;
mod submit;

pub use builder::QueueBuilder;
pub use copy::CopyQueue;

use crate::error::{Error, Result};
use crate::launch::{Arguments, Batch, Kernel, Launch};
use crate::runtime::{Agent, Completion, Track};
use crate::signal::Signal;
use aql_packets::Packet;
use aql_queue::{PacketIndex, Produce, Producer, RingMemory, SharedProducer};
use std::fmt;
use submit::{QueueState, Submitter};

/// An AQL queue for one thread at a time.
///
/// Work runs in the order submitted unless a [`Launch`] says otherwise. Submitting makes no
/// syscall, takes no lock and allocates nothing; apart from reclaiming finished launches, once in
/// 64, it has no locked instruction either.
///
/// Dropping a queue waits for its work, up to its [timeout](QueueBuilder::timeout). If the device
/// cannot then be shown to have stopped, whatever the work could reach is leaked. Dropping reports
/// nothing, and leaves the buffers of failed work readable as they are: to learn of a fault, wait
/// for a [`Completion`] or call [`wait_idle`](Self::wait_idle).
pub struct Queue {
    producer: Producer<'static>,
    state: QueueState,
}

/// An AQL queue that any number of threads submit to at once, by `&self`.
///
/// It promises all that a [`Queue`] does, at the price of a few locked instructions. No call waits
/// for another, but packets run in the order they were reserved: a thread that is descheduled in
/// the middle of a call delays the packets after its own until it returns.
pub struct SharedQueue {
    producer: SharedProducer<'static>,
    state: QueueState,
}

/// The methods of both queues, which differ only in whether they submit by `&mut self` or `&self`.
macro_rules! queue {
    ($queue:ident, $producer:ident $(, $mut:tt)?) => {
        impl $queue {
            /// Checks a launch of `kernel` and publishes it.
            ///
            /// If another queue has unfinished work that conflicts with this one over a buffer, a
            /// barrier goes first, so that the device waits for that work and the host need not.
            ///
            /// # Safety
            ///
            /// The kernel is trusted. It must stay within the buffers and ranges passed, write none
            /// that was passed by `&`, use no pointer to them after it has ended, and be free of data
            /// races: with itself, with launches that it is allowed to overlap or that other threads
            /// submit during this call, and with host access to its module's globals. If its
            /// [fences](Launch::fences) are relaxed, other packets' must make up for them before the
            /// host or a copy touches its buffers.
            #[inline(always)]
            pub unsafe fn launch(
                &$($mut)? self,
                kernel: &Kernel,
                launch: impl Into<Launch>,
                arguments: impl Arguments,
            ) -> Result<Completion> {
                // SAFETY: the caller trusts the kernel.
                unsafe { self.submitter().launch(kernel, launch.into(), &arguments) }
            }

            /// Publishes every launch of `batch`, or none, with one doorbell and one completion.
            ///
            /// If the host holds a conflicting view of one of its buffers, the answer is
            /// [`Error::Busy`]. A batch longer than the ring goes in parts and waits for room
            /// between them; an error then leaves the earlier parts submitted.
            ///
            /// # Safety
            ///
            /// As for [`launch`](Self::launch), for every step. Work that other threads submit
            /// during this call may overlap the batch.
            pub unsafe fn submit(&$($mut)? self, batch: &Batch) -> Result<Completion> {
                // SAFETY: the caller trusts the kernels.
                unsafe { self.submitter().replay(batch) }
            }

            /// Has the device hold back all later work until `completions`, from any queues, and
            /// all that came before them there, have finished.
            pub fn after(
                &$($mut)? self,
                completions: impl IntoIterator<Item = Completion>,
            ) -> Result<()> {
                let mut queue = self.submitter();
                queue.state.track.order_after_all(&mut queue, completions)
            }

            /// A completion for everything submitted so far, raw packets too.
            pub fn barrier(&$($mut)? self) -> Result<Completion> {
                let mut queue = self.submitter();
                queue.state.track.drain(&mut queue)
            }

            /// Waits for everything submitted so far, raw packets too.
            pub fn wait_idle(&$($mut)? self) -> Result<()> {
                self.submitter().wait_idle()
            }

            /// Publishes a packet as it is. Nothing is checked or tracked.
            ///
            /// # Safety
            ///
            /// The packet must be valid for the agent, and running it must be sound. All that it
            /// points to must stay alive, and out of the host's way, until it has completed. A kernel
            /// must have been [prepared](Self::prepare) on this queue.
            ///
            /// Raw packets take a slot as soon as the device has fetched it. Some kernels read their
            /// own packet in place, so do not get a whole ring ahead of one that has not completed.
            #[inline(always)]
            pub unsafe fn submit_packet(
                &$($mut)? self,
                packet: impl Into<Packet>,
            ) -> Result<PacketIndex> {
                // SAFETY: the caller vouches for the packet.
                unsafe { self.submitter().packet(packet.into()) }
            }

            /// Publishes all of `packets`, or none, with one doorbell, and returns the first index.
            ///
            /// # Safety
            ///
            /// As for [`submit_packet`](Self::submit_packet), for each.
            #[inline]
            pub unsafe fn submit_packets(&$($mut)? self, packets: &[Packet]) -> Result<PacketIndex> {
                // SAFETY: the caller vouches for the packets.
                unsafe { self.submitter().packets(packets) }
            }

            /// Sets the queue up for `kernel`: grows its scratch memory and argument blocks if they
            /// are too small, waiting for earlier work to do so, and drops stale cached code.
            ///
            /// Checked launches need this only where they say
            /// [`Unprepared`](crate::LaunchProblem::Unprepared).
            pub fn prepare(&mut self, kernel: &Kernel) -> Result<()> {
                self.state.track.alive()?;
                if self.state.must_grow_for(kernel)? {
                    self.wait_idle()?;
                    self.state.grow_for(kernel)?;
                }
                self.submitter().admit(kernel)
            }

            /// Waits until `signal` is 0 or less, this queue faults, or its timeout passes.
            #[inline]
            pub fn wait_for(&self, signal: &Signal) -> Result<()> {
                wait_for(&self.state.track, signal)
            }

            /// Lets the queues of `peer` wait for this one's work. Needs
            /// [`Feature::PeerAccess`](crate::Feature::PeerAccess).
            pub fn share_with(&self, peer: &Agent) -> Result<()> {
                self.state.track.share_with(peer)
            }

            /// The ring, for watching its indices and headers.
            pub fn ring(&self) -> Result<RingMemory<'_>> {
                self.agent().backend()?;
                Ok(*self.producer.ring())
            }

            /// The number of slots in the ring, which is also the most launches in flight.
            pub fn capacity(&self) -> usize {
                self.state.track.capacity.get()
            }

            /// The agent that runs the work.
            pub fn agent(&self) -> &Agent {
                self.state.track.agent()
            }

            #[inline(always)]
            fn submitter(&$($mut)? self) -> Submitter<'_, &$($mut)? $producer<'static>> {
                Submitter::new(&self.state, &$($mut)? self.producer)
            }
        }

        impl Drop for $queue {
            fn drop(&mut self) {
                self.state.track.drained = self.wait_idle().is_ok();
            }
        }

        impl fmt::Debug for $queue {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($queue))
                    .field("agent", &self.agent().selector())
                    .field("capacity", &self.capacity())
                    .field("timeline", &self.state.track.timeline)
                    .finish()
            }
        }
    };
}

queue!(Queue, Producer, mut);
queue!(SharedQueue, SharedProducer);

/// A producer, and how it may record uses.
trait Mode: Produce {
    const EXCLUSIVE: bool;
}

impl Mode for &mut Producer<'_> {
    const EXCLUSIVE: bool = true;
}

impl Mode for &SharedProducer<'_> {
    const EXCLUSIVE: bool = false;
}

#[inline]
fn wait_for(track: &Track, signal: &Signal) -> Result<()> {
    let agent = track.agent();
    if signal.agent().id() != agent.id() {
        return Err(Error::OtherAgent);
    }
    let (signal, mut listened) = (signal.live()?, false);
    let listen = || {
        listened = true;
        signal.request_interrupt(agent.description().interrupt);
    };
    let waited = track.wait_until(track.policy, || signal.value() <= 0, listen);
    if listened && waited.is_ok() {
        // We were woken, and so was every other sleeper.
        signal.cancel_interrupt();
    }
    waited
}
