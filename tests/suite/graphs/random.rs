//! Random graphs, changed at random between runs, against running their steps in order on the host.

use super::run;
use crate::rig::{Rig, over};
use aql::{Buffer, Graph, Grid, MemoryKind, Plan, Result, SliceMut, Step};
use fastrand::Rng;
use std::env;
use std::ops::Range;

const ARENAS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Device, MemoryKind::Host];
/// The length of an arena, in units.
const UNITS: usize = 24;

/// Elements of an arena.
type Place = (usize, Range<usize>);

#[derive(Clone, Copy, Debug)]
enum Kind {
    ScaleAdd,
    Copy,
    Fill,
    /// Of the first element, through a bare address.
    Store,
}

#[derive(Clone, Debug)]
struct Operation {
    kind: Kind,
    to: Place,
    from: Place,
    value: u32,
}

struct World {
    rig: Rig,
    rng: Rng,
    /// The elements in a unit. Long kernels give a missing wait on a real GPU time to show.
    unit: usize,
    arenas: Vec<Buffer<u32>>,
    model: Vec<Vec<u32>>,
}

impl World {
    fn place(&mut self, len: usize, apart_from: Option<&Place>) -> Place {
        loop {
            let (arena, start) = (
                self.rng.usize(..ARENAS.len()),
                self.rng.usize(..=UNITS * self.unit - len),
            );
            let overlaps = |(other, range): &Place| {
                *other == arena && start < range.end && range.start < start + len
            };
            if !apart_from.is_some_and(overlaps) {
                return (arena, start..start + len);
            }
        }
    }

    fn operation(&mut self) -> Operation {
        let kind = match self.rng.u8(..24) {
            0 => Kind::Store,
            1..3 => Kind::Fill,
            3..8 => Kind::Copy,
            _ => Kind::ScaleAdd,
        };
        let longest = [1, 2, 6][self.rng.usize(..3)] * self.unit;
        let len = self.rng.usize(1..=longest);
        let to = self.place(len, None);
        let from = self.place(len, Some(&to));
        let value = self.rng.u32(..);
        Operation {
            kind,
            to,
            from,
            value,
        }
    }

    fn record(&mut self, graph: &mut Graph, operation: &Operation) -> Result<Step> {
        let Operation {
            kind,
            to,
            from,
            value,
        } = operation.clone();
        let (mut all, n) = (
            Vec::from_iter(self.arenas.iter_mut().map(SliceMut::from)),
            to.1.len(),
        );
        match kind {
            Kind::ScaleAdd => {
                let (from, to) = (
                    all[from.0].as_slice().slice(from.1)?,
                    all[to.0].alias(to.1)?,
                );
                self.rig.record(
                    graph,
                    "scale_add",
                    over(n),
                    (from, to, 3u32, value, n as u32),
                )
            }
            Kind::Copy if to.0 != from.0 => {
                let target = all.swap_remove(to.0).slice(to.1)?;
                let source = all.get(from.0).unwrap_or_else(|| &all[to.0]);
                graph.copy(target, source.as_slice().slice(from.1)?)
            }
            Kind::Copy => {
                let middle = to.1.start.max(from.1.start);
                let (low, high) = all.swap_remove(to.0).split_at(middle)?;
                match to.1.start == middle {
                    true => graph.copy(high.slice(..n)?, low.as_slice().slice(from.1)?),
                    false => graph.copy(low.slice(to.1)?, high.as_slice().slice(..n)?),
                }
            }
            Kind::Fill => graph.fill(all.swap_remove(to.0).slice(to.1)?, value),
            Kind::Store => {
                let address = all[to.0].as_slice().slice(to.1)?.address();
                graph.launch(
                    &self.rig.module.kernel("store")?,
                    Grid::SINGLE,
                    (address, value),
                )
            }
        }
    }

