//! Byte ranges in, order out. It knows nothing of devices.
//!
//! Two steps *conflict* if one writes a byte that the other touches, or if either must run alone.
//! Each step goes in the first *phase* after all the earlier steps that it conflicts with. So the steps
//! of a phase may overlap, running the phases in order equals running the steps in order, and no
//! plan has fewer phases. It takes O(n log n) time for n ranges.

mod latest;
#[cfg(test)]
mod tests;

use aql_queue::Access;
use latest::Latest;
use std::ops::Range;

/// What a step does to a range of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Touch {
    pub(super) addresses: Range<u64>,
    pub(super) access: Access,
}

/// All that the planner knows of a step. Each argument has a touch, which may be empty.
#[derive(Clone, Debug)]
pub(super) struct Footprint {
    pub(super) touches: Vec<Touch>,
    pub(super) is_alone: bool,
}

/// What the planner makes of a step.
#[derive(Clone, Debug, Default)]
pub(super) struct Placement {
    pub(super) phase: usize,
    /// Steps that it conflicts with, the one that decides its phase among them.
    pub(super) waits: Vec<Wait>,
    /// For each touch, whether no step writes any of it.
    pub(super) is_constant: Vec<bool>,
}

/// Why a step comes after an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    pub(super) step: usize,
    /// The touches that conflict, the earlier step's first; `None` if one step runs alone.
    pub(super) touches: Option<[usize; 2]>,
}

/// A touch of a step that has been placed. The greatest is that of the last phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    phase: u32,
    step: u32,
    touch: u32,
}

/// Places each of `steps`, of which there are fewer than 2^32.
pub(super) fn plan(steps: &[Footprint]) -> Vec<Placement> {
    let bounds = bounds(steps);
    let cells = |touch: &Touch| {
        let cell = |address| bounds.partition_point(|&bound| bound < address);
        cell(touch.addresses.start)..cell(touch.addresses.end)
    };
    let [mut reads, mut writes] = [(); 2].map(|()| Latest::<Mark>::new(bounds.len()));
    let mut placed = Vec::<Placement>::with_capacity(steps.len());
    let (mut last_alone, mut last_phase) = (None, Vec::new());

    for (step, Footprint { touches, is_alone }) in steps.iter().enumerate() {
        let mut waits = Vec::new();
        for (own, touch) in touches.iter().enumerate() {
            let read = (touch.access == Access::Write).then(|| reads.within(cells(touch)));
            let latest = writes.within(cells(touch)).max(read.flatten());
            waits.extend(latest.map(|mark| Wait {
                step: mark.step as usize,
                touches: Some([mark.touch as usize, own]),
            }));
        }
        // Waiting for a step that ran alone covers all that came before it.
        waits.retain(|wait| Some(wait.step) >= last_alone);
        let alone = |&step: &usize| Wait {
            step,
            touches: None,
        };
        if *is_alone {
            waits = last_phase.iter().map(alone).collect();
            last_alone = Some(step);
        } else if waits.is_empty() {
            waits.extend(last_alone.as_ref().map(alone));
        }

        let after = waits.iter().map(|wait| placed[wait.step].phase + 1);
        let phase = after.max().unwrap_or(0);
        match last_phase.first().map(|&other| placed[other].phase) {
            Some(last) if last > phase => {}
            Some(last) if last == phase => last_phase.push(step),
            _ => last_phase = vec![step],
        }
        for (own, touch) in touches.iter().enumerate() {
            let [phase, step, own] = [phase, step, own].map(|number| number as u32);
            let marks = match touch.access {
                Access::Read => &mut reads,
                Access::Write => &mut writes,
            };
            let mark = Mark {
                phase,
                step,
                touch: own,
            };
            marks.raise(cells(touch), mark);
        }
        placed.push(Placement {
            phase,
            waits,
            is_constant: Vec::new(),
        });
    }

    for (placement, step) in placed.iter_mut().zip(steps) {
        let is_constant = |touch| writes.within(cells(touch)).is_none();
        placement.is_constant = step.touches.iter().map(is_constant).collect();
    }
    placed
}

/// Every address at which a range starts or ends, in order. A *cell* lies between two neighbours.
fn bounds(steps: &[Footprint]) -> Vec<u64> {
    let touches = steps.iter().flat_map(|step| &step.touches);
    let ends = touches.flat_map(|touch| [touch.addresses.start, touch.addresses.end]);
    let mut bounds: Vec<_> = ends.collect();
    bounds.sort_unstable();
    bounds.dedup();
    bounds
}
