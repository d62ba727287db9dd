//! Every kind of shared memory that this crate touches.
//!
//! The loom models build the rest of the crate unchanged over the second half of this file.

#[cfg(not(aql_loom))]
pub use real::*;

#[cfg(aql_loom)]
pub use model::*;

/// Raises `word` to `value`. Unlike `fetch_max`, it writes nothing if the word is there already, and
/// ThreadSanitizer sees what it orders.
#[inline(always)]
pub(crate) fn store_max(word: &AtomicU64, value: u64, order: Ordering) {
    let mut seen = word.load(Ordering::Relaxed);
    while seen < value
        && let Err(now) = word.compare_exchange_weak(seen, value, order, Ordering::Relaxed)
    {
        seen = now;
    }
}

#[cfg(not(aql_loom))]
mod real {
    use aql_packets::Packet;
    use core::cell::UnsafeCell;

    pub(crate) use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
    pub(crate) use crossbeam_utils::Backoff;

    pub(crate) const LANES: usize = 128;
    pub(crate) const BANK_BITS: u32 = 3;

    /// The 64 bytes of a ring that hold one packet.
    #[derive(Debug)]
    #[repr(C, align(64))]
    pub struct Slot {
        /// The header and the 16 bits after it, which hardware expects in one store.
        pub(crate) head: AtomicU32,
        second: UnsafeCell<u32>,
        rest: UnsafeCell<[u64; 7]>,
    }

    // SAFETY: the body is reached only through unsafe functions whose callers own the slot.
    unsafe impl Sync for Slot {}

    impl Slot {
        /// A slot whose header is INVALID, as all must be before a queue starts.
        pub const fn empty() -> Self {
            Self {
                head: AtomicU32::new(Packet::INVALID.words()[0] as u32),
                second: UnsafeCell::new(0),
                rest: UnsafeCell::new([0; 7]),
            }
        }

        /// Starts taking the slot's cache line from the other side, which was the last to write it.
        #[inline(always)]
        pub(crate) fn prefetch(&self) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch is only a hint, and changes nothing that a program can see.
            unsafe {
                core::arch::asm!("prefetchw [{}]", in(reg) self, options(nostack, preserves_flags, readonly));
            }
        }

        /// Writes all but the head.
        ///
        /// # Safety
        ///
        /// Nobody else may be accessing the body.
        #[inline(always)]
        pub(crate) unsafe fn write_body(&self, packet: &Packet) {
            // Word by word, so that a packet goes from registers to the slot and not through the stack.
            let [first, a, b, c, d, e, f, g] = *packet.words();
            // SAFETY: the caller has the body to itself.
            unsafe {
                self.second.get().write((first >> 32) as u32);
                let rest = &mut *self.rest.get();
                [rest[0], rest[1], rest[2], rest[3]] = [a, b, c, d];
                [rest[4], rest[5], rest[6]] = [e, f, g];
            }
        }

        /// Reads all but the head, which is left zero.
        ///
        /// # Safety
        ///
        /// Nobody may be writing the body.
        #[inline(always)]
        pub(crate) unsafe fn read_body(&self) -> [u64; 8] {
            // SAFETY: the caller rules out writers.
            let (second, [a, b, c, d, e, f, g]) = unsafe { (*self.second.get(), *self.rest.get()) };
            [u64::from(second) << 32, a, b, c, d, e, f, g]
        }
    }
}

#[cfg(aql_loom)]
#[allow(missing_docs, clippy::missing_safety_doc)]
mod model {
    use aql_packets::Packet;
    use loom::cell::UnsafeCell;

    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};

    /// Few, because loom tracks every atomic.
    pub(crate) const LANES: usize = 3;
    pub(crate) const BANK_BITS: u32 = 2;

    /// Backing off changes no outcome, so the models leave it out.
    pub(crate) struct Backoff;

    impl Backoff {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn spin(&self) {}
    }

    /// Open to the models, which play packet processors of their own.
    #[derive(Debug)]
    pub struct Slot {
        pub head: AtomicU32,
        body: UnsafeCell<[u64; 8]>,
    }

    // SAFETY: loom fails the model on any unsynchronised access to the body.
    unsafe impl Sync for Slot {}

    impl Slot {
        pub fn empty() -> Self {
            Self {
                head: AtomicU32::new(Packet::INVALID.words()[0] as u32),
                body: UnsafeCell::new([0; 8]),
            }
        }

        pub(crate) fn prefetch(&self) {}

        pub unsafe fn write_body(&self, packet: &Packet) {
            let mut words = *packet.words();
            words[0] &= !0 << 32;
            // SAFETY: loom checks that the access is exclusive.
            self.body.with_mut(|body| unsafe { body.write(words) });
        }

        pub unsafe fn read_body(&self) -> [u64; 8] {
            // SAFETY: loom checks that nobody is writing.
            self.body.with(|body| unsafe { body.read() })
        }
    }
}
