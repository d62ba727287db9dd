//! The end of a queue, and what becomes of the work that it had not finished.

use crate::rig::{Gate, MOMENT, RING, Rig, assert_error, assert_says};
use aql::{Batch, Buffer, Error, FaultKind, Grid, HostBuffer, Queue, Result};
use std::fmt::Debug;
use std::thread;
use std::time::Duration;

/// A queue that gives up soon, and is held up for good from here on.
fn stuck_queue(rig: &Rig) -> Result<(Queue, Gate)> {
    let mut queue = rig.options().timeout(MOMENT).build()?;
    let gate = Gate::close(&mut queue);
    Ok((queue, gate))
}

/// A buffer of four ones, which a kernel that never ran was to fill with twos.
fn lost(rig: &Rig) -> Result<HostBuffer<u32>> {
    let mut buffer = rig.agent.host_buffer_from(&[1; 4])?;
    let (mut queue, _gate) = stuck_queue(rig)?;
    rig.fill(&mut queue, &mut buffer, 2)?;
    assert!(is_abandoned(&queue.close()));
    Ok(buffer)
}

fn is_abandoned<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Abandoned)
}

#[track_caller]
fn assert_lost<T: Debug>(result: Result<T>) {
    assert!(is_abandoned(&result), "{result:?}");
    assert_says(
        result,
        &["never finished", "whole buffer", "accept_contents"],
    );
}

#[test]
fn closing_waits_for_the_work_on_every_kind_of_queue() -> Result<()> {
    let rig = Rig::new();
    let (mut first, shared) = (rig.queue(), rig.options().build_shared()?);
    let (mut copies, gate) = (rig.agent.copy_queue()?, Gate::close(&mut first));
    shared.after([first.barrier()?])?;
    copies.after([shared.barrier()?])?;
    let last = copies.barrier()?;
    gate.open_during(|| copies.close())?;
    assert!(last.poll()?);
    shared.close()?;
    first.close()
}

#[test]
fn the_timeout_of_a_drop_counts_from_the_last_progress() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let rig = Rig::new();
    let mut queue = rig.agent.queue_builder().timeout(TIMEOUT).build()?;
    let (mut counter, mut gates) = (rig.agent.buffer::<u32>(1)?, Vec::new());
    for _ in 0..40 {
        gates.push(Gate::close(&mut queue));
        for _ in 0..10 {
            rig.launch(&mut queue, "count", Grid::SINGLE, (&mut counter,))?;
        }
    }
    // This queue makes no progress of its own until the other has finished.
    let mut copies = rig.agent.queue_builder().timeout(TIMEOUT).build_copy()?;
    let mut downloaded = rig.agent.host_buffer::<u32>(1)?;
    copies.copy(&mut downloaded, &counter)?;
    thread::scope(|scope| {
        scope.spawn(|| drop(queue));
        scope.spawn(|| drop(copies));
        gates.into_iter().for_each(|_| thread::sleep(TIMEOUT / 25));
    });
    assert_eq!([counter.to_vec()?, downloaded.to_vec()?], [[400]; 2]);
    Ok(())
}

/// A batch of 4 rings that counts, and its counter.
fn long_batch(rig: &Rig) -> Result<(Batch, Buffer<u32>)> {
    let (mut batch, mut counter) = (rig.agent.batch(), rig.agent.buffer::<u32>(1)?);
    for _ in 0..4 * RING {
        batch.push(&rig.kernel("count"), Grid::SINGLE, (&mut counter,))?;
    }
    Ok((batch, counter))
}

#[test]
fn half_a_batch_is_never_read_as_all_of_it() -> Result<()> {
    let rig = Rig::new();
    let ((batch, counter), (mut queue, gate)) = (long_batch(&rig)?, stuck_queue(&rig)?);
    // SAFETY: the kernel adds to the one element of its buffer.
    assert!(is_abandoned(&unsafe { queue.submit(&batch) }));
    // The parts that were published now run.
    gate.open();
    assert!(is_abandoned(&counter.to_vec()));
    assert!(is_abandoned(&queue.close()));
    assert_lost(counter.to_vec());
    Ok(())
}

#[test]
fn a_long_batch_waits_for_room_while_there_is_progress() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let rig = Rig::new();
    let (batch, counter) = long_batch(&rig)?;
    let (mut first, mut queue) = (rig.queue(), rig.options().timeout(TIMEOUT).build()?);
    let gates = Vec::from_iter((0..30).map(|_| Gate::close(&mut first)));
    queue.after([first.barrier()?])?;
    thread::scope(|scope| {
        scope.spawn(|| gates.into_iter().for_each(|_| thread::sleep(TIMEOUT / 15)));
        // SAFETY: the kernel adds to the one element of its buffer.
        unsafe { queue.submit(&batch) }
    })?;
    queue.close()?;
    assert_eq!(counter.to_vec()?, [4 * RING]);
    Ok(())
}

