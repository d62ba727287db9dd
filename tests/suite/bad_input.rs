//! Bad input gets a clear error before anything is published, and the queue stays usable.

use crate::rig::{RING, Rig, assert_error, assert_says, over, problem};
use aql::packets::{Barrier, Packet};
use aql::{
    Agent, AgentKind, Arguments, Error, Grid, Indirect, Launch, LaunchProblem, Null, Packed,
    Program, Queue, Result, Selector,
};

/// Runs `mistakes` on a queue that they must leave untouched and working.
fn refusing(mistakes: impl FnOnce(&Rig, &mut Queue) -> Result<()>) -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut queue) = (rig.agent.buffer::<u32>(3)?, rig.queue());
    mistakes(&rig, &mut queue)?;
    assert_eq!(queue.ring()?.write_index().get(), 0);
    rig.fill(&mut queue, &mut out, 7)?;
    assert_eq!(out.to_vec()?, [7; 3]);
    Ok(())
}

/// Why neither a queue nor a batch takes a launch.
fn refusal(
    rig: &Rig,
    queue: &mut Queue,
    name: &str,
    launch: impl Into<Launch>,
    arguments: impl Arguments,
) -> LaunchProblem {
    let (launch, mut batch) = (launch.into(), rig.agent.batch());
    let launched = rig.launch(queue, name, launch, &arguments);
    assert_says(launched.clone(), &[name]);
    let recorded = problem(batch.push(&rig.kernel(name), launch, &arguments));
    assert_eq!((problem(launched), batch.len()), (recorded, 0));
    recorded
}

#[test]
fn wrong_argument_count() -> Result<()> {
    refusing(|rig, queue| {
        let count = |given| LaunchProblem::ArgumentCount { expected: 3, given };
        assert_eq!(refusal(rig, queue, "fill", over(1), ()), count(0));
        assert_eq!(refusal(rig, queue, "fill", over(1), (Null, 0u32)), count(2));
        assert_eq!(
            refusal(rig, queue, "fill", over(1), (Null, 0u32, 0u32, 0u32)),
            count(4)
        );
        Ok(())
    })
}

#[test]
fn wrong_argument_size() -> Result<()> {
    refusing(|rig, queue| {
        let size = |index, expected, given| LaunchProblem::ArgumentSize {
            index,
            expected,
            given,
        };
        let mut out = rig.agent.buffer::<u32>(1)?;
        assert_eq!(
            refusal(rig, queue, "fill", over(1), (&mut out, 0u32, 1usize)),
            size(2, 4, 8)
        );
        assert_eq!(
            refusal(rig, queue, "fill", over(1), (0u32, 0u32, 0u32)),
            size(0, 8, 4)
        );
        assert!(!out.is_busy());
        for given in [0, 15, 17] {
            let refused = refusal(rig, queue, "fill", over(1), (Packed(&[0; 17][..given]),));
            assert_eq!(
                refused,
                LaunchProblem::PackedSize {
                    expected: 16,
                    given
                }
            );
        }
        Ok(())
    })
}

#[test]
fn a_grid_whose_size_overflows() {
    let (empty, most) = (Rig::new().kernel("empty"), u32::MAX as usize);
    for grid in [
        Grid::new([most; 3], [1; 3]),
        Grid::new([most, most, 2], [1; 3]),
        Grid::blocks(usize::MAX / 2 + 2, 2),
        Grid::covering([most], [2]),
        Grid::covering([usize::MAX], [2]),
    ] {
        let refused = problem(empty.packet(grid, (), &mut [0; 512]));
        assert_eq!(refused, LaunchProblem::Grid, "{grid:?}");
    }
}

#[test]
fn zero_or_oversized_grid() -> Result<()> {
    refusing(|rig, queue| {
        for items in [
            [0, 1, 1],
            [1, 0, 1],
            [1, 1, 0],
            [1 << 32, 1, 1],
            [1, 1, usize::MAX],
        ] {
            let refused = refusal(rig, queue, "empty", Grid::new(items, [1; 3]), ());
            assert_eq!(refused, LaunchProblem::Grid, "{items:?}");
        }
        Ok(())
    })
}

#[test]
fn zero_or_oversized_workgroup() -> Result<()> {
    refusing(|rig, queue| {
        let limit = rig.kernel("empty").max_workgroup_size();
        let most = limit as usize;
        for size in [
            [0, 1, 1],
            [1, 1, 0],
            [most + 1, 1, 1],
            [most, 2, 1],
            [1 << 16 | 1, 1, 1],
            [usize::MAX; 3],
        ] {
            let refused = refusal(rig, queue, "empty", Grid::new([1; 3], size), ());
            assert_eq!(refused, LaunchProblem::Workgroup { limit }, "{size:?}");
        }
        Ok(())
    })
}

