//! A plan among queues, the host and other work.

use super::run;
use crate::rig::{
    Gate, RING, Rig, assert_error, assert_pending, assert_says, open, over, problem, step,
};
use aql::{AgentKind, Error, Grid, LaunchProblem, Result, Submit, Trace};
use std::sync::Mutex;
use std::thread;

#[test]
fn a_plan_longer_than_the_ring_runs_many_times() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut graph) = (rig.pair(70), rig.agent.graph());
    for _ in 0..RING {
        rig.record_step(&mut graph, &a, &mut b)?;
        rig.record_step(&mut graph, &b, &mut a)?;
    }
    let (plan, mut queue) = (graph.compile()?, rig.plan_queue());
    for _ in 0..3 {
        run(&mut queue, &plan)?;
    }
    assert_eq!(a.to_vec()?, [step(0, 6 * RING); 70]);
    Ok(())
}

#[test]
fn an_empty_plan_completes_after_earlier_work() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.plan_queue();
    let gate = Gate::close(&mut queue);
    let done = run(&mut queue, &rig.agent.graph().compile()?)?;
    assert_pending(done);
    gate.open();
    done.wait()
}

#[test]
fn it_is_ordered_against_other_queues_and_the_host() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut out) = (rig.pair(1), rig.agent.host_buffer::<u32>(1)?);
    let mut graph = rig.agent.graph();
    rig.record_step(&mut graph, &a, &mut b)?;
    graph.copy(&mut out, &b)?;
    let plan = graph.compile()?;
    let (mut before, mut queue, mut after) = (rig.plan_queue(), rig.plan_queue(), rig.plan_queue());

    let view = out.view()?;
    assert_error!(run(&mut queue, &plan), Error::Busy);
    drop(view);

    let gate = Gate::close(&mut before);
    rig.fill(&mut before, &mut a, 5)?;
    assert_pending(run(&mut queue, &plan)?);
    rig.step(&mut after, &b, &mut a)?;
    assert_eq!(gate.open_during(|| out.to_vec())?, [step(5, 1)]);
    assert_eq!(a.to_vec()?, [step(5, 2)]);
    Ok(())
}

#[test]
fn a_run_keeps_all_that_was_dropped() -> Result<()> {
    let Rig { agent, module, .. } = Rig::new();
    let (mut out, mut queue) = (agent.buffer::<u32>(64)?, agent.queue()?);
    let (mut between, mut graph) = (agent.buffer::<u32>(64)?, agent.graph());
    graph.fill(&mut between, 2)?;
    graph.launch(
        &module.kernel("scale_add")?,
        over(64),
        (&between, &mut out, 3u32, 1u32, 64u32),
    )?;
    drop((between, module));
    let plan = graph.compile()?;
    let gate = Gate::close(&mut queue);
    run(&mut queue, &plan)?;
    drop(plan);
    let reused = agent.buffer_from(&[9u32; 64])?;
    gate.open();
    assert_eq!([out.to_vec()?, reused.to_vec()?], [[7; 64], [9; 64]]);
    Ok(())
}

#[test]
fn threads_run_one_plan_on_a_shared_queue() -> Result<()> {
    let rig = Rig::new();
    let (mut counter, mut graph) = (rig.agent.buffer::<u32>(1)?, rig.agent.graph());
    for _ in 0..5 {
        rig.record(&mut graph, "count", Grid::SINGLE, (&mut counter,))?;
    }
    let (plan, queue) = (graph.compile()?, rig.plan_options().build_shared()?);
    // SAFETY: each step adds 1, atomically.
    let runs = || (0..20).try_for_each(|_| unsafe { Submit::run(&mut &queue, &plan) }.map(drop));
    thread::scope(|scope| {
        let other = scope.spawn(runs);
        runs().and(other.join().unwrap())
    })?;
    assert_eq!(counter.to_vec()?, [200]);
    Ok(())
}

