//! Batches, recorded once and submitted again and again.

use super::series;
use crate::rig::{Gate, Rig, assert_pending};
use aql::{Batch, Buffer, Completion, Error, Grid, Launch, Queue, Result, Scope};

const LEN: u32 = 8;
const GRID: Grid = Grid::linear(LEN as usize, 64);

fn submit(queue: &mut Queue, batch: &Batch) -> Result<Completion> {
    // SAFETY: every step in this file stays within its buffers.
    unsafe { queue.submit(batch) }
}

/// Records an even number of steps that pass values back and forth, and the buffer they end in.
/// Step `n` computes `3 * x + n`, so no two can swap places unnoticed.
fn chain(rig: &Rig, steps: u32, launch: Launch) -> (Batch, Buffer<u32>) {
    let [mut x, mut y] = [(); 2].map(|()| rig.agent.buffer(LEN as usize).unwrap());
    let mut batch = rig.agent.batch();
    for step in 0..steps {
        batch
            .push(
                &rig.kernel("scale_add"),
                launch,
                (&x, &mut y, 3_u32, step, LEN),
            )
            .unwrap();
        std::mem::swap(&mut x, &mut y);
    }
    (batch, x)
}

fn after_chain(steps: u32, replays: usize) -> Vec<u32> {
    let steps = (0..replays).flat_map(|_| 0..steps);
    vec![steps.fold(0_u32, |x, step| x.wrapping_mul(3).wrapping_add(step)); LEN as usize]
}

#[test]
fn a_batch_replays_with_no_syscall_under_safe_and_relaxed_fences() {
    let rig = Rig::new();
    let mut queue = rig.agent.queue().unwrap();
    for scope in [Scope::System, Scope::Agent] {
        let (batch, result) = chain(&rig, 6, Launch::new(GRID).fences(scope));
        aql_syscalls::forbid(|| [(); 5].map(|()| submit(&mut queue, &batch).unwrap())).unwrap();
        assert_eq!(result.to_vec().unwrap(), after_chain(6, 5));
    }
}

#[test]
fn new_arguments_do_not_alter_a_replay_in_flight() {
    let rig = Rig::new();
    let (mut queue, mut batch) = (rig.small_queue(), rig.agent.batch());
    let x = rig.agent.buffer_from(&series(LEN, |i| i)).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| rig.agent.buffer::<u32>(LEN as usize).unwrap());
    let step = batch
        .push(
            &rig.kernel("scale_add"),
            GRID,
            (&x, &mut first, 2_u32, 0_u32, LEN),
        )
        .unwrap();
    let gate = Gate::close(&mut queue);
    let earlier = submit(&mut queue, &batch).unwrap();
    batch
        .set_arguments(step, (&x, &mut second, 5_u32, 1_u32, LEN))
        .unwrap();
    submit(&mut queue, &batch).unwrap();
    assert_pending(earlier);
    gate.open();
    assert_eq!(first.to_vec().unwrap(), series(LEN, |i| 2 * i));
    assert_eq!(second.to_vec().unwrap(), series(LEN, |i| 5 * i + 1));
}

#[test]
fn refused_arguments_leave_the_step_as_it_was() {
    let rig = Rig::new();
    let (mut batch, mut counter) = (rig.agent.batch(), rig.agent.buffer::<u32>(1).unwrap());
    let step = batch
        .push(&rig.kernel("count"), Grid::SINGLE, (&mut counter,))
        .unwrap();
    assert!(matches!(
        batch.set_arguments(step, (1_u8,)),
        Err(Error::Launch { .. })
    ));
    assert!(matches!(
        rig.agent.batch().set_arguments(step, ()),
        Err(Error::Invalid(_))
    ));
    submit(&mut rig.small_queue(), &batch).unwrap();
    assert_eq!(counter.to_vec().unwrap(), [1]);
}

#[test]
fn replays_on_two_queues_take_turns_over_their_buffers() {
    let rig = Rig::new();
    let [mut first, mut second] = [(); 2].map(|()| rig.small_queue());
    let (batch, result) = chain(&rig, 4, GRID.into());
    let gate = Gate::close(&mut first);
    submit(&mut first, &batch).unwrap();
    assert_pending(submit(&mut second, &batch).unwrap());
    gate.open();
    assert_eq!(result.to_vec().unwrap(), after_chain(4, 2));
}

#[test]
fn a_batch_may_be_as_long_as_the_ring_or_longer() {
    let rig = Rig::new();
    let options = rig.agent.queue_builder().capacity(64);
    let [patient, hasty] = [true, false].map(|wait| options.clone().wait_when_full(wait));
    for (steps, options) in [(62, &hasty), (64, &patient), (66, &hasty), (200, &hasty)] {
        let (batch, result) = chain(&rig, steps, Launch::new(GRID).fences(Scope::Agent));
        let mut queue = options.build().unwrap();
        submit(&mut queue, &batch).unwrap().wait().unwrap();
        assert!(!result.is_busy());
        assert_eq!(result.to_vec().unwrap(), after_chain(steps, 1));
    }
}

#[test]
fn a_batch_owns_its_buffers_and_code_and_a_replay_outlives_the_batch() {
    let rig = Rig::new();
    let (agent, mut queue, mut batch) = (rig.agent.clone(), rig.small_queue(), rig.agent.batch());
    let (x, mut y) = (
        agent.buffer_from(&series(LEN, |i| i)).unwrap(),
        agent.buffer::<u32>(LEN as usize).unwrap(),
    );
    batch
        .push(
            &rig.kernel("scale_add"),
            GRID,
            (&x, &mut y, 4_u32, 1_u32, LEN),
        )
        .unwrap();
    drop((rig, x));
    let gate = Gate::close(&mut queue);
    submit(&mut queue, &batch).unwrap();
    drop(batch);
    // This would take the place of anything that was freed too early.
    let _others = [(); 4].map(|()| agent.buffer_from(&[u32::MAX; LEN as usize]).unwrap());
    gate.open();
    assert_eq!(y.to_vec().unwrap(), series(LEN, |i| 4 * i + 1));
}

#[test]
fn a_batch_is_refused_while_the_host_views_what_it_writes() {
    let rig = Rig::new();
    let (mut queue, mut batch) = (rig.small_queue(), rig.agent.batch());
    let mut counter = rig.agent.host_buffer::<u32>(1).unwrap();
    batch
        .push(&rig.kernel("count"), Grid::SINGLE, (&mut counter,))
        .unwrap();
    let view = counter.view().unwrap();
    assert!(matches!(submit(&mut queue, &batch), Err(Error::Busy)));
    drop(view);
    submit(&mut queue, &batch).unwrap();
    assert_eq!(*counter.view().unwrap(), [1]);
}
