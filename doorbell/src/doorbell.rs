//! The word that tells a packet processor to look at its ring.

use crate::fence;
use crate::shim::{AtomicU64, Ordering};
use core::ptr::NonNull;

/// A queue's doorbell: a register of the GPU mapped into the process, or a word of ordinary
/// memory that a software packet processor polls.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell(NonNull<AtomicU64>);

// SAFETY: the word is only accessed atomically, and `new`'s caller keeps it mapped.
unsafe impl Send for Doorbell {}
// SAFETY: as for `Send`.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// What a doorbell in ordinary memory must hold before its first ring, since that writes 0.
    pub const SILENT: u64 = u64::MAX;

    /// The doorbell at `word`.
    ///
    /// # Safety
    ///
    /// `word` must be aligned, and stay mapped and writable while any copy of this is used.
    pub const unsafe fn new(word: NonNull<AtomicU64>) -> Self {
        Self(word)
    }

    /// Rings, after every earlier store of this thread has become visible.
    ///
    /// An AQL queue expects the index of the last published packet; an SDMA queue, the number of
    /// bytes published.
    #[inline(always)]
    pub fn ring(self, value: u64) {
        // The fence is opaque to the compiler too, so two rings are never merged into one.
        fence::stores();
        // SAFETY: `new`'s caller keeps the word mapped.
        unsafe { self.0.as_ref() }.store(value, Ordering::Release);
    }

    /// The value last rung, for a software packet processor.
    ///
    /// # Safety
    ///
    /// The doorbell must be ordinary memory: a GPU's register must never be read.
    #[inline(always)]
    pub unsafe fn listen(self) -> u64 {
        // SAFETY: `new`'s caller keeps the word mapped, and ours says that it can be read.
        unsafe { self.0.as_ref() }.load(Ordering::Acquire)
    }
}
