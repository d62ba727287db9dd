//! The planner against an oracle that compares every byte of every pair of steps.

use super::{Footprint, Touch, plan};
use aql_queue::Access::{Read, Write};

fn random_steps(rng: &mut fastrand::Rng) -> Vec<Footprint> {
    let (space, longest) = (rng.u64(1..80), rng.u64(1..40));
    let step = |rng: &mut fastrand::Rng| Footprint {
        is_alone: rng.u8(..16) == 0,
        touches: Vec::from_iter((0..rng.u8(..4)).map(|_| {
            let start = rng.u64(..space);
            Touch {
                addresses: start..start + rng.u64(..=longest),
                access: if rng.u8(..3) == 0 { Write } else { Read },
            }
        })),
    };
    (0..rng.u8(..24)).map(|_| step(rng)).collect()
}

fn overlap(a: &Touch, b: &Touch) -> bool {
    a.addresses.clone().any(|byte| b.addresses.contains(&byte))
}

fn clash(a: &Touch, b: &Touch) -> bool {
    (a.access == Write || b.access == Write) && overlap(a, b)
}

fn conflict(a: &Footprint, b: &Footprint) -> bool {
    let clashes = |a| b.touches.iter().any(|b| clash(a, b));
    a.is_alone || b.is_alone || a.touches.iter().any(clashes)
}

fn for_random_steps(check: impl Fn(&[Footprint])) {
    (0..2000).for_each(|seed| check(&random_steps(&mut fastrand::Rng::with_seed(seed))));
}

#[test]
fn each_step_is_in_the_first_phase_after_its_conflicts() {
    for_random_steps(|steps| {
        let mut phases = Vec::new();
        for step in steps {
            let earlier = steps.iter().zip(&phases);
            let conflicts = earlier.filter(|(earlier, _)| conflict(earlier, step));
            phases.push(conflicts.map(|(_, phase)| phase + 1).max().unwrap_or(0));
        }
        let planned = Vec::from_iter(plan(steps).iter().map(|it| it.phase));
        assert_eq!(planned, phases, "{steps:?}");
    });
}

#[test]
fn every_reason_is_true() {
    for_random_steps(|steps| {
        for (index, (step, placement)) in steps.iter().zip(plan(steps)).enumerate() {
            for wait in placement.waits {
                let earlier = &steps[..index][wait.step];
                let is_true = match wait.touches {
                    Some([theirs, own]) => clash(&earlier.touches[theirs], &step.touches[own]),
                    None => earlier.is_alone || step.is_alone,
                };
                assert!(is_true, "step {index}: {wait:?} in {steps:?}");
            }
        }
    });
}

#[test]
fn a_range_is_constant_unless_some_step_writes_it() {
    for_random_steps(|steps| {
        let touches = || steps.iter().flat_map(|step| &step.touches);
        let is_constant = |touch| !touches().any(|it| it.access == Write && overlap(it, touch));
        let planned = plan(steps).into_iter().flat_map(|it| it.is_constant);
        assert!(planned.eq(touches().map(is_constant)), "{steps:?}");
    });
}

#[test]
fn the_ends_of_the_address_space_are_like_any_other() {
    let write = |addresses| Footprint {
        touches: vec![Touch {
            addresses,
            access: Write,
        }],
        is_alone: false,
    };
    let steps = [0..1, u64::MAX - 1..u64::MAX, 0..u64::MAX].map(write);
    assert!(plan(&steps).iter().map(|it| it.phase).eq([0, 0, 1]));
}
