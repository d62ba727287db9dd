//! Memory that a launch can reach is not freed, reused or handed to the host.

use crate::rig::{Gate, RING, Rig, assert_error, assert_pending, over, step};
use aql::{Error, Result};
use std::any::Any;
use std::mem;

#[test]
fn the_host_may_read_what_a_launch_reads_and_nothing_else() -> Result<()> {
    let rig = Rig::new();
    let (mut input, mut output) = (
        rig.agent.host_buffer_from(&[2u32; 8])?,
        rig.agent.host_buffer::<u32>(8)?,
    );
    let mut queue = rig.queue();
    let gate = Gate::close(&mut queue);
    let done = rig.step(&mut queue, &input, &mut output)?;
    assert!(input.is_busy() && output.is_busy());
    assert_eq!(*input.try_view()?, [2; 8]);
    assert_error!(input.try_view_mut(), Error::Busy);
    assert_error!(output.try_view(), Error::Busy);
    assert_error!(output.try_view_mut(), Error::Busy);
    gate.open();
    done.wait()?;
    assert_eq!((input.try_view_mut()?[7], output.try_view()?[7]), (2, 7));
    Ok(())
}

#[test]
fn a_host_read_waits_for_the_writer_and_a_host_write_for_the_reader() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut queue) = (rig.pair(8), rig.queue());
    let first = Gate::close(&mut queue);
    rig.fill(&mut queue, &mut a, 2)?;
    assert_eq!(first.open_during(|| a.to_vec())?, [2; 8]);

    let second = Gate::close(&mut queue);
    rig.step(&mut queue, &a, &mut b)?;
    second.open_during(|| a.write(0, &[100; 8]))?;
    assert_eq!(b.to_vec()?, [7; 8]);
    Ok(())
}

#[test]
fn a_forgotten_view_does_not_hide_a_later_launch() -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut queue) = (rig.agent.host_buffer::<u32>(8)?, rig.queue());
    mem::forget(out.view_mut()?);
    let gate = Gate::close(&mut queue);
    rig.fill(&mut queue, &mut out, 3)?;
    assert_error!(out.try_view(), Error::Busy);
    assert_eq!(gate.open_during(|| out.to_vec())?, [3; 8]);
    Ok(())
}

#[test]
fn another_queue_waits_to_read_what_is_written_or_to_write_what_is_used() -> Result<()> {
    let rig = Rig::new();
    let [mut writer, mut reader, mut overwriter] = [(); 3].map(|()| rig.queue());
    let [mut a, mut b] = rig.pair(100);
    let gates = [&mut writer, &mut reader].map(Gate::close);
    rig.fill(&mut writer, &mut a, 2)?;
    let read = rig.step(&mut reader, &a, &mut b)?;
    let overwritten = rig.fill(&mut overwriter, &mut a, 9)?;
    gates[1].open();
    assert_pending(read);
    assert_pending(overwritten);
    gates[0].open();
    assert_eq!([a.to_vec()?, b.to_vec()?], [[9; 100], [7; 100]]);
    Ok(())
}

#[test]
fn readers_on_two_queues_wait_for_neither_and_a_writer_for_both() -> Result<()> {
    let rig = Rig::new();
    let ([mut b, mut c], mut a) = (rig.pair(8), rig.agent.buffer_from(&[2u32; 8])?);
    let (mut held, mut free) = (rig.queue(), rig.queue());
    let gate = Gate::close(&mut held);
    rig.step(&mut held, &a, &mut b)?;
    rig.step(&mut free, &a, &mut c)?.wait()?;
    assert_pending(rig.fill(&mut free, &mut a, 9)?);
    gate.open();
    assert_eq!(
        [a.to_vec()?, b.to_vec()?, c.to_vec()?],
        [[9; 8], [7; 8], [7; 8]]
    );
    Ok(())
}

#[test]
fn a_chain_passes_between_queues_for_several_laps() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut there, mut back) = (rig.pair(1), rig.queue(), rig.queue());
    for _ in 0..2 * RING {
        rig.step(&mut there, &a, &mut b)?;
        rig.step(&mut back, &b, &mut a)?;
    }
    assert_eq!(a.to_vec()?, [step(0, 4 * RING)]);
    Ok(())
}

#[test]
fn what_a_launch_needs_may_be_dropped_in_any_order() -> Result<()> {
    let agent = crate::rig::open();
    for order in 0..24 {
        let module = agent.load(&aql_kernels::program())?;
        let (kernel, mut queue) = (module.kernel("scale_add")?, agent.queue()?);
        let (input, mut output) = (agent.buffer_from(&[2u32; 64])?, agent.buffer::<u32>(64)?);
        let gate = Gate::close(&mut queue);
        // SAFETY: both buffers have 64 elements.
        let done =
            unsafe { queue.launch(&kernel, over(64), (&input, &mut output, 3u32, 1u32, 64u32)) }?;

        let mut parts: Vec<Box<dyn Any>> = vec![
            Box::new(module),
            Box::new(kernel),
            Box::new(input),
            Box::new(queue),
        ];
        let (mut choice, mut successors) = (order, Vec::new());
        gate.open_during(|| {
            for left in (1..=parts.len()).rev() {
                drop(parts.remove(choice % left));
                choice /= left;
                // This would take the place of memory that was freed too early.
                successors.push(agent.buffer_from(&[u32::MAX; 64]));
            }
        });
        assert!(done.poll()?);
        assert_eq!(output.to_vec()?, [7; 64], "order {order}");
    }
    Ok(())
}

#[test]
fn a_dropped_output_is_not_given_to_anyone_else_while_it_is_written() -> Result<()> {
    let rig = Rig::new();
    let (mut out, mut queue) = (rig.agent.host_buffer::<u32>(1024)?, rig.queue());
    let gate = Gate::close(&mut queue);
    let (done, address) = (rig.fill(&mut queue, &mut out, 5)?, out.address());
    drop(out);
    let successor = rig.agent.host_buffer::<u32>(1024)?;
    assert_ne!(successor.address(), address);
    gate.open();
    done.wait()?;
    assert_eq!(successor.to_vec()?, [0; 1024]);
    Ok(())
}

#[test]
fn a_queue_outlives_its_agents_handle_and_a_completion_outlives_everything() -> Result<()> {
    let rig = Rig::new();
    let ([mut a, mut b], mut queue) = (rig.pair(8), rig.queue());
    let gate = Gate::close(&mut queue);
    rig.fill(&mut queue, &mut a, 2)?;
    let done = rig.step(&mut queue, &a, &mut b)?;
    drop((rig, a));
    gate.open();
    drop(queue);
    assert_eq!(b.to_vec()?, [7; 8]);
    drop((b, gate));
    assert!(done.poll()?);
    done.wait()
}
