//! Producers against each way in which a packet processor may find its work.

use crate::common::{at, drain, number, numbered};
use crate::{Thread, explore, race, together};
use Job::{Abandon, Submit};
use aql_doorbell::Doorbell;
use aql_packets::{Header, Packet};
use aql_queue::{Capacity, Consumer, Produce, Producer, RingMemory, SharedProducer, Slot};
use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::cell::RefCell;
use std::ptr::NonNull;

/// What a producer does with a reservation of so many slots, having filled them all.
#[derive(Clone, Copy)]
enum Job {
    Submit(usize),
    Abandon(usize),
}

type Numbers = Vec<Option<u64>>;
type Processor = fn(&Ring) -> Numbers;

struct Ring {
    slots: Vec<Slot>,
    write_index: AtomicU64,
    read_index: AtomicU64,
    doorbell: AtomicU64,
    /// Each reservation's first index and packets. Loom does not see this, so it orders nothing.
    log: RefCell<Vec<(u64, Numbers)>>,
}

impl Ring {
    fn new(slots: usize) -> Self {
        Self {
            slots: (0..slots).map(|_| Slot::empty()).collect(),
            write_index: AtomicU64::new(0),
            read_index: AtomicU64::new(0),
            doorbell: AtomicU64::new(Doorbell::SILENT),
            log: RefCell::default(),
        }
    }

    fn memory(&self) -> RingMemory<'_> {
        // SAFETY: the slots start out empty, and the result borrows all that it points to.
        unsafe {
            RingMemory::new(
                NonNull::from(&*self.slots).cast(),
                Capacity::new(self.slots.len() as u32).unwrap(),
                NonNull::from(&self.write_index),
                NonNull::from(&self.read_index),
                Doorbell::new(NonNull::from(&self.doorbell)),
            )
        }
    }

    fn producer(&self) -> Producer<'_> {
        // SAFETY: each model calls this once, and no processor here follows addresses.
        unsafe { Producer::new(self.memory()) }
    }

    /// Does `job`, unless the ring is full.
    fn run(&self, mut producer: impl Produce, job: Job) {
        let (Submit(packets) | Abandon(packets)) = job;
        let Ok(mut slots) = producer.reserve(packets) else {
            return;
        };
        let first = slots.next_index().get();
        let numbers = first..first + packets as u64;
        for number in numbers.clone() {
            slots.push(numbered(number));
        }
        let kept = matches!(job, Submit(_));
        let numbers = numbers.map(|number| kept.then_some(number));
        self.log.borrow_mut().push((first, numbers.collect()));
        if kept {
            slots.publish();
        }
    }

    /// Once all threads are done: reservations were adjacent, all of them were rung, and what the
    /// processor `fetched` is some number of whole ones, in order. Returns the reservations' count.
    fn verify(&self, fetched: &Numbers) -> usize {
        let mut log = self.log.take();
        log.sort();
        let mut expected = Numbers::new();
        for (first, numbers) in &log {
            assert_eq!(*first, expected.len() as u64, "a gap or an overlap");
            expected.extend(numbers);
            let inside = *first as usize + 1..expected.len();
            assert!(!inside.contains(&fetched.len()), "half a batch");
        }
        let end = expected.len() as u64;
        assert_eq!(self.write_index.load(Relaxed), end, "the write index");
        assert_eq!(self.doorbell.load(Relaxed), end - 1, "the doorbell");
        assert_eq!(*fetched, expected[..fetched.len()]);
        let freed = self.read_index.load(Relaxed) as usize;
        assert_eq!(hears_doorbell(self), expected[freed..]);
        log.len()
    }

    fn slot(&self, index: u64) -> &Slot {
        &self.slots[self.memory().capacity().slot(at(index))]
    }

    /// Fetches and frees, as firmware would, until it catches up with `end`.
    fn fetch_until(&self, end: impl Fn() -> u64, fetch: fn(&Slot) -> Packet) -> Numbers {
        let mut fetched = Numbers::new();
        while (fetched.len() as u64) < end() {
            let slot = self.slot(fetched.len() as u64);
            fetched.push(number(fetch(slot)));
            slot.head.store(Header::INVALID.bits().into(), Relaxed);
            self.read_index.store(fetched.len() as u64, Release);
        }
        fetched
    }
}

fn with_body(head: u32, mut body: [u64; 8]) -> Packet {
    body[0] |= u64::from(head);
    Packet::from_words(body)
}

fn body(slot: &Slot) -> [u64; 8] {
    // SAFETY: loom checks that nobody is writing.
    unsafe { slot.read_body() }
}

/// The shipped consumer.
fn hears_doorbell(ring: &Ring) -> Numbers {
    // SAFETY: one processor runs at a time, and the doorbell is ordinary memory.
    drain(&mut unsafe { Consumer::new(ring.memory()) })
}

