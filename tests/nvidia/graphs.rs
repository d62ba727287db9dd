//! What only a real GPU shows of graphs.

use crate::rig::{Compiled, ONE, open};
use aql::{Agent, AgentKind, Grid, Launch, Program, Result, Trace};
use std::thread;

#[test]
#[ignore = "needs a Hopper GPU"]
fn independent_steps_overlap_and_the_next_phase_waits_for_all() -> Result<()> {
    let (agent, module) = open()?;
    let (spin, mut graph) = (module.kernel("spin_until")?, agent.graph());
    let mut flags = agent.buffer::<u32>(3)?;
    for (at, polls) in [2000u32, 1000, 10].into_iter().enumerate() {
        graph.launch(&spin, ONE, (flags.slice(at..=at)?, polls))?;
    }
    graph.fill(&mut flags, 0)?;
    let (mut queue, mut trace) = (agent.queue_builder().profiling(true).build()?, Trace::new());
    // SAFETY: each kernel reads its one element.
    trace.collect(unsafe { queue.run(&graph.compile()?) }?)?;
    let [long, middle, short, next] = trace.spans() else {
        panic!("{trace:?}");
    };
    let tenth = (long.end - long.start) / 10;
    assert!(
        middle.start.max(short.start) < long.start + tenth,
        "{trace:?}"
    );
    assert!(long.end <= next.start, "{trace:?}");
    Ok(())
}

