//! Which steps a plan lets overlap, and the reasons that it gives.

use super::{phases, run};
use crate::rig::{Rig, over, step};
use aql::{Agent, AgentKind, Grid, Indirect, Packed, Program, Result, SliceMut};

#[test]
fn slices_of_one_buffer_are_independent() -> Result<()> {
    let rig = Rig::new();
    let (mut arena, mut graph) = (rig.agent.buffer::<u32>(12)?, rig.agent.graph());
    let all = SliceMut::from(&mut arena);
    for (from, to) in [(0, 3), (0, 6), (5, 9), (9, 0), (3, 3)] {
        let (from, to) = (
            all.as_slice().slice(from..from + 3)?,
            all.alias(to..to + 3)?,
        );
        rig.record(
            &mut graph,
            "scale_add",
            over(3),
            (from, to, 3u32, 1u32, 3u32),
        )?;
    }
    let plan = graph.compile()?;
    assert_eq!(phases(&plan), [vec![0, 1], vec![2], vec![3, 4]]);
    let text = plan.graphviz().to_string();
    for edge in [
        r#"1 -> 2 [label="argument 0 reads what argument 1 wrote"]"#,
        r#"1 -> 3 [label="argument 1 writes what argument 0 read"]"#,
        r#"2 -> 4 [label="argument 1 writes what argument 0 read"]"#,
    ] {
        assert!(text.contains(edge), "{edge} is not in {text}");
    }
    run(&mut rig.plan_queue(), &plan)?;
    let expected = [3, 3, 3, 2, 2, 2, 1, 1, 1, 2, 2, 2].map(|steps| step(0, steps));
    assert_eq!(arena.to_vec()?, expected);
    Ok(())
}

#[test]
fn chains_that_were_recorded_one_after_the_other_run_side_by_side() -> Result<()> {
    let rig = Rig::new();
    let (mut pairs, mut graph) = ([rig.pair(1), rig.pair(1)], rig.agent.graph());
    for [a, b] in &mut pairs {
        rig.record_step(&mut graph, &*a, &mut *b)?;
        rig.record_step(&mut graph, &*b, &mut *a)?;
    }
    assert_eq!(phases(&graph.compile()?), [[0, 2], [1, 3]]);
    Ok(())
}

#[test]
fn a_bare_address_or_a_global_is_ordered_against_everything() -> Result<()> {
    let rig = Rig::new();
    let [mut a, mut b] = rig.pair(1);
    let (store, add) = (
        rig.module.kernel("store")?,
        rig.module.kernel("global_add")?,
    );
    let mut graph = rig.agent.graph();
    graph.fill(&mut a, 1)?;
    graph.launch(&store, Grid::SINGLE, (a.address(), 2u32))?;
    graph.launch(&add, Grid::SINGLE, (&mut b, 5u32))?;
    rig.record_step(&mut graph, &a, &mut rig.agent.buffer(1)?)?;
    let plan = graph.compile()?;
    assert_eq!(phases(&plan), [[0], [1], [2], [3]]);
    let text = plan.graphviz().to_string();
    assert!(
        text.contains(r#"2 -> 3 [label="2 may use its module's globals"]"#),
        "{text}"
    );
    if rig.agent.kind() != AgentKind::Cpu {
        assert!(
            text.contains("1 has a bare address in parameter 0"),
            "{text}"
        );
    }
    run(&mut rig.plan_queue(), &plan)?;
    assert_eq!([a.to_vec()?, b.to_vec()?], [[2], [105]]);
    Ok(())
}

#[test]
fn the_user_can_say_that_a_step_touches_nothing_else() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut graph) = (rig.pair(1), rig.agent.graph());
    graph.fill(&mut a, 1)?;
    let add = graph.launch(
        &rig.module.kernel("global_add")?,
        Grid::SINGLE,
        (&mut b, 5u32),
    )?;
    graph.assume_declared(add)?;
    let plan = graph.compile()?;
    assert_eq!(phases(&plan), [[0, 1]]);
    run(&mut rig.plan_queue(), &plan)?.wait()?;
    let mut global = [0u32];
    rig.module.read_global("accumulator", 0, &mut global)?;
    assert_eq!((b.to_vec()?, global), (vec![105], [105]));
    Ok(())
}

#[test]
fn only_an_address_that_is_not_declared_counts_as_bare() -> Result<()> {
    let agent = Agent::open(AgentKind::Cpu)?;
    let program = Program::new().cpu(
        "take",
        |_: &aql::cpu::Workgroup, _: [u64; 2], _: u32, _: u32| {},
    );
    let take = agent.load(&program)?.kernel("take")?;
    let (arena, mut other) = (agent.buffer::<u64>(4)?, agent.buffer::<u32>(1)?);
    let [first, third] = [0, 16].map(|offset| arena.address().get() + offset);
    let mut is_alone = |words: [u64; 3], packed: bool| {
        let (mut graph, declared) = (agent.graph(), Indirect(arena.slice(..2)?));
        graph.fill(&mut other, 0)?;
        let ([a, b, _], [c, d]) = (words, bytemuck::cast::<_, [u32; 2]>(words[2]));
        match packed {
            true => graph.launch(
                &take,
                Grid::SINGLE,
                (Packed(bytemuck::bytes_of(&words)), declared),
            ),
            false => graph.launch(&take, Grid::SINGLE, ([a, b], c, d, declared)),
        }?;
        Ok::<_, aql::Error>(phases(&graph.compile()?).len() == 2)
    };
    for packed in [false, true] {
        assert!(
            !is_alone([1 << 31, 1.5f64.to_bits(), 0], packed)?,
            "numbers"
        );
        assert!(
            !is_alone([0, 0, 192 << 32 | 576], packed)?,
            "two parameters"
        );
        assert!(!is_alone([0, first, 0], packed)?, "a declared address");
        assert!(
            is_alone([0, third, 0], packed)?,
            "the end of the declared range"
        );
    }
    Ok(())
}

#[test]
fn a_name_stays_text() -> Result<()> {
    let (agent, name) = (Agent::open(AgentKind::Cpu)?, "a\"]\n\\N&lt;");
    let program = Program::new().cpu(name, |_: &aql::cpu::Workgroup| {});
    let mut graph = agent.graph();
    graph.launch(&agent.load(&program)?.kernel(name)?, Grid::SINGLE, ())?;
    let text = graph.compile()?.graphviz().to_string();
    assert!(
        text.contains("0 [label=\"0: a\\\"]\u{FFFD}\\\\N&amp;lt;\"]\n"),
        "{text}"
    );
    Ok(())
}
