//! One piece of work for a copy engine, and its commands.

use aql_doorbell::Interrupt;
use aql_packets::sdma::{self, Engine};
use aql_packets::{DeviceAddress, SignalBlock};
use std::mem::offset_of;

/// A copy or fill of any size, with the signals that order it against other work.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CopyJob<'a> {
    to: DeviceAddress,
    source: Source,
    bytes: u64,
    after: &'a [DeviceAddress],
    completion: Option<DeviceAddress>,
    timed: bool,
    interrupting: bool,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Memory(DeviceAddress),
    Word(u32),
}

impl<'a> CopyJob<'a> {
    fn new(to: DeviceAddress, source: Source, bytes: u64) -> Self {
        Self {
            to,
            source,
            bytes,
            after: &[],
            completion: None,
            timed: false,
            interrupting: false,
        }
    }

    /// Copies between two ranges that do not overlap.
    pub fn copy(to: DeviceAddress, from: DeviceAddress, bytes: u64) -> Self {
        Self::new(to, Source::Memory(from), bytes)
    }

    /// Sets every byte of a range.
    pub fn fill_bytes(to: DeviceAddress, byte: u8, bytes: u64) -> Self {
        Self::new(to, Source::Word(u32::from_ne_bytes([byte; 4])), bytes)
    }

    /// Repeats `word` over a range. `None` unless the range is whole, aligned words, or the word's
    /// four bytes are equal.
    pub fn fill(to: DeviceAddress, word: u32, bytes: u64) -> Option<Self> {
        let possible = (to.get() | bytes).is_multiple_of(4) || word == word.rotate_left(8);
        possible.then(|| Self::new(to, Source::Word(word), bytes))
    }

    /// Starts only once the low 32 bits of each of these signals are 0. The engine does the waiting,
    /// which needs [`Feature::CopyDependencies`](crate::Feature::CopyDependencies).
    pub fn after(self, signals: &'a [DeviceAddress]) -> Self {
        Self {
            after: signals,
            ..self
        }
    }

    /// Sets `signal`, which must hold 1, to 0 when done. A store needs no PCIe atomics.
    pub fn completing(self, signal: DeviceAddress) -> Self {
        Self {
            completion: Some(signal),
            ..self
        }
    }

    /// Writes the start and end time into the completion signal.
    pub fn timed(self) -> Self {
        Self {
            timed: true,
            ..self
        }
    }

    /// Wakes the GPU's sleepers when done. An engine does not look at a signal's mailbox, so
    /// without this a sleeper notices completion only when its sleep times out.
    pub fn interrupting(self) -> Self {
        Self {
            interrupting: true,
            ..self
        }
    }

    /// Passes each command to `emit`, until that returns `None`.
    pub(super) fn encode(
        &self,
        engine: Engine,
        interrupt: Interrupt,
        mut emit: impl FnMut(&[u32]) -> Option<()>,
    ) -> Option<()> {
        let field = |signal: DeviceAddress, offset: usize| signal.offset(offset as u64);
        let value = |signal| field(signal, offset_of!(SignalBlock, value));
        let timed = self.completion.filter(|_| self.timed);

        for &signal in self.after {
            emit(&sdma::poll(value(signal), 0))?;
        }
        if let Some(signal) = timed {
            emit(&sdma::timestamp(field(
                signal,
                offset_of!(SignalBlock, start),
            )))?;
        }
        if let Some(command) = engine.acquire() {
            emit(&command)?;
        }
        for done in (0..self.bytes).step_by(sdma::MAX_BYTES as usize) {
            let to = self.to.offset(done);
            let bytes = (self.bytes - done).min(sdma::MAX_BYTES.into()) as u32;
            match self.source {
                Source::Memory(from) => emit(&sdma::copy(to, from.offset(done), bytes)?)?,
                Source::Word(word) => emit(&sdma::fill(to, word, bytes)?)?,
            }
        }
        if let Some(command) = engine.release() {
            emit(&command)?;
        }
        if let Some(signal) = timed {
            emit(&sdma::timestamp(field(
                signal,
                offset_of!(SignalBlock, end),
            )))?;
        }
        if let Some(signal) = self.completion {
            emit(&engine.fence(value(signal), 0))?;
        }
        if self.interrupting {
            emit(&engine.fence(interrupt.mailbox, interrupt.event_id))?;
            emit(&sdma::trap(interrupt.event_id))?;
        }
        Some(())
    }
}
