//! No wait outlives a fault. A fault may take the whole device, so each test has its own process.

use crate::rig::{Gate, MOMENT, Rig, assert_error, in_own_process};
use aql::packets::{Barrier, Header, Packet};
use aql::{AgentKind, Completion, Error, Fault, FaultKind, Grid, Queue, Result, Wait};
use std::fmt::Debug;

/// In the pages at the bottom that Linux never maps.
const UNMAPPED: u64 = 0x3000;

#[track_caller]
fn fault<T: Debug>(result: Result<T>) -> Fault {
    match result {
        Err(Error::Fault(fault)) => fault,
        other => panic!("expected a fault, got {other:?}"),
    }
}

fn trap(rig: &Rig, queue: &mut Queue) -> Result<Completion> {
    rig.launch(queue, "trap", Grid::SINGLE, ())
}

/// Has `culprit` kill a queue while a thread waits in `mode`, and checks that everything after it
/// gives the same fault.
fn kill(
    rig: &Rig,
    mode: Wait,
    culprit: fn(&Rig, &mut Queue) -> Result<Completion>,
) -> Result<Fault> {
    let (mut out, mut queue) = (
        rig.agent.host_buffer::<u32>(4)?,
        rig.options().wait(mode).build()?,
    );
    let before = rig.empty(&mut queue)?;
    before.wait()?;
    let gate = Gate::close(&mut queue);
    let failing = culprit(rig, &mut queue)?;
    let behind = rig.fill(&mut queue, &mut out, 1)?;
    let cause = fault(gate.open_during(|| failing.wait()));

    assert_eq!(fault(behind.poll()), cause);
    assert_eq!(fault(out.to_vec()), cause);
    assert_eq!(fault(rig.empty(&mut queue)), cause);
    assert_eq!(fault(queue.wait_idle()), cause);
    // SAFETY: the packet does nothing.
    let raw = unsafe { queue.submit_packet(Barrier::NOTHING) };
    assert_eq!(fault(raw), cause);
    assert_eq!(fault(queue.close()), cause);
    assert_eq!(fault(behind.wait()), cause);
    let lost = fault(out.to_vec());
    assert_eq!(
        (lost.kind(), lost.address()),
        (cause.kind(), cause.address())
    );
    assert!(lost.to_string().contains(&cause.to_string()), "{lost}");
    before.wait()?;
    Ok(cause)
}

#[test]
fn a_trap_ends_a_sleeping_wait() -> Result<()> {
    in_own_process(|| {
        assert_eq!(
            kill(&Rig::new(), Wait::Sleep, trap)?.kind(),
            FaultKind::Kernel
        );
        Ok(())
    })
}

fn bad_store_ends_a_wait(mode: Wait) -> Result<()> {
    in_own_process(|| {
        let rig = Rig::new();
        let store = |rig: &Rig, queue: &mut Queue| {
            rig.launch(queue, "store", Grid::SINGLE, (UNMAPPED, 1u32))
        };
        let fault = kill(&rig, mode, store)?;
        // The CPU agent has no memory protection: its form of the kernel checks, and panics.
        let on_cpu = rig.agent.kind() == AgentKind::Cpu;
        let kind = if on_cpu {
            FaultKind::Kernel
        } else {
            FaultKind::Memory
        };
        assert_eq!(fault.kind(), kind, "{fault}");
        assert!(
            fault
                .address()
                .is_none_or(|address| address.get() == UNMAPPED),
            "{fault}"
        );
        Ok(())
    })
}

#[test]
fn a_bad_store_ends_a_sleeping_wait() -> Result<()> {
    bad_store_ends_a_wait(Wait::Sleep)
}

#[test]
fn a_bad_store_ends_a_spinning_wait() -> Result<()> {
    bad_store_ends_a_wait(Wait::Spin)
}

#[test]
fn a_malformed_packet_kills_its_queue() -> Result<()> {
    in_own_process(|| {
        let malformed = |_: &Rig, queue: &mut Queue| {
            let packet = Packet::from(Barrier::NOTHING).with_header(Header::from_bits(0x7F));
            // SAFETY: the packet names no memory, and has a type that every agent refuses.
            unsafe { queue.submit_packet(packet) }?;
            queue.barrier()
        };
        assert_eq!(
            kill(&Rig::new(), Wait::Sleep, malformed)?.kind(),
            FaultKind::Queue
        );
        Ok(())
    })
}

#[test]
fn a_queue_that_waits_for_a_dead_one_gives_its_fault() -> Result<()> {
    in_own_process(|| {
        let rig = Rig::new();
        let (mut doomed, mut dependent) = (rig.queue(), rig.queue());
        let gate = Gate::close(&mut doomed);
        dependent.after([trap(&rig, &mut doomed)?])?;
        let stranded = rig.empty(&mut dependent)?;
        assert_eq!(
            fault(gate.open_during(|| stranded.wait())).kind(),
            FaultKind::Kernel
        );
        Ok(())
    })
}

#[test]
fn dropping_a_hung_queue_gives_up_at_its_deadline() -> Result<()> {
    in_own_process(|| {
        let rig = Rig::new();
        let mut queue = rig.options().timeout(MOMENT).build()?;
        let _closed = Gate::close(&mut queue);
        let abandoned = rig.empty(&mut queue)?;
        assert_error!(abandoned.wait(), Error::Timeout(_));
        drop(queue);
        assert_eq!(fault(abandoned.wait()).kind(), FaultKind::Abandoned);
        rig.run("empty", Grid::SINGLE, ())
    })
}
