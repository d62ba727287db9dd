//! Launches that are submitted together.

use crate::rig::{Gate, MOMENT, RING, Rig, assert_error, assert_pending, assert_says, over, step};
use aql::{
    Batch, Buffer, Completion, Error, Grid, HostBuffer, Indirect, Launch, Queue, Result, Scope,
    Trace,
};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

fn submit(queue: &mut Queue, batch: &Batch) -> Result<Completion> {
    // SAFETY: the batches here hold test kernels, with arguments that fit them.
    unsafe { queue.submit(batch) }
}

/// A batch of an even number of `steps`, and the buffer that they start from and end in.
fn chain(rig: &Rig, steps: u32) -> Result<(Batch, Buffer<u32>)> {
    let (kernel, mut batch) = (rig.kernel("scale_add"), rig.agent.batch());
    let [mut from, mut to] = rig.pair(70);
    for _ in 0..steps {
        batch.push(&kernel, over(70), (&from, &mut to, 3u32, 1u32, 70u32))?;
        (from, to) = (to, from);
    }
    Ok((batch, from))
}

#[test]
fn steps_run_in_order_across_the_rings_end_and_beyond_its_length() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.queue();
    for steps in [0, 2, RING - 10, RING, 2 * RING + 2] {
        let (batch, result) = chain(&rig, steps)?;
        submit(&mut queue, &batch)?;
        submit(&mut queue, &batch)?.wait()?;
        assert!(!result.is_busy());
        assert_eq!(result.to_vec()?, [step(0, 2 * steps); 70], "{steps} steps");
    }
    Ok(())
}

#[test]
fn one_completion_covers_steps_that_overlap() -> Result<()> {
    let rig = Rig::new();
    let (mut counter, mut batch) = (rig.agent.buffer::<u32>(1)?, rig.agent.batch());
    let overlapping = Launch::new(Grid::linear(256, 64)).barrier(false);
    for _ in 0..20 {
        batch.push(&rig.kernel("count"), overlapping, (&mut counter,))?;
    }
    let queue = rig.options().build_shared()?;
    // SAFETY: the kernel adds to the counter atomically.
    unsafe { queue.submit(&batch) }?.wait()?;
    assert!(!counter.is_busy());
    assert_eq!(counter.to_vec()?, [20 * 256]);
    Ok(())
}

#[test]
fn a_batch_that_does_not_fit_publishes_nothing() -> Result<()> {
    let rig = Rig::new();
    let mut queue = rig.options().wait_when_full(false).build()?;
    let (batch, result) = chain(&rig, 40)?;
    let gate = Gate::close(&mut queue);
    let first = submit(&mut queue, &batch)?;
    let published = queue.ring()?.write_index();
    assert_error!(submit(&mut queue, &batch), Error::Full);
    assert_eq!(queue.ring()?.write_index(), published);
    assert_pending(first);
    gate.open();
    assert_eq!(result.to_vec()?, [step(0, 40); 70]);
    Ok(())
}

#[test]
fn changing_or_dropping_a_batch_leaves_its_submissions_alone() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut queue) = (rig.pair(4), rig.queue());
    let mut batch = rig.agent.batch();
    let fill = batch.push(&rig.kernel("fill"), over(4), (&mut a, 1u32, 4u32))?;
    let gate = Gate::close(&mut queue);
    submit(&mut queue, &batch)?;
    batch.set_arguments(fill, (&mut b, 2u32, 3u32))?;
    submit(&mut queue, &batch)?;
    drop(batch);
    gate.open();
    assert_eq!([a.to_vec()?, b.to_vec()?], [[1, 1, 1, 1], [2, 2, 2, 0]]);
    Ok(())
}

#[test]
fn a_step_of_another_batch_or_from_before_a_clear_is_refused() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], fill) = (rig.pair(1), rig.kernel("fill"));
    let [mut batch, mut other] = [(); 2].map(|()| rig.agent.batch());
    let foreign = other.push(&fill, over(1), (&mut b, 1u32, 1u32))?;
    let stale = batch.push(&fill, over(1), (&mut a, 2u32, 1u32))?;
    batch.clear();
    batch.push(&fill, over(1), (&mut a, 3u32, 1u32))?;
    for step in [foreign, stale] {
        let changed = batch.set_arguments(step, (&mut b, 4u32, 1u32));
        assert_says(changed, &["another batch", "cleared"]);
    }
    submit(&mut rig.queue(), &batch)?;
    assert_eq!([a.to_vec()?, b.to_vec()?], [[3], [0]]);
    Ok(())
}

