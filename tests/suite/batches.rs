//! Launches that are submitted together.

use crate::rig::{Gate, RING, Rig, assert_error, assert_pending, over, step};
use aql::{Batch, Buffer, Completion, Error, Grid, Launch, Queue, Result};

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
