//! Changing a plan.

use super::{phases, run};
use crate::rig::{Gate, Rig, assert_error, assert_says, open, over, problem, step};
use aql::{
    Agent, AgentKind, Error, Grid, Indirect, Launch, LaunchProblem, Null, Packed, Program, Result,
    SliceMut,
};
use std::sync::Arc;

#[test]
fn each_run_in_flight_keeps_its_own_arguments() -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut graph) = (rig.agent.buffer::<u32>(8)?, rig.agent.graph());
    let all = SliceMut::from(&mut out);
    let arguments = (all.alias(..1)?, 0u32, 1u32, Indirect(all.alias(..)?));
    let fill = rig.record(&mut graph, "fill", Grid::SINGLE, arguments)?;
    let (mut plan, mut queues) = (graph.compile()?, [rig.plan_queue(), rig.plan_queue()]);
    let gate = Gate::close(&mut queues[0]);
    for at in 0..7 {
        plan.set_argument(fill, 0, out.slice_mut(at..=at)?)?;
        plan.set_argument(fill, 1, 10 + at as u32)?;
        run(&mut queues[at % 2], &plan)?;
    }
    plan.set_argument(fill, 1, 99u32)?;
    gate.open();
    assert_eq!(out.to_vec()?, [10, 11, 12, 13, 14, 15, 16, 0]);
    plan.set_argument(fill, 0, out.slice_mut(7..)?)?;
    run(&mut queues[0], &plan)?;
    assert_eq!(out.to_vec()?[6..], [16, 99]);
    Ok(())
}

#[test]
fn the_grid_and_the_group_memory_change() -> Result<()> {
    let rig = Rig::new();
    let (ones, mut graph) = (rig.agent.buffer_from(&[1u32; 256])?, rig.agent.graph());
    let [mut count, mut sums] = rig.pair(2);
    let counting = rig.record(&mut graph, "count", over(3), (&mut count,))?;
    let small = Launch::new(Grid::blocks(2, 32)).group_memory(4 * 32);
    let reduce = rig.record(
        &mut graph,
        "reduce_dynamic",
        small,
        (&ones, &mut sums, 256u32),
    )?;
    let (mut plan, mut queue) = (graph.compile()?, rig.plan_queue());
    run(&mut queue, &plan)?;
    assert_eq!(sums.to_vec()?, [32, 32]);

    let gate = Gate::close(&mut queue);
    run(&mut queue, &plan)?;
    plan.set_grid(counting, over(100))?;
    plan.set_grid(reduce, Grid::blocks(2, 128))?;
    plan.set_group_memory(reduce, 4 * 128)?;
    run(&mut queue, &plan)?;
    gate.open();
    assert_eq!([count.to_vec()?, sums.to_vec()?], [[106, 0], [128, 128]]);
    Ok(())
}

#[test]
fn a_buffer_that_alters_the_order_is_planned_again() -> Result<()> {
    let rig = Rig::new();
    let ([a, mut b], [mut c, mut d]) = (rig.pair(64), rig.pair(64));
    let mut graph = rig.agent.graph();
    let first = rig.record_step(&mut graph, &a, &mut b)?;
    let second = rig.record_step(&mut graph, &a, &mut c)?;
    let (mut plan, mut queue) = (graph.compile()?, rig.plan_queue());
    plan.set_argument(second, 1, &mut d)?;
    assert_eq!(phases(&plan), [[0, 1]]);
    plan.set_argument(second, 0, &b)?;
    assert_eq!(phases(&plan), [[0], [1]]);
    run(&mut queue, &plan)?;
    assert_eq!([c.to_vec()?, d.to_vec()?], [[0; 64], [step(0, 2); 64]]);

    // The plan lets go of a buffer, and of what it knew about it.
    plan.set_argument(second, 0, &a)?;
    plan.set_argument(first, 1, &mut c)?;
    plan.set_argument(first, 0, &d)?;
    run(&mut queue, &plan)?;
    assert!(!b.is_busy());
    assert_eq!(
        [c.to_vec()?, d.to_vec()?],
        [[step(0, 3); 64], [step(0, 1); 64]]
    );
    Ok(())
}

