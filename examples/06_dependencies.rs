//! Lesson 6: barriers, and a graph of work across queues.
//!
//! Within a queue, order comes from the *barrier bit* of a packet's header: "start me when all
//! before me have finished". It is set by default. Between queues there is no order at all, until a
//! *barrier packet* makes some: "hold this queue until these signals are 0". The device reads the
//! signals itself, so the host can submit a whole graph and walk away.
//!
//! ```text
//! left queue:    x = 1 ──┬── y = x + x ──┬── sum = y + z
//! right queue:           └── z = x + x ──┘
//! ```
//!
//! You seldom write a barrier. A buffer remembers who last used it, and `&` or `&mut` says what the
//! next launch will do, which is all that the library needs. `Queue::after` states any other order.

use aql::packets::Barrier;
use aql::{Agent, Completion, Grid, Queue};
use std::time::Duration;

const N: u32 = 256;
const GRID: Grid = Grid::linear(N as usize, 64);

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::best()?;
    let module = agent.load(&aql_kernels::program())?;
    let (fill, add) = (module.kernel("fill")?, module.kernel("vector_add")?);
    let buffer = || agent.buffer::<f32>(N as usize);
    let (mut x, mut y, mut z, mut sum) = (buffer()?, buffer()?, buffer()?, buffer()?);
    let gate = agent.signal(1)?;
    let (mut left, mut right) = (agent.queue()?, agent.queue()?);
    for queue in [&mut left, &mut right] {
        queue.prepare(&add)?;
    }

    // One barrier packet by hand, on a signal of ours, keeps the graph still while we look at it.
    let mut barrier = Barrier::DRAIN;
    barrier.dependencies[0] = gate.address();
    // SAFETY: the packet only reads the signal, which outlives the queue.
    unsafe { left.submit_packet(barrier) }?;

    println!("Submitting to {agent}, behind a closed gate:");
    // SAFETY: each kernel reads `N` elements of its `&` buffers, and writes as many of the other.
    let graph = unsafe {
        [
            node("left:  x = 1", &mut left, |queue| {
                queue.launch(&fill, GRID, (&mut x, 1_f32, N))
            })?,
            node("left:  y = x + x", &mut left, |queue| {
                queue.launch(&add, GRID, (&x, &x, &mut y, N))
            })?,
            node("right: z = x + x", &mut right, |queue| {
                queue.launch(&add, GRID, (&x, &x, &mut z, N))
            })?,
            node("left:  sum = y + z", &mut left, |queue| {
                queue.launch(&add, GRID, (&y, &z, &mut sum, N))
            })?,
        ]
    };
    assert_eq!(graph.map(|(_, barriers)| barriers), [0, 0, 1, 1]);
    println!("Only the two edges that cross queues cost a packet. Two readers of x need no order.");

    let finished = || {
        graph
            .iter()
            .filter(|(done, _)| matches!(done.poll(), Ok(true)))
            .count()
    };
    std::thread::sleep(Duration::from_millis(10));
    println!(
        "\nAfter 10 ms, {} of 4 have run: the right queue is held too, through x.",
        finished()
    );
    assert_eq!(finished(), 0);

    gate.set(0)?;
    assert_eq!(sum.to_vec()?, [4.0; N as usize]);
    println!(
        "One store opens the gate, and {} of 4 run with no more help. Every sum is 4.",
        finished()
    );
    Ok(())
}

/// Makes a launch, and counts the barrier packets that went into the ring ahead of it.
fn node(
    name: &str,
    queue: &mut Queue,
    launch: impl FnOnce(&mut Queue) -> aql::Result<Completion>,
) -> aql::Result<(Completion, u64)> {
    let before = queue.ring()?.write_index().get();
    let done = launch(queue)?;
    let barriers = queue.ring()?.write_index().get() - before - 1;
    println!(
        "  {name:21}{}dispatch",
        "barrier, ".repeat(barriers as usize)
    );
    Ok((done, barriers))
}
