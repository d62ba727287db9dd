//! Lesson 5: many producers, and why packets are published in order.
//!
//! With no system call there is no kernel to make threads take turns. They share a ring by each
//! *reserving* a slot with one atomic instruction and then filling it at their own pace.
//!
//! But the write index and the doorbell are single numbers, and each means "everything up to here".
//! Neither can say "slot 1 but not slot 0". If a quick thread rang for its own packet, it would
//! send the device into a slow thread's half-written one; and when the slow thread then rang, the
//! doorbell would go backwards.
//!
//! So packets are published in the order reserved, and yet no thread waits: one that finishes
//! early leaves a note and goes, and the one that it was behind rings for both.

use aql::{Agent, Grid};
use aql_packets::{AgentDispatch, Packet};
use aql_queue::{Capacity, Consumer, HeapRing, Produce, SharedProducer};
use std::error::Error;
use std::thread;

const THREADS: usize = 4;
const LAUNCHES: u32 = 500;

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    in_slow_motion()?;
    at_full_speed()
}

/// One thread plays every part, so that the race comes out the same each time.
fn in_slow_motion() -> Result<(), Box<dyn Error>> {
    let mut ring = HeapRing::new(Capacity::new(4).unwrap());
    let (producer, mut device) = ring.split();
    let shared = SharedProducer::from(producer);
    let [first, second] = [0, 1].map(|function| Packet::from(AgentDispatch::new(function, [0; 4])));

    println!("{:34}slot 0   slot 1   write  doorbell", "");
    let mut slow = &shared;
    let mut reserved = slow.reserve(1)?;
    show("Slow reserves slot 0, and stalls", &device);

    shared.submit(second)?;
    show("Quick fills slot 1, and returns", &device);
    assert_eq!(device.pop(), None, "the device must not get past the hole");

    reserved.push(first);
    reserved.publish();
    show("Slow fills slot 0, rings for both", &device);
    assert_eq!([device.pop(), device.pop()], [Some(first), Some(second)]);
    show("The device fetches them in order", &device);
    Ok(())
}

fn show(step: &str, device: &Consumer) {
    let ring = device.ring();
    let [first, second] = [0, 1].map(|slot| match ring.header(aql::PacketIndex::new(slot)) {
        aql_packets::Header::INVALID => "empty",
        _ => "packet",
    });
    let rung = device
        .last_rung()
        .map_or("-".into(), |index| index.get().to_string());
    println!(
        "{step:34}{first:9}{second:9}{:5}{rung:>10}",
        ring.write_index().get()
    );
}

fn at_full_speed() -> Result<(), Box<dyn Error>> {
    let agent = Agent::best()?;
    let count = agent.load(&aql_kernels::program())?.kernel("count")?;
    // A shared queue submits by `&self`. This one is small, so the threads go round it many times.
    let queue = agent
        .queue_builder()
        .capacity(64)
        .wait_when_full(true)
        .build_shared()?;

    let producer = || -> aql::Result<u32> {
        let mut counter = agent.host_buffer::<u32>(1)?;
        for _ in 0..LAUNCHES {
            // SAFETY: the kernel adds 1 to the buffer's one element.
            unsafe { queue.launch(&count, Grid::SINGLE, (&mut counter,)) }?;
        }
        Ok(counter.view()?[0])
    };
    let counted = thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(producer));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect::<Result<Vec<_>, _>>()
    })?;

    assert_eq!(counted, [LAUNCHES; THREADS]);
    println!(
        "\n{THREADS} threads each launched {LAUNCHES} kernels through one ring of 64 slots, with no lock."
    );
    println!("{agent} ran {counted:?}: none lost, none twice.");
    Ok(())
}
