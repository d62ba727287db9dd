//! How the host's bookkeeping grows with the job. The cost of each element should not.
//!
//! `cargo bench --bench scaling` runs on the CPU agent, and needs 2 GB of memory. Its rows for graphs
//! take the best agent, since each kind compiles them in its own way; `-- graphs` gives only those.

use aql::packets::Barrier;
use aql::{Agent, AgentKind, DeviceAddress, Grid, Kernel, Queue, Result, Signal, SliceMut};
use std::time::{Duration, Instant};

/// Each time is the median of this many.
const RUNS: usize = 3;

fn main() -> Result<()> {
    let best = Agent::best()?;
    let scale_add = best.load(&aql_kernels::program())?.kernel("scale_add")?;
    for steps in [10_000, 100_000] {
        let rows = ["Graph::launch", "compile", "set_argument"];
        report(rows, steps, || graph(&best, &scale_add, steps))?;
    }
    if std::env::args().any(|argument| argument == "graphs") {
        return Ok(());
    }
    let agent = Agent::open(AgentKind::Cpu)?;
    let count = agent.load(&aql_kernels::program())?.kernel("count")?;
    for steps in [12_500, 50_000, 125_000, 500_000] {
        let rows = ["Batch::push", "set_arguments", "submit and run"];
        report(rows, steps, || batch(&agent, &count, steps))?;
    }
    for buffers in [2_000, 8_000, 20_000, 80_000] {
        let rows = ["temporaries"];
        report(rows, buffers, || temporaries(&agent, &count, buffers))?;
    }
    for profiling in [false, true] {
        let rows = [if profiling {
            "profiled batch"
        } else {
            "plain batch"
        }];
        report(rows, 500, || short_batch(&agent, &count, profiling))?;
    }
    for queues in [2, 8, 30, 120] {
        let packets = packets_for_each_turn(&agent, &count, queues)?;
        println!(
            "{:<15}{queues:>8} queues {packets:>8.1} packets a launch",
            "turns"
        );
    }
    Ok(())
}

