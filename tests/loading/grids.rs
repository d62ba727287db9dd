//! Grids that are no multiple of their workgroup.

use crate::rig::{assert_says, compile, load, run, simulated};
use aql::{Grid, Launch};

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_grid_stride_loop_takes_each_element_once() {
    simulated(|_| {
        let (agent, module) = load(&compile("partial.hip"));
        let stride = module.kernel("stride").unwrap();
        assert!(stride.assumes_whole_workgroups());
        let ragged = Grid::linear(1000, 256);
        let (small, whole) = (Grid::linear(50, 64), Grid::covering([300], [256]));
        for grid in [ragged, small, whole, Grid::blocks(3, 64)] {
            let mut counts = agent.buffer::<i32>(1000).unwrap();
            run(&agent, &stride, grid, (&mut counts, 1000u32)).unwrap();
            assert_eq!(counts.to_vec().unwrap(), [1; 1000], "{grid:?}");
        }
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_hip_kernel_sees_the_size_as_asked_and_the_count_rounded_up() {
    simulated(|_| {
        let (agent, module) = load(&compile("partial.hip"));
        let (shape, mut queue) = (module.kernel("shape").unwrap(), agent.queue().unwrap());
        for (items, seen) in [(50, [1, 50]), (65, [2, 64]), (128, [2, 64]), (129, [3, 64])] {
            let [mut direct, mut recorded] = [(); 2].map(|()| agent.buffer::<u32>(2).unwrap());
            let (grid, mut batch) = (Grid::linear(items, 64), agent.batch());
            run(&agent, &shape, grid, (&mut direct,)).unwrap();
            let step = batch.push(&shape, grid, (aql::Null,)).unwrap();
            batch.set_arguments(step, (&mut recorded,)).unwrap();
            // SAFETY: the kernel writes two words.
            unsafe { queue.submit(&batch) }.unwrap().wait().unwrap();
            assert_eq!(direct.to_vec().unwrap(), seen);
            assert_eq!(recorded.to_vec().unwrap(), seen);
        }
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn group_memory_needs_whole_workgroups() {
    simulated(|_| {
        let (agent, module) = load(&compile("dynamic_lds.hip"));
        let rotate = module.kernel("rotate").unwrap();
        let mut out = agent.buffer::<i32>(64).unwrap();
        let mut launch = |grid| {
            let launch = Launch::new(grid).group_memory(256);
            run(&agent, &rotate, launch, (&mut out,))
        };
        for ragged in [[50, 1], [100, 1], [64, 3]].map(|items| Grid::new(items, [32, 2])) {
            assert_says(launch(ragged), &["`rotate`", "round the grid up"]);
        }
        launch(Grid::covering([50], [64])).unwrap();
        assert!(out.to_vec().unwrap().into_iter().eq((1..64).chain([0])));
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_required_workgroup_size_is_never_cut() {
    simulated(|_| {
        // OpenCL C 2.0 allows a partial last workgroup, and 1.2 does not.
        for (version, allows_partial) in [("CL1.2", false), ("CL2.0", true)] {
            let (agent, module) = load(&compile(&format!("cut_workgroup.cl -cl-std={version}")));
            let count = module.kernel("count_lanes").unwrap();
            let mut out = agent.buffer::<i32>(1).unwrap();
            let mut launch = |items| run(&agent, &count, Grid::linear(items, 64), (&mut out,));
            assert_says(launch(50), &["exactly [64, 1, 1]", "round the grid up"]);
            assert_eq!(launch(100).is_ok(), allows_partial);
            launch(64).unwrap();
            assert_eq!(out.to_vec().unwrap(), [64]);
        }
    });
}

/// Its descriptor leaves the size of the arguments at 0, and they lie at odd offsets.
#[test]
#[ignore = "needs clang-22 and lld-22"]
fn a_kernel_in_assembly_gets_its_hidden_arguments() {
    simulated(|_| {
        let (agent, module) = load(&compile("odd_hidden.s"));
        let (odd, mut out) = (
            module.kernel("odd").unwrap(),
            agent.buffer::<i32>(1).unwrap(),
        );
        run(&agent, &odd, Grid::linear(40, 20), (&mut out, 1u8)).unwrap();
        assert_eq!(out.to_vec().unwrap(), [20]);
    });
}
