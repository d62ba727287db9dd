//! A queue's progress does not depend on the queues that wait for it, nor its cost on their number.

use crate::rig::{Gate, RING, Rig, assert_pending, step, wait_for_slots};
use aql::{Agent, AgentKind, Buffer, Error, Grid, Launch, Queue, Result};

/// Runs many laps on `queue`, which would say so if it were full.
fn run_laps(rig: &Rig, queue: &mut Queue) -> Result<()> {
    for _ in 0..12 {
        (0..RING / 2).try_for_each(|_| rig.empty(queue).map(drop))?;
        wait_for_slots(queue)?;
    }
    Ok(())
}

/// Has `waiter` read what `queue` has yet to write, and returns where the result will be.
fn wait_once(rig: &Rig, queue: &mut Queue, waiter: &mut Queue) -> Result<Buffer<u32>> {
    let ([mut shared, mut result], _gate) = (rig.pair(1), Gate::close(queue));
    rig.fill(queue, &mut shared, 5)?;
    rig.step(waiter, &shared, &mut result)?;
    Ok(result)
}

#[test]
fn a_queue_goes_on_while_one_that_waits_for_it_is_held_up() -> Result<()> {
    let rig = Rig::new();
    let (mut queue, mut waiter) = (rig.options().wait_when_full(false).build()?, rig.queue());
    let gate = Gate::close(&mut waiter);
    let result = wait_once(&rig, &mut queue, &mut waiter)?;
    run_laps(&rig, &mut queue)?;

    // The waiter finds its signal still at 0, although later work is pending in the same slot.
    let _later = Gate::close(&mut queue);
    (0..RING - 8).try_for_each(|_| rig.empty(&mut queue).map(drop))?;
    gate.open();
    assert_eq!(result.to_vec()?, [step(5, 1)]);
    Ok(())
}

/// On the CPU, where a trap stops one queue and not the device.
#[test]
fn a_queue_goes_on_however_many_that_waited_for_it_have_faulted() -> Result<()> {
    let rig = Rig::on(Agent::open(AgentKind::Cpu)?);
    let (mut queue, mut dead) = (rig.options().wait_when_full(false).build()?, Vec::new());
    for _ in 0..6 {
        let mut waiter = rig.queue();
        let gate = Gate::close(&mut waiter);
        let trap = rig.launch(&mut waiter, "trap", Grid::SINGLE, ())?;
        wait_once(&rig, &mut queue, &mut waiter)?;
        gate.open();
        assert!(matches!(trap.wait(), Err(Error::Fault(_))));
        run_laps(&rig, &mut queue)?;
        dead.push(waiter);
    }
    Ok(())
}

/// Each lap that it waits for takes spare signals. When it has had its share, it alone is refused.
#[test]
fn a_held_up_queue_that_keeps_waiting_for_another_holds_up_only_itself() -> Result<()> {
    let rig = Rig::new();
    let options = rig.options().wait_when_full(false);
    let (mut queue, mut waiter) = (options.build()?, options.build()?);
    let mut third = options.build()?;
    let (gate, mut results) = (Gate::close(&mut waiter), Vec::new());
    for _ in 0..10 {
        match wait_once(&rig, &mut queue, &mut waiter) {
            Err(Error::Full) => {}
            result => results.push(result?),
        }
        let result = wait_once(&rig, &mut queue, &mut third)?;
        assert_eq!(result.to_vec()?, [step(5, 1)]);
        run_laps(&rig, &mut queue)?;
    }
    assert_eq!(results.len(), 3);
    gate.open();
    waiter.wait_idle()?;
    results.push(wait_once(&rig, &mut queue, &mut waiter)?);
    for result in results {
        assert_eq!(result.to_vec()?, [step(5, 1)]);
    }
    Ok(())
}

#[test]
fn queues_that_write_one_buffer_in_turn_wait_only_for_the_last_writer() -> Result<()> {
    const ROUNDS: u32 = 4;
    let rig = Rig::new();
    let mut queues = [(); 6].map(|()| rig.queue());
    let (count, mut counter) = (rig.kernel("count"), rig.agent.buffer::<u32>(1)?);
    queues
        .iter_mut()
        .try_for_each(|queue| queue.prepare(&count))?;
    let gate = Gate::close(&mut queues[0]);
    for turn in 0..ROUNDS as usize * queues.len() {
        let queue = &mut queues[turn % 6];
        let before = queue.ring()?.write_index();
        rig.launch(queue, "count", Grid::SINGLE, (&mut counter,))?;
        let barriers = usize::from(turn != 0);
        assert_eq!(queue.ring()?.write_index(), before.after(barriers + 1));
    }
    assert_pending(queues[5].barrier()?);
    gate.open();
    assert_eq!(counter.to_vec()?, [ROUNDS * 6]);
    Ok(())
}

#[test]
fn a_reader_of_overlapping_launches_waits_for_each_only_once() -> Result<()> {
    const ITEMS: u64 = 20;
    let rig = Rig::new();
    let (mut writer, mut reader) = (rig.queue(), rig.queue());
    reader.prepare(&rig.kernel("scale_add"))?;
    let (gate, before) = (Gate::close(&mut writer), reader.ring()?.write_index());
    let mut results = Vec::new();
    for _ in 0..ITEMS {
        let [mut shared, mut result] = rig.pair(1);
        let overlapping = Launch::new(Grid::SINGLE).barrier(false);
        rig.launch(
            &mut writer,
            "fill",
            overlapping,
            (&mut shared, 5_u32, 1_u32),
        )?;
        rig.step(&mut reader, &shared, &mut result)?;
        results.push(result);
    }
    assert_eq!(reader.ring()?.write_index().get() - before.get(), 2 * ITEMS);
    gate.open();
    for result in results {
        assert_eq!(result.to_vec()?, [step(5, 1)]);
    }
    Ok(())
}
