//! Bad input that only an AMDGPU code object can be.

use crate::rig::{Rig, assert_says, over, problem};
use aql::{Grid, LaunchProblem, Null, Program, Result};

const GFX90A: &[u8] = include_bytes!("../../codeobj/tests/fixtures/v4.hsaco");
const GFX1100: &[u8] = include_bytes!("../../codeobj/tests/fixtures/v5.hsaco");
/// `features.cl` for gfx90a, gfx942 and gfx1100.
const FEATURES: &[u8] = include_bytes!("../../codeobj/tests/fixtures/plain.bundle");

#[test]
#[ignore = "needs an AMD GPU"]
fn code_for_another_gpu_names_both_targets() -> Result<()> {
    let rig = Rig::new();
    let ours = rig.agent.target();
    let (theirs, code) = match ours {
        "gfx1100" => ("gfx90a", GFX90A),
        _ => ("gfx1100", GFX1100),
    };
    assert_says(
        rig.agent.load(&Program::new().amdgpu(code)),
        &[ours, theirs],
    );
    rig.run("empty", Grid::SINGLE, ())
}

#[test]
#[ignore = "needs an AMD GPU"]
fn a_launch_that_needs_scratch_names_prepare() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.queue();
    assert_says(
        rig.launch(&mut queue, "scratch", over(1), (Null, 0u32)),
        &["prepare"],
    );
    assert_eq!(queue.ring()?.write_index().get(), 0);
    rig.empty(&mut queue)?.wait()
}

#[test]
#[ignore = "needs a gfx90a, gfx942 or gfx1100"]
fn a_kernel_that_lists_every_host_service_is_taken_with_or_without_them() -> Result<()> {
    let (agent, program) = (crate::rig::open(), Program::new().amdgpu(FEATURES));
    let served = agent.load(&program)?.kernel("everything_hidden")?;
    let bare = (agent.load(&program.assume_no_host_services())?).kernel("everything_hidden")?;
    assert!(served.max_cooperative_workgroups(64, 0) > 0);
    assert_eq!(bare.max_cooperative_workgroups(64, 0), 0);
    Ok(())
}

#[test]
#[ignore = "needs a gfx90a, gfx942 or gfx1100"]
fn too_much_private_memory_or_another_workgroup_than_required() -> Result<()> {
    let mut rig = Rig::new();
    let (mut queue, limit) = (rig.queue(), rig.agent.limits().private_memory);
    let program = Program::new().amdgpu(FEATURES).assume_no_host_services();
    rig.module = rig.agent.load(&program.stack_size(limit + 1))?;

    let stack = rig.kernel("stack");
    let too_much = LaunchProblem::PrivateMemory {
        needed: stack.private_size(),
        limit,
    };
    assert_eq!(problem(queue.prepare(&stack)), too_much);
    assert_eq!(
        problem(rig.launch(&mut queue, "stack", over(1), (Null,))),
        too_much
    );

    let mixed = rig.launch(&mut queue, "mixed", over(64), (Null, 0u8, 0u64, 0u32));
    assert_eq!(
        problem(mixed),
        LaunchProblem::RequiredWorkgroup {
            required: [8, 4, 2]
        }
    );
    assert_eq!(queue.ring()?.write_index().get(), 0);
    queue.wait_idle()
}
