//! Several threads on a queue, and several queues on an agent.

use crate::rig::{Gate, RING, Rig, assert_pending, over, step};
use aql::{Error, Grid, Priority, Result};
use std::thread;

#[test]
fn each_thread_of_a_shared_queue_keeps_its_own_order() -> Result<()> {
    let rig = Rig::new();
    let (kernel, queue) = (rig.kernel("scale_add"), rig.options().build_shared()?);
    let work = |seed: u32| {
        let (mut from, mut to) = (rig.agent.buffer_from(&[seed])?, rig.agent.buffer::<u32>(1)?);
        for _ in 0..3 * RING {
            // SAFETY: both buffers have the one element.
            unsafe { queue.launch(&kernel, over(1), (&from, &mut to, 3u32, 1u32, 1u32)) }?;
            (from, to) = (to, from);
        }
        from.to_vec()
    };
    thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || assert_eq!(work(seed).unwrap(), [step(seed, 3 * RING)]));
        }
    });
    Ok(())
}

#[test]
fn threads_that_retry_a_full_shared_queue_lose_and_repeat_nothing() -> Result<()> {
    let rig = Rig::new();
    let (count, queue) = (
        rig.kernel("count"),
        rig.options().wait_when_full(false).build_shared()?,
    );
    let work = || {
        let mut counter = rig.agent.buffer::<u32>(1)?;
        for _ in 0..2 * RING {
            // SAFETY: the kernel adds to the counter's one element.
            while let Err(error) = unsafe { queue.launch(&count, Grid::SINGLE, (&mut counter,)) } {
                assert!(matches!(error, Error::Full), "{error}");
                thread::yield_now();
            }
        }
        counter.to_vec()
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(work().unwrap(), [2 * RING]));
        }
    });
    Ok(())
}

#[test]
fn queues_of_every_priority_run_while_another_is_held_up() -> Result<()> {
    let rig = Rig::new();
    let priorities = [Priority::Low, Priority::Normal, Priority::High];
    let mut queues = priorities.map(|priority| rig.options().priority(priority).build().unwrap());
    let mut out = rig.agent.buffer::<u32>(100)?;
    for round in 0..3 {
        let [held, free @ ..] = &mut queues;
        let gate = Gate::close(held);
        let waiting = rig.empty(held)?;
        for (queue, value) in free.iter_mut().zip(10 * round..) {
            rig.fill(queue, &mut out, value)?;
            assert_eq!(out.to_vec()?, [value; 100]);
        }
        assert!(!waiting.poll()?);
        gate.open();
        waiting.wait()?;
        queues.rotate_left(1);
    }
    Ok(())
}

#[test]
fn a_running_kernel_holds_up_no_other_queue() -> Result<()> {
    let rig = Rig::new();
    let (mut busy, mut other) = (rig.queue(), rig.queue());
    let flag = rig.agent.host_buffer::<u32>(1)?;
    other.prepare(&rig.kernel("store"))?;
    // By address, so that the store does not wait for the kernel that polls for it.
    let polling = rig.launch(
        &mut busy,
        "spin_until",
        Grid::SINGLE,
        (flag.address(), u32::MAX),
    )?;
    assert_pending(polling);
    rig.launch(&mut other, "store", Grid::SINGLE, (flag.address(), 1u32))?
        .wait()?;
    polling.wait()
}

#[test]
fn a_queue_waits_for_the_completions_that_it_is_given() -> Result<()> {
    let rig = Rig::new();
    let [mut first, mut second, mut last] = [(); 3].map(|()| rig.queue());
    let gates = [&mut first, &mut second].map(Gate::close);
    last.after([rig.empty(&mut first)?, second.barrier()?])?;
    let dependent = rig.empty(&mut last)?;
    for gate in &gates {
        assert_pending(dependent);
        gate.open();
    }
    dependent.wait()
}

#[test]
fn more_queues_come_and_go_than_can_exist_at_once() -> Result<()> {
    let rig = Rig::new();
    let [mut from, mut to] = rig.pair(1);
    for _ in 0..130 {
        rig.step(&mut rig.queue(), &from, &mut to)?;
        (from, to) = (to, from);
    }
    assert_eq!(from.to_vec()?, [step(0, 130)]);
    Ok(())
}
