//! What the agent holds of the driver's, and which calls it makes.

use aql::{Agent, AgentKind, Grid, Program, Result};
use cuda_stand_in::{Control, test};
use std::thread;
use std::time::{Duration, Instant};

/// Uses one of everything, and checks the results.
pub(crate) fn use_everything() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let fill = agent
        .load(&Program::new().ptx(aql_kernels::PTX))?
        .kernel("fill")?;
    let (mut buffer, mut import) = (agent.buffer::<u32>(4)?, agent.import(vec![0_u32; 4])?);
    let mut copies = agent.copy_queue()?;
    for (resident, value) in [(false, 7_u32), (true, 8)] {
        let mut queue = agent
            .queue_builder()
            .resident(resident)
            .profiling(!resident)
            .build()?;
        // SAFETY: the buffer has four elements.
        unsafe { queue.launch(&fill, Grid::linear(4, 4), (&mut buffer, value, 4_u32)) }?.wait()?;
        copies.copy(&mut import, &buffer)?.wait()?;
        assert_eq!(import.to_vec()?, [value; 4]);
    }
    Ok(())
}

/// Modules are unloaded by a thread, so this gives it time.
#[track_caller]
pub(crate) fn assert_nothing_held(control: &Control) {
    let kinds = [
        "device",
        "pinned",
        "registered",
        "modules",
        "streams",
        "events",
        "pools",
        "contexts",
    ];
    let start = Instant::now();
    while let Some(what) = kinds.into_iter().find(|what| control.held(what) != 0) {
        assert!(
            start.elapsed() < Duration::from_secs(10),
            "{what}: {}",
            control.held(what)
        );
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn everything_is_given_back_with_no_call_that_waits_for_the_whole_gpu() -> Result<()> {
    test(|control| {
        use_everything()?;
        assert_nothing_held(control);
        assert_eq!(
            ["cuMemFree_v2", "cuMemFreeHost"].map(|call| control.calls(call)),
            [0, 0]
        );
        Ok(())
    })
}

#[test]
fn a_system_without_pools_or_a_second_context_still_works() -> Result<()> {
    test(|control| {
        for (call, skipped) in [
            ("cuMemPoolCreate", 0),
            ("cuMemPoolCreate", 1),
            ("cuCtxCreate_v2", 0),
        ] {
            control.fail(call, skipped, 801);
            use_everything()?;
            assert!(!control.stop_failing());
            assert_nothing_held(control);
        }
        assert!(control.calls("cuMemFree_v2") > 0);
        Ok(())
    })
}

#[test]
fn under_steady_work_dropped_memory_goes_back_at_once() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let count = agent.load(&aql_kernels::program())?.kernel("count")?;
        let (mut queue, before) = (agent.queue()?, control.held("device"));
        for _ in 0..100 {
            let mut buffer = agent.buffer::<u32>(16 << 20)?;
            // SAFETY: the kernel adds to the first element.
            unsafe { queue.launch(&count, Grid::SINGLE, (&mut buffer,)) }?.wait()?;
            drop(buffer);
            assert_eq!(control.held("device"), before);
        }
        Ok(())
    })
}

#[test]
fn a_load_compiles_only_its_own_file_and_a_launch_loads_nothing() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let mut queues = [
            agent.queue()?,
            agent.queue_builder().resident(true).build()?,
        ];
        let (loads, mut modules) = (|| control.calls("cuModuleLoadDataEx"), Vec::new());
        for _ in 0..10 {
            let before = loads();
            modules.push(agent.load(&aql_kernels::program())?);
            assert_eq!(loads(), before + 1);
        }
        let empty = modules[3].kernel("empty")?;
        queues
            .iter_mut()
            .try_for_each(|queue| queue.prepare(&empty))?;
        let before = [loads(), control.calls("cuFuncLoad")];
        for queue in &mut queues {
            // SAFETY: the kernel does nothing.
            unsafe { queue.launch(&empty, Grid::SINGLE, ()) }?.wait()?;
        }
        assert_eq!([loads(), control.calls("cuFuncLoad")], before);
        Ok(())
    })
}
