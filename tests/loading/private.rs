//! Scratch and stack.

use crate::rig::{assert_says, compile, compile_for, load, run, simulated};
use aql::{Grid, MemoryKind, Program};
use kfd_sim::{Gpu, Processor, Sim};

/// The device memory that a queue takes for `table` of `code`, and what the kernel gives.
fn table(code: &[u8], grid: Grid) -> (u64, i32) {
    let (agent, module) = load(code);
    let (table, mut out) = (module.kernel("table").unwrap(), agent.buffer(1).unwrap());
    let (mut queue, free) = (agent.queue().unwrap(), || {
        agent.budget(MemoryKind::Device).unwrap().free
    });
    let before = free();
    queue.prepare(&table).unwrap();
    // SAFETY: the kernel writes one element, the same from every work-item.
    unsafe { queue.launch(&table, grid, (&mut out, 5)) }.unwrap();
    (before - free(), out.to_vec().unwrap()[0])
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_large_array_gets_fewer_waves() {
    let outcome = Sim::new(Gpu::Gfx942).vram(8 << 30).test(|_| {
        // One workgroup of 16 waves for each of 32 engines.
        for (words, most) in [(4096, 540_000_000), (25_000, 3_300_000_000)] {
            let (bytes, result) = table(
                &compile(&format!("big_private.hip -DWORDS={words}")),
                Grid::blocks(2, 1024),
            );
            assert!(
                bytes <= most && result == 7,
                "{words} words: {bytes} bytes, {result}"
            );
        }
    });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_gpu_without_room_for_the_largest_workgroups_runs_smaller_ones() {
    let outcome = Sim::new(Gpu::Gfx942).vram(3_000_000_000).test(|_| {
        let code = compile("big_private.hip -DWORDS=25000");
        let (bytes, result) = table(&code, Grid::SINGLE);
        // Eight waves for each of 32 engines.
        assert_eq!((bytes / 100_000_000, result), (16, 7));

        let (agent, module) = load(&code);
        let (table, mut out) = (
            module.kernel("table").unwrap(),
            agent.buffer::<i32>(1).unwrap(),
        );
        let large = run(&agent, &table, Grid::blocks(1, 1024), (&mut out, 5));
        assert_says(large, &["free device memory", "smaller workgroups"]);
    });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn the_least_budget_takes_what_hip_does_and_refuses_larger_workgroups() {
    simulated(|_| {
        for (words, most) in [(4096, 34_000_000), (25_000, 205_000_000)] {
            let (agent, module) = load(&compile(&format!("big_private.hip -DWORDS={words}")));
            let (table, mut out) = (
                module.kernel("table").unwrap(),
                agent.buffer::<i32>(1).unwrap(),
            );
            let mut queue = agent.queue_builder().scratch_budget(0).build().unwrap();
            let free = || agent.budget(MemoryKind::Device).unwrap().free;
            let before = free();
            queue.prepare(&table).unwrap();
            // The driver rounds what is free to 2 MiB.
            let taken = before - free();
            assert!(taken <= most + (2 << 20), "{taken} bytes");

            // SAFETY: the kernel writes one element, the same from every work-item.
            let mut launch = |grid| unsafe { queue.launch(&table, grid, (&mut out, 5)) };
            assert_says(launch(Grid::blocks(1, 65)), &["scratch_budget"]);
            launch(Grid::blocks(40, 64)).unwrap();
            assert_eq!(out.to_vec().unwrap(), [7]);
        }
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_narrow_wave_takes_half_the_scratch_and_may_have_twice_the_limit() {
    let outcome = Sim::new(Gpu::Gfx1100)
        .processor(Processor::Check)
        .test(|_| {
            let build =
                |options: &str| compile_for("gfx1100", &format!("big_private.hip {options}"));
            let [narrow, wide] = ["", " -mwavefrontsize64"].map(|waves| {
                table(
                    &build(&format!("-DWORDS=1020{waves}")),
                    Grid::blocks(1, 1024),
                )
                .0
            });
            assert_eq!([narrow, wide], [3072 * 32 * 4096, 3072 * 64 * 4096]);
            table(&build("-DWORDS=60000"), Grid::blocks(1, 1024));
        });
    outcome.assert_clean();
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn recursion_gets_the_stack_that_is_asked_for_up_to_the_limit() {
    simulated(|_| {
        let code = compile("deep.hip");
        let (agent, _) = load(&code);
        let triangle = |stack| {
            let kernel = agent
                .load(&Program::new().amdgpu(&code).stack_size(stack))?
                .kernel("triangle")?;
            assert!(kernel.uses_dynamic_stack());
            let mut out = agent.buffer::<i32>(1)?;
            run(&agent, &kernel, Grid::SINGLE, (&mut out, 100))?;
            out.to_vec()
        };
        assert_eq!(triangle(8192).unwrap(), [5050]);
        assert_says(triangle(200_000), &["scratch", "the limit is 131056"]);
    });
}
