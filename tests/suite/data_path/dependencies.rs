//! Order between queues.

use super::rig::{Gate, Rig, assert_held, series};
use aql::{Agent, AgentKind, Error, FaultKind, Grid, Launch};

#[test]
fn a_launch_waits_for_more_queues_than_one_barrier_can_name() {
    let rig = Rig::new();
    let (mut last, mut counter) = (rig.small_queue(), rig.agent.buffer(1).unwrap());
    let mut queues = [(); 6].map(|()| rig.small_queue());
    for held in 0..queues.len() {
        let mut gates = Vec::from(queues.each_mut().map(Gate::close));
        last.after(queues.each_mut().map(|queue| queue.barrier().unwrap()))
            .unwrap();
        let done = rig.count(&mut last, &mut counter);
        let gate = gates.remove(held);
        drop(gates);
        assert_held(done);
        gate.open();
        done.wait().unwrap();
    }
    assert_eq!(counter.to_vec().unwrap(), [6]);
}

#[test]
fn a_launch_waits_for_more_completions_than_its_ring_has_slots() {
    let rig = Rig::new();
    let (mut first, mut second) = (rig.agent.queue().unwrap(), rig.small_queue());
    let mut counter = rig.agent.host_buffer(1).unwrap();
    let gate = Gate::close(&mut first);
    second
        .after((0..200).map(|_| rig.count(&mut first, &mut counter)))
        .unwrap();
    let done = second.barrier().unwrap();
    assert_held(done);
    gate.open();
    done.wait().unwrap();
    assert_eq!(*counter.try_view().unwrap(), [200]);
}

#[test]
fn a_reader_waits_for_every_writer_that_was_allowed_to_overlap() {
    let rig = Rig::new();
    let (mut writers, mut reader) = (rig.small_queue(), rig.small_queue());
    let [mut counter, mut seen] = [(); 2].map(|()| rig.agent.buffer::<u32>(1).unwrap());
    let (gate, overlapping) = (
        Gate::close(&mut writers),
        Launch::new(Grid::SINGLE).barrier(false),
    );
    for _ in 0..23 {
        // SAFETY: the kernel writes one element, atomically.
        unsafe { writers.launch(&rig.count, overlapping, (&mut counter,)) }.unwrap();
    }
    assert_held(rig.scale_add(&mut reader, &counter, &mut seen, [1, 0]));
    gate.open();
    assert_eq!(seen.to_vec().unwrap(), [23]);
}

/// Each queue's signals are used again many times while the other waits on them.
#[test]
fn two_queues_take_turns_for_many_laps() {
    let rig = Rig::new();
    let options = rig.agent.queue_builder().capacity(64).wait_when_full(true);
    let [mut ping, mut pong] = [(); 2].map(|()| options.build().unwrap());
    let [mut x, mut y] = [(); 2].map(|()| rig.agent.buffer(4).unwrap());
    let mut expected = 0_u32;
    for turn in 0..150 {
        rig.scale_add(&mut ping, &x, &mut y, [3, turn]);
        rig.scale_add(&mut pong, &y, &mut x, [1, 1]);
        expected = expected.wrapping_mul(3).wrapping_add(turn + 1);
    }
    assert_eq!(x.to_vec().unwrap(), series(4, |_| expected));
}

#[test]
fn nothing_is_queued_for_work_that_is_over() {
    let rig = Rig::new();
    let (mut kept, mut waiter) = (rig.small_queue(), rig.small_queue());
    let (finished, orphaned) = (
        kept.barrier().unwrap(),
        rig.small_queue().barrier().unwrap(),
    );
    finished.wait().unwrap();
    waiter.after([finished, orphaned]).unwrap();
    waiter.after([]).unwrap();
    assert_eq!(waiter.ring().unwrap().write_index().get(), 0);
}

/// On the CPU, where a trap stops one queue and not the device.
#[test]
fn a_fault_reaches_the_end_of_a_chain_of_queues() {
    let rig = Rig::on(Agent::open(AgentKind::Cpu).unwrap());
    let [mut first, mut last] = [(); 2].map(|()| rig.small_queue());
    let (mut middle, gate) = (rig.agent.copy_queue().unwrap(), Gate::close(&mut first));
    // SAFETY: the kernel touches nothing.
    let trap = unsafe { first.launch(&rig.module.kernel("trap").unwrap(), Grid::SINGLE, ()) };
    middle.after([trap.unwrap()]).unwrap();
    last.after([middle.barrier().unwrap()]).unwrap();
    let done = last.barrier().unwrap();
    gate.open();
    let waited = done.wait();
    assert!(
        matches!(&waited, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Kernel),
        "{waited:?}"
    );
}
