//! What the agent holds of the driver's, and which calls it makes.

use aql::packets::Barrier;
use aql::{Agent, AgentKind, Completion, Grid, Packed, Program, Queue, Result};
use cuda_stand_in::{Control, test};
use std::thread;
use std::time::{Duration, Instant};

pub(crate) const OUT_OF_MEMORY: i32 = 2;

/// Uses one of everything, and checks the results.
pub(crate) fn use_everything() -> Result<()> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let fill = agent
        .load(&Program::new().ptx(aql_kernels::PTX))?
        .kernel("fill")?;
    let (mut buffer, mut import) = (agent.buffer::<u32>(4)?, agent.import(vec![0_u32; 4])?);
    let mut copies = agent.copy_queue()?;
    copies.fill(&mut buffer, 0)?;
    for (resident, value) in [(false, 7_u32), (true, 8)] {
        let mut queue = agent
            .queue_builder()
            .resident(resident)
            .profiling(!resident)
            .build()?;
        queue.prepare(&fill)?;
        // SAFETY: the buffer has four elements.
        unsafe { queue.launch(&fill, Grid::linear(4, 4), (&mut buffer, value, 4_u32)) }?.wait()?;
        copies.copy(&mut import, &buffer)?.wait()?;
        assert_eq!(import.to_vec()?, [value; 4]);
    }
    let mut graph = agent.graph();
    graph.launch(&fill, Grid::linear(4, 4), (&mut buffer, 1_u32, 4_u32))?;
    let last = graph.launch(&fill, Grid::linear(4, 4), (&mut buffer, 1_u32, 2_u32))?;
    // This one runs beside the first.
    graph.fill(&mut import, 5)?;
    let mut plan = graph.compile()?;
    for value in [2, 3_u32] {
        plan.set_argument(last, 1, value)?;
        let mut queue = agent.queue_builder().profiling(value == 2).build()?;
        // SAFETY: as above.
        unsafe { queue.run(&plan) }?.wait()?;
        assert_eq!(buffer.to_vec()?, [value, value, 1, 1]);
        assert_eq!(import.to_vec()?, [5; 4]);
    }
    Ok(())
}

/// Gives an unloading thread time to bring what is held of each of `kinds` to `left`.
#[track_caller]
fn assert_soon_held(control: &Control, kinds: &[&str], left: u64) {
    let start = Instant::now();
    while let Some(what) = kinds.iter().find(|what| control.held(what) != left) {
        assert!(
            start.elapsed() < Duration::from_secs(10),
            "{what}: {}",
            control.held(what)
        );
        thread::sleep(Duration::from_millis(1));
    }
}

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
        "graphs",
        "contexts",
    ];
    assert_soon_held(control, &kinds, 0);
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
fn a_dropped_module_stays_until_the_next_load_even_if_an_allocation_fails() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        for earlier in 0..3 {
            drop(agent.load(&aql_kernels::program())?);
            assert!(agent.buffer::<u8>(1 << 40).is_err());
            assert_eq!(control.calls("cuModuleUnload"), earlier);
        }
        Ok(())
    })
}

fn with_variable(mib: usize) -> String {
    let bytes = mib << 20;
    format!(
        ".version 7.0\n.target sm_70\n.address_size 64
        .visible .global .align 4 .b8 variable[{bytes}];
        .visible .entry k() {{ ret; }}"
    )
}

