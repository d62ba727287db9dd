//! Copies and fills in a graph.

use super::run;
use crate::rig::{Rig, assert_says, over};
use aql::Result;

#[test]
fn any_alignment_and_length_will_do() -> Result<()> {
    let rig = Rig::new();
    let source = Vec::from_iter((0..5000).map(|at| (at % 251) as u8));
    let (from, mut graph) = (rig.agent.buffer_from(&source)?, rig.agent.graph());
    let (mut to, mut expected) = (rig.agent.buffer::<u8>(1 << 16)?, vec![0; 1 << 16]);
    let mut next = 0;
    for (skip, shift) in [(0, 0), (3, 3), (5, 1), (2, 7)] {
        for len in [0, 1, 14, 33, 4200] {
            let [copied, filled] = [(); 2].map(|()| {
                let start = (next + 1_usize).next_multiple_of(16) + skip;
                next = start + len;
                start..next
            });
            graph.copy(
                to.slice_mut(copied.clone())?,
                from.slice(shift..shift + len)?,
            )?;
            expected[copied].copy_from_slice(&source[shift..][..len]);
            let words = filled.start..filled.start + len / 4 * 4;
            graph.fill(to.slice_mut(words.clone())?.cast()?, [1u8, 2, 3, 4])?;
            expected[words].as_chunks_mut().0.fill([1, 2, 3, 4]);
        }
    }
    graph.fill(to.slice_mut(65_000..65_038)?.cast()?, 0x0605_u16)?;
    expected[65_000..65_038].as_chunks_mut().0.fill([5, 6]);
    graph.fill(to.slice_mut(65_501..)?, 9)?;
    expected[65_501..].fill(9);
    run(&mut rig.plan_queue(), &graph.compile()?)?;
    assert!(to.to_vec()? == expected);
    Ok(())
}

#[test]
fn their_ranges_and_values_change_but_not_their_lengths() -> Result<()> {
    let rig = Rig::new();
    let (mut a, mut b) = (
        rig.agent.buffer::<u16>(4)?,
        rig.agent.host_buffer::<u16>(4)?,
    );
    let mut graph = rig.agent.graph();
    assert_says(graph.copy(&mut b, a.slice(1..)?), &["differ in length"]);
    let fill = graph.fill(a.slice_mut(..2)?, 1)?;
    let copy = graph.copy(b.slice_mut(..2)?, a.slice(..2)?)?;
    let mut plan = graph.compile()?;

    assert_says(plan.set_argument(copy, 0, &mut b), &["differ in length"]);
    assert_says(plan.set_argument(copy, 0, a.slice_mut(1..3)?), &["overlap"]);
    assert_says(plan.set_argument(copy, 0, b.slice(..2)?), &["writable"]);
    assert_says(plan.set_argument(copy, 2, 1u64 << 20), &["argument 0"]);
    assert_says(plan.set_argument(fill, 0, &mut a), &["as long as before"]);
    assert_says(plan.set_argument(fill, 1, 1u32), &["same size"]);
    assert_says(plan.set_grid(fill, over(1)), &["no grid"]);

    plan.set_argument(fill, 0, a.slice_mut(1..3)?)?;
    plan.set_argument(fill, 1, 0x0102_u16)?;
    plan.set_argument(copy, 0, b.slice_mut(2..)?)?;
    plan.set_argument(copy, 1, a.slice(2..)?)?;
    run(&mut rig.plan_queue(), &plan)?;
    assert_eq!(
        [a.to_vec()?, b.to_vec()?],
        [[0, 0x0102, 0x0102, 0], [0, 0, 0x0102, 0]]
    );
    Ok(())
}
