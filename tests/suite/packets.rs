//! Raw packets on an agent's queue.

use crate::rig::{Gate, MOMENT, RING, Rig, assert_error, dependencies};
use aql::packets::{Barrier, KernelDispatch, Packet};
use aql::{Error, Grid, HostBuffer, Queue, Result, Signal};
use std::thread;

/// A dispatch of the empty kernel for queues that have been prepared for it, and its arguments.
fn empty_dispatch(rig: &Rig) -> Result<(KernelDispatch, HostBuffer<u8>)> {
    let kernel = rig.kernel("empty");
    let mut block = rig.agent.host_buffer(kernel.argument_size())?;
    let packet = kernel.packet(Grid::SINGLE, (), &mut block.view_mut()?)?;
    assert_eq!(packet.kernel_object, kernel.object());
    assert_eq!(block.address().get() % kernel.argument_align() as u64, 0);
    Ok((
        KernelDispatch {
            kernarg: block.address(),
            ..packet
        },
        block,
    ))
}

/// Submits a packet that names only signals and what [`empty_dispatch`] gave.
fn submit(queue: &mut Queue, packet: impl Into<Packet>) -> Result<Signal> {
    let done = queue.agent().signal(1)?;
    // SAFETY: signals last as long as their agent, and each test keeps its argument block.
    unsafe { queue.submit_packet(packet.into().with_completion(done.address())) }?;
    Ok(done)
}

#[test]
fn each_dispatch_takes_one_from_its_signal_round_and_round_the_ring() -> Result<()> {
    let rig = Rig::new();
    let ((dispatch, _block), mut queue) = (empty_dispatch(&rig)?, rig.queue());
    queue.prepare(&rig.kernel("empty"))?;
    let (packets, first) = (3 * u64::from(RING), queue.ring()?.write_index().get());
    let left = rig.agent.signal(packets as i64)?;
    for n in 0..packets {
        // SAFETY: the kernel does nothing, and the block and signal outlive the wait.
        let index = unsafe {
            queue.submit_packet(KernelDispatch {
                completion: left.address(),
                ..dispatch
            })
        }?;
        assert_eq!(index.get(), first + n);
    }
    queue.wait_for(&left)?;
    queue.wait_idle()?;
    assert_eq!(left.value()?, 0);
    Ok(())
}

#[test]
fn threads_submit_batches_that_need_a_signal_only_at_their_end() -> Result<()> {
    let rig = Rig::new();
    let ((dispatch, _block), mut queue) = (empty_dispatch(&rig)?, rig.options().build_shared()?);
    queue.prepare(&rig.kernel("empty"))?;
    let (left, first) = (rig.agent.signal(3 * 10)?, queue.ring()?.write_index());
    let mut batch = [Packet::from(dispatch); 7];
    batch[6] = batch[6].with_completion(left.address());
    // SAFETY: the kernel does nothing, and the block and signal outlive the wait.
    let once = |_| unsafe { queue.submit_packets(&batch) }.unwrap();
    let submit = || (0..10).map(once).collect::<Vec<_>>();
    let mut starts = thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(submit));
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    queue.wait_for(&left)?;
    starts.sort();
    assert!(starts.into_iter().eq((0..30).map(|n| first.after(7 * n))));
    Ok(())
}

#[test]
fn barrier_and_waits_for_the_host_and_for_another_queue() -> Result<()> {
    let rig = Rig::new();
    let (mut upstream, mut queue) = (rig.queue(), rig.queue());
    let (gate, host) = (Gate::close(&mut upstream), rig.agent.signal(1)?);
    let device = submit(&mut upstream, Barrier::DRAIN)?;
    let done = submit(&mut queue, Barrier::all(dependencies(&[&host, &device])))?;
    host.set(0)?;
    thread::sleep(MOMENT);
    assert_eq!(done.value()?, 1);
    gate.open();
    queue.wait_for(&done)
}

#[test]
fn barrier_or_waits_for_any_one_signal() -> Result<()> {
    let rig = Rig::new();
    let (mut queue, never, soon) = (rig.queue(), rig.agent.signal(1)?, rig.agent.signal(1)?);
    let done = submit(&mut queue, Barrier::any(dependencies(&[&never, &soon])))?;
    thread::sleep(MOMENT);
    assert_eq!(done.value()?, 1);
    soon.set(0)?;
    queue.wait_for(&done)
}

#[test]
fn a_full_ring_refuses_a_whole_batch_and_recovers() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.options().wait_when_full(false).build()?;
    let (gate, left) = (Gate::close(&mut queue), rig.agent.signal(1000)?);
    let batch = [Packet::from(Barrier::DRAIN).with_completion(left.address()); 10];
    // SAFETY: the packets name only a signal.
    let mut submit = || unsafe { queue.submit_packets(&batch) };
    let accepted = (0..100).take_while(|_| submit().is_ok()).count() as i64;
    assert_error!(submit(), Error::Full);
    gate.open();
    queue.wait_idle()?;
    assert!(accepted >= i64::from(RING) / 10);
    assert_eq!(left.value()?, 1000 - 10 * accepted);
    Ok(())
}
