//! What a timeline concludes from its signals, one step at a time.

mod common;

use aql_packets::DeviceAddress;
use aql_queue::{Consumer, HeapRing, Lane, PacketIndex, Produce, Producer, Stamp};
use common::{INTERRUPT, Signals, at, drain, heap_ring, numbered};

/// A queue whose device fetches at once, and completes when the test says so.
struct Queue<'m> {
    producer: Producer<'m>,
    consumer: Consumer<'m>,
    signals: Signals<'m>,
}

impl<'m> Queue<'m> {
    fn new(ring: &'m mut HeapRing) -> Self {
        Self::with(ring, false)
    }

    fn with(ring: &'m mut HeapRing, spares: bool) -> Self {
        let (producer, consumer) = ring.split();
        Self {
            signals: Signals::with(producer.ring(), spares),
            producer,
            consumer,
        }
    }

    fn launch(&mut self, ordered: bool) -> Option<u64> {
        let index = self.signals.push(&mut self.producer, ordered)?;
        let signal = DeviceAddress::from_ptr(self.signals.signal(index));
        assert_eq!(self.consumer.pop().unwrap().completion(), signal);
        Some(index.get())
    }

    /// Launches and completes until refused or `limit` have run, and counts them.
    fn run(&mut self, limit: usize) -> usize {
        let run = |_| self.launch(true).map(|index| self.complete(index));
        (0..limit).map_while(run).count()
    }

    fn raw(&mut self, packets: u64) {
        for number in 0..packets {
            self.producer.submit(numbered(number)).unwrap();
            self.consumer.pop();
        }
    }

    /// Returns whether that raised an interrupt.
    fn complete(&self, index: u64) -> bool {
        self.signals.signal(at(index)).complete() == Some(INTERRUPT)
    }

    fn retire(&self) -> u64 {
        self.signals.retire(PacketIndex::MAX).get()
    }

    fn frontier(&self, index: u64) -> Option<Vec<u64>> {
        let frontier = self.signals.frontier(at(index))?;
        Some(frontier.map(PacketIndex::get).collect())
    }
}

fn lane() -> Lane {
    Lane::all().last().unwrap()
}

#[test]
fn only_a_finished_prefix_retires() {
    let mut ring = heap_ring(8);
    let mut queue = Queue::new(&mut ring);
    (0..3).for_each(|index| assert_eq!(queue.launch(false), Some(index)));
    queue.complete(1);
    let complete = [0, 1, 2].map(|index| queue.signals.is_complete(at(index)));
    assert_eq!((complete, queue.retire()), ([false, true, false], 0));
    queue.complete(0);
    assert_eq!(queue.signals.retire(at(1)), at(1));
    assert_eq!(queue.retire(), 2);
    queue.complete(2);
    assert_eq!((queue.retire(), queue.signals.retired()), (3, at(3)));
}

#[test]
fn slots_are_reused_on_completion_not_on_fetch() {
    let mut ring = heap_ring(2);
    let mut queue = Queue::new(&mut ring);
    assert_eq!([true; 3].map(|o| queue.launch(o)), [Some(0), Some(1), None]);
    queue.complete(1);
    assert_eq!(queue.launch(true), None);
    queue.complete(0);
    assert_eq!([true; 3].map(|o| queue.launch(o)), [Some(2), Some(3), None]);
    assert!(queue.signals.is_complete(at(0)) && !queue.signals.is_complete(at(2)));
}

#[test]
fn reclaim_makes_room_for_any_batch_that_fits() {
    for packets in [1, 100, 256, usize::MAX] {
        let mut ring = heap_ring(256);
        let mut queue = Queue::new(&mut ring);
        assert_eq!(queue.run(256), 256);
        let room = queue.signals.reclaim(packets, |_, _| true).get() - 256;
        assert!(
            (packets.min(256)..=256).contains(&(room as usize)),
            "{room}"
        );
    }
}

#[test]
fn gaps_of_raw_packets_of_any_length_are_crossed() {
    for (slots, gaps) in [(1, 0..5), (4, 0..40), (128, 0..400)] {
        for gap in gaps {
            let mut ring = heap_ring(slots);
            let mut queue = Queue::new(&mut ring);
            queue.launch(true);
            queue.raw(gap);
            assert_eq!(queue.retire(), 0, "{gap} after running work");
            queue.complete(0);
            assert_eq!(queue.launch(true), Some(gap + 1));
            assert_eq!(queue.retire(), gap + 1);
        }
    }
}

#[test]
fn batch_holds_all_its_slots_with_one_signal() {
    let mut ring = heap_ring(4);
    let mut queue = Queue::new(&mut ring);
    let producer = &mut &mut queue.producer;
    let slots = producer.reserve_before(4, queue.signals.bound()).unwrap();
    queue.signals.arm_batch(slots.next_index(), 4);
    slots.publish();
    drain(&mut queue.consumer);
    assert_eq!(queue.frontier(3).unwrap(), [0]);
    assert_eq!((queue.retire(), queue.launch(true)), (0, None));
    queue.complete(0);
    assert_eq!((queue.retire(), queue.launch(true)), (4, Some(4)));
    // The batch's end means nothing on the next lap.
    assert_eq!(queue.launch(true), Some(5));
    drain(&mut queue.consumer);
    queue.complete(4);
    assert_eq!(queue.retire(), 5);
}

