//! Queues whose arguments are in the device's memory.

use crate::rig::{RING, Rig, assert_error, assert_says, over};
use aql::{Error, Feature, Launch, Result, Scope, Submit, Support};

/// Several laps of the ring in each way to submit, with the narrowest fences and new arguments every
/// time. A block that is stale leaves an element unwritten, or with an older value.
fn lap(rig: &Rig, mut queue: impl Submit) -> Result<()> {
    const STEPS: usize = 2 * RING as usize + 5;
    let (fill, launch) = (
        rig.kernel("fill"),
        Launch::new(over(1)).fences(Scope::Agent),
    );
    let (mut out, mut batch) = (rig.agent.buffer::<u32>(3 * STEPS + 1)?, rig.agent.batch());
    let mut graph = rig.agent.graph();
    let step = graph.launch(&fill, launch, (out.slice_mut(..)?, 0u32, 1u32))?;
    let mut plan = graph.compile()?;
    for at in 1..=3 * STEPS {
        let arguments = (out.slice_mut(at..=at)?, at as u32, 1u32);
        match (at - 1) / STEPS {
            // SAFETY: the kernel writes the one element of its slice.
            0 => unsafe { queue.launch(&fill, launch, arguments) }.map(drop)?,
            1 => batch.push(&fill, launch, arguments).map(drop)?,
            _ => {
                plan.set_argument(step, 0, arguments.0)?;
                plan.set_argument(step, 1, arguments.1)?;
                // SAFETY: as above.
                unsafe { queue.run(&plan) }?;
            }
        }
    }
    // SAFETY: as above.
    unsafe { queue.submit(&batch) }?;
    assert_eq!(out.to_vec()?, Vec::from_iter(0..=3 * STEPS as u32));
    Ok(())
}

#[test]
fn launches_batches_and_plans_see_new_arguments_or_the_queue_is_refused() -> Result<()> {
    let rig = Rig::new();
    let options = rig.plan_options().device_arguments(true);
    match rig.agent.support(Feature::VisibleDeviceMemory) {
        Support::Yes => {
            lap(&rig, &mut options.build()?)?;
            lap(&rig, &options.build_shared()?)?;
        }
        Support::No(why) => {
            assert_says(options.build(), &[&why]);
            assert_error!(options.build_shared(), Error::Unsupported { .. });
        }
    }
    Ok(())
}
