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
    Pattern([u8; 4]),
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

    /// Moves nothing: a job that only waits, or only signals.
    pub fn nothing() -> Self {
        Self::fill(DeviceAddress::NULL, [0; 4], 0)
    }

    /// Copies between two ranges that do not overlap.
    pub fn copy(to: DeviceAddress, from: DeviceAddress, bytes: u64) -> Self {
        Self::new(to, Source::Memory(from), bytes)
    }

    /// Fills a range of any alignment: the byte at address `a` becomes `pattern[a % 4]`.
    pub fn fill(to: DeviceAddress, pattern: [u8; 4], bytes: u64) -> Self {
        Self::new(to, Source::Pattern(pattern), bytes)
    }

    /// Starts only once the low 32 bits of each of these signals are 0; null ones do not count. The
    /// engine does the waiting, which needs
    /// [`Feature::CopyDependencies`](crate::Feature::CopyDependencies).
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

        for &signal in self.after.iter().filter(|signal| !signal.is_null()) {
            emit(&sdma::poll(value(signal), 0))?;
        }
        let stamp = |offset| timed.map(|signal| sdma::timestamp(field(signal, offset)));
        stamp(offset_of!(SignalBlock, start))
            .iter()
            .try_for_each(|command| emit(command))?;
        if self.bytes > 0 {
            engine
                .acquire()
                .iter()
                .try_for_each(|command| emit(command))?;
            self.encode_transfer(&mut emit)?;
            engine
                .release()
                .iter()
                .try_for_each(|command| emit(command))?;
        }
        stamp(offset_of!(SignalBlock, end))
            .iter()
            .try_for_each(|command| emit(command))?;
        if let Some(signal) = self.completion {
            emit(&engine.fence(value(signal), 0))?;
        }
        if self.interrupting {
            emit(&engine.fence(interrupt.mailbox, interrupt.event_id))?;
            emit(&sdma::trap(interrupt.event_id))?;
        }
        Some(())
    }

    fn encode_transfer(&self, mut emit: impl FnMut(&[u32]) -> Option<()>) -> Option<()> {
        let mut done = 0;
        while done < self.bytes {
            let to = self.to.offset(done);
            let mut bytes = (self.bytes - done).min(sdma::MAX_BYTES.into()) as u32;
            let phase = to.get() as usize % 4;
            match self.source {
                Source::Memory(from) => emit(&sdma::copy(to, from.offset(done), bytes)?)?,
                // The engine repeats a word only over whole words, so the ends go byte by byte.
                Source::Pattern(pattern) if phase != 0 || bytes < 4 => {
                    bytes = 1;
                    emit(&sdma::fill(
                        to,
                        u32::from_le_bytes([pattern[phase]; 4]),
                        bytes,
                    )?)?;
                }
                Source::Pattern(pattern) => {
                    bytes -= bytes % 4;
                    emit(&sdma::fill(to, u32::from_le_bytes(pattern), bytes)?)?;
                }
            }
            done += u64::from(bytes);
        }
        Some(())
    }
}
