//! What each side's operations leave in memory for the other.

use aql_doorbell::{Doorbell, Interrupt, Signal};
use aql_packets::{DeviceAddress, SignalBlock};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

const INTERRUPT: Interrupt = Interrupt {
    mailbox: DeviceAddress::new(0x7f00_0000_1008),
    event_id: 9,
};

fn as_device_sees(signal: &Signal) -> SignalBlock {
    // SAFETY: the two have one size, any bytes are a `SignalBlock`, and no other thread writes.
    unsafe { std::mem::transmute_copy(signal) }
}

#[test]
fn doorbell_holds_all_64_bits_of_the_last_ring() {
    let word = AtomicU64::new(Doorbell::SILENT);
    // SAFETY: `word` outlives the doorbell.
    let doorbell = unsafe { Doorbell::new(NonNull::from(&word)) };
    for value in [0, 1, 1 << 32 | 5] {
        doorbell.ring(value);
        // SAFETY: the word is ordinary memory.
        assert_eq!(unsafe { doorbell.listen() }, value);
    }
    assert_eq!(word.into_inner(), 1 << 32 | 5);
}

#[test]
fn signal_is_a_user_signal_block() {
    let signal = Signal::new(3, INTERRUPT);
    let mut expected = SignalBlock::new(3);
    expected.event_id = INTERRUPT.event_id;
    assert_eq!(as_device_sees(&signal), expected);

    signal.set(-4);
    signal.request_interrupt(INTERRUPT);
    signal.set_timestamps([10, 20]);
    (expected.value, expected.mailbox) = (-4, INTERRUPT.mailbox);
    (expected.start, expected.end) = (10, 20);
    assert_eq!(as_device_sees(&signal), expected);
    assert_eq!(signal.timestamps(), [10, 20]);
}

#[test]
fn completion_counts_down_and_interrupts_only_on_request() {
    let signal = Signal::new(3, INTERRUPT);
    assert_eq!((signal.complete(), signal.value()), (None, 2));
    signal.request_interrupt(INTERRUPT);
    assert!(signal.interrupt_requested());
    assert_eq!((signal.complete(), signal.value()), (Some(INTERRUPT), 1));
    signal.cancel_interrupt();
    assert_eq!((signal.complete(), signal.value()), (None, 0));
}

#[test]
fn device_that_cannot_interrupt_never_owes_one() {
    let signal = Signal::new(1, Interrupt::NONE);
    signal.request_interrupt(Interrupt::NONE);
    assert_eq!(signal.complete(), None);
}

#[test]
fn a_wait_polls_first_and_then_naps_for_a_growing_share_of_its_time() {
    let micros = std::time::Duration::from_micros;
    let pace = aql_doorbell::Pace {
        poll_time: micros(20),
        nap_divisor: 4,
        shortest_nap: micros(10),
        longest_nap: micros(100),
    };
    let (mut clock, mut naps) = ([0, 19, 20, 80, 1000].into_iter(), Vec::new());
    let waited = || micros(clock.next().unwrap());
    let ended = pace.wait_until(
        || false,
        waited,
        |waited, nap, _| {
            naps.push(nap.map(|nap| nap.as_micros()));
            if waited < micros(1000) {
                Ok(())
            } else {
                Err("timeout")
            }
        },
    );
    assert_eq!(ended, Err("timeout"));
    assert_eq!(naps, [None, None, Some(10), Some(20), Some(100)]);
}
