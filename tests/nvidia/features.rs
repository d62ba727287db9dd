//! What takes more than a plain launch, in each form of cases/features.cu.

use crate::rig::{Compiled, LongKernel, ONE, open};
use aql::{
    Agent, AgentKind, Error, FaultKind, Grid, Launch, LaunchProblem, Module, Program, Result,
};
use aql_cuda::Context;
use aql_cuda::driver::output;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, thread};

static FEATURES: LazyLock<Compiled> = LazyLock::new(|| Compiled::new("features.cu", ""));

fn in_each_form(test: impl Fn(&Agent, Module) -> Result<()>) -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    FEATURES.forms().try_for_each(|(form, program)| {
        println!("as {form}");
        test(&agent, agent.load(&program)?)
    })
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn variables_and_large_arguments_are_found() -> Result<()> {
    in_each_form(|agent, mut module| {
        let (mut queue, mut out) = (agent.queue()?, agent.buffer::<u32>(1)?);
        module.write_global("gain", 0, &[9_u32])?;
        // SAFETY: the kernel writes one element.
        unsafe { queue.launch(&module.kernel("amplify")?, ONE, (&mut out,)) }?;
        assert_eq!(out.to_vec()?, [63]);
        let (last_word, large) = (
            module.kernel("last_word")?,
            std::array::from_fn::<_, 5000, _>(|i| i as u32),
        );
        queue.prepare(&last_word)?;
        // SAFETY: as above.
        unsafe { queue.launch(&last_word, ONE, (&mut out, large)) }?;
        assert_eq!(out.to_vec()?, [4999]);
        Ok(())
    })
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn a_cubin_loads_without_its_last_zero_and_is_refused_if_more_is_missing() -> Result<()> {
    let (agent, cubin) = (Agent::open(AgentKind::Cuda)?, FEATURES.cubin());
    let load = |length| agent.load(&aql::Program::new().cubin(&cubin[..length]));
    load(cubin.len() - 1)?.kernel("amplify")?;
    for length in (64..cubin.len() - 1).rev().step_by(97) {
        let error = load(length).unwrap_err();
        assert!(error.to_string().contains("cut short"), "{length}: {error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn a_launch_chooses_its_clusters() -> Result<()> {
    in_each_form(|agent, module| {
        let (kernel, mut out) = (module.kernel("rank_in_cluster")?, agent.buffer::<u32>(32)?);
        for size in [1, 4, 16] {
            let launch = Launch::new(Grid::blocks(32, 1)).cluster([size, 1, 1]);
            // SAFETY: there is an element for each work-item.
            unsafe { agent.queue()?.launch(&kernel, launch, (&mut out,)) }?.wait()?;
            assert!(out.to_vec()?.into_iter().eq((0..32).map(|i| i % size)));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn the_largest_cooperative_grid_synchronises() -> Result<()> {
    in_each_form(|agent, module| {
        let kernel = module.kernel("reverse")?;
        for (size, bytes) in [(32, 0), (96, 0), (1024, 0), (64, 20_000)] {
            let items = (kernel.max_cooperative_workgroups(size, bytes) * size) as usize;
            let (mut out, mut scratch) = (agent.buffer::<u32>(items)?, agent.buffer::<u32>(items)?);
            let launch = Launch::new(Grid::linear(items, size as usize)).group_memory(bytes);
            // SAFETY: both have an element for each work-item.
            unsafe {
                agent
                    .queue()?
                    .launch(&kernel, launch.cooperative(true), (&mut out, &mut scratch))
            }?
            .wait()?;
            assert!(out.to_vec()?.into_iter().eq((0..items as u32).rev()));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn the_limit_of_a_cooperative_grid_is_the_drivers() -> Result<(), Box<dyn std::error::Error>> {
    let (agent, context) = (Agent::open(AgentKind::Cuda)?, Context::new(0)?);
    for (file, name) in [
        ("features.cu", "reverse"),
        ("many_registers.cu", "k"),
        ("control.cu", "k"),
    ] {
        let (compiled, driver) = (Compiled::new(file, ""), context.enter()?);
        let kernel = agent
            .load(&aql::Program::new().cubin(compiled.cubin()))?
            .kernel(name)?;
        // SAFETY: the image is nvcc's, and stays loaded.
        let function = unsafe { driver.function(driver.load_image(compiled.cubin())?, name) }?;
        for (size, bytes) in (1..=kernel.max_workgroup_size())
            .step_by(13)
            .zip([0, 100, 7000, 40_000].repeat(20))
        {
            // SAFETY: the pointer is to a local.
            let each = output(|blocks| unsafe {
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    blocks,
                    function,
                    size as i32,
                    bytes as usize,
                )
            })?;
            assert_eq!(
                kernel.max_cooperative_workgroups(size, bytes),
                each as u32 * agent.compute_units(),
                "{file}, {size}, {bytes}"
            );
        }
    }
    Ok(())
}

/// In a process of its own, since a failed assertion ends all CUDA work in it.
#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn printf_comes_before_the_completion_and_a_failed_assertion_is_a_fault() -> Result<()> {
    const INSIDE: &str = "AQL_TEST_OWN_PROCESS";
    if env::var_os(INSIDE).is_some() {
        in_each_form(|agent, module| {
            let mut queue = agent.queue()?;
            // SAFETY: the kernel only prints.
            unsafe { queue.launch(&module.kernel("say")?, ONE, (42_u32,)) }?.wait()?;
            // SAFETY: null stands for every stream of the C library, through which the driver prints.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            println!("completed");
            Ok(())
        })?;
        let agent = Agent::open(AgentKind::Cuda)?;
        let insist = agent
            .load(&FEATURES.forms().next().unwrap().1)?
            .kernel("insist")?;
        // SAFETY: the kernel touches no memory.
        let failed = unsafe { agent.queue()?.launch(&insist, ONE, (41_u32,)) }?.wait();
        assert!(matches!(failed, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Kernel));
        return Ok(());
    }
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([
        "--ignored",
        "--nocapture",
        "--exact",
        thread::current().name().unwrap(),
    ]);
    let output = test.env(INSIDE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    assert_eq!(
        text.matches("the kernel says 42\ncompleted").count(),
        3,
        "{text}"
    );
    assert!(text.contains("Assertion `value == 42` failed"), "{text}");
    Ok(())
}

/// Each form has an agent, and so a context, of its own. The names in a fatbin may be compressed.
#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn the_first_launch_with_printf_malloc_or_assert_waits_for_no_other_kernel() -> Result<()> {
    for (form, program) in FEATURES.forms().take(2) {
        let (agent, ours) = open()?;
        let module = agent.load(&program)?;
        let (mut busy, mut queue) = (agent.queue()?, agent.queue()?);
        let long = LongKernel::start(&ours, &mut busy)?;
        for name in ["say", "allocate", "insist"] {
            println!("{name} as {form}");
            // SAFETY: the kernels touch only their own memory.
            unsafe { queue.launch(&module.kernel(name)?, ONE, (42_u32,)) }?.wait()?;
            long.assert_running();
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn the_successor_of_a_kernel_that_triggers_it_keeps_no_other_queue_out() -> Result<()> {
    in_each_form(|agent, module| {
        let empty = agent.load(&aql_kernels::program())?.kernel("empty")?;
        let (mut busy, mut other, flag) = (agent.queue()?, agent.queue()?, agent.signal(0)?);
        let mut batch = agent.batch();
        batch.push(
            &module.kernel("trigger_and_stay")?,
            ONE,
            (flag.address().offset(8),),
        )?;
        batch.push(&empty, Grid::blocks(4096, 1024), ())?;
        // SAFETY: the first kernel reads the low half of the signal's value, which outlives it.
        let long = unsafe { busy.submit(&batch) }?;
        thread::sleep(Duration::from_millis(20));
        // SAFETY: the kernel does nothing.
        let short = unsafe { other.launch(&empty, Grid::blocks(1, 1024), ()) }?;
        let outcome = short.wait_timeout(Duration::from_secs(1));
        flag.set(1)?;
        long.wait().and(outcome)
    })
}

#[test]
#[ignore = "needs a Hopper GPU and nvcc"]
fn what_a_kernel_needs_is_found_however_it_is_written() -> Result<()> {
    let (agent, compiled) = (
        Agent::open(AgentKind::Cuda)?,
        Compiled::new("hidden_uses.cu", ""),
    );
    let module = agent.load(&compiled.forms().next().unwrap().1)?;
    let run = |name, grid, resident| {
        let (kernel, mut out) = (module.kernel(name)?, agent.buffer::<u32>(1)?);
        let mut queue = agent.queue_builder().resident(resident).build()?;
        queue.prepare(&kernel)?;
        // SAFETY: each kernel keeps to one element.
        let launched = unsafe { queue.launch(&kernel, grid, (&mut out,)) };
        queue.wait_idle()?;
        launched.and_then(|_| out.to_vec())
    };
    for name in ["sum_by_inline_assembly", "shuffle_by_pointer"] {
        assert_eq!(run(name, Grid::blocks(1, 256), false)?, [256]);
        let ragged = run(name, Grid::linear(100, 256), false);
        assert!(
            matches!(
                ragged,
                Err(Error::Launch {
                    problem: LaunchProblem::RaggedGrid,
                    ..
                })
            ),
            "{name}"
        );
    }
    assert_eq!(run("short_address", ONE, false)?, [6]);
    let error = run("short_address", ONE, true).unwrap_err();
    assert!(
        matches!(error, Error::Launch { .. }) && error.to_string().contains("does not compile"),
        "{error}"
    );
    Ok(())
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn a_failure_late_in_compiling_is_an_error_with_the_compilers_words() -> Result<()> {
    let sums = Vec::from_iter((0..128).map(|nth| format!("%f{nth}"))).join(", ");
    let ptx = format!(
        ".version 8.0\n.target sm_90a\n.address_size 64\n.entry other() {{ ret; }}
        .entry k(.param .u64 p) .maxnreg 32 {{ .reg .b64 %d; .reg .f32 %f<128>; ld.param.u64 %d, [p];
            wgmma.fence.sync.aligned;
            wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{{sums}}}, %d, %d, 0, 1, 1, 0, 0;
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; st.global.f32 [%d], %f0; }}"
    );
    let loaded = Agent::open(AgentKind::Cuda)?.load(&Program::new().ptx(&ptx));
    let error = format!("{:?}", loaded.unwrap_err());
    assert!(error.contains("Insufficient registers"), "{error}");
    Ok(())
}
