//! Ordinary CUDA on a default queue.

use crate::rig::{assert_early_returns, language};
use aql::{Agent, AgentKind, Grid, Result};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn called_functions_have_ids_group_memory_and_barriers() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let (rotate, mut queue) = (language(&agent)?.kernel("rotate")?, agent.queue()?);
    for (size, groups) in [
        ([5, 3, 2], [1, 1, 1]),
        ([7, 5, 3], [40, 30, 5]),
        ([32, 32, 1], [9, 1, 70]),
    ] {
        let items = [0, 1, 2].map(|d| size[d] * groups[d]);
        let (width, n): (usize, usize) = (size.iter().product(), items.iter().product());
        let input = agent.buffer_from(&Vec::from_iter(0..n as u32))?;
        let mut out = agent.buffer::<u32>(n)?;
        // SAFETY: both buffers have an element for each work-item.
        unsafe { queue.launch(&rotate, Grid::new(items, size), (&input, &mut out)) }?;
        let expected = (0..n)
            .map(|i| ((i / width * width + (i + 1) % width) * 10_usize.pow(i as u32 % 4)) as u32);
        assert!(out.to_vec()?.into_iter().eq(expected), "{size:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn threads_that_have_returned_hold_up_no_barrier() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let shapes = [
        (1, 1),
        (2, 9000),
        (33, 5000),
        (100, 3),
        (1000, 700),
        (1024, 1),
    ];
    assert_early_returns(&mut agent.queue()?, &shapes)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn parameters_of_any_size_and_warp_shuffles_work() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let (module, mut queue) = (language(&agent)?, agent.queue()?);
    let (by_value, warp_sum) = (module.kernel("by_value")?, module.kernel("warp_sum")?);
    queue.prepare(&by_value)?;
    let table: [u32; 1000] = std::array::from_fn(|i| (i * i) as u32);
    for n in [64, 1 << 20] {
        let (mut out, grid) = (agent.buffer::<u32>(n)?, Grid::linear(n, 64));
        for times in 1..=40_u16 {
            // SAFETY: there is an element for each work-item.
            unsafe { queue.launch(&by_value, grid, (7_u8, &mut out, times, table)) }?;
        }
        assert!(
            out.to_vec()?
                .into_iter()
                .eq((0..n).map(|i| table[i % 1000] * 40 + 7))
        );
        // SAFETY: as above.
        unsafe { queue.launch(&warp_sum, grid, (&mut out,)) }?;
        assert!(
            out.to_vec()?
                .into_iter()
                .eq((0..n as u32).map(|i| i / 32 * 1024 + 496))
        );
    }
    Ok(())
}