/// Firmware that has just mapped the queue: it trusts the write index, and never hears a doorbell.
fn reads_write_index(ring: &Ring) -> Numbers {
    let end = || ring.memory().write_index().get();
    ring.fetch_until(end, |slot| with_body(slot.head.load(Relaxed), body(slot)))
}

/// A fetch that the bus splits, body first: a valid header then says nothing about the body.
fn fetches_in_halves(ring: &Ring) -> Numbers {
    let rung = || ring.doorbell.load(Acquire).wrapping_add(1);
    let end = || rung().max(ring.write_index.load(Acquire));
    ring.fetch_until(end, |slot| {
        let body = body(slot);
        with_body(slot.head.load(Relaxed), body)
    })
}

/// Runs whatever has a valid header, ahead of both write index and doorbell, for one lap.
fn polls_headers(ring: &Ring) -> Numbers {
    let fetch = |slot: &Slot| {
        let head = slot.head.load(Acquire);
        (head as u16 != Header::INVALID.bits()).then(|| number(with_body(head, body(slot))))
    };
    ring.slots.iter().map_while(fetch).collect()
}

/// One producer does `jobs` in turn. In some run all must fit, and all be fetched meanwhile.
fn exclusive(slots: usize, jobs: &'static [Job], processor: Processor) {
    explore(4, move || {
        let ring = Ring::new(slots);
        let (mut producer, mut fetched) = (ring.producer(), Numbers::new());
        race!(
            jobs.iter().for_each(|&job| ring.run(&mut producer, job)),
            fetched = processor(&ring),
        );
        ring.verify(&fetched) == jobs.len() && ring.memory().write_index() == at(fetched.len() as _)
    });
}

/// After a `backlog` of single packets, each of `jobs` gets a thread. In some run all must fit.
fn shared(
    preemptions: usize,
    (slots, backlog): (usize, usize),
    jobs: &'static [Job],
    processor: Option<Processor>,
) {
    explore(preemptions, move || {
        let ring = &Ring::new(slots);
        let producer = &SharedProducer::from(ring.producer());
        (0..backlog).for_each(|_| ring.run(producer, Submit(1)));
        let mut fetched = Numbers::new();
        let thread = |&job| move || ring.run(producer, job);
        let mut producers: Vec<_> = jobs.iter().map(thread).collect();
        let mut device = processor.map(|processor| {
            let fetched = &mut fetched;
            move || *fetched = processor(ring)
        });
        let producers = producers.iter_mut().map(|thread| thread as Thread);
        together(producers.chain(device.as_mut().map(|thread| thread as Thread)));
        ring.verify(&fetched) == backlog + jobs.len() && fetched.is_empty() == processor.is_none()
    });
}

#[test]
fn exclusive_wraps() {
    exclusive(2, &[Submit(1), Submit(1), Submit(1)], hears_doorbell);
}

#[test]
fn exclusive_batch_straddles_the_end() {
    exclusive(2, &[Submit(1), Submit(2)], hears_doorbell);
}

#[test]
fn exclusive_against_write_index() {
    exclusive(2, &[Submit(2), Submit(1)], reads_write_index);
}

#[test]
fn exclusive_against_split_fetch() {
    exclusive(2, &[Submit(1), Submit(2)], fetches_in_halves);
}

#[test]
fn exclusive_against_header_polling() {
    exclusive(4, &[Abandon(2), Submit(2)], polls_headers);
}

#[test]
fn two_producers() {
    shared(3, (2, 0), &[Submit(1); 2], Some(hears_doorbell));
}

#[test]
fn three_producers() {
    shared(1, (4, 0), &[Submit(1); 3], Some(hears_doorbell));
}

#[test]
fn last_packet_is_always_rung() {
    shared(3, (4, 0), &[Submit(1), Submit(2), Submit(1)], None);
}

#[test]
fn shared_wraps() {
    shared(2, (2, 2), &[Submit(1); 2], Some(hears_doorbell));
}

#[test]
fn shared_ring_of_one_slot() {
    shared(3, (1, 0), &[Submit(1); 2], Some(hears_doorbell));
}

#[test]
fn shared_batches_wrap() {
    shared(2, (4, 1), &[Submit(2); 2], Some(hears_doorbell));
}

#[test]
fn abandoned_reservation() {
    shared(3, (4, 0), &[Abandon(2), Submit(1)], Some(hears_doorbell));
}

#[test]
fn shared_against_write_index() {
    shared(3, (4, 0), &[Submit(2), Submit(1)], Some(reads_write_index));
}

#[test]
fn shared_against_split_fetch() {
    shared(2, (2, 1), &[Submit(1); 2], Some(fetches_in_halves));
}

#[test]
fn shared_against_header_polling() {
    shared(3, (4, 0), &[Abandon(2), Submit(2)], Some(polls_headers));
}
