//! Ordering queues with a stream through signals in the other runtime's memory.
//!
//! A queue follows the stream by waiting for a signal that the stream writes. The stream cannot wait
//! for a queue's own signals, which its runtime does not know. So a queue of the relay's waits for
//! those, as any queue can, and then completes one that it does know. While the stream waits, a thread
//! looks out for the fault that would leave it waiting for ever.

use super::signals::{Signals, Waiter, word};
use crate::backend::SignalStream;
use crate::error::{Cause, Error, Fault, Result};
use crate::queue::{Queue, Submit, submit_ordered, track_of};
use crate::runtime::{Agent, Completion};
use aql_packets::{Barrier, DeviceAddress, Packet};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

/// How long a fault can keep the stream waiting.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Relay {
    stream: Box<dyn SignalStream>,
    shared: Arc<Shared>,
    watcher: Thread,
}

/// Empty once the relay is closed and the stream waits for nothing.
struct Shared(Mutex<Option<State>>);

struct State {
    signals: Signals,
    /// The relay's queue, or the fault for which it was stopped.
    queue: Result<Queue, Fault>,
    /// Whether the thread is looking out for faults. It ends the relay if that closes meanwhile.
    is_watched: bool,
    is_closed: bool,
}

impl Relay {
    pub(super) fn new(agent: &Agent, stream: Box<dyn SignalStream>) -> Result<Self> {
        let shared = Arc::new(Shared(Mutex::new(Some(State {
            queue: Ok(agent.queue_builder().wait_when_full(true).build()?),
            signals: Signals::new(&*stream)?,
            is_watched: false,
            is_closed: false,
        }))));
        let (watched, thread) = (shared.clone(), thread::Builder::new());
        let watcher = (thread.name("aql-stream".into())).spawn(move || watched.watch());
        let watcher = watcher.map_err(|error| {
            Error::Exhausted(Cause::new(format!(
                "cannot start a thread for a stream: {error}"
            )))
        })?;
        Ok(Self {
            stream,
            shared,
            watcher: watcher.thread().clone(),
        })
    }

    pub(super) fn before(&self, queue: impl Submit) -> Result<Completion> {
        let mut state = self.shared.lock();
        let state = state.as_mut().expect("it is not closed");
        state.queue.as_ref().map_err(Fault::clone)?;
        let taken = state.signals.take(&*self.stream)?;
        self.stream.write(word(taken.signal), 0)?;
        let mut barrier = Barrier::DRAIN;
        barrier.dependencies[0] = DeviceAddress::from_ptr(taken.signal);
        // SAFETY: the signal is never freed, and the packet has the barrier bit.
        let passed = unsafe { submit_ordered(queue, |_, submit| submit(barrier.into())) }?;
        taken.waiter = Waiter::Queue(passed);
        Ok(passed)
    }

    pub(super) fn after(&self, completion: Completion) -> Result<()> {
        let mut state = self.shared.lock();
        let state = state.as_mut().expect("it is not closed");
        let queue = state.queue.as_mut().map_err(|fault| fault.clone())?;
        queue.after([completion])?;
        let taken = state.signals.take(&*self.stream)?;
        let signal = DeviceAddress::from_ptr(taken.signal);
        // SAFETY: the packet touches only the signal, which is never freed.
        unsafe { queue.submit_packet(Packet::from(Barrier::DRAIN).with_completion(signal)) }?;
        taken.waiter = Waiter::Stream;
        if !mem::replace(&mut state.is_watched, true) {
            self.watcher.unpark();
        }
        self.stream.wait_for_zero(word(taken.signal))
    }

    pub(super) fn close(&self) {
        if let Some(state) = &mut *self.shared.lock() {
            // Without the report, the signals are never used again.
            _ = state.signals.ask_for_report(&*self.stream);
            state.is_closed = true;
        }
        self.shared.end_if_unused();
        self.watcher.unpark();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Option<State>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self) {
        loop {
            self.release_after_fault();
            self.end_if_unused();
            let is_watched = self.lock().as_mut().map(|state| {
                state.is_watched = state.is_closed || state.signals.hold_stream();
                state.is_watched
            });
            match is_watched {
                Some(true) => thread::park_timeout(LOOK_EVERY),
                Some(false) => thread::park(),
                None => return,
            }
        }
    }

    fn release_after_fault(&self) {
        let stopped = self.lock().as_mut().and_then(|state| {
            let queue = (state.queue.as_ref().ok()).filter(|_| state.signals.hold_stream())?;
            let fault = track_of(queue).find_fault()?;
            mem::replace(&mut state.queue, Err(fault)).ok()
        });
        // Once it has ended it can complete no signal, which would take a released one below 0.
        if let Some(queue) = stopped {
            queue.end_quietly();
            (self.lock().iter()).for_each(|state| state.signals.release_stream());
        }
    }

    fn end_if_unused(&self) {
        let is_unused = |state: &mut State| state.is_closed && !state.signals.hold_stream();
        let ended = self.lock().take_if(is_unused);
        if let Some(State { signals, queue, .. }) = ended {
            queue.into_iter().for_each(Queue::end_quietly);
            signals.leave();
        }
    }
}
