//! The ring alone against other queues: packets streamed from some threads to one.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use aql::packets::{AgentDispatch, Packet};
use aql_queue::{Capacity, HeapRing, SharedProducer};
use crossbeam_queue::ArrayQueue;

use super::contender::{Contender, spin};
use crate::measure::Distribution;

/// How many threads share a queue, in each row.
pub(super) const PRODUCERS: [usize; 4] = [1, 2, 4, 8];

const SLOTS: usize = 1024;
/// Messages in a sample: several laps, so that a backlog cannot pass for speed.
const SAMPLE: u64 = 8 * SLOTS as u64;
const SAMPLES: u64 = 7;

/// A peer's message. It has a cache line to itself, as our slots do.
#[repr(align(64))]
struct Aligned(Packet);

/// Times the messages from `producers` as `pop` takes them, and checks that each came once, in
/// its producer's order.
fn stream(
    times: &mut Distribution,
    producers: Vec<impl FnMut(Packet) -> bool + Send>,
    mut pop: impl FnMut() -> Option<Packet>,
) -> Result<()> {
    let each = (1 + SAMPLES) * SAMPLE / producers.len() as u64;
    let (mut next, mut in_order) = (vec![0; producers.len()], true);
    let go = &AtomicBool::new(false);
    thread::scope(|scope| {
        for (producer, mut push) in (0..).zip(producers) {
            scope.spawn(move || {
                spin(|| go.load(Ordering::Relaxed).then_some(()));
                for number in 0..each {
                    let packet = AgentDispatch::new(0, [producer, number, 0, 0]).into();
                    spin(|| push(packet).then_some(()));
                }
            });
        }
        go.store(true, Ordering::Relaxed);
        for sample in 0..=SAMPLES {
            let start = Instant::now();
            for _ in 0..SAMPLE {
                let packet = std::hint::black_box(spin(&mut pop));
                let [producer, number, ..] = bytemuck::cast::<_, AgentDispatch>(packet).arguments;
                in_order &= next
                    .get_mut(producer as usize)
                    .is_some_and(|next| std::mem::replace(next, number + 1) == number);
            }
            if sample > 0 {
                times.record(start.elapsed(), SAMPLE);
            }
        }
    });
    ensure!(
        in_order && pop().is_none(),
        "messages were lost, repeated or reordered"
    );
    Ok(())
}

fn ring() -> HeapRing {
    HeapRing::new(Capacity::new(SLOTS as _).expect("SLOTS is a power of two"))
}

fn exclusive(times: &mut Distribution) -> Result<()> {
    let mut ring = ring();
    let (mut producer, mut consumer) = ring.split();
    stream(
        times,
        vec![move |packet| producer.submit(packet).is_ok()],
        || consumer.pop(),
    )
}

fn rtrb(times: &mut Distribution) -> Result<()> {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(SLOTS);
    stream(
        times,
        vec![move |packet| producer.push(Aligned(packet)).is_ok()],
        || consumer.pop().ok().map(|message| message.0),
    )
}

fn shared(times: &mut Distribution, producers: usize) -> Result<()> {
    let mut ring = ring();
    let (producer, mut consumer) = ring.split();
    let producer = SharedProducer::from(producer);
    stream(
        times,
        vec![|packet| producer.submit(packet).is_ok(); producers],
        || consumer.pop(),
    )
}

fn array_queue(times: &mut Distribution, producers: usize) -> Result<()> {
    let queue = ArrayQueue::new(SLOTS);
    stream(
        times,
        vec![|packet| queue.push(Aligned(packet)).is_ok(); producers],
        || queue.pop().map(|message| message.0),
    )
}

fn mutex(times: &mut Distribution, producers: usize) -> Result<()> {
    let queue = Mutex::new(VecDeque::with_capacity(SLOTS));
    let lock = || queue.lock().expect("no holder panics");
    let push = |packet| {
        let mut queue = lock();
        (queue.len() < SLOTS)
            .then(|| queue.push_back(Aligned(packet)))
            .is_some()
    };
    stream(times, vec![push; producers], || {
        lock().pop_front().map(|message| message.0)
    })
}

pub(super) fn contenders<'a>() -> impl Iterator<Item = Contender<'a>> {
    let single = [
        Contender::ours("stream/ring", exclusive),
        Contender::peer("stream/rtrb", rtrb),
        Contender::peer("stream/arrayqueue", |times| array_queue(times, 1)),
    ];
    single
        .into_iter()
        .chain(PRODUCERS.into_iter().flat_map(|count| {
            [
                Contender::ours(format!("shared/{count}/ring"), move |times| {
                    shared(times, count)
                }),
                Contender::peer(format!("shared/{count}/arrayqueue"), move |times| {
                    array_queue(times, count)
                }),
                Contender::peer(format!("shared/{count}/mutex"), move |times| {
                    mutex(times, count)
                }),
            ]
        }))
}
