//! Work of ours that never finishes, while their stream waits for it.

use crate::rig::{N, Rig};
use aql::packets::Barrier;
use aql::{AgentKind, Error, FaultKind};
use std::time::Duration;

/// No thread of the test's waits on our side until their stream has come free.
#[test]
#[ignore = "needs HIP or CUDA"]
fn a_trap_releases_their_stream() {
    let rig = Rig::new();
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let gate = rig.hold(&mut queue);
    let trapped = rig.launch(&mut queue, "trap", 1, ());
    stream.after(trapped).unwrap();
    rig.assert_their_stream_waits();
    drop(gate);

    let has_failed = rig.their_outcome() != 0;
    assert_eq!(has_failed, rig.agent.kind() == AgentKind::Cuda);
    for failed in [trapped.wait(), stream.after(trapped)] {
        let is_trap = matches!(&failed, Err(Error::Fault(it)) if it.kind() == FaultKind::Kernel);
        assert!(is_trap, "{failed:?}");
    }
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn an_abandoned_queue_releases_their_stream_and_loses_its_writes() {
    let rig = Rig::new();
    let options = rig
        .agent
        .queue_builder()
        .timeout(Duration::from_millis(100));
    let (mut queue, mut stream) = (options.build().unwrap(), rig.stream());
    let (mut whole, never) = (rig.their_buffer(0), rig.agent.signal(1).unwrap());
    let mut barrier = Barrier::DRAIN;
    barrier.dependencies[0] = never.address();
    // SAFETY: the signal outlives the queue.
    unsafe { queue.submit_packet(barrier) }.unwrap();
    let lost = rig.launch(&mut queue, "fill", N, (&mut whole, 1u32, N));
    match (rig.agent.kind(), stream.after(lost)) {
        (AgentKind::Amd, Ok(())) => rig.assert_their_stream_waits(),
        (AgentKind::Cuda, Err(Error::Timeout(_))) => {}
        other => panic!("{other:?}"),
    }
    drop(queue);
    rig.synchronize();

    let mut part = rig.wrap(whole.address(), 1);
    part.write(0, &[2]).unwrap();
    assert!(matches!(whole.to_vec(), Err(Error::Fault(_))));
    rig.wrap(whole.address(), N).write(0, &[3; N as _]).unwrap();
    assert_eq!(part.to_vec().unwrap(), [3]);
}

#[test]
#[ignore = "needs HIP or CUDA"]
pub(crate) fn a_page_fault_is_an_error_from_our_wait() {
    let rig = Rig::new();
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let gate = rig.hold(&mut queue);
    let faulted = rig.launch(&mut queue, "store", 1, (0x1234_5000_u64, 1u32));
    stream.after(faulted).unwrap();
    drop(gate);
    // ROCr hears of it first.
    std::thread::sleep(10 * crate::rig::MOMENT);
    let failed = faulted.wait();
    let is_memory = matches!(&failed, Err(Error::Fault(it)) if it.kind() == FaultKind::Memory);
    assert!(is_memory, "{failed:?}");
}
