//! Ordering queues with a stream through signals in the other runtime's memory.
//!
//! A queue follows the stream by waiting for a signal that the stream writes. The stream cannot wait
//! for a queue's own signals, which its runtime does not know. So a queue of the relay's waits for
//! those, as any queue can, and then completes one that it does know.

use super::signals::{ARMED, Signals, Waiter, word};
use super::watcher::Watcher;
use crate::backend::SignalStream;
use crate::error::Result;
use crate::queue::{Queue, Submit, submit_ordered, track_of};
use crate::runtime::{Agent, Completion};
use aql_packets::{Barrier, DeviceAddress, Packet};

pub(super) struct Relay {
    stream: Box<dyn SignalStream>,
    queue: Queue,
    watcher: Watcher,
    signals: Signals,
}

impl Relay {
    pub(super) fn new(agent: &Agent, stream: Box<dyn SignalStream>) -> Result<Self> {
        Ok(Self {
            queue: agent.queue_builder().wait_when_full(true).build()?,
            watcher: Watcher::start()?,
            signals: Signals::new(&*stream)?,
            stream,
        })
    }

    pub(super) fn before(&mut self, queue: impl Submit) -> Result<Completion> {
        self.watcher.check()?;
        let signal = self.signals.arm(&*self.stream)?;
        let mut barrier = Barrier::DRAIN;
        barrier.dependencies[0] = DeviceAddress::from_ptr(signal);
        // The queue goes first: it may be full, and what the stream is given cannot be taken back.
        // SAFETY: the signal is kept until the packet has passed, and that has the barrier bit.
        let passed = unsafe { submit_ordered(queue, |_, submit| submit(barrier.into())) }?;
        self.signals.take(Waiter::Queue(passed));
        let written = self.stream.write(word(signal), 0);
        written.inspect_err(|_| signal.set(0)).map(|()| passed)
    }

    pub(super) fn after(&mut self, work: Completion) -> Result<()> {
        self.watcher.check()?;
        let signal = self.signals.arm(&*self.stream)?;
        let packet = Packet::from(Barrier::DRAIN).with_completion(DeviceAddress::from_ptr(signal));
        let (earlier, queue) = (track_of(&self.queue).published(), &mut self.queue);
        // SAFETY: the packet touches only the signal, which is kept until it has been completed.
        let submitted = (queue.after([work])).and_then(|()| unsafe { queue.submit_packet(packet) });
        // Even a call that failed may have left a barrier, at which the queue could stop.
        if track_of(queue).published() != earlier {
            (self.watcher).watch(work, submitted.is_ok().then_some(signal));
        }
        submitted?;
        self.signals.take(Waiter::Stream);
        self.stream.wait_until_clear(word(signal), ARMED as u64)
    }

    pub(super) fn close(mut self) {
        // Without the report, the signals are never used again.
        _ = self.signals.ask_for_report(&*self.stream);
        self.watcher.end(self.queue, self.signals);
    }
}
