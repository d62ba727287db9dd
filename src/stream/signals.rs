//! The signals of a stream's hand-overs, and when each can be used again.
//!
//! That is when both sides are past it. A signal that was armed again sooner would hold a stream that
//! had yet to look at it. Our own packets show how far they are. The stream is asked now and then
//! to write how many hand-overs it has passed.

use crate::backend::SignalStream;
use crate::error::Result;
use crate::runtime::Completion;
use aql_doorbell::Signal;
use aql_packets::{DeviceAddress, SignalBlock};
use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many hand-overs share one report from the stream, each of which costs it a kernel.
const REPORT_EVERY: i64 = 32;

/// The value of an armed signal. The stream waits until this bit is clear, which it is after a
/// completion, after a [`release`], and after both.
pub(super) const ARMED: i64 = 2;

pub(super) struct Signals {
    /// How many hand-overs there have been, and how many the stream has been asked to report.
    made: i64,
    asked: i64,
    /// Where it reports.
    passed: &'static Signal,
    /// The other runtime's name for the allocation that holds `passed`.
    allocation: u64,
    free: Vec<&'static Signal>,
    /// Those of the latest hand-overs, oldest first.
    taken: VecDeque<Taken>,
}

/// The signal of one hand-over.
struct Taken {
    signal: &'static Signal,
    waiter: Waiter,
}

/// Who waits for a signal.
pub(super) enum Waiter {
    /// This barrier does, and the stream writes it.
    Queue(Completion),
    /// The stream does, and a packet completes it.
    Stream,
}

impl Taken {
    fn holds_stream(&self) -> bool {
        matches!(self.waiter, Waiter::Stream) && self.signal.value() == ARMED
    }

    fn is_named_by_a_packet(&self) -> bool {
        match self.waiter {
            Waiter::Queue(barrier) => !barrier.has_passed(),
            Waiter::Stream => self.holds_stream(),
        }
    }
}

/// Ends the stream's wait for `signal`. It may be armed again only once its packet's queue has ended.
pub(super) fn release(signal: &Signal) {
    signal.set(ARMED - 1);
}

/// Those of dropped streams. Freeing them would wait for every stream, so later streams take it over.
fn left_over() -> MutexGuard<'static, Vec<Signals>> {
    static LEFT_OVER: Mutex<Vec<Signals>> = Mutex::new(Vec::new());
    LEFT_OVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where a device finds the value of `signal`.
pub(super) fn word(signal: &Signal) -> DeviceAddress {
    DeviceAddress::from_ptr(signal).offset(offset_of!(SignalBlock, value) as u64)
}

impl Signals {
    pub(super) fn new(stream: &dyn SignalStream) -> Result<Self> {
        let mut left_over = left_over();
        // A reset of the other runtime frees them all, and their addresses may be in use again.
        left_over.retain(|old| stream.allocation(word(old.passed)).ok() == Some(old.allocation));
        if let Some(at) = (left_over.iter()).position(|old| old.passed.value() == old.made) {
            return Ok(left_over.swap_remove(at));
        }
        let page = stream.signals()?;
        Ok(Self {
            made: 0,
            asked: 0,
            passed: &page[0],
            allocation: stream.allocation(word(&page[0]))?,
            free: Vec::from_iter(&page[1..]),
            taken: VecDeque::new(),
        })
    }

    /// Arms a signal for the next hand-over. It stays free until that [takes](Self::take) it.
    pub(super) fn arm(&mut self, stream: &dyn SignalStream) -> Result<&'static Signal> {
        if self.made - self.asked >= REPORT_EVERY {
            self.ask_for_report(stream)?;
        }
        while let Some(oldest) = self.taken.front()
            && self.made - (self.taken.len() as i64) < self.passed.value()
            && !oldest.is_named_by_a_packet()
        {
            self.free.push(oldest.signal);
            self.taken.pop_front();
        }
        if self.free.is_empty() {
            self.free.extend(stream.signals()?);
        }
        let signal = self.free[self.free.len() - 1];
        signal.set(ARMED);
        Ok(signal)
    }

    /// Keeps the signal that has just been armed, until both sides are past this hand-over.
    pub(super) fn take(&mut self, waiter: Waiter) {
        let signal = self.free.pop().expect("one has been armed");
        self.taken.push_back(Taken { signal, waiter });
        self.made += 1;
    }

    pub(super) fn ask_for_report(&mut self, stream: &dyn SignalStream) -> Result<()> {
        if self.asked < self.made {
            stream.write(word(self.passed), self.made as u64)?;
            self.asked = self.made;
        }
        Ok(())
    }

    /// Whether the stream has been given a wait that has yet to end.
    pub(super) fn hold_stream(&self) -> bool {
        self.taken.iter().rev().any(Taken::holds_stream)
    }

    pub(super) fn leave(self) {
        left_over().push(self);
    }
}
