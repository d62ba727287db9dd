//! The streams of other runtimes, as a back end hands them over.

use crate::error::Result;
use aql_doorbell::Signal;
use aql_packets::DeviceAddress;
use std::ffi::c_void;
use std::ptr;

/// A `hipStream_t` or a `CUstream`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawStream(usize);

impl RawStream {
    pub(crate) fn new(handle: *mut c_void) -> Self {
        Self(handle.expose_provenance())
    }

    pub(crate) fn get(self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

/// How an agent's queues are ordered with a stream.
pub(crate) enum StreamLink {
    /// Each queue's [`Engine`](super::Engine) does it, with the driver's events.
    Events,
    /// Through signals that both can reach.
    Signals(Box<dyn SignalStream>),
}

/// A stream that can write and await words in memory of its own runtime's.
///
/// # Safety
///
/// Both operations must take their turn in the stream's work, and hold back all that follows.
pub(crate) unsafe trait SignalStream: Send + Sync {
    /// New signals, which every GPU sees at the host's address, and which only a reset frees.
    fn signals(&self) -> Result<&'static [Signal]>;

    /// What tells the allocation that holds `word` from any that was there before.
    fn allocation(&self, word: DeviceAddress) -> Result<u64>;

    fn write(&self, word: DeviceAddress, value: u64) -> Result<()>;

    fn wait_until_clear(&self, word: DeviceAddress, bits: u64) -> Result<()>;
}
