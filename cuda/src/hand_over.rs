//! Ordering a default queue and the streams of other CUDA code, with events.
//!
//! A stream could also be made to wait for a word in memory, before the queue's thread has launched
//! what will write it. But the driver does not see such an order. It may put the two on one
//! connection, or hold up all launches while it loads a module, and then neither ever runs.

use crate::context::{Context, Current};
use crate::driver::{CU_EVENT_DISABLE_TIMING, Handle, output};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::kernel::FIRST_OBJECT;
use crate::threads::lock;
use aql_doorbell::Signal;
use aql_packets::{DeviceAddress, KernelDispatch, Packet};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

/// The kernel object of a packet that waits for the event which it has in place of arguments.
pub(crate) const AFTER_EVENT: DeviceAddress = DeviceAddress::new(FIRST_OBJECT - 5);

const CU_STREAM_CAPTURE_STATUS_NONE: u32 = 0;

/// The events that pass between a queue's thread and the threads that submit.
#[derive(Debug)]
pub(crate) struct HandOvers {
    context: Arc<Context>,
    runs: Mutex<Runs>,
    /// For marking other streams.
    events: Mutex<Events>,
    /// Set by each thread that would hold a stream back.
    was_asked: AtomicBool,
}

/// The runs of packets on the queue's stream, oldest first.
#[derive(Debug, Default)]
struct Runs {
    /// The host's address of each signal that they complete, with the event behind its run.
    signals: VecDeque<(usize, Handle)>,
    /// How many of those each run has.
    lengths: VecDeque<usize>,
}

#[derive(Debug, Default)]
struct Events {
    all: Vec<Handle>,
    spare: Vec<Handle>,
}

/// A point in a stream's work, from [`Queue::mark`](crate::Queue::mark).
#[derive(Debug)]
pub struct StreamMark<'q> {
    hand_overs: &'q HandOvers,
    event: Handle,
}

impl StreamMark<'_> {
    /// Passes `submit` a packet that holds back the rest of the queue until the stream has reached
    /// this point. It must put the packet on that queue once, or else fail.
    pub fn submit<T, E>(self, submit: impl FnOnce(Packet) -> Result<T, E>) -> Result<T, E> {
        let packet = KernelDispatch {
            kernel_object: AFTER_EVENT,
            kernarg: DeviceAddress::new(self.event.0 as u64),
            ..KernelDispatch::default()
        };
        submit(packet.into()).inspect(|_| mem::forget(self))
    }
}

impl Drop for StreamMark<'_> {
    fn drop(&mut self) {
        lock(&self.hand_overs.events).spare.push(self.event);
    }
}

impl HandOvers {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            runs: Mutex::default(),
            events: Mutex::default(),
            was_asked: AtomicBool::new(false),
        }
    }

    /// # Safety
    ///
    /// `theirs` must be live.
    pub(crate) unsafe fn mark(
        &self,
        driver: &Current<'_>,
        theirs: Handle,
    ) -> Result<StreamMark<'_>, Error> {
        // SAFETY: the caller vouches for the stream, and the event is ours.
        unsafe {
            refuse_capture(driver, theirs)?;
            let mark = StreamMark {
                event: self.spare_event(driver)?,
                hand_overs: self,
            };
            driver.cuEventRecord(mark.event, theirs).map(|()| mark)
        }
    }

    fn spare_event(&self, driver: &Current<'_>) -> Result<Handle, Error> {
        if let Some(event) = lock(&self.events).spare.pop() {
            return Ok(event);
        }
        // SAFETY: the pointer is to a local.
        let made = output(|event| unsafe { driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING) });
        made.inspect(|&event| lock(&self.events).all.push(event))
    }

    /// Has `ours` wait for the `event` of a [`StreamMark`], which can then mark something else.
    ///
    /// # Safety
    ///
    /// Both must be live.
    pub(crate) unsafe fn wait_for(
        &self,
        driver: &Current<'_>,
        ours: Handle,
        event: Handle,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { driver.cuStreamWaitEvent(ours, event, 0) }?;
        lock(&self.events).spare.push(event);
        Ok(())
    }

    pub(crate) fn add_run(&self, completed: impl Iterator<Item = usize>, event: Handle) {
        let Runs { signals, lengths } = &mut *lock(&self.runs);
        let before = signals.len();
        signals.extend(completed.map(|signal| (signal, event)));
        lengths.push_back(signals.len() - before);
    }

    /// Forgets the oldest runs, before their signals are completed and their events used again.
    pub(crate) fn remove_runs(&self, count: usize) {
        if count > 0 {
            let Runs { signals, lengths } = &mut *lock(&self.runs);
            signals.drain(..lengths.drain(..count).sum::<usize>());
        }
    }

    /// Whether [`hold_back`](Self::hold_back) was called since the last time that this was.
    pub(crate) fn was_asked(&self) -> bool {
        // The load spares the askers' cache line while nobody asks.
        self.was_asked.load(Ordering::Relaxed) && self.was_asked.swap(false, Ordering::Relaxed)
    }

    /// Has `theirs` wait for the run that completes `signal`, if that is on the queue's stream.
    ///
    /// # Safety
    ///
    /// `theirs` must be live.
    pub(crate) unsafe fn hold_back(
        &self,
        gpu: &Gpu,
        theirs: Handle,
        signal: &Signal,
    ) -> Result<bool, Error> {
        self.was_asked.store(true, Ordering::Relaxed);
        let runs = lock(&self.runs);
        let wanted = ptr::from_ref(signal).addr();
        let Some((_, event)) = runs.signals.iter().rfind(|(signal, _)| *signal == wanted) else {
            return Ok(false);
        };
        let driver = gpu.enter()?;
        // SAFETY: the caller vouches for the stream, and the lock keeps the event as it is.
        unsafe {
            refuse_capture(&driver, theirs)?;
            driver.cuStreamWaitEvent(theirs, *event, 0).map(|()| true)
        }
    }
}

impl Drop for HandOvers {
    fn drop(&mut self) {
        for &event in &lock(&self.events).all {
            // SAFETY: it is not used again.
            let _ = (self.context.enter()).map(|driver| unsafe { driver.cuEventDestroy_v2(event) });
        }
    }
}

/// An event would draw the queue's own stream into the capture.
///
/// # Safety
///
/// `stream` must be live.
unsafe fn refuse_capture(driver: &Current<'_>, stream: Handle) -> Result<(), Error> {
    // SAFETY: the caller's promise, and the pointer is to a local.
    match output(|status| unsafe { driver.cuStreamIsCapturing(stream, status) })? {
        CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
        _ => Err(Error::Foreign(
            "the stream is capturing a graph, which cannot hold a queue's work; end the capture first",
        )),
    }
}
