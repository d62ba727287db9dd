//! The model agent's packet processor. It has no thread: a model says who runs it, and when.

use super::memory::{FREED, shadow};
use crate::backend::{Dispatcher, Engine};
use crate::error::{Fault, FaultKind};
use aql_doorbell::Signal;
use aql_packets::{Decoded, DeviceAddress, KernelDispatch};
use aql_queue::{Capacity, Consumer, HeapRing, RingMemory};
use loom::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// One queue's end of the device. Its flags are set-up, and so hidden from loom.
pub(super) struct Device {
    consumer: Mutex<Consumer<'static>>,
    /// Whether a thread that waits for this queue runs it too, so that the wait ends.
    runs_when_awaited: AtomicBool,
    has_faulted: AtomicBool,
    is_stopped: AtomicBool,
    ring: Box<HeapRing>,
}

impl Device {
    pub(super) fn new(capacity: Capacity) -> Self {
        let ring = Box::new(HeapRing::new(capacity));
        // SAFETY: the ring is boxed, and is dropped after the consumer, which is its only one.
        let consumer = unsafe { Consumer::new((*std::ptr::from_ref(&*ring)).memory()) };
        Self {
            consumer: Mutex::new(consumer),
            runs_when_awaited: AtomicBool::new(false),
            has_faulted: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            ring,
        }
    }

    pub(super) fn run_when_awaited(&self) {
        self.runs_when_awaited.store(true, Ordering::Relaxed);
    }

    /// Runs nothing more, and reports a fault.
    pub(super) fn crash(&self) {
        self.has_faulted.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_running(&self) -> bool {
        !self.has_faulted.load(Ordering::Relaxed) && !self.is_stopped.load(Ordering::Relaxed)
    }

    /// Runs packets until there are none, or one is a barrier that has to wait.
    pub(super) fn run(&self) {
        while self.step() {}
    }

    /// Runs the next packet, if it can. Like a GPU, it frees the slot before it reads the arguments.
    pub(super) fn step(&self) -> bool {
        let mut consumer = self.consumer.lock().unwrap();
        let Some(packet) = consumer.peek() else {
            return false;
        };
        let is_pending = |&at: &DeviceAddress| signal(at).is_some_and(|it| it.value() != 0);
        match packet.decode() {
            Decoded::BarrierAnd(barrier) if barrier.dependencies.iter().any(is_pending) => {
                return false;
            }
            Decoded::KernelDispatch(dispatch) => {
                consumer.pop();
                add(dispatch);
            }
            _ => _ = consumer.pop(),
        }
        if let Some(signal) = signal(packet.completion()) {
            assert_eq!(signal.value(), 1, "armed once");
            signal.set_timestamps([consumer.next_index().get(); 2]);
            _ = signal.complete();
        }
        true
    }
}

fn signal<'a>(address: DeviceAddress) -> Option<&'a Signal> {
    // SAFETY: packets name only signals, whose memory lasts as long as the run.
    unsafe { address.as_ptr::<Signal>().as_ref() }
}

/// The only kernel: `*to += *from + amount`, where `from` may be null.
fn add(dispatch: KernelDispatch) {
    assert_eq!(shadow(dispatch.kernarg).read(), dispatch.kernarg.get());
    // SAFETY: the kernel has these three parameters, and loom has just checked that they are ours.
    let [to, from, amount] = unsafe { dispatch.kernarg.as_ptr::<[u64; 3]>().read() };
    let read = |address| match address {
        0 => 0,
        _ => shadow(DeviceAddress::new(address)).read(),
    };
    let (old, addend) = (read(to), read(from));
    assert_ne!(old.max(addend), FREED);
    shadow(DeviceAddress::new(to)).write(old + addend + amount);
}

// SAFETY: the device does nothing by itself, and no model runs one that has been stopped.
unsafe impl Engine for Device {
    /// Every wait calls this between its looks.
    fn fault(&self) -> Option<Fault> {
        if self.has_faulted.load(Ordering::Relaxed) {
            return Some(Fault::new(FaultKind::Kernel, None, "it crashed"));
        }
        if self.runs_when_awaited.load(Ordering::Relaxed) && !self.step() {
            loom::thread::yield_now();
        }
        None
    }

    fn stop(&self) -> bool {
        self.is_stopped.store(true, Ordering::Relaxed);
        true
    }
}

// SAFETY: the ring is boxed, and a signal is completed after its kernel has run.
unsafe impl Dispatcher for Device {
    fn ring(&self) -> RingMemory<'_> {
        self.ring.memory()
    }
}
