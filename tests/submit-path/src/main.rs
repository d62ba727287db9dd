//! Runs each way of submitting through a function of its own, whose instructions
//! `.ci/checks/submit-path` counts and reads. The code is the same for every agent.

use aql::cpu::{Global, Workgroup};
use aql::packets::{KernelDispatch, Packet};
use aql::{
    Agent, AgentKind, Batch, Buffer, Grid, Kernel, Plan, Program, Queue, Result, SharedQueue,
};
use std::hint::black_box;

/// Less than a ring, so that no call meets a full one.
const BURST: usize = 1000;
/// Enough laps to include the reclaiming of signals and arguments.
const BURSTS: usize = 10;

struct Work {
    kernel: Kernel,
    grid: Grid,
    buffers: [Buffer<f32>; 3],
    packet: Packet,
    batch: Batch,
    plan: Plan,
}

macro_rules! probe {
    ($name:ident($queue:ident: $type:ty, $work:ident) => $submit:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        fn $name($queue: $type, $work: &mut Work) -> Result<()> {
            // SAFETY: the kernels do nothing.
            unsafe { $submit }.map(drop)
        }
    };
}

macro_rules! launch {
    ($queue:ident, $work:ident) => {{
        let [a, b, sum] = &mut $work.buffers;
        $queue.launch(&$work.kernel, $work.grid, (&*a, &*b, sum, 1u32))
    }};
}

probe!(probe_raw_exclusive(queue: &mut Queue, work) => queue.submit_packet(work.packet));
probe!(probe_raw_shared(queue: &SharedQueue, work) => queue.submit_packet(work.packet));
probe!(probe_checked_exclusive(queue: &mut Queue, work) => launch!(queue, work));
probe!(probe_checked_shared(queue: &SharedQueue, work) => launch!(queue, work));
probe!(probe_replay(queue: &mut Queue, work) => queue.submit(&work.batch));
probe!(probe_plan(queue: &mut Queue, work) => queue.run(&work.plan));

fn work(agent: &Agent) -> Result<Work> {
    let add = |_: &Workgroup, _: Global<f32>, _: Global<f32>, _: Global<f32>, _: u32| {};
    let module = agent.load(
        &Program::new()
            .cpu("add", add)
            .cpu("empty", |_: &Workgroup| {}),
    )?;
    let (empty, mut batch, mut graph) = (module.kernel("empty")?, agent.batch(), agent.graph());
    let kernel = module.kernel("add")?;
    let mut buffers = [agent.buffer(1)?, agent.buffer(1)?, agent.buffer(1)?];
    for _ in 0..BURST {
        let [a, b, sum] = &mut buffers;
        batch.push(&kernel, Grid::SINGLE, (&*a, &*b, &mut *sum, 1u32))?;
        graph.launch(&kernel, Grid::SINGLE, (&*a, &*b, sum, 1u32))?;
    }
    let packet: KernelDispatch = empty.packet(Grid::SINGLE, (), &mut [])?;
    Ok(Work {
        kernel,
        grid: black_box(Grid::SINGLE),
        buffers,
        packet: packet.into(),
        batch,
        plan: graph.compile()?,
    })
}

macro_rules! run {
    ($agent:ident.$make:ident(), $calls:expr, $probe:ident) => {{
        let (mut queue, mut work) = ($agent.$make()?, work(&$agent)?);
        queue.prepare(&work.kernel)?;
        for _ in 0..BURSTS {
            (0..$calls).try_for_each(|_| $probe(black_box(&mut queue), black_box(&mut work)))?;
            queue.wait_idle()?;
        }
    }};
}

fn main() -> Result<()> {
    let agent = Agent::open(AgentKind::Cpu)?;
    run!(agent.queue(), BURST, probe_raw_exclusive);
    run!(agent.shared_queue(), BURST, probe_raw_shared);
    run!(agent.queue(), BURST, probe_checked_exclusive);
    run!(agent.shared_queue(), BURST, probe_checked_shared);
    run!(agent.queue(), 1, probe_replay);
    run!(agent.queue(), 1, probe_plan);
    println!("{}", BURST * BURSTS);
    Ok(())
}