/// The first wide step reads old data into every multiprocessor's cache, and the last must not find it
/// there. The steps between them have one block, so their waits empty only one cache. An H200 passes this even
/// without the gate's acquire, which PTX's memory model asks for; the tests of the machine code hold that.
#[test]
#[ignore = "needs a Hopper GPU"]
fn a_step_that_does_not_wait_itself_sees_no_stale_data() -> Result<()> {
    const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64
        .entry spread(.param .u64 from, .param .u64 to) { .reg .b32 %r<2>; .reg .b64 %d<2>;
            ld.param.u64 %d0, [from]; ld.global.ca.u32 %r0, [%d0]; ld.param.u64 %d1, [to];
            mov.u32 %r1, %ctaid.x; mad.wide.u32 %d1, %r1, 4, %d1; st.global.u32 [%d1], %r0; }";
    const BLOCKS: usize = 528;
    let (agent, module) = open()?;
    let spread = agent.load(&Program::new().ptx(PTX))?.kernel("spread")?;
    let (count, spin) = (module.kernel("count")?, module.kernel("spin_until")?);
    let [mut x, mut old, mut one, mut new] =
        [(); 4].map(|()| agent.buffer::<u32>(BLOCKS + 1).unwrap());
    let (wide, mut graph) = (Grid::blocks(BLOCKS, 1), agent.graph());
    // All later steps are launched while this one runs.
    graph.launch(&spin, ONE, (old.slice(BLOCKS..)?, 200u32))?;
    graph.launch(&spread, wide, (&x, &mut old))?;
    graph.launch(&count, ONE, (&mut x,))?;
    graph.launch(&spread, ONE, (&x, &mut one))?;
    graph.launch(&spread, wide, (&x, &mut new))?;
    let (plan, mut queue) = (graph.compile()?, agent.queue()?);
    for run in 1..=20 {
        // SAFETY: each kernel reads one element, and writes at most one for each block.
        unsafe { queue.run(&plan) }?;
        assert!(new.to_vec()?[..BLOCKS] == [run; BLOCKS], "run {run}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn each_of_many_phases_sees_the_one_before() -> Result<()> {
    const N: usize = 132 * 256;
    let (agent, module) = open()?;
    let (step, grid) = (module.kernel("scale_add")?, Grid::covering([N], [256]));
    let [mut x, mut y, mut z] = [(); 3].map(|()| agent.buffer::<u32>(N).unwrap());
    let mut graph = agent.graph();
    for _ in 0..100 {
        graph.launch(&step, grid, (&x, &mut z, 1u32, 0u32, N as u32))?;
        graph.launch(&step, grid, (&x, &mut y, 1u32, 1u32, N as u32))?;
        // In workgroups of another size, so that other multiprocessors write each element.
        graph.launch(
            &step,
            Grid::covering([N], [96]),
            (&y, &mut x, 1u32, 0u32, N as u32),
        )?;
    }
    let (plan, mut queue) = (graph.compile()?, agent.queue()?);
    for _ in 0..100 {
        // SAFETY: each kernel keeps to N elements.
        unsafe { queue.run(&plan) }?;
    }
    assert!(x.to_vec()? == [10_000; N]);
    Ok(())
}

/// The one phase of several steps follows a slow step, and its gate is still open from the run before.
#[test]
#[ignore = "needs a Hopper GPU"]
fn free_steps_wait_for_their_gate_in_every_run_even_if_they_fill_the_gpu() -> Result<()> {
    const N: usize = 1 << 20;
    const RUNS: u32 = 50;
    let (agent, module) = open()?;
    let (step, spin) = (module.kernel("scale_add")?, module.kernel("spin_until")?);
    let (grid, n) = (Grid::covering([N], [256]), N as u32);
    let run = || -> Result<()> {
        let [mut x, mut y, mut z] = [(); 3].map(|()| agent.buffer::<u32>(N + 1).unwrap());
        let mut graph = agent.graph();
        graph.launch(&spin, ONE, (x.slice(N..)?, 200u32))?;
        graph.launch(&step, ONE, (&z, &mut x, 1u32, 1u32, 1u32))?;
        graph.launch(&step, ONE, (&x, &mut y, 1u32, 0u32, 1u32))?;
        graph.launch(&step, grid, (&x, &mut z, 1u32, 0u32, n))?;
        let (plan, mut queue) = (graph.compile()?, agent.queue()?);
        for _ in 0..RUNS {
            // SAFETY: each kernel keeps to its buffers.
            unsafe { queue.run(&plan) }?;
        }
        assert_eq!([y.to_vec()?[0], z.to_vec()?[0]], [RUNS; 2]);
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(run));
        (threads.into_iter()).try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn no_kernel_sees_the_blocks_that_are_added_to_it() -> Result<()> {
    const COUNTS: &str = ".version 7.0\n.target sm_70\n.address_size 64
        .func (.param .u32 n) columns() { .reg .b32 %r; mov.u32 %r, %nctaid.x; st.param.u32 [n], %r; ret; }
        .entry own(.param .u64 out) { .reg .b32 %r<3>; .reg .b64 %d; ld.param.u64 %d, [out];
            mov.u32 %r0, %nctaid.x; mov.u32 %r1, %nctaid.y; mul.lo.u32 %r0, %r0, %r1;
            mov.u32 %r1, %nctaid.z; mul.lo.u32 %r0, %r0, %r1; red.add.u32 [%d], %r0; }
        .entry called(.param .u64 out) { .reg .b32 %r; .reg .b64 %d; ld.param.u64 %d, [out];
            { .param .u32 n; call (n), columns, (); ld.param.u32 %r, [n]; } red.add.u32 [%d], %r; }";
    let agent = Agent::open(AgentKind::Cuda)?;
    let module = agent.load(&Program::new().ptx(COUNTS))?;
    let (mut out, mut graph) = (agent.buffer::<u32>(6)?, agent.graph());
    let grids = [
        [1, 1, 1],
        [5, 2, 1],
        [2, 5, 1],
        [1, 2, 5],
        [1, 65_535, 1],
        [7, 1, 1],
    ];
    for (at, grid) in grids.into_iter().enumerate() {
        let kernel = module.kernel(if at < 5 { "own" } else { "called" })?;
        graph.launch(&kernel, Grid::new(grid, [1; 3]), (out.slice_mut(at..=at)?,))?;
    }
    // SAFETY: each kernel adds to its one element.
    unsafe { agent.queue()?.run(&graph.compile()?) }?;
    assert_eq!(out.to_vec()?, [1, 100, 100, 100, 65_535 * 65_535, 49]);
    Ok(())
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn clusters_and_cooperative_launches_work_in_each_form() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    for (form, program) in Compiled::new("features.cu", "").forms() {
        let (module, mut graph) = (agent.load(&program)?, agent.graph());
        let (rank, reverse) = (module.kernel("rank_in_cluster")?, module.kernel("reverse")?);
        let items = reverse.max_cooperative_workgroups(96, 0) as usize * 96;
        let [mut out, mut scratch] = [(); 2].map(|()| agent.buffer::<u32>(items).unwrap());
        let mut ranks = agent.buffer::<u32>(64)?;
        graph.fill(&mut scratch, 1)?;
        let cooperative = Launch::new(Grid::linear(items, 96)).cooperative(true);
        graph.launch(&reverse, cooperative, (&mut out, &mut scratch))?;
        let mut record = |size, range| {
            let launch = Launch::new(Grid::blocks(16, 1)).cluster([size, 1, 1]);
            graph.launch(&rank, launch, (ranks.slice_mut(range)?,))
        };
        let steps = [record(4, 0..32)?, record(16, 32..64)?];
        let mut plan = graph.compile()?;
        (steps.into_iter()).try_for_each(|step| plan.set_grid(step, Grid::blocks(32, 1)))?;
        // SAFETY: each buffer has an element for each work-item.
        unsafe { agent.queue()?.run(&plan) }?.wait()?;
        assert!(
            out.to_vec()?.into_iter().eq((0..items as u32).rev()),
            "{form}"
        );
        let expected = (0..64).map(|i| if i < 32 { i % 4 } else { i % 16 });
        assert!(ranks.to_vec()?.into_iter().eq(expected), "{form}");
    }
    Ok(())
}
