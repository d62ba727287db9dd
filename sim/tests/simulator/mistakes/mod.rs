//! Twenty mistakes that a naive simulator would accept. Each test runs its client once without
//! the mistake and once for each form of it.

mod dispatch;
mod set_up;

use std::time::Duration;

use kfd_sim::Severity::{Fault, Refused, Violation};
use kfd_sim::{Gpu, Inside, Interface, Rule, Sim, Trouble};

use crate::client::*;
use crate::code::{self, adding, arguments};
use crate::queue::*;
use crate::{EINVAL, catches, gfx942, making, unless};

/// A whole life: two laps of the ring with the empty kernel, and everything released.
pub(crate) fn life(_: Inside) {
    let client = Client::new();
    let mut queue = Queue::new(&client);
    let kernel = code::load(&client, &code::empty(&client));
    queue.run(&[queue.invalidation()]).unwrap();
    let packet = dispatch(BARRIER | SYSTEM, kernel, arguments(&client, &[]));
    for _ in 0..unless("first of a batch rung", 1, 8) {
        queue.run(&[packet; 16]).unwrap();
    }
    queue.destroy().unwrap();
}

/// Time for the packet processor, which polls at least every 5 ms, to look. With it held up for
/// longer than this, the mistake is made again.
fn linger() {
    std::thread::sleep(Duration::from_millis(25));
}

/// Rewrites a slow kernel's arguments once `finished` says that it may.
fn reuse_arguments(sim: Inside, finished: fn(&Queue) -> bool) {
    let client = Client::new();
    let (mut queue, block) = (Queue::new(&client), arguments(&client, &[1]));
    sim.inject(Trouble::Hang);
    queue.submit(&[dispatch(
        SYSTEM,
        code::load(&client, &code::empty(&client)),
        block,
    )]);
    until(|| queue.read_index() == 1);
    if finished(&queue) {
        put(block, &[2]);
    }
    sim.resume();
    queue.finish().unwrap();
    put(block, &[3]);
}
