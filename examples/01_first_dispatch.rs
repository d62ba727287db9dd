//! Lesson 1: a first dispatch.
//!
//! An *agent* is a device that runs kernels. A *queue* is a ring of 64-byte packets in memory that
//! both you and the agent can reach. To *dispatch* a kernel is to put a packet in that ring.
//!
//! The kernel, from kernels/kernels.c, runs once for each *work-item* of a *grid*:
//!
//! ```c
//! AQL_KERNEL(vector_add, const f32 *a, const f32 *b, f32 *sum, u32 n) {
//!     u32 i = aql_global_id(0);
//!     if (i < n) sum[i] = a[i] + b[i];
//! }
//! ```

use aql::{Agent, Grid};

const N: usize = 1000;

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    // With no GPU this is the CPU, whose threads read the same ring and the same packets.
    let agent = Agent::best()?;
    println!("agent: {agent}");
    for reason in agent.passed_over() {
        println!("  ({reason})");
    }

    // Set-up. Each of these steps may ask the operating system for something.
    let add = agent.load(&aql_kernels::program())?.kernel("vector_add")?;
    let xs: Vec<f32> = (0..N).map(|i| i as f32).collect();
    let (a, b) = (
        agent.host_buffer_from(&xs)?,
        agent.host_buffer_from(&[0.5_f32; N])?,
    );
    let mut sum = agent.host_buffer::<f32>(N)?;
    let mut queue = agent.queue()?;

    // Dispatch. This only writes memory, and does not wait for the kernel.
    let grid = Grid::linear(N, 256);
    // SAFETY: the kernel reads `N` elements of `a` and `b`, and writes as many of `sum`. That is all
    // that we vouch for: the library checks the rest.
    let done = unsafe { queue.launch(&add, grid, (&a, &b, &mut sum, N as u32)) }?;
    done.wait()?;

    // The buffer knows what writes it, so this would have waited if we had not.
    let sum = sum.view()?;
    assert!(sum.iter().zip(&xs).all(|(sum, x)| *sum == x + 0.5));
    println!("\n{:?} + 0.5 = {:?}", &xs[..4], &sum[..4]);
    println!("All {N} sums are right.");

    // SAFETY: the launch is refused, so nothing runs.
    let mistake = unsafe { queue.launch(&add, grid, (&a, &b)) }.unwrap_err();
    println!("\nA mistake is caught before the device sees it:\n  {mistake}");
    Ok(())
}
