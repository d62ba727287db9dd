//! The word that tells the host, or another queue, that a packet has completed.

use crate::shim::{AtomicI64, AtomicU64, Ordering, fence};
use aql_packets::{DeviceAddress, SignalBlock};

/// How a device wakes a sleeping host thread: it writes `event_id` to `mailbox` and interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    /// The event's slot in the driver's event page.
    pub mailbox: DeviceAddress,
    /// The event to set.
    pub event_id: u32,
}

impl Interrupt {
    /// For a device that cannot interrupt.
    pub const NONE: Self = Self {
        mailbox: DeviceAddress::NULL,
        event_id: 0,
    };
}

/// A live [`SignalBlock`], shared between host threads and devices.
///
/// Its mailbox stays empty until a thread [asks to be woken](Self::request_interrupt), so that a
/// packet which nobody sleeps on raises no interrupt.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Signal {
    kind: i64,
    value: AtomicI64,
    mailbox: AtomicU64,
    event_id: u32,
    reserved0: u32,
    start: AtomicU64,
    end: AtomicU64,
    reserved1: [u64; 2],
}

#[cfg(not(aql_loom))]
const _: () = {
    use core::mem::offset_of;
    assert!(size_of::<Signal>() == size_of::<SignalBlock>());
    assert!(offset_of!(Signal, value) == offset_of!(SignalBlock, value));
    assert!(offset_of!(Signal, mailbox) == offset_of!(SignalBlock, mailbox));
    assert!(offset_of!(Signal, event_id) == offset_of!(SignalBlock, event_id));
    assert!(offset_of!(Signal, start) == offset_of!(SignalBlock, start));
    assert!(offset_of!(Signal, end) == offset_of!(SignalBlock, end));
};

impl Signal {
    /// A signal holding `value` that can later be asked to raise `interrupt`.
    pub fn new(value: i64, interrupt: Interrupt) -> Self {
        Self {
            kind: SignalBlock::USER,
            value: AtomicI64::new(value),
            mailbox: AtomicU64::new(0),
            event_id: interrupt.event_id,
            reserved0: 0,
            start: AtomicU64::new(0),
            end: AtomicU64::new(0),
            reserved1: [0; 2],
        }
    }

    /// The value. Whatever was written before it was set is visible afterwards.
    #[inline]
    pub fn value(&self) -> i64 {
        self.value.load(Ordering::Acquire)
    }

    /// Sets the value, and wakes nobody.
    #[inline]
    pub fn set(&self, value: i64) {
        self.value.store(value, Ordering::Release);
    }

    /// Subtracts 1, as a packet processor does on completion, and returns the interrupt that the
    /// caller must then raise.
    ///
    /// The mailbox is read after the value changes, so the signal must outlive this call, not just
    /// the wait that sees the new value.
    #[inline]
    #[must_use = "a sleeping thread may be waiting for the interrupt"]
    pub fn complete(&self) -> Option<Interrupt> {
        self.value.fetch_sub(1, Ordering::Release);
        self.interrupt_owed()
    }

    /// The interrupt that must follow a change of value, if a thread asked for one.
    #[inline]
    pub fn interrupt_owed(&self) -> Option<Interrupt> {
        // Pairs with the fence in `request_interrupt`: either the sleeper sees the new value, or
        // this sees its mailbox.
        fence(Ordering::SeqCst);
        let mailbox = DeviceAddress::new(self.mailbox.load(Ordering::Relaxed));
        (!mailbox.is_null()).then_some(Interrupt {
            mailbox,
            event_id: self.event_id,
        })
    }

    /// Asks for an interrupt on completion. Check the value again after this and before sleeping.
    pub fn request_interrupt(&self, interrupt: Interrupt) {
        self.mailbox
            .store(interrupt.mailbox.get(), Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Whether completion would raise an interrupt.
    #[inline]
    pub fn interrupt_requested(&self) -> bool {
        self.mailbox.load(Ordering::Relaxed) != 0
    }

    /// Withdraws every thread's request for an interrupt.
    #[inline]
    pub fn cancel_interrupt(&self) {
        self.mailbox.store(0, Ordering::Relaxed);
    }

    /// When the completed packet started and ended, in device ticks, if its queue is profiling.
    pub fn timestamps(&self) -> [u64; 2] {
        [&self.start, &self.end].map(|ticks| ticks.load(Ordering::Relaxed))
    }

    /// Records the [timestamps](Self::timestamps), as a packet processor does before completion.
    pub fn set_timestamps(&self, [start, end]: [u64; 2]) {
        self.start.store(start, Ordering::Relaxed);
        self.end.store(end, Ordering::Relaxed);
    }
}