#[test]
fn a_load_and_a_failed_allocation_allow_for_a_thread_that_is_unloading() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let spin = agent.load(&aql_kernels::program())?.kernel("spin_until")?;
        let large = agent.load(&Program::new().ptx(&with_variable(32)))?;
        let (mut queue, flag) = (agent.queue()?, agent.signal(0)?);
        let events = control.calls("cuEventRecord");
        // SAFETY: the kernel reads the low half of the signal's value, which outlives it.
        let running =
            unsafe { queue.launch(&spin, Grid::SINGLE, (flag.address().offset(8), u32::MAX)) }?;
        while control.calls("cuEventRecord") == events {
            assert!(!running.poll()?);
            thread::yield_now();
        }
        drop(large);
        control.fail("cuMemAllocFromPoolAsync", 0, OUT_OF_MEMORY);
        let began = Instant::now();
        let (allocated, waited) = (agent.buffer::<u32>(1), began.elapsed());
        let (was_still_to_fail, loads) =
            (control.stop_failing(), control.calls("cuModuleLoadDataEx"));
        let early_loads = thread::scope(|scope| {
            scope.spawn(|| agent.load(&aql_kernels::program()).unwrap());
            thread::sleep(Duration::from_millis(500));
            let early_loads = control.calls("cuModuleLoadDataEx") - loads;
            flag.set(1).map(|()| early_loads)
        })?;
        assert!(allocated.is_ok() && !was_still_to_fail);
        assert!(waited >= Duration::from_millis(100), "it did not wait");
        assert_eq!(early_loads, 0);
        Ok(())
    })
}

#[test]
fn dropped_modules_go_once_they_have_32_mib_of_variables() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let (before, ptx) = (control.held("device"), with_variable(16));
        let program = Program::new().ptx(&ptx);
        drop([agent.load(&program)?, agent.load(&program)?]);
        assert_soon_held(control, &["device"], before);
        Ok(())
    })
}

#[test]
fn a_module_that_is_dropped_at_once_is_not_kept_for_a_resident_queue() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let _queue = agent.queue_builder().resident(true).build()?;
        let (before, next) = (control.held("modules"), with_variable(1));
        drop(agent.load(&aql_kernels::program())?);
        let _next = agent.load(&Program::new().ptx(&next))?;
        assert_eq!(control.held("modules"), before + 1);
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

#[test]
fn a_kernel_is_launched_early_unless_the_last_may_trigger_it() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let ptx = ".version 7.8\n.target sm_90\n.address_size 64\n.entry k() { griddepcontrol.launch_dependents; }";
        let trigger = agent.load(&Program::new().ptx(ptx))?.kernel("k")?;
        let (empty, mut queue) = (
            agent.load(&aql_kernels::program())?.kernel("empty")?,
            agent.queue()?,
        );
        for (kernel, early) in [(&empty, 1), (&trigger, 2), (&empty, 2), (&empty, 3)] {
            // SAFETY: neither kernel touches memory.
            unsafe { queue.launch(kernel, Grid::SINGLE, ()) }?.wait()?;
            assert_eq!(control.calls("early launch"), early);
        }
        Ok(())
    })
}

#[test]
fn only_large_buffers_are_cleared_by_a_kernel() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        for (bytes, memsets) in [(4, 0), (31 << 20, 0), (33 << 20, 1)] {
            agent.buffer::<u8>(bytes)?;
            assert_eq!(control.calls("cuMemsetD8Async"), memsets);
        }
        Ok(())
    })
}

#[test]
fn preparing_compiles_no_more_however_many_kernels_came_before() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let (mut queue, mut kept) = (agent.queue_builder().resident(true).build()?, Vec::new());
        let ptx = ".version 7.0\n.target sm_70\n.address_size 64\n.entry k() { ret; }";
        let mut compiled = Vec::new();
        for _ in 0..34 {
            let kernel = agent.load(&Program::new().ptx(ptx))?.kernel("k")?;
            let before = control.calls("byte of PTX");
            queue.prepare(&kernel)?;
            compiled.push(control.calls("byte of PTX") - before);
            kept.push(kernel);
        }
        assert!(compiled[0] < compiled[15]);
        assert_eq!(compiled[..18], compiled[16..]);
        Ok(())
    })
}

type Launcher<'l> = dyn Fn(&mut Queue) -> Result<Completion> + 'l;

/// The events for 16 launches that the queue's thread finds all at once.
fn events_for_16(control: &Control, queue: &mut Queue, launch: &Launcher<'_>) -> Result<u64> {
    let (gate, before) = (queue.agent().signal(1)?, control.calls("cuEventRecord"));
    // SAFETY: a signal's memory lasts as long as its agent.
    unsafe { queue.submit_packet(Barrier::all([gate.address(); 5])) }?;
    let last = (0..16).try_fold(None, |_, _| launch(queue).map(Some))?;
    gate.set(0)?;
    last.unwrap().wait()?;
    Ok(control.calls("cuEventRecord") - before)
}

