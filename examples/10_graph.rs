//! Lesson 10: a graph, and the plan that is made of it.
//!
//! A launch already says what it reads (`&`) and what it writes (`&mut`). From that alone, a graph
//! works out which steps must wait for which, lets the others overlap, and gives each the least fence
//! that will do. The result is that of running the steps in the order in which they were recorded.
//!
//! This prints the plan in Graphviz's language. To draw it:
//! `cargo run --example 10_graph | dot -Tsvg > plan.svg`.

use aql::{Agent, AgentKind, Grid, SliceMut};
use std::error::Error;

const N: usize = 256;

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let agent = Agent::best()?;
    let module = agent.load(&aql_kernels::program())?;
    let (scale_add, reduce) = (module.kernel("scale_add")?, module.kernel("reduce")?);
    let (mut x, mut halves) = (agent.buffer::<u32>(N)?, agent.buffer::<u32>(2 * N)?);
    let (mut sums, mut answer) = (agent.buffer::<u32>(2)?, agent.host_buffer::<u32>(2)?);
    let (grid, n) = (Grid::blocks(1, N), N as u32);

    // Two chains start from `x`, each in its own half of `halves`. They are recorded one after the
    // other, as plain code would launch them.
    let mut graph = agent.graph();
    let fill = graph.fill(&mut x, 1)?;
    let (low, high) = halves.split_at_mut(N)?;
    let chains: [(SliceMut<u32>, u32); 2] = [(low, 2), (high, 3)];
    for (at, (mut half, factor)) in chains.into_iter().enumerate() {
        let steps = [
            graph.launch(&scale_add, grid, (&x, &mut half, factor, 0u32, n))?,
            graph.launch(
                &reduce,
                grid,
                (half.as_slice(), sums.slice_mut(at..=at)?, n),
            )?,
        ];
        // A step that may use its module's globals would be ordered against everything. A GPU's code
        // shows that these use none; the CPU agent cannot look into a Rust function.
        if agent.kind() == AgentKind::Cpu {
            (steps.into_iter()).try_for_each(|step| graph.assume_declared(step))?;
        }
    }
    graph.copy(&mut answer, &sums)?;
    let mut plan = graph.compile()?;

    // The six steps take four phases: the two chains run side by side.
    let drawing = plan.graphviz().to_string();
    assert_eq!(drawing.matches("subgraph").count(), 4);
    print!("{drawing}");

    // Running it rings the doorbell once. Changing a value costs neither a syscall nor a new plan.
    let mut queue = agent.queue()?;
    for value in [1, 10] {
        plan.set_argument(fill, 1, value)?;
        // SAFETY: each kernel stays within the slices that it is given, and writes only the `&mut` one.
        unsafe { queue.run(&plan) }?;
        assert_eq!(answer.to_vec()?, [2 * value * n, 3 * value * n]);
        eprintln!("On {agent}, x = {value} gives {:?}", answer.to_vec()?);
    }
    Ok(())
}
