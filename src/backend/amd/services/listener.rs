//! The thread that answers hostcalls. It sleeps until the GPU interrupts.

use super::assertions::Assertions;
use super::heap::Heap;
use super::hostcall::{HostcallBuffer, Request};
use super::lock;
use super::messages::Messages;
use super::output::Output;
use crate::backend::amd::convert;
use crate::error::{Cause, Error, Result};
use aql_doorbell::Pace;
use aql_kfd::{self as kfd, Gpu};
use aql_packets::DeviceAddress;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

// The services. Number 1 has the host call any address that the kernel names, and is not offered.
const PRINTF: u32 = 2;
const DEVICE_MEMORY: u32 = 3;

/// A `printf` is several hostcalls in a row, so the thread polls for a moment after each. It need not
/// wake by itself: whoever waits for the kernel makes up for a lost interrupt, by [`Listener::nudge`].
const PACE: Pace = Pace {
    poll_time: Duration::from_micros(100),
    nap_divisor: 1,
    shortest_nap: Duration::from_secs(3600),
    longest_nap: Duration::from_secs(3600),
};

/// Dropping it ends the thread and frees the heap.
pub(super) struct Listener {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    gpu: &'static Gpu,
    buffer: HostcallBuffer,
    output: Arc<Output>,
    assertions: Arc<Assertions>,
    state: Mutex<State>,
    closed: AtomicBool,
}

#[derive(Default)]
struct State {
    messages: Messages,
    heap: Heap,
    /// The mistakes that the user has been told of.
    told: HashSet<&'static str>,
}

impl Listener {
    pub(super) fn start(
        gpu: &'static Gpu,
        output: Arc<Output>,
        assertions: Arc<Assertions>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            gpu,
            buffer: HostcallBuffer::new(gpu).map_err(convert)?,
            output,
            assertions,
            state: Mutex::default(),
            closed: AtomicBool::new(false),
        });
        let (theirs, thread) = (
            shared.clone(),
            thread::Builder::new().name("aql-hostcall".into()),
        );
        let thread = thread.spawn(move || theirs.listen()).map_err(|error| {
            Error::Exhausted(Cause::new(format!(
                "cannot start a thread for hostcalls: {error}"
            )))
        })?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// What a kernel is given to call the host through.
    pub(super) fn address(&self) -> DeviceAddress {
        self.shared.buffer.address()
    }

    /// Wakes the thread if a wave is waiting for it.
    pub(super) fn nudge(&self) {
        if self.shared.buffer.has_requests() {
            let _ = self.shared.gpu.wake();
        }
    }

    /// Takes back what waves held when their queue was stopped. No wave may be running.
    pub(super) fn reset(&self) {
        let mut state = lock(&self.shared.state);
        state.messages = Messages::default();
        self.shared.buffer.reset();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Release);
        // A thread that cannot be woken is left to end by itself.
        if self.shared.gpu.wake().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Shared {
    fn listen(&self) {
        while self.wait_for_request().is_ok() && !self.closed.load(Ordering::Acquire) {
            let state = &mut *lock(&self.state);
            self.buffer.serve(|request| self.answer(state, request));
        }
    }

    /// Fails once the GPU is dead.
    fn wait_for_request(&self) -> Result<(), kfd::Fault> {
        let start = Instant::now();
        let ready = || self.buffer.has_requests() || self.closed.load(Ordering::Acquire);
        PACE.wait_until(
            ready,
            || start.elapsed(),
            |_, nap, ready| {
                let age = self.gpu.age();
                if nap.is_some_and(|nap| !ready() && self.gpu.sleep(age, nap).is_err()) {
                    // The driver may keep refusing, and this must not spin.
                    thread::sleep(Duration::from_millis(1));
                }
                self.gpu.fault().map_or(Ok(()), Err)
            },
        )
    }

    fn answer(&self, state: &mut State, Request { service, words }: Request) -> u64 {
        let mistake = match (service, words) {
            (PRINTF, _) => {
                return state
                    .messages
                    .receive(words, &self.output, &self.assertions);
            }
            (DEVICE_MEMORY, [0, size, ..]) => {
                return state.heap.allocate(self.gpu, size).unwrap_or(0);
            }
            (DEVICE_MEMORY, [address, ..]) if state.heap.free(address) => return 0,
            (DEVICE_MEMORY, _) => {
                "a kernel freed memory that it had not allocated, or freed it twice"
            }
            _ => "a kernel asked for a host service other than printf and malloc, and was given 0",
        };
        if state.told.insert(mistake) {
            self.output.notice(mistake);
        }
        0
    }
}
