//! The steps that a cache could spoil, if the library's narrowest fences were too narrow.

use anyhow::Context;
use aql::{Feature, Grid, Launch, Scope};

use super::patient::{Patient, Verdict, kernel, passed, verify};

/// Each run of a graph puts new values where the last one's may still be cached. Each link of it
/// rotates the values, so its workgroups read what other compute units, and other dies, have
/// written. The graph forks, joins, and ends in steps that overlap.
pub(super) fn graph(patient: &Patient) -> Verdict {
    const ROUNDS: u32 = 4;
    const LINKS: usize = 4;
    /// More than a workgroup, and odd, so that steps share cache lines too.
    const SHIFT: usize = 97;
    let agent = patient.open()?;
    let (scale, mut queue) = (kernel(&agent, "scale_add")?, patient.queue(&agent).build()?);
    let count = 64 * agent.compute_units() as usize + 2 * SHIFT;
    let (mut from, mut to) = (agent.buffer::<u32>(count)?, agent.buffer::<u32>(count)?);
    let (mut input, mut on_host) = (agent.buffer(count)?, agent.host_buffer(count)?);

    let mut graph = agent.graph();
    graph.copy(&mut from, &input)?;
    let mut steps = Vec::new();
    for _ in 0..LINKS {
        // Rotates by `SHIFT`, in two steps that overlap.
        for (source, target) in [
            (SHIFT..count, 0..count - SHIFT),
            (0..SHIFT, count - SHIFT..count),
        ] {
            let (items, x, y) = (source.len(), from.slice(source)?, to.slice_mut(target)?);
            steps.push(graph.launch(
                &scale,
                Grid::linear(items, 64),
                (x, y, 3u32, 0u32, items as u32),
            )?);
        }
        (from, to) = (to, from);
    }
    graph.copy(&mut on_host, &from)?;
    graph.copy(&mut to, &from)?;
    let mut plan = graph.compile()?;

    for round in 1..=ROUNDS {
        input.write(0, &Vec::from_iter((0..count as u32).map(|i| i * round)))?;
        for &step in &steps {
            plan.set_argument(step, 3, round)?;
        }
        // SAFETY: each launch keeps to its two slices, and writes only the second.
        unsafe { queue.run(&plan) }?;
        let expected = |i| {
            let first = (i + (LINKS * SHIFT) as u32) % count as u32 * round;
            (0..LINKS).fold(first, |value, _| 3 * value + round)
        };
        verify(&on_host.to_vec()?, expected)
            .with_context(|| format!("run {round}, on the host"))?;
        verify(&to.to_vec()?, expected).with_context(|| format!("run {round}, on the device"))?;
    }
    passed("each step of a graph saw what other compute units and the host had written")
}

/// Each lap of the ring puts new arguments where the last lap's may still be cached. HIP's write, fence
/// and read-back are all that keeps the doorbell from passing them.
pub(super) fn vram_arguments(patient: &Patient) -> Verdict {
    const SLOTS: u32 = 64;
    const LAUNCHES: u32 = 3 * SLOTS;
    patient.with(Feature::VisibleDeviceMemory, |agent| {
        let (fill, mut out) = (
            kernel(agent, "fill")?,
            agent.host_buffer(LAUNCHES as usize)?,
        );
        let options = patient.queue(agent).capacity(SLOTS).wait_when_full(true);
        let mut queue = options.device_arguments(true).build()?;
        let launch = Launch::new(Grid::SINGLE).acquire(Scope::Agent);
        for (at, value) in (0..).zip(1..=LAUNCHES) {
            // SAFETY: the kernel writes one element.
            unsafe { queue.launch(&fill, launch, (out.slice_mut(at..=at)?, value, 1u32)) }?;
        }
        verify(&out.to_vec()?, |i| i + 1)?;
        passed("kernels read arguments in VRAM that the host had just rewritten")
    })
}