#[test]
fn a_batch_uses_just_the_buffers_that_its_steps_have_now() -> Result<()> {
    let rig = Rig::new();
    let (count, mut queue, mut batch) = (rig.kernel("count"), rig.queue(), rig.agent.batch());
    let ([mut a, mut b], [mut c, mut d]) = (rig.pair(1), rig.pair(1));
    let first = batch.push(&count, Grid::SINGLE, (&mut a,))?;
    let second = batch.push(&count, Grid::SINGLE, (&mut b,))?;
    let mut used = |batch: &Batch, buffers: [&Buffer<u32>; 4]| {
        let gate = Gate::close(&mut queue);
        let done = submit(&mut queue, batch)?;
        let busy = buffers.map(Buffer::is_busy);
        gate.open();
        done.wait().map(|()| busy)
    };
    batch.set_arguments(first, (&mut c, Indirect(&mut b), Indirect(&d)))?;
    assert_eq!(used(&batch, [&a, &b, &c, &d])?, [false, true, true, true]);
    batch.set_arguments(second, (&mut a,))?;
    assert_eq!(used(&batch, [&a, &b, &c, &d])?, [true; 4]);
    batch.set_arguments(first, (&mut d,))?;
    assert_eq!(used(&batch, [&a, &b, &c, &d])?, [true, false, false, true]);
    Ok(())
}

/// A batch that adds 1 to a new counter in each of its `steps`.
fn counting(rig: &Rig, steps: u32) -> Result<(Batch, HostBuffer<u32>)> {
    let (mut counter, mut batch) = (rig.agent.host_buffer(1)?, rig.agent.batch());
    for _ in 0..steps {
        batch.push(&rig.kernel("count"), Grid::SINGLE, (&mut counter,))?;
    }
    Ok((batch, counter))
}

#[test]
fn a_view_sees_all_of_a_batch_or_none() -> Result<()> {
    let rig = Rig::new();
    for (profiling, steps) in [(false, 20), (true, 20), (false, 100), (true, 100)] {
        let mut queue = rig.options().profiling(profiling).build()?;
        let ((batch, counter), is_over) = (counting(&rig, steps)?, AtomicBool::new(false));
        thread::scope(|scope| {
            let viewer = scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    assert_eq!(counter.view()?[0] % steps, 0);
                    thread::yield_now();
                }
                Ok(())
            });
            let attempts = std::iter::repeat_with(|| submit(&mut queue, &batch).map(drop));
            let submitted = attempts.filter(|attempt| !matches!(attempt, Err(Error::Busy)));
            let submitted = submitted.take(10).collect::<Result<()>>();
            is_over.store(true, Ordering::Relaxed);
            submitted.and(viewer.join().unwrap())
        })?;
        assert_eq!(counter.to_vec()?, [10 * steps]);
    }
    Ok(())
}

#[test]
fn the_host_waits_for_a_long_batch_that_is_still_being_submitted() -> Result<()> {
    let rig = Rig::new();
    let (batch, counter) = counting(&rig, 3 * RING)?;
    let (mut queue, mut held) = (rig.options().build_shared()?, rig.queue());
    queue.prepare(&rig.kernel("count"))?;
    let gate = Gate::close(&mut held);
    queue.after([held.barrier()?])?;
    let (ring, before) = (queue.ring()?, queue.ring()?.write_index());
    thread::scope(|scope| {
        // SAFETY: the kernel adds to the counter's one element.
        let submitter = scope.spawn(|| unsafe { queue.submit(&batch) });
        // Until its first part is published, the batch would give way to the host.
        while ring.write_index() <= before.after(2) && !submitter.is_finished() {
            thread::yield_now();
        }
        assert!(counter.is_busy());
        assert_error!(counter.try_view(), Error::Busy);
        assert_error!(counter.view_timeout(MOMENT), Error::Timeout(MOMENT));
        assert_eq!(gate.open_during(|| counter.to_vec())?, [3 * RING]);
        submitter.join().unwrap().map(drop)
    })
}

#[test]
fn profiling_changes_no_header_of_a_batch_and_times_every_step() -> Result<()> {
    let rig = Rig::new();
    let (count, mut batch) = (rig.kernel("count"), rig.agent.batch());
    let mut counter = rig.agent.buffer::<u32>(1)?;
    for step in 0..9 {
        let launch = Launch::new(Grid::SINGLE).fences(Scope::Agent);
        batch.push(&count, launch.barrier(step % 3 == 0), (&mut counter,))?;
    }
    let (mut trace, mut headers) = (Trace::new(), Vec::new());
    for profiling in [false, true] {
        let (mut queue, mut held) = (rig.options().profiling(profiling).build()?, rig.queue());
        queue.prepare(&count)?;
        let gate = Gate::close(&mut held);
        queue.after([held.barrier()?])?;
        let first = queue.ring()?.write_index().get();
        let done = submit(&mut queue, &batch)?;
        let ring = queue.ring()?;
        let indices = (first..ring.write_index().get()).map(aql::PacketIndex::new);
        headers.push(Vec::from_iter(indices.map(|index| ring.header(index))));
        gate.open();
        if profiling {
            trace.collect(done)
        } else {
            done.wait()
        }?;
    }
    assert_eq!(headers[0], headers[1]);
    let ordered = headers[1].iter().filter(|header| header.barrier());
    assert_eq!((headers[1].len(), ordered.count()), (10, 4));
    assert_eq!((trace.spans().len(), counter.to_vec()?), (9, vec![18]));
    Ok(())
}