    /// Gives a step another destination, source or value.
    fn change(&mut self, plan: &mut Plan, step: Step, operation: &mut Operation) -> Result<()> {
        let Operation {
            kind,
            to,
            from,
            value,
        } = operation;
        let is_scale_add = usize::from(matches!(kind, Kind::ScaleAdd));
        match (*kind, self.rng.u8(..3)) {
            (Kind::ScaleAdd | Kind::Copy | Kind::Fill, 0) => {
                *to = self.place(to.1.len(), Some(from));
                plan.set_argument(
                    step,
                    is_scale_add,
                    self.arenas[to.0].slice_mut(to.1.clone())?,
                )
            }
            (Kind::ScaleAdd, 1) | (Kind::Copy, _) => {
                *from = self.place(to.1.len(), Some(to));
                plan.set_argument(
                    step,
                    1 - is_scale_add,
                    self.arenas[from.0].slice(from.1.clone())?,
                )
            }
            _ => {
                *value = self.rng.u32(..);
                plan.set_argument(step, 1 + 2 * is_scale_add, *value)
            }
        }
    }

    fn apply(
        &mut self,
        Operation {
            kind,
            to,
            from,
            value,
        }: &Operation,
    ) {
        let source = self.model[from.0][from.1.clone()].to_vec();
        let pairs = self.model[to.0][to.1.clone()].iter_mut().zip(source);
        for (at, (to, from)) in pairs.enumerate() {
            *to = match kind {
                Kind::ScaleAdd => from.wrapping_mul(3).wrapping_add(*value),
                Kind::Copy => from,
                Kind::Store if at > 0 => break,
                Kind::Fill | Kind::Store => *value,
            };
        }
    }

    fn check_one_graph(&mut self, seed: u64) -> Result<()> {
        self.rng.seed(seed);
        let (mut graph, mut steps) = (self.rig.agent.graph(), Vec::new());
        // A bare address is not tracked, so each arena gets a use that is.
        for arena in &mut self.arenas {
            self.rig.record(
                &mut graph,
                "empty",
                Grid::SINGLE,
                (aql::Indirect(arena.slice_mut(..0)?),),
            )?;
        }
        for _ in 0..self.rng.usize(1..40) {
            let operation = self.operation();
            steps.push((self.record(&mut graph, &operation)?, operation));
        }
        let (mut plan, mut queues) = (
            graph.compile()?,
            [self.rig.plan_queue(), self.rig.plan_queue()],
        );
        for _ in 0..3 {
            run(&mut queues[self.rng.usize(..2)], &plan)?;
            steps
                .iter()
                .for_each(|(_, operation)| self.apply(operation));
            for _ in 0..self.rng.u8(..3) {
                let at = self.rng.usize(..steps.len());
                let (step, operation) = &mut steps[at];
                self.change(&mut plan, *step, operation)?;
            }
        }
        for (arena, model) in self.arenas.iter().zip(&self.model) {
            assert!(
                arena.to_vec()? == *model,
                "seed {seed}: {}",
                plan.graphviz()
            );
        }
        Ok(())
    }
}

#[test]
fn they_give_the_result_of_their_steps_in_order() -> Result<()> {
    // An agent that is only modelled is given fewer launches.
    let is_slow = env::var_os("AQL_TEST_LAUNCHES").is_some();
    let sizes: &[_] = if is_slow {
        &[(5, 12)]
    } else {
        &[(5, 100), (4000, 40)]
    };
    for &(unit, graphs) in sizes {
        let (rig, len) = (Rig::new(), UNITS * unit);
        let arenas = ARENAS.map(|kind| rig.agent.buffer_in(kind, len).unwrap());
        let mut world = World {
            rig,
            rng: Rng::new(),
            unit,
            arenas: arenas.into(),
            model: vec![vec![0; len]; ARENAS.len()],
        };
        (0..graphs).try_for_each(|seed| world.check_one_graph(seed))?;
    }
    Ok(())
}
