//! What only a real GPU can show: its caches, its connections and its memory.

use crate::rig::{LongKernel, ONE, both_kinds, open, open_with};
use aql::{Grid, Launch, MemoryKind, Result, Wait};
use aql_syscalls::{Probe, Threads};
use std::thread;

/// Each step reads what another multiprocessor, or the host, has just overwritten, at addresses
/// that it has read before.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn no_cache_serves_a_kernel_stale_data() -> Result<()> {
    let (agent, module) = open_with(&["scale_add"])?;
    let (step, [default, resident]) = (module.kernel("scale_add")?, both_kinds(&agent));
    for (n, options) in [
        (256, &default),
        (40_000, &default),
        (1, &resident),
        (1000, &resident),
    ] {
        let mut queue = options.build()?;
        let mut host = agent.host_buffer::<u32>(n)?;
        let (mut a, mut b) = (agent.buffer::<u32>(n)?, agent.buffer::<u32>(n)?);
        for round in 0..1000 {
            host.view_mut()?.fill(round);
            let grid = |step: u32| Grid::linear(n, 32 << ((round + step) % 4));
            // SAFETY: every buffer has `n` elements.
            unsafe {
                queue.launch(&step, grid(0), (&host, &mut a, 1_u32, 1_u32, n as u32))?;
                queue.launch(&step, grid(1), (&a, &mut b, 3_u32, 0_u32, n as u32))?;
                queue.launch(&step, grid(2), (&b, &mut a, 1_u32, 2_u32, n as u32))?;
                queue.launch(&step, grid(3), (&a, &mut host, 2_u32, 0_u32, n as u32))?;
            }
            assert!(
                host.view()?.iter().all(|&value| value == 6 * round + 10),
                "{n}, {round}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn dispatches_from_eight_threads_lose_repeat_and_tear_nothing() -> Result<()> {
    checksums(false, 500_000)?;
    checksums(true, 100_000_000)
}

fn checksums(resident: bool, total: u64) -> Result<()> {
    const THREADS: u64 = 8;
    let (agent, module) = open_with(&["checksum"])?;
    let kernel = module.kernel("checksum")?;
    let options = agent.queue_builder().capacity(8192).wait(Wait::Spin);
    let queue = options
        .resident(resident)
        .wait_when_full(true)
        .build_shared()?;
    let (totals, seen) = (
        agent.buffer::<u64>(3)?,
        agent.buffer::<u32>(total as usize)?,
    );
    let (launch, buffers) = (
        Launch::new(ONE).barrier(false),
        (totals.address(), seen.address()),
    );

    let submit = |first: u64| -> Result<u64> {
        let mut sum = 0_u64;
        for id in (first..total).step_by(THREADS as usize) {
            let (a, b) = (id.wrapping_mul(0xD1B5_4A32_D192_ED03), !id);
            let check = aql_kernels::checksum(id, a, b);
            sum = sum.wrapping_add(check);
            // SAFETY: the kernel adds atomically within the buffers, which outlive the work.
            unsafe { queue.launch(&kernel, launch, (buffers.0, buffers.1, id, a, b, check)) }?;
        }
        Ok(sum)
    };
    let run = |probe: &Probe| {
        thread::scope(|scope| {
            let spawn = |first| scope.spawn(move || probe.watch(|| submit(first)));
            let threads = Vec::from_iter((0..THREADS).map(spawn));
            let sums = threads
                .into_iter()
                .map(|thread| thread.join().unwrap().unwrap().unwrap());
            sums.fold(0, u64::wrapping_add)
        })
    };
    let (sum, report) = aql_syscalls::count(Threads::Chosen, run).unwrap();
    assert_eq!(report.syscalls().total(), 0, "{}", report.syscalls());
    queue.wait_idle()?;
    assert_eq!(totals.to_vec()?, [total, sum, 0]);
    assert_eq!(seen.to_vec()?.iter().position(|&times| times != 1), None);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn more_busy_queues_than_the_gpu_has_connections_hold_up_no_other() -> Result<()> {
    let (agent, module) = open()?;
    let (empty, mut busy) = (module.kernel("empty")?, Vec::new());
    for _ in 0..20 {
        let mut queue = agent.queue()?;
        let long = LongKernel::start(&module, &mut queue)?;
        // SAFETY: the kernel does nothing.
        unsafe { queue.launch(&empty, ONE, ()) }?;
        busy.push((long, queue));
    }
    let mut queue = agent.queue()?;
    // SAFETY: as above.
    (0..10).try_for_each(|_| unsafe { queue.launch(&empty, ONE, ()) }.map(drop))?;
    queue.wait_idle()?;
    busy.iter().for_each(|(long, _)| long.assert_running());
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn dropped_memory_goes_back_to_the_driver_beside_a_running_kernel() -> Result<()> {
    let (agent, module) = open()?;
    let free = || agent.budget(MemoryKind::Device).map(|budget| budget.free);
    for options in both_kinds(&agent) {
        let mut queue = options.build()?;
        let (long, before) = (LongKernel::start(&module, &mut queue)?, free()?);
        for _ in 0..3 {
            let buffer = agent.buffer::<u8>(1 << 30)?;
            assert!(free()? <= before - (1 << 30) + (32 << 20));
            drop(buffer);
            assert!(free()? >= before - (32 << 20));
        }
        long.assert_running();
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn allocating_and_reading_go_on_while_a_kernel_fills_the_gpu() -> Result<()> {
    let (agent, module) = open()?;
    let (mut queue, small) = (agent.queue()?, agent.buffer_from(&[7_u32])?);
    let full = Grid::blocks(2 * agent.compute_units() as usize, 1024);
    thread::scope(|scope| {
        let long = LongKernel::start_on(full, &module, &mut queue)?;
        // This one needs a multiprocessor.
        let large = scope.spawn(|| agent.buffer::<u8>(64 << 20).map(drop));
        thread::sleep(std::time::Duration::from_millis(50));
        for bytes in [4, 31 << 20] {
            agent.buffer::<u8>(bytes)?;
        }
        assert_eq!(small.to_vec()?, [7]);
        long.assert_running();
        drop(long);
        large.join().unwrap()
    })
}
