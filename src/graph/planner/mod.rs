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
use std::num::NonZeroU64;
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

/// A touch of a step that has been placed, by its number among all touches. The greatest is that of the
/// last phase. It is one word, since comparing these is most of the planner's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mark(NonZeroU64);

impl Mark {
    fn new(phase: usize, touch: usize) -> Self {
        Self(NonZeroU64::MIN.saturating_add((phase as u64) << 32 | touch as u64))
    }

    fn touch(self) -> usize {
        (self.0.get() - 1) as u32 as usize
    }
}

/// Places each of `steps`. They, and all their touches, are fewer than 2^32.
pub(super) fn plan(steps: &[Footprint]) -> Vec<Placement> {
    let (cell_count, cells) = cells(steps);
    let [mut reads, mut writes] = [(); 2].map(|()| Latest::<Mark>::new(cell_count));
    let mut placed = Vec::<Placement>::with_capacity(steps.len());
    // For each touch so far, its step and its place in that.
    let mut owners = Vec::<(usize, usize)>::with_capacity(cells.len());
    let (mut last_alone, mut last_phase) = (None, Vec::new());

    for (step, Footprint { touches, is_alone }) in steps.iter().enumerate() {
        let mut waits = Vec::new();
        for (own, touch) in touches.iter().enumerate() {
            let cells = || cells[owners.len() + own].clone();
            let read = (touch.access == Access::Write).then(|| reads.within(cells()));
            let latest = writes.within(cells()).max(read.flatten());
            waits.extend(latest.map(|mark| {
                let (step, theirs) = owners[mark.touch()];
                let touches = Some([theirs, own]);
                Wait { step, touches }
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
            let marks = match touch.access {
                Access::Read => &mut reads,
                Access::Write => &mut writes,
            };
            marks.raise(cells[owners.len()].clone(), Mark::new(phase, owners.len()));
            owners.push((step, own));
        }
        placed.push(Placement {
            phase,
            waits,
            is_constant: Vec::new(),
        });
    }

    let mut is_constant = cells.into_iter().map(|it| writes.within(it).is_none());
    for (placement, step) in placed.iter_mut().zip(steps) {
        placement.is_constant = is_constant.by_ref().take(step.touches.len()).collect();
    }
    placed
}

/// How many cells there are at most, and those of each touch of each step. A *cell* lies between two
/// neighbours among the addresses at which ranges start or end.
fn cells(steps: &[Footprint]) -> (usize, Vec<Range<usize>>) {
    let touches = steps.iter().flat_map(|step| &step.touches);
    let ends = touches.map(|touch| [touch.addresses.start, touch.addresses.end]);
    let mut bounds: Vec<_> = ends.clone().flatten().collect();
    bounds.sort_unstable();
    bounds.dedup();
    let cell = |address| bounds.partition_point(|&bound| bound < address);
    let cells = ends.map(|[start, end]| cell(start)..cell(end));
    (bounds.len(), cells.collect())
}