/// Whether a kernel has been brief depends on the machine's load, so this may take some tries.
fn until_runs_are_shared(mut events: impl FnMut() -> Result<u64>) -> Result<()> {
    let began = Instant::now();
    while events()? > 3 {
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "no run is ever shared"
        );
    }
    Ok(())
}

#[test]
fn a_kernel_that_turns_slow_on_a_profiling_queue_is_no_longer_brief() -> Result<()> {
    const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64
        .visible .entry count_down(.param .u32 from) {
            .reg .b32 %r<2>; .reg .pred %p<2>; ld.param.u32 %r1, [from];
            $L: add.s32 %r1, %r1, -1; setp.ne.b32 %p1, %r1, 0; @%p1 bra $L; ret; }";
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let kernel = agent.load(&Program::new().ptx(PTX))?.kernel("count_down")?;
        let (mut plain, mut profiling) = (
            agent.queue()?,
            agent.queue_builder().profiling(true).build()?,
        );
        // SAFETY: the kernel touches no memory.
        let count_down =
            |queue: &mut Queue, from: u32| unsafe { queue.launch(&kernel, Grid::SINGLE, (from,)) };
        let mut events = || events_for_16(control, &mut plain, &|queue| count_down(queue, 1));
        until_runs_are_shared(&mut events)?;
        count_down(&mut profiling, 300_000)?.wait()?;
        assert!(events()? >= 15);
        Ok(())
    })
}

#[test]
fn only_a_kernel_that_cannot_poll_and_has_been_brief_shares_an_event() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let (module, mut queue) = (agent.load(&aql_kernels::program())?, agent.queue()?);
        let (empty, spin) = (module.kernel("empty")?, module.kernel("spin_until")?);
        let flag = agent.buffer_from(&[1_u32])?;
        let mut events = |launch: &Launcher<'_>| events_for_16(control, &mut queue, launch);
        // SAFETY: the kernel does nothing.
        let brief = |queue: &mut Queue| unsafe { queue.launch(&empty, Grid::SINGLE, ()) };
        // SAFETY: as above.
        let wider = |queue: &mut Queue| unsafe { queue.launch(&empty, Grid::blocks(2, 1), ()) };
        // SAFETY: the kernel reads one element.
        let polls =
            |queue: &mut Queue| unsafe { queue.launch(&spin, Grid::SINGLE, (&flag, 1_u32)) };

        // The thread starts them all in one burst, before it learns anything.
        assert!(events(&brief)? >= 15);
        until_runs_are_shared(|| events(&brief))?;
        assert!(events(&wider)? >= 15);
        for _ in 0..20 {
            assert_eq!(events(&polls)?, 16);
        }
        Ok(())
    })
}

#[test]
fn a_step_with_no_room_for_the_prologue_costs_the_others_of_its_file_nothing() -> Result<()> {
    const PTX: &str = ".version 7.8\n.target sm_90\n.address_size 64
        .visible .entry small() { ret; }
        .visible .entry large(.param .align 4 .b8 bytes[4064]) { ret; }";
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let (module, mut graph) = (agent.load(&Program::new().ptx(PTX))?, agent.graph());
        graph.launch(
            &module.kernel("large")?,
            Grid::SINGLE,
            (Packed(&[0; 4064]),),
        )?;
        let before = control.calls("byte of PTX");
        drop(graph.compile()?);
        assert_eq!(control.calls("byte of PTX"), before);

        let mut graph = agent.graph();
        for _ in 0..3 {
            graph.launch(&module.kernel("small")?, Grid::SINGLE, ())?;
        }
        drop(graph.compile()?);
        assert!(control.calls("byte of PTX") > before);
        assert_eq!(control.calls("early node"), 2);
        Ok(())
    })
}
