//! The second-level trap handler, which turns a kernel's trap into a queue error.
//!
//! Its source is `handler.s`. Without it, the driver's own handler steps over a trap.

use crate::memory::{AddressSpace, Allocation};
use crate::queue::DOORBELL_BYTES;
use crate::sys::*;
use crate::{MemoryKind, Result};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

/// A page of code. Where the driver reports no queue errors, a word for each doorbell follows.
#[derive(Debug)]
pub(crate) struct TrapHandler(Allocation);

impl TrapHandler {
    /// The result must be kept for as long as the GPU is used.
    pub(crate) fn install(space: &'static AddressSpace) -> Result<Self> {
        let code: &[u8] = match space.node.target().version() {
            (9, 0, _) => include_bytes!("gfx900.bin"),
            (9, ..) => include_bytes!("gfx942.bin"),
            (10, 1, _) => include_bytes!("gfx1010.bin"),
            (10, ..) => include_bytes!("gfx1030.bin"),
            (11, ..) => include_bytes!("gfx1100.bin"),
            _ => include_bytes!("gfx1200.bin"),
        };
        let own_words = !space.kfd.reports_queue_errors();
        let size = PAGE
            + if own_words {
                DOORBELL_BYTES as usize
            } else {
                0
            };
        let mut memory = Allocation::new(space, MemoryKind::Host, size)?;
        memory.put_all(0, code);

        let start = memory.address().get();
        let mut request = SetTrapHandler {
            tba_addr: start,
            tma_addr: if own_words { start + PAGE as u64 } else { 0 },
            gpu_id: space.node.gpu_id(),
            pad: 0,
        };
        // SAFETY: the caller keeps the memory for good.
        unsafe { space.driver().call_raw(&mut request) }?;
        Ok(Self(memory))
    }

    /// The cleared error word of a new queue, if the handler writes one itself.
    pub(crate) fn claim(&self, doorbell: usize) -> Option<NonNull<AtomicU64>> {
        (self.0.size() > PAGE).then(|| {
            let word = self.0.at::<AtomicU64>(PAGE + doorbell * size_of::<u64>());
            // SAFETY: the word is mapped, and only ever accessed atomically.
            unsafe { word.as_ref() }.store(0, Ordering::Relaxed);
            word
        })
    }
}