#[test]
fn a_read_that_becomes_a_write_is_planned_again() -> Result<()> {
    let rig = Rig::new();
    let (mut shared, mut graph) = (rig.agent.buffer::<u32>(1)?, rig.agent.graph());
    let mut record = || rig.record(&mut graph, "empty", Grid::SINGLE, (Indirect(&shared),));
    let [_, second] = [record()?, record()?];
    let mut plan = graph.compile()?;
    plan.set_argument(second, 0, Indirect(&mut shared))?;
    assert_eq!(phases(&plan), [[0], [1]]);
    Ok(())
}

#[test]
fn a_change_that_is_refused_leaves_the_plan_as_it_was() -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut graph) = (rig.agent.buffer::<u32>(1)?, rig.agent.graph());
    let fill = rig.record(&mut graph, "fill", Grid::SINGLE, (&mut out, 7u32, 1u32))?;
    let foreign = rig.record(&mut rig.agent.graph(), "empty", Grid::SINGLE, ())?;
    assert_says(graph.assume_declared(foreign), &["another graph"]);
    let mut plan = graph.compile()?;

    assert_says(plan.set_argument(foreign, 0, 1u32), &["another graph"]);
    for index in [3, usize::MAX] {
        assert_error!(
            plan.set_argument(fill, index, 1u32),
            Error::OutOfRange { .. }
        );
    }
    assert_says(
        plan.set_argument(fill, 1, Null),
        &["argument 1 takes 4 bytes, not 8"],
    );
    assert_says(plan.set_argument(fill, 0, Indirect(&out)), &["`Indirect`"]);
    assert_says(plan.set_argument(fill, 0, Packed(&[0; 16])), &["`Packed`"]);
    let theirs = plan.set_argument(fill, 0, &mut open().buffer::<u32>(1)?);
    assert_eq!(problem(theirs), LaunchProblem::ForeignBuffer { index: 0 });
    assert_eq!(problem(plan.set_grid(fill, over(0))), LaunchProblem::Grid);
    assert_says(plan.set_group_memory(fill, u32::MAX), &["group memory"]);
    run(&mut rig.plan_queue(), &plan)?;
    assert_eq!(out.to_vec()?, [7]);
    Ok(())
}

#[test]
fn planning_again_frees_what_finished_runs_have_kept() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], owner) = (rig.pair(1), Arc::new(()));
    // SAFETY: `a` outlives all uses, and is not used itself.
    let wrapped = unsafe { rig.agent.wrap::<u32, _>(a.address(), 1, owner.clone()) }?;
    let (mut c, mut graph) = (rig.agent.buffer::<u32>(1)?, rig.agent.graph());
    let first = rig.record_step(&mut graph, &wrapped, &mut b)?;
    let second = rig.record_step(&mut graph, &rig.agent.buffer(1)?, &mut c)?;
    let (mut plan, mut queue) = (graph.compile()?, rig.plan_queue());
    let gate = Gate::close(&mut queue);
    let done = run(&mut queue, &plan)?;
    drop(wrapped);
    plan.set_argument(first, 0, &mut a)?;
    gate.open();
    done.wait()?;
    assert_eq!(Arc::strong_count(&owner), 2);
    plan.set_argument(second, 0, &b)?;
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

#[test]
fn a_step_that_had_a_bare_address_for_a_moment_says_why_it_runs_alone() -> Result<()> {
    let agent = Agent::open(AgentKind::Cpu)?;
    let program = Program::new().cpu("take", |_: &aql::cpu::Workgroup, _: u64| {});
    let take = agent.load(&program)?.kernel("take")?;
    let [old, new, mut other] = [(); 3].map(|()| agent.buffer::<u32>(1).unwrap());
    for is_declared in [false, true] {
        let mut graph = agent.graph();
        graph.fill(&mut other, 0)?;
        let step = graph.launch(&take, Grid::SINGLE, (old.address(), Indirect(&old)))?;
        if is_declared {
            graph.assume_declared(step)?;
        }
        let mut plan = graph.compile()?;
        plan.set_argument(step, 0, new.address())?;
        plan.set_argument(step, 1, Indirect(&new))?;
        assert_eq!(phases(&plan).len() == 1, is_declared);
        let text = plan.graphviz().to_string();
        let has_edge =
            text.contains(r#"0 -> 1 [label="1 had a bare address when it was planned"]"#);
        assert_eq!(has_edge, !is_declared, "{text}");
    }
    Ok(())
}
