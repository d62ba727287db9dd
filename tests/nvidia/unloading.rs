//! What a dropped module holds goes back, and meanwhile is in nobody's way.

use crate::rig::{LongKernel, ONE, both_kinds, open};
use aql::{MemoryKind, Program, Result};
use std::thread;
use std::time::{Duration, Instant};

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn large_variables_go_back_after_the_running_kernel_and_hold_nothing_up() -> Result<()> {
    const BYTES: u64 = 1 << 30;
    let ptx = format!(
        ".version 7.0\n.target sm_70\n.address_size 64
        .visible .global .b8 large[{BYTES}]; .visible .entry k() {{ ret; }}"
    );
    let (agent, module) = open()?;
    let free = || agent.budget(MemoryKind::Device).map(|budget| budget.free);
    for options in both_kinds(&agent) {
        let (large, mut busy) = (agent.load(&Program::new().ptx(&ptx))?, options.build()?);
        let (long, before) = (LongKernel::start(&module, &mut busy)?, free()?);
        drop(large);
        thread::sleep(Duration::from_millis(20));
        let mut counter = agent.buffer::<u32>(1)?;
        // SAFETY: the kernel adds to the one element.
        unsafe { (agent.queue()?).launch(&module.kernel("count")?, ONE, (&mut counter,)) }?;
        assert_eq!(counter.to_vec()?, [1]);
        long.assert_running();
        drop(long);
        let began = Instant::now();
        while free()? < before + BYTES / 2 {
            assert!(
                began.elapsed() < Duration::from_secs(10),
                "it is still held"
            );
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}