#[test]
fn an_import_is_not_given_back_while_a_batch_can_still_write_it() -> Result<()> {
    let rig = Rig::new();
    let (mut queue, mut batch) = (rig.options().timeout(MOMENT).build()?, rig.agent.batch());
    let mut buffer = rig.agent.import(vec![0_u32])?;
    batch.push(&rig.kernel("count"), Grid::SINGLE, (&mut buffer,))?;
    let gate = Gate::close(&mut queue);
    // SAFETY: the kernel adds to the one element of its buffer.
    unsafe { queue.submit(&batch) }?;
    // A timeout would show that it waited first, which a later submission would get past.
    let refused = buffer.into_inner().unwrap_err();
    assert!(matches!(refused.error(), Error::Busy), "{refused:?}");
    gate.open();
    Ok(())
}

#[test]
fn a_lost_write_is_an_error_to_every_reader() -> Result<()> {
    let rig = Rig::new();
    let (mut buffer, mut other) = (lost(&rig)?, rig.agent.buffer::<u32>(4)?);
    assert_lost(buffer.to_vec());
    assert_lost(buffer.read(1, &mut [0]));
    assert_lost(buffer.try_view());
    assert_lost(buffer.view_mut());

    // One of these takes over the lane of the queue that failed.
    let (mut queues, mut copies) = ([rig.queue(), rig.queue()], rig.agent.copy_queue()?);
    let mut batch = rig.agent.batch();
    batch.push(&rig.kernel("count"), Grid::SINGLE, (&mut buffer,))?;
    for queue in &mut queues {
        assert_lost(rig.step(queue, &buffer, &mut other));
        assert_lost(rig.launch(queue, "count", Grid::SINGLE, (&mut buffer,)));
        // SAFETY: the kernel adds to the first element.
        assert_lost(unsafe { queue.submit(&batch) });
        rig.fill(queue, &mut other, 5)?;
    }
    assert_lost(copies.copy(&mut other, &buffer));
    assert_lost(buffer.to_vec());
    assert_eq!(other.to_vec()?, [5; 4]);
    Ok(())
}

#[test]
fn only_a_write_of_the_whole_buffer_makes_up_for_a_lost_one() -> Result<()> {
    let rig = Rig::new();
    let [mut written, mut filled, mut copied, mut accepted] =
        [lost(&rig)?, lost(&rig)?, lost(&rig)?, lost(&rig)?];
    let (mut queue, mut copies) = (rig.queue(), rig.agent.copy_queue()?);

    written.write(1, &[3; 3])?;
    assert_lost(written.to_vec());
    written.write(0, &[3; 4])?;
    assert_lost(copies.fill(filled.slice_mut(..3)?, 4));
    copies.fill(filled.slice_mut(..)?.cast::<u8>()?, 0)?;
    copies.copy(&mut copied, &written)?;
    accepted.accept_contents()?;

    let buffers = [(written, 3), (filled, 0), (copied, 3), (accepted, 1)];
    for (mut buffer, value) in buffers {
        rig.launch(&mut queue, "count", Grid::SINGLE, (&mut buffer,))?;
        assert_eq!(buffer.to_vec()?, [value + 1, value, value, value]);
    }
    Ok(())
}

#[test]
fn a_lost_queue_spoils_only_what_its_unfinished_work_was_to_write() -> Result<()> {
    let rig = Rig::new();
    let [mut input, mut output] = rig.pair(4);
    let mut queue = rig.options().timeout(MOMENT).build()?;
    let filled = rig.fill(&mut queue, &mut input, 7)?;
    filled.wait_timeout(Duration::MAX)?;
    let gate = Gate::close(&mut queue);
    rig.step(&mut queue, &input, &mut output)?;
    drop((queue, gate));
    assert_eq!(input.to_vec()?, [7; 4]);
    assert_lost(output.to_vec());
    Ok(())
}

#[test]
fn a_lost_write_follows_an_import_but_not_a_pools_block() -> Result<()> {
    let rig = Rig::new();
    let mut pool = rig.agent.pool(16, 1)?;
    let (mut block, mut import) = (pool.take::<u32>(4)?, rig.agent.import(vec![1u32; 4])?);
    let (mut queue, gate) = stuck_queue(&rig)?;
    rig.fill(&mut queue, &mut block, 2)?;
    rig.fill(&mut queue, &mut import, 2)?;
    drop((queue, gate, block));

    assert_eq!(pool.take::<u32>(4)?.to_vec()?, [0; 4]);
    let refused = import.into_inner().unwrap_err();
    assert_lost::<()>(Err(refused.error().clone()));
    let mut import = refused.into_inner();
    import.accept_contents()?;
    assert_eq!(import.into_inner()?, [1; 4]);
    Ok(())
}