/// Prints a row for each of the times that `run` takes of a job of `size` elements.
fn report<const N: usize>(
    rows: [&str; N],
    size: usize,
    run: impl Fn() -> Result<[Duration; N]>,
) -> Result<()> {
    let mut runs = (0..RUNS).map(|_| run()).collect::<Result<Vec<_>>>()?;
    for (row, name) in rows.into_iter().enumerate() {
        runs.sort_by_key(|times| times[row]);
        let seconds = runs[RUNS / 2][row].as_secs_f64();
        let (all, each) = (seconds * 1e3, seconds * 1e9 / size as f64);
        println!("{name:<15}{size:>8} in {all:>9.1} ms {each:>8.0} ns each");
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// Records a batch with a buffer for each step, gives each step another's, and submits it.
fn batch(agent: &Agent, count: &Kernel, steps: usize) -> Result<[Duration; 3]> {
    let (mut pool, mut batch) = (agent.host_pool(4, steps)?, agent.batch());
    let mut buffers = (0..steps)
        .map(|_| pool.take::<u32>(1))
        .collect::<Result<Vec<_>>>()?;
    let (recorded, push) = timed(|| {
        let pushed = buffers
            .iter_mut()
            .map(|it| batch.push(count, Grid::SINGLE, (it,)));
        pushed.collect::<Result<Vec<_>>>()
    })?;
    let ((), set) = timed(|| {
        let mut pairs = recorded.iter().zip(buffers.iter_mut().rev());
        pairs.try_for_each(|(&step, buffer)| batch.set_arguments(step, (buffer,)))
    })?;
    let mut queue = agent.queue()?;
    // SAFETY: the kernel adds to the one element of its buffer.
    let (_, submit) = timed(|| unsafe { queue.submit(&batch) }?.wait())?;
    for buffer in &buffers {
        assert_eq!(*buffer.view()?, [1]);
    }
    Ok([push, set, submit])
}

/// Records steps between scattered slices of one arena, some of which read all of it. Then compiles
/// them, changes each, and checks a run.
fn graph(agent: &Agent, scale_add: &Kernel, steps: usize) -> Result<[Duration; 3]> {
    let (mut arena, mut graph) = (agent.buffer::<u32>(steps + 1)?, agent.graph());
    let places = |step: usize| (step * 7919 % steps, step * 104_729 % steps);
    let all = SliceMut::from(&mut arena);
    let (recorded, record) = timed(|| {
        let record = |step: usize| {
            let (from, to) = places(step);
            let end = if step.is_multiple_of(100) {
                steps
            } else {
                from + 1
            };
            let (from, to) = (all.as_slice().slice(from..end)?, all.alias(to..=to)?);
            let step = graph.launch(scale_add, Grid::SINGLE, (from, to, 1u32, 0u32, 1u32))?;
            graph.assume_declared(step).map(|()| step)
        };
        (0..steps).map(record).collect::<Result<Vec<_>>>()
    })?;
    let (mut plan, compile) = timed(|| graph.compile())?;
    let change = |&step| plan.set_argument(step, 3, 1u32);
    let ((), set) = timed(|| recorded.iter().try_for_each(change))?;
    // SAFETY: the kernel reads the first element of one slice, and writes that of the other.
    unsafe { agent.queue()?.run(&plan) }?.wait()?;
    let mut expected = vec![0; steps + 1];
    for (from, to) in (0..steps).map(places) {
        expected[to] = expected[from] + 1;
    }
    assert!(arena.to_vec()? == expected);
    Ok([record, compile, set])
}

/// Runs a batch of 500 steps many times, and gives the median time.
fn short_batch(agent: &Agent, count: &Kernel, profiling: bool) -> Result<[Duration; 1]> {
    let mut queue = agent.queue_builder().profiling(profiling).build()?;
    let (mut counter, mut batch) = (agent.buffer::<u32>(1)?, agent.batch());
    for _ in 0..500 {
        batch.push(count, Grid::SINGLE, (&mut counter,))?;
    }
    // SAFETY: the kernel adds to the one element of its buffer.
    let mut run = || Ok(timed(|| unsafe { queue.submit(&batch) }?.wait())?.1);
    let mut times = (0..201).map(|_| run()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok([times[100]])
}

/// Allocates, uses and drops buffers while none of their work can run, and then lets it.
fn temporaries(agent: &Agent, count: &Kernel, buffers: usize) -> Result<[Duration; 1]> {
    let mut queue = agent.queue_builder().capacity(131_072).build()?;
    let hold = hold(&mut queue)?;
    let ((), time) = timed(|| {
        for _ in 0..buffers {
            // SAFETY: the kernel adds to the one element of its buffer.
            unsafe { queue.launch(count, Grid::SINGLE, (&mut agent.buffer::<u32>(1)?,)) }?;
        }
        hold.set(0)?;
        queue.wait_idle()?;
        // The next allocation frees them.
        agent.buffer::<u32>(1).map(drop)
    })?;
    Ok([time])
}

/// Has `queues` queues write one buffer in turn, and counts the packets of the second round.
fn packets_for_each_turn(agent: &Agent, count: &Kernel, queues: usize) -> Result<f64> {
    let mut queues = (0..queues)
        .map(|_| agent.queue())
        .collect::<Result<Vec<_>>>()?;
    let (mut counter, hold) = (agent.buffer::<u32>(1)?, hold(&mut queues[0])?);
    let mut round = || -> Result<u64> {
        let mut published = 0;
        for queue in &mut queues {
            // SAFETY: the kernel adds to the one element of its buffer.
            unsafe { queue.launch(count, Grid::SINGLE, (&mut counter,)) }?;
            published += queue.ring()?.write_index().get();
        }
        Ok(published)
    };
    let (first, second) = (round()?, round()?);
    hold.set(0)?;
    assert_eq!(counter.to_vec()?, [2 * queues.len() as u32]);
    Ok((second - first) as f64 / queues.len() as f64)
}

/// Holds back the later work of `queue` until the signal is set to 0.
fn hold(queue: &mut Queue) -> Result<Signal> {
    let signal = queue.agent().signal(1)?;
    let mut dependencies = [DeviceAddress::NULL; Barrier::DEPENDENCIES];
    dependencies[0] = signal.address();
    // SAFETY: a signal's memory lasts as long as its agent.
    unsafe { queue.submit_packet(Barrier::all(dependencies)) }?;
    Ok(signal)
}