#[test]
fn frontier_goes_back_to_the_latest_unfinished_ordered_packet() {
    let mut ring = heap_ring(8);
    let mut queue = Queue::new(&mut ring);
    for ordered in [true, true, false, false, true] {
        queue.launch(ordered);
    }
    assert_eq!(queue.frontier(4).unwrap(), [4]);
    assert_eq!(queue.frontier(3).unwrap(), [3, 2, 1]);
    queue.complete(3);
    assert_eq!(queue.frontier(3).unwrap(), [2, 1]);
    (0..3).for_each(|index| _ = queue.complete(index));
    assert_eq!(queue.frontier(3).unwrap(), []);
}

#[test]
fn frontier_does_not_take_a_raw_packet_for_the_one_a_lap_before() {
    let mut ring = heap_ring(4);
    let mut queue = Queue::new(&mut ring);
    queue.launch(true);
    queue.launch(true);
    queue.raw(8);
    (1..10).for_each(|index| assert_eq!(queue.frontier(index).unwrap(), [1], "{index}"));
}

#[test]
fn frontier_of_an_unpublished_packet_is_known_only_if_it_is_ordered() {
    let mut ring = heap_ring(4);
    let queue = Queue::new(&mut ring);
    assert_eq!(queue.frontier(0), None);
    queue.signals.arm(at(0), false);
    assert_eq!(queue.frontier(0), None);
    queue.signals.arm(at(1), true);
    assert_eq!(queue.frontier(1).unwrap(), [1]);
}

#[test]
fn watched_signal_stays_0_until_the_watcher_has_passed() {
    for (slots, watched) in [(1, 0), (2, 3), (16, 0), (16, 12), (16, 36)] {
        let mut ring = heap_ring(slots);
        let mut queue = Queue::new(&mut ring);
        queue.run(watched);
        let index = at(queue.launch(true).unwrap());
        let address = DeviceAddress::from_ptr(queue.signals.signal(index));
        let watcher = (lane(), Stamp::new(5));
        assert_eq!(
            queue.signals.watch(index, watcher.0, watcher.1),
            Some(address)
        );
        queue.complete(index.get());
        assert_eq!(queue.run(100), slots as usize - 1);
        queue
            .signals
            .reclaim(1, |lane, stamp| (lane, stamp) == watcher);
        assert_eq!(queue.run(1), 1);
    }
}

#[test]
fn with_spares_the_ring_goes_on_and_a_watched_signal_stays_0() {
    for slots in [1, 2, 16] {
        for (before, raw) in (0..40).flat_map(|before| [(before, 0), (before, 37)]) {
            let mut ring = heap_ring(slots);
            let mut queue = Queue::with(&mut ring, true);
            queue.run(before);
            let index = at(queue.launch(true).unwrap());
            assert!(queue.signals.make_watchable(index, lane(), |_, _| false));
            let watched = queue.signals.watch(index, lane(), Stamp::new(1));
            let signal = DeviceAddress::from_ptr(queue.signals.signal(index));
            assert_eq!(watched, Some(signal));
            queue.complete(index.get());
            queue.raw(raw);
            for _ in 0..100 {
                let later = queue.launch(true).unwrap();
                assert_ne!(
                    DeviceAddress::from_ptr(queue.signals.signal(at(later))),
                    signal
                );
                queue.complete(later);
            }
        }
    }
}

#[test]
fn watchers_are_refused_while_their_lane_holds_its_share_of_the_spares() {
    let mut ring = heap_ring(4);
    let mut queue = Queue::with(&mut ring, true);
    let mut watch_a_later_lap = |have_finished: bool| {
        assert_eq!(queue.run(12), 12);
        let index = at(queue.launch(true).unwrap());
        queue.retire();
        let is_watchable = queue
            .signals
            .make_watchable(index, lane(), |_, _| have_finished);
        if is_watchable {
            queue.signals.watch(index, lane(), Stamp::new(1)).unwrap();
        }
        queue.complete(index.get());
        is_watchable
    };
    let outcomes = [false, false, false, false, true].map(&mut watch_a_later_lap);
    assert_eq!(outcomes, [true, true, true, false, true]);
}

#[test]
fn watcher_holds_back_a_gap_of_raw_packets_too() {
    let mut ring = heap_ring(4);
    let mut queue = Queue::new(&mut ring);
    queue.run(3);
    queue.signals.watch(at(2), lane(), Stamp::new(1)).unwrap();
    queue.raw(50);
    assert_eq!(queue.signals.reclaim(1, |_, _| false), at(2 + 4));
    assert_eq!(queue.signals.reclaim(1, |_, _| true), at(53 + 4));
}

#[test]
fn retired_work_needs_no_watching_and_holds_nothing_back() {
    let mut ring = heap_ring(4);
    let mut queue = Queue::new(&mut ring);
    queue.run(1);
    queue.retire();
    assert_eq!(queue.signals.watch(at(0), lane(), Stamp::new(1)), None);
    assert_eq!(queue.run(20), 20);
}

#[test]
fn only_a_signal_that_is_slept_on_interrupts() {
    let mut ring = heap_ring(1);
    let mut queue = Queue::new(&mut ring);
    for (index, sleeps) in (0..).zip([false, true, false]) {
        queue.launch(true);
        if sleeps {
            queue.signals.sleeper().listen(at(index));
        }
        assert_eq!(queue.complete(index), sleeps);
    }
}

#[test]
fn always_interrupt_outlasts_reuse() {
    let mut ring = heap_ring(2);
    let mut queue = Queue::new(&mut ring);
    queue.signals.always_interrupt();
    for index in 0..6 {
        queue.launch(true);
        assert!(queue.complete(index));
    }
}