/// The lost write stood in for the first, which is still to come.
#[test]
fn a_fill_after_a_lost_write_waits_for_what_that_waited_for() -> Result<()> {
    let rig = Rig::new();
    let (mut slow, mut copies) = (rig.queue(), rig.agent.copy_queue()?);
    let (mut buffer, gate) = (rig.agent.buffer::<u32>(4)?, Gate::close(&mut slow));
    rig.fill(&mut slow, &mut buffer, 1)?;
    rig.fill(&mut rig.options().timeout(MOMENT).build()?, &mut buffer, 2)?;
    copies.fill(&mut buffer, 3)?;
    assert_eq!(gate.open_during(|| buffer.to_vec())?, [3; 4]);
    Ok(())
}

#[test]
fn a_lost_launch_spoils_its_modules_globals_until_they_are_written() -> Result<()> {
    let rig = Rig::new();
    let mut module = rig.agent.load(&aql_kernels::program())?;
    let (kernel, mut batch) = (module.kernel("empty")?, rig.agent.batch());
    rig.queue().prepare(&kernel)?;
    batch.push(&kernel, Grid::SINGLE, ())?;
    // SAFETY: the kernel does nothing.
    let run = |queue: &mut Queue, as_batch| unsafe {
        match as_batch {
            true => queue.submit(&batch),
            false => queue.launch(&kernel, Grid::SINGLE, ()),
        }
    };
    let mut value = [0_u32];
    for as_batch in [false, true] {
        let (mut queue, _gate) = stuck_queue(&rig)?;
        run(&mut queue, false)?;
        drop(queue);
        // The next queue is likely to take the same lane, and must not hide the loss.
        run(&mut rig.queue(), as_batch)?.wait()?;
        let read = module.read_global("accumulator", 0, &mut value);
        assert_says(read, &["never finished", "whole global"]);
        module.write_global("accumulator", 0, &[5_u32])?;
        module.read_global("accumulator", 0, &mut value)?;
        assert_eq!(value, [5]);
    }
    let (mut queue, _gate) = stuck_queue(&rig)?;
    run(&mut queue, true)?;
    let read = module.read_global_timeout("accumulator", 0, &mut value, MOMENT / 2);
    assert!(matches!(read, Err(Error::Timeout(limit)) if limit == MOMENT / 2));
    drop(queue);
    assert!(is_abandoned(&module.read_global(
        "accumulator",
        0,
        &mut value
    )));
    module.accept_contents()?;
    module.read_global("accumulator", 0, &mut value)?;
    Ok(())
}

#[test]
fn reads_and_views_take_a_timeout() -> Result<()> {
    let rig = Rig::new();
    let (mut queue, mut out) = (rig.queue(), rig.agent.host_buffer::<u32>(2)?);
    let (gate, mut element) = (Gate::close(&mut queue), [0]);
    rig.fill(&mut queue, &mut out, 9)?;
    assert_error!(out.to_vec_timeout(MOMENT), Error::Timeout(MOMENT));
    assert_error!(out.view_timeout(MOMENT), Error::Timeout(MOMENT));
    assert_error!(out.view_mut_timeout(MOMENT), Error::Timeout(MOMENT));
    let read = out.read_timeout(1, &mut element, Duration::ZERO);
    assert_error!(read, Error::Timeout(Duration::ZERO));

    gate.open_during(|| out.read_timeout(1, &mut element, Duration::MAX))?;
    assert_eq!(element, [9]);
    out.view_mut_timeout(Duration::ZERO)?[0] = 8;
    assert_eq!(*out.view_timeout(Duration::ZERO)?, [8, 9]);
    assert_eq!(out.to_vec_timeout(Duration::ZERO)?, [8, 9]);
    Ok(())
}

/// The other thread is in the middle of ordering its launch after the dropped queue's work. Only
/// after the drop is it given room, so a drop that waited for it would make it time out.
#[test]
fn a_drop_does_not_wait_for_a_thread_that_waits_for_room_elsewhere() -> Result<()> {
    let rig = Rig::new();
    let (mut first, mut full) = (rig.queue(), rig.queue());
    let (mut buffer, mut held) = (rig.agent.buffer::<u32>(1)?, rig.queue());
    let gates = [Gate::close(&mut first), Gate::close(&mut held)];
    rig.fill(&mut first, &mut buffer, 6)?;
    full.prepare(&rig.kernel("count"))?;
    full.wait_idle()?;
    // A barrier that is held up, and launches behind it, take every signal.
    full.after([held.barrier()?])?;
    (1..RING).try_for_each(|_| rig.empty(&mut full).map(drop))?;
    thread::scope(|scope| {
        let launcher = scope.spawn(|| rig.launch(&mut full, "count", Grid::SINGLE, (&mut buffer,)));
        thread::sleep(MOMENT);
        gates[0].open();
        first.close()?;
        gates[1].open();
        launcher.join().unwrap()
    })?;
    assert_eq!(buffer.to_vec()?, [7]);
    Ok(())
}
