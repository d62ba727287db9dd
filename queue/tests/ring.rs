//! The ring's promises, one step at a time, for both kinds of producer.

mod common;

use aql_packets::{DeviceAddress, Header, Packet};
use aql_queue::{ArgumentPool, Capacity, Consumer, Produce, SharedProducer, SubmitError};
use common::{at, drain, heap_ring, numbered};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

fn batch<const N: usize>(numbers: [u64; N]) -> [Packet; N] {
    numbers.map(numbered)
}

/// The write index covers `packets`, and the doorbell names the last of them.
#[track_caller]
fn assert_published(consumer: &Consumer, packets: u64) {
    assert_eq!(consumer.ring().write_index(), at(packets));
    assert_eq!(consumer.last_rung(), packets.checked_sub(1).map(at));
}

/// Runs each test on a ring of four slots, once with each kind of producer.
macro_rules! with_either_producer {
    ($(fn $name:ident($producer:ident, $consumer:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            let mut ring = heap_ring(4);
            let (mut exclusive, mut $consumer) = ring.split();
            let $producer = &mut &mut exclusive;
            $body

            let mut ring = heap_ring(4);
            let (exclusive, mut $consumer) = ring.split();
            let $producer = &mut &SharedProducer::from(exclusive);
            $body
        }
    )*};
}

with_either_producer! {
    fn packets_arrive_in_order_lap_after_lap(producer, consumer) {
        assert_published(&consumer, 0);
        for index in 0..20 {
            assert_eq!(consumer.pop(), None);
            assert_eq!(producer.submit(numbered(index)), Ok(at(index)));
            assert_published(&consumer, index + 1);
            assert_eq!(consumer.peek(), Some(numbered(index)));
            assert_eq!(consumer.ring().read_index(), at(index));
            assert_eq!(consumer.pop(), Some(numbered(index)));
            assert_eq!(consumer.ring().read_index(), at(index + 1));
            assert_eq!(consumer.ring().header(at(index)), Header::INVALID);
        }
    }

    fn batch_rings_its_last_index_wherever_it_starts(producer, consumer) {
        for first in (0..15).step_by(3) {
            assert_eq!(producer.submit_batch(&batch([7, 8, first])), Ok(at(first)));
            assert_published(&consumer, first + 3);
            assert_eq!(drain(&mut consumer), [7, 8, first].map(Some));
        }
    }

    fn full_ring_refuses_a_whole_batch_and_recovers(producer, consumer) {
        producer.submit_batch(&batch([0, 1, 2, 3])).unwrap();
        assert_eq!(producer.submit(numbered(9)), Err(SubmitError::Full));
        consumer.pop();
        assert_eq!(producer.submit_batch(&batch([9, 9])), Err(SubmitError::Full));
        assert_published(&consumer, 4);
        assert_eq!(producer.submit(numbered(4)), Ok(at(4)));
        assert_eq!(drain(&mut consumer), [1, 2, 3, 4].map(Some));
    }

    fn impossible_batches_have_errors_of_their_own(producer, consumer) {
        assert_eq!(producer.submit_batch(&[]), Err(SubmitError::Empty));
        assert_eq!(producer.submit_batch(&batch([9; 5])), Err(SubmitError::TooLarge));
        assert_eq!(producer.reserve(usize::MAX).err(), Some(SubmitError::TooLarge));
        assert_published(&consumer, 0);
        assert_eq!(producer.submit(numbered(0)), Ok(at(0)));
        assert_eq!(drain(&mut consumer), [Some(0)]);
    }

    fn bound_holds_the_ring_back(producer, consumer) {
        assert_eq!(producer.reserve_before(3, at(2)).err(), Some(SubmitError::Full));
        assert_eq!(producer.reserve_before(2, at(2)).unwrap().publish(), at(0));
        assert_eq!(drain(&mut consumer), [None; 2]);
    }

    fn batch_is_hidden_until_published(producer, consumer) {
        let mut slots = producer.reserve(2).unwrap();
        assert_eq!(batch([0, 1, 2]).map(|packet| slots.push(packet)), [true, true, false]);
        assert_published(&consumer, 0);
        assert_eq!(consumer.ring().header(at(0)), Header::INVALID);
        slots.publish();
        assert_eq!(drain(&mut consumer), [0, 1].map(Some));
    }

    fn unfilled_slots_do_nothing(producer, consumer) {
        let mut slots = producer.reserve(3).unwrap();
        slots.push(numbered(0));
        assert_eq!(slots.next_index(), at(1));
        slots.publish();
        assert_eq!(drain(&mut consumer), [Some(0), None, None]);
    }

    fn failing_producer_runs_none_of_its_batch(producer, consumer) {
        for filled in 0..=3 {
            let mut slots = producer.reserve(3).unwrap();
            (0..filled).for_each(|number| _ = slots.push(numbered(number)));
            drop(slots);
            producer.submit(numbered(9)).unwrap();
            assert_eq!(drain(&mut consumer), [None, None, None, Some(9)]);
        }
    }

    fn unwinding_producer_does_not_wedge_the_ring(producer, consumer) {
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            let mut slots = producer.reserve(2).unwrap();
            slots.push(numbered(0));
            panic!("while filling");
        }));
        assert!(unwound.is_err());
        producer.submit(numbered(2)).unwrap();
        assert_eq!(drain(&mut consumer), [None, None, Some(2)]);
    }
}

#[test]
fn stalled_producer_delays_later_packets_but_not_their_producers() {
    let mut ring = heap_ring(4);
    let (producer, mut consumer) = ring.split();
    let producer = SharedProducer::from(producer);
    let (mut one, mut other) = (&producer, &producer);
    let first = one.reserve(1).unwrap();
    assert_eq!(producer.submit(numbered(1)), Ok(at(1)));
    let third = other.reserve(1).unwrap();
    assert_eq!(producer.submit(numbered(3)), Ok(at(3)));
    assert_eq!(producer.submit(numbered(4)), Err(SubmitError::Full));
    assert_published(&consumer, 0);
    first.publish();
    assert_published(&consumer, 2);
    drop(third);
    assert_published(&consumer, 4);
    assert_eq!(drain(&mut consumer), [None, Some(1), None, Some(3)]);
}

#[test]
fn new_ends_carry_on_where_the_old_ones_stopped() {
    let mut ring = heap_ring(2);
    ring.split().0.submit(numbered(0)).unwrap();
    for index in 1..6 {
        let (producer, mut consumer) = ring.split();
        let producer = SharedProducer::from(producer);
        assert_eq!(producer.submit(numbered(index)), Ok(at(index)));
        assert_eq!(consumer.pop(), Some(numbered(index - 1)));
    }
}

#[test]
fn capacity_is_a_power_of_two() {
    assert_eq!([0, 3, u32::MAX].map(Capacity::new), [None; 3]);
    let largest = Capacity::new(1 << 31).unwrap();
    assert_eq!((largest.get(), largest.slot(at(7 << 31 | 5))), (1 << 31, 5));
}

#[test]
fn argument_blocks_follow_the_slots() {
    let mut memory = [0_u8; 4 * 32];
    let (host, device) = (NonNull::from(&mut memory).cast(), DeviceAddress::new(4096));
    let pool = ArgumentPool::new(host, device, 32, Capacity::new(4).unwrap());
    for (index, offset) in [(0, 0), (3, 96), (4, 0), (9, 32)] {
        let expected = (
            host.as_ptr().wrapping_add(offset),
            device.offset(offset as u64),
        );
        assert_eq!(pool.block(at(index)), expected);
    }
}