#[test]
fn threads_that_take_turns_to_submit_get_whole_runs_on_any_queue() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut graph) = (rig.pair(1), rig.agent.graph());
    for _ in 0..RING {
        rig.record_step(&mut graph, &a, &mut b)?;
        rig.record_step(&mut graph, &b, &mut a)?;
    }
    let plan = Mutex::new(graph.compile()?);
    let runs = || {
        let mut queue = rig.plan_queue();
        (0..3).try_for_each(|_| run(&mut queue, &plan.lock().unwrap()).map(drop))
    };
    thread::scope(|scope| {
        let other = scope.spawn(runs);
        runs().and(other.join().unwrap())
    })?;
    assert_eq!(a.to_vec()?, [step(0, 12 * RING)]);
    Ok(())
}

#[test]
fn ragged_grids_and_hidden_arguments_are_as_in_a_launch() -> Result<()> {
    let rig = Rig::new();
    let grids = [[100, 1, 1], [3, 70, 2], [9, 2, 11]].map(|items| Grid::new(items, [8, 2, 2]));
    let (mut graph, mut outputs) = (rig.agent.graph(), Vec::new());
    for grid in grids {
        let ([mut hidden, mut expected], mut count) = (rig.pair(10), rig.agent.buffer::<u32>(1)?);
        rig.record(&mut graph, "hidden", grid, (&mut hidden,))?;
        rig.record(&mut graph, "count", grid, (&mut count,))?;
        rig.launch(&mut rig.plan_queue(), "hidden", grid, (&mut expected,))?;
        outputs.push((hidden, expected, count));
    }
    run(&mut rig.plan_queue(), &graph.compile()?)?;
    for (grid, (hidden, expected, count)) in grids.iter().zip(outputs) {
        assert_eq!(hidden.to_vec()?, expected.to_vec()?);
        assert_eq!(
            count.to_vec()?,
            [grid.items().iter().product::<usize>() as u32]
        );
    }
    Ok(())
}

#[test]
fn a_profiling_queue_times_each_step() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut graph) = (rig.pair(1), rig.agent.graph());
    let fill = graph.fill(&mut a, 1)?;
    rig.record_step(&mut graph, &a, &mut b)?;
    rig.record(&mut graph, "empty", Grid::SINGLE, ())?;
    graph.launch(
        &rig.module.kernel("global_add")?,
        Grid::SINGLE,
        (&mut a, 0u32),
    )?;
    let (mut plan, mut trace) = (graph.compile()?, Trace::new());
    let mut queue = rig.plan_options().profiling(true).build()?;
    for value in [1, 2] {
        plan.set_argument(fill, 1, value)?;
        trace.collect(run(&mut queue, &plan)?)?;
        assert_eq!(b.to_vec()?, [step(value, 1)]);
    }
    let (spans, names) = (trace.spans(), ["fill", "empty", "scale_add", "global_add"]);
    assert!(
        spans.iter().map(|span| &*span.name).eq(names.repeat(2)),
        "{spans:?}"
    );
    for (earlier, later) in [(0, 2), (1, 2), (2, 3), (4, 6), (6, 7)] {
        let (earlier, later) = (&spans[earlier], &spans[later]);
        assert!(
            earlier.start <= earlier.end && earlier.end <= later.start,
            "{spans:?}"
        );
    }
    Ok(())
}

#[test]
fn a_queue_that_cannot_run_it_says_why() -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut graph) = (rig.agent.buffer::<u32>(1)?, rig.agent.graph());
    let scratch = rig.module.kernel("scratch")?;
    graph.launch(&scratch, Grid::SINGLE, (&mut out, 1u32))?;
    let (plan, mut queue) = (graph.compile()?, rig.plan_queue());
    assert_error!(run(&mut open().queue()?, &plan), Error::OtherAgent);
    match rig.agent.kind() {
        AgentKind::Amd => assert_eq!(problem(run(&mut queue, &plan)), LaunchProblem::Unprepared),
        AgentKind::Cuda => {
            let mut resident = rig.options().resident(true).build()?;
            assert_says(run(&mut resident, &plan), &["resident", "default queue"]);
        }
        _ => {}
    }
    queue.prepare(&scratch)?;
    run(&mut queue, &plan)?;
    assert_eq!(out.to_vec()?, [9]);
    Ok(())
}
