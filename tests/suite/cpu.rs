//! What only the CPU agent has.

use crate::rig::{MOMENT, assert_says, problem};
use aql::cpu::{Global, Kernel, Workgroup};
use aql::packets::{AgentDispatch, BarrierValue, Condition, Packet};
use aql::{Agent, AgentKind, Grid, LaunchProblem, Program, Result};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

#[test]
fn a_closure_is_a_kernel_and_large_arguments_need_prepare() -> Result<()> {
    let (agent, factor) = (Agent::open(AgentKind::Cpu)?, 2);
    let sum = move |_: &Workgroup, out: Global<u32>, values: [u32; 300]| {
        out.set(0, factor * values.iter().sum::<u32>());
    };
    let sum = agent.load(&Program::new().cpu("sum", sum))?.kernel("sum")?;
    let (mut out, mut queue) = (agent.buffer::<u32>(1)?, agent.queue()?);
    // SAFETY: the kernel writes the one element.
    let mut launch = |queue: &mut aql::Queue| unsafe {
        queue.launch(&sum, Grid::SINGLE, (&mut out, [7u32; 300]))
    };
    assert_eq!(problem(launch(&mut queue)), LaunchProblem::Unprepared);
    queue.prepare(&sum)?;
    launch(&mut queue)?;
    assert_eq!(out.to_vec()?, [4200]);
    Ok(())
}

#[test]
fn a_panic_is_the_error_of_the_wait_and_other_queues_carry_on() -> Result<()> {
    let agent = Agent::open(AgentKind::Cpu)?;
    let check =
        Kernel::new(|group: &Workgroup| assert!(group.id(0) < 40, "too far: {}", group.id(0)));
    let check = agent
        .load(&Program::new().cpu("check", check))?
        .kernel("check")?;
    let (mut doomed, mut other) = (agent.queue()?, agent.queue()?);
    // SAFETY: the kernel touches no memory.
    unsafe {
        assert_says(
            doomed.launch(&check, Grid::linear(41, 1), ())?.wait(),
            &["panicked", "too far: 40"],
        );
        other.launch(&check, Grid::linear(40, 1), ())?.wait()
    }
}

#[test]
fn an_agent_dispatch_behind_a_barrier_on_a_value() -> Result<()> {
    let agent = Agent::open(AgentKind::Cpu)?;
    assert_says(agent.register_function(1, |_| 0), &["reserved"]);
    agent.register_function(0x8000, |arguments| arguments.iter().product())?;
    let (result, level) = (agent.host_buffer::<u64>(1)?, agent.signal(0)?);
    let mut queue = agent.queue()?;
    let call = AgentDispatch {
        result: result.address(),
        ..AgentDispatch::new(0x8000, [2, 3, 5, 7])
    };
    let barrier = BarrierValue::new(level.address(), Condition::GreaterOrEqual, 3);
    // SAFETY: the buffer and the signal outlive the queue.
    unsafe { queue.submit_packets(&[Packet::from(barrier), call.into()]) }?;
    let done = queue.barrier()?;
    crate::rig::assert_pending(done);
    level.set(4)?;
    done.wait()?;
    assert_eq!(result.to_vec()?, [210]);
    Ok(())
}

/// A batch has one signal, so only the ring shows that its steps are running.
#[test]
fn closing_sees_progress_within_a_batch() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let agent = Agent::open(AgentKind::Cpu)?;
    let slow = |_: &Workgroup, counter: Global<u32>| {
        thread::sleep(TIMEOUT / 25);
        counter.set(0, counter.get(0) + 1);
    };
    let slow = agent
        .load(&Program::new().cpu("slow", slow))?
        .kernel("slow")?;
    let (mut counter, mut batch) = (agent.buffer::<u32>(1)?, agent.batch());
    for _ in 0..40 {
        batch.push(&slow, Grid::SINGLE, (&mut counter,))?;
    }
    let mut queue = agent.queue_builder().timeout(TIMEOUT).build()?;
    // SAFETY: the kernel writes the one element, and its launches run one at a time.
    unsafe { queue.submit(&batch) }?;
    queue.close()?;
    assert_eq!(counter.to_vec()?, [40]);
    Ok(())
}

#[test]
fn buffers_come_back_when_a_kernel_that_outlasted_its_queue_ends() -> Result<()> {
    static TURN: Barrier = Barrier::new(2);
    let agent = Agent::open(AgentKind::Cpu)?;
    let stay = |_: &Workgroup, _: Global<u32>| (0..2).for_each(|_| _ = TURN.wait());
    let stay = agent
        .load(&Program::new().cpu("stay", stay))?
        .kernel("stay")?;
    let mut queue = agent.queue_builder().timeout(MOMENT).build()?;
    let mut buffer = agent.buffer::<u32>(1)?;
    for _ in 0..2 {
        // SAFETY: the kernel touches nothing.
        unsafe { queue.launch(&stay, Grid::SINGLE, (&mut buffer,)) }?;
    }
    TURN.wait();
    assert!(queue.close().is_err());
    assert!(buffer.write(0, &[1]).is_err() && buffer.is_busy());
    TURN.wait();
    let deadline = Instant::now() + Duration::from_secs(30);
    while buffer.write(0, &[7]).is_err() && Instant::now() < deadline {
        thread::sleep(MOMENT);
    }
    assert_eq!(buffer.to_vec()?, [7]);
    Ok(())
}