#[test]
fn too_much_group_memory() -> Result<()> {
    refusing(|rig, queue| {
        let (limit, fixed) = (
            rig.agent.limits().group_memory,
            rig.kernel("reduce").group_size(),
        );
        for dynamic in [limit - fixed + 1, u32::MAX] {
            let launch = Launch::new(over(1)).group_memory(dynamic);
            let needed = u64::from(fixed) + u64::from(dynamic);
            let refused = refusal(rig, queue, "reduce", launch, (Null, Null, 0u32));
            assert_eq!(refused, LaunchProblem::GroupMemory { needed, limit });
        }
        Ok(())
    })
}

#[test]
fn impossible_queue_options() -> Result<()> {
    refusing(|rig, _| {
        let too_much = rig.agent.limits().private_memory + 1;
        assert_says(
            rig.options().private_memory(too_much).build(),
            &["private memory"],
        );
        for capacity in [0, 32, 100, 1 << 18] {
            assert_says(rig.options().capacity(capacity).build(), &["power of two"]);
        }
        Ok(())
    })
}

#[test]
fn another_agents_buffer_kernel_batch_or_signal() -> Result<()> {
    refusing(|rig, queue| {
        let other = Agent::open(AgentKind::Cpu)?;
        let (ours, mut theirs) = (rig.agent.buffer::<u32>(1)?, other.host_buffer::<u32>(1)?);
        let refused = refusal(
            rig,
            queue,
            "scale_add",
            over(1),
            (&ours, &mut theirs, 0u32, 0u32, 1u32),
        );
        assert_eq!(refused, LaunchProblem::ForeignBuffer { index: 1 });
        let refused = refusal(rig, queue, "empty", over(1), (Indirect(&theirs),));
        assert_eq!(refused, LaunchProblem::ForeignBuffer { index: 0 });

        let kernel = other.load(&aql_kernels::program())?.kernel("empty")?;
        // SAFETY: neither the empty kernel nor an empty batch touches anything.
        let (launched, submitted) = unsafe {
            (
                queue.launch(&kernel, over(1), ()),
                queue.submit(&other.batch()),
            )
        };
        assert_eq!(problem(launched), LaunchProblem::ForeignKernel);
        assert_eq!(
            problem(queue.prepare(&kernel)),
            LaunchProblem::ForeignKernel
        );
        assert_error!(submitted, Error::OtherAgent);
        assert_error!(queue.wait_for(&other.signal(0)?), Error::OtherAgent);
        Ok(())
    })
}

#[test]
fn an_unknown_kernel_lists_those_present() -> Result<()> {
    refusing(|rig, _| {
        let present: Vec<_> = rig.module.kernel_names().collect();
        assert!(present.contains(&"vector_add"));
        assert_says(
            rig.module.kernel("vector_ad"),
            &[&["`vector_ad`"], &*present].concat(),
        );
        Ok(())
    })
}

#[test]
fn a_program_with_no_usable_form() -> Result<()> {
    refusing(|rig, _| {
        let truncated = &aql_kernels::AMDGPU[..aql_kernels::AMDGPU.len() / 2];
        let damaged = Program::new().amdgpu(truncated).ptx(".version");
        for program in [Program::new(), damaged] {
            assert_error!(rig.agent.load(&program), Error::Program(_));
        }
        Ok(())
    })
}

#[test]
fn no_packets_or_more_than_the_ring_holds() -> Result<()> {
    refusing(|_, queue| {
        for count in [0, RING as usize + 1] {
            // SAFETY: the packets do nothing.
            let refused =
                unsafe { queue.submit_packets(&vec![Packet::from(Barrier::NOTHING); count]) };
            assert_error!(refused, Error::BatchSize { capacity: 64, .. });
        }
        Ok(())
    })
}

#[test]
fn ranges_outside_a_buffer() -> Result<()> {
    refusing(|rig, _| {
        let mut buffer = rig.agent.buffer::<u32>(4)?;
        assert_error!(
            buffer.slice(2..5),
            Error::OutOfRange {
                start: 2,
                end: 5,
                len: 4,
                ..
            }
        );
        assert_error!(buffer.slice_mut(..=usize::MAX), Error::OutOfRange { .. });
        assert_error!(buffer.split_at_mut(5), Error::OutOfRange { .. });
        assert_error!(buffer.read(3, &mut [0; 2]), Error::OutOfRange { .. });
        assert_error!(buffer.write(usize::MAX, &[1]), Error::OutOfRange { .. });
        assert_error!(
            rig.agent.buffer::<u64>(usize::MAX),
            Error::OutOfMemory { .. }
        );
        assert_eq!(buffer.to_vec()?, [0; 4]);
        Ok(())
    })
}

#[test]
fn a_missing_agent_is_never_replaced_by_another() {
    let absent = Selector::nth(crate::rig::open().kind(), 999);
    assert_says(Agent::open(absent), &[&absent.to_string()]);
    assert_says("gpu".parse::<Selector>(), &["cpu", "amd", "cuda"]);
}
