//! Order between queues.

use crate::rig::{Gate, Rig, assert_pending};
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
        assert_pending(done);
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
    assert_pending(done);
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
        unsafe { writers.launch(&rig.kernel("count"), overlapping, (&mut counter,)) }.unwrap();
    }
    assert_pending(rig.scale_add(&mut reader, &counter, &mut seen, [1, 0]));
    gate.open();
    assert_eq!(seen.to_vec().unwrap(), [23]);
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
    let trap = unsafe { first.launch(&rig.kernel("trap"), Grid::SINGLE, ()) };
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
