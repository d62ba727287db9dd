//! Real threads on small rings. `.ci/checks/tsan` runs these under ThreadSanitizer too.

mod common;

use aql_packets::{DeviceAddress, Header};
use aql_queue::{ArgumentPool, Consumer, PacketIndex, Produce, SharedProducer, SubmitError};
use common::{Signals, at, heap_ring, number, numbered};
use std::ptr::NonNull;
use std::thread;
use std::time::{Duration, Instant};

const SLOTS: usize = 32;
const ROUNDS: u64 = 100_000;

/// Retries until `attempt` succeeds. The deadline turns a wedged ring into a failure.
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut since = None;
    for tries in 0_u64.. {
        if let Some(value) = attempt() {
            return value;
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        assert!(waited < Duration::from_secs(60), "no progress");
        // A yield can cost a whole time slice on a busy machine; a short sleep does not.
        if tries > 100 {
            thread::sleep(Duration::from_micros(10));
        }
    }
    unreachable!()
}

/// Runs `host` on a thread for each of `producers`, and `device` on this one.
fn run<P: Send>(producers: Vec<P>, host: impl Fn(u64, P) + Sync, device: impl FnOnce()) {
    thread::scope(|scope| {
        let host = &host;
        let spawn = |(id, producer)| scope.spawn(move || host(id, producer));
        let threads: Vec<_> = (0..).zip(producers).map(spawn).collect();
        device();
        // ThreadSanitizer sees an explicit join, but not the end of a scope.
        threads.into_iter().for_each(|host| host.join().unwrap());
    });
}

/// The batch of a round: how long it is, and whether its producer abandons it.
fn plan(round: u64) -> (u64, bool) {
    (1 + round % 5, round % 7 == 3)
}

/// Numbers each packet by its producer, round and place in the batch.
fn produce(id: u64, mut producer: impl Produce) {
    for round in 0..ROUNDS {
        let (packets, abandon) = plan(round);
        eventually(|| match producer.reserve(packets as usize) {
            Ok(mut slots) => {
                for place in 0..packets {
                    slots.push(numbered(id << 32 | round << 8 | place));
                }
                Some((!abandon).then(|| slots.publish()))
            }
            Err(error) => {
                assert_eq!(error, SubmitError::Full);
                None
            }
        });
    }
}

/// What a processor has seen of the write index and the doorbell.
#[derive(Default)]
struct Watch {
    written: PacketIndex,
    rung: Option<PacketIndex>,
}

impl Watch {
    /// The next packet's number, having checked that neither word went backwards or ran ahead.
    fn next(&mut self, consumer: &mut Consumer) -> Option<u64> {
        number(eventually(|| {
            let (rung, written) = (consumer.last_rung(), consumer.ring().write_index());
            assert!(rung >= self.rung && written >= self.written, "backwards");
            assert!(rung < Some(written), "rung beyond the write index");
            for index in self.written.max(consumer.next_index()).get()..written.get() {
                let header = consumer.ring().header(at(index));
                assert_ne!(header, Header::INVALID, "{index} is covered but unfinished");
            }
            *self = Self { written, rung };
            consumer.pop()
        }))
    }
}

/// Every batch arrives whole, adjacent and in its producer's order; or as nothing, if abandoned.
fn keeps_sequence(producers: Vec<impl Produce + Send>, mut consumer: Consumer) {
    let kept = || (0..ROUNDS).filter(|&round| !plan(round).1);
    let mut rounds: Vec<_> = producers.iter().map(|_| kept()).collect();
    let total = producers.len() as u64 * (0..ROUNDS).map(|round| plan(round).0).sum::<u64>();
    let mut watch = Watch::default();
    run(producers, produce, || {
        while consumer.next_index() < at(total) {
            let Some(first) = watch.next(&mut consumer) else {
                continue;
            };
            let round = rounds[(first >> 32) as usize].next().unwrap();
            assert_eq!(first as u32 as u64, round << 8);
            for place in 1..plan(round).0 {
                assert_eq!(watch.next(&mut consumer), Some(first + place));
            }
        }
    });
    assert!(rounds.into_iter().all(|mut left| left.next().is_none()));
    assert_eq!(consumer.last_rung(), Some(at(total - 1)));
}

/// The device reads arguments from plain memory, well after the fetch, and overwrites them.
fn keeps_arguments(producers: Vec<impl Produce + Send + Copy>, mut consumer: Consumer) {
    let (signals, capacity) = (Signals::new(consumer.ring()), consumer.ring().capacity());
    let mut memory = [u64::MAX; SLOTS];
    let host = NonNull::from(&mut memory).cast();
    let pool = ArgumentPool::new(host, DeviceAddress::NULL, size_of::<u64>(), capacity);
    // SAFETY: a block belongs to its slot's producer, and then to the device until it completes.
    let swap = |index, value| unsafe { pool.block(index).0.cast::<u64>().replace(value) };
    let total = producers.len() as u64 * ROUNDS;
    let launch_all = |_, producer| {
        let prepare = |index| assert_eq!(swap(index, index.get()), u64::MAX, "still in use");
        for _ in 0..ROUNDS {
            eventually(|| signals.push_with(producer, false, prepare));
        }
    };
    let mut watch = Watch::default();
    run(producers, launch_all, || {
        for first in (0..total).step_by(4) {
            let fetched = [(); 4].map(|()| watch.next(&mut consumer).unwrap());
            assert_eq!(fetched, [0, 1, 2, 3].map(|place| first + place));
            for index in fetched.into_iter().rev() {
                assert_eq!(swap(at(index), u64::MAX), index);
                assert_eq!(signals.signal(at(index)).complete(), None);
            }
        }
    });
    assert_eq!(signals.retire(PacketIndex::MAX), at(total));
}

fn exclusive_producer_keeps_sequence() {
    let mut ring = heap_ring(SLOTS as u32);
    let (mut producer, consumer) = ring.split();
    keeps_sequence(vec![&mut producer], consumer);
}

fn shared_producers_keep_sequence() {
    let mut ring = heap_ring(SLOTS as u32);
    let (producer, consumer) = ring.split();
    keeps_sequence(vec![&SharedProducer::from(producer); 3], consumer);
}

fn shared_launches_keep_their_arguments() {
    let mut ring = heap_ring(SLOTS as u32);
    let (producer, consumer) = ring.split();
    keeps_arguments(vec![&SharedProducer::from(producer); 3], consumer);
}

fn main() {
    exclusive_producer_keeps_sequence();
    shared_producers_keep_sequence();
    shared_launches_keep_their_arguments();
    println!("stress: ok");
}
