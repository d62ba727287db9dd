//! Random changes to small plans, after each of which no two steps that conflict may be out of order.
//! Most are of the kinds that keep the plan, and what decides that is the same for every agent.

use super::phases;
use aql::cpu::Workgroup;
use aql::{Agent, AgentKind, ArgumentList, Buffer, Grid, Indirect, Program, Result};
use fastrand::Rng;
use std::ops::Range;

const BUFFERS: usize = 6;
const LEN: usize = 4;

#[derive(Clone, Debug)]
struct Use {
    /// The last buffer wraps the first.
    buffer: usize,
    range: Range<usize>,
    writes: bool,
}

impl Use {
    fn random(rng: &mut Rng, buffer: usize) -> Self {
        let start = rng.usize(..LEN);
        Self {
            buffer,
            range: start..rng.usize(start..=LEN),
            writes: rng.u8(..3) == 0,
        }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.buffer % BUFFERS == other.buffer % BUFFERS
            && (self.writes || other.writes)
            && self.range.clone().any(|at| other.range.contains(&at))
    }
}

/// Its arguments are the two uses, and a value.
#[derive(Debug)]
struct Model {
    uses: [Use; 2],
    has_bare_address: bool,
}

impl Model {
    fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts = |own: &Use| other.uses.iter().any(|it| own.conflicts_with(it));
        self.has_bare_address || other.has_bare_address || self.uses.iter().any(conflicts)
    }
}

#[test]
fn no_change_leaves_a_conflict_out_of_order() -> Result<()> {
    let agent = Agent::open(AgentKind::Cpu)?;
    let program = Program::new().cpu("take", |_: &Workgroup, _: u64| {});
    let take = agent.load(&program)?.kernel("take")?;
    let elsewhere = agent.buffer::<u32>(1)?;
    let buffers = (0..BUFFERS).map(|_| agent.buffer(LEN));
    let mut buffers = buffers.collect::<Result<Vec<Buffer<u32>>>>()?;
    // SAFETY: the first buffer outlives it, and no plan is run.
    buffers.push(unsafe { agent.wrap(buffers[0].address(), LEN, ()) }?);

    for seed in 0..300 {
        let (rng, mut graph) = (&mut Rng::with_seed(seed), agent.graph());
        let (mut steps, mut models) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(2..6) {
            let picked = [rng.usize(..BUFFERS / 2), rng.usize(BUFFERS / 2..=BUFFERS)];
            let (uses, mut list) = (picked.map(|it| Use::random(rng, it)), ArgumentList::new());
            for (it, buffer) in uses.iter().zip(buffers.get_disjoint_mut(picked).unwrap()) {
                match it.writes {
                    true => list.buffer(Indirect(buffer.slice_mut(it.range.clone())?)),
                    false => list.buffer(Indirect(buffer.slice(it.range.clone())?)),
                };
            }
            steps.push(graph.launch(&take, Grid::SINGLE, &*list.value(0u64))?);
            models.push(Model {
                uses,
                has_bare_address: false,
            });
        }
        let mut plan = graph.compile()?;
        for _ in 0..30 {
            let (at, index) = (rng.usize(..steps.len()), rng.usize(..2));
            let (step, model) = (steps[at], &mut models[at]);
            if rng.u8(..16) == 0 {
                model.has_bare_address = rng.bool();
                let value = elsewhere.address().get() * u64::from(model.has_bare_address);
                plan.set_argument(step, 2, value)?;
            } else {
                let buffer = match rng.bool() {
                    true => model.uses[rng.usize(..2)].buffer,
                    false => rng.usize(..=BUFFERS),
                };
                model.uses[index] = Use::random(rng, buffer);
                let (Use { range, writes, .. }, buffer) =
                    (model.uses[index].clone(), &mut buffers[buffer]);
                match writes {
                    true => plan.set_argument(step, index, Indirect(buffer.slice_mut(range)?)),
                    false => plan.set_argument(step, index, Indirect(buffer.slice(range)?)),
                }?;
            }
            let phases = phases(&plan);
            let phase = |step| phases.iter().position(|it| it.contains(&step)).unwrap();
            for (later, model) in models.iter().enumerate() {
                for earlier in (0..later).filter(|&it| models[it].conflicts_with(model)) {
                    assert!(
                        phase(earlier) < phase(later),
                        "seed {seed}: {earlier} and {later} of {models:#?} in {phases:?}"
                    );
                }
            }
        }
    }
    Ok(())
}
