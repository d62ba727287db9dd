//! Queues and their stream, ordered only on the device.

use crate::rig::{MOMENT, N, Rig};
use aql::{Agent, AgentKind, Error, Grid};
use std::thread;

#[test]
#[ignore = "needs HIP or CUDA"]
fn our_graph_continues_from_their_result_and_they_finish() {
    let rig = Rig::new();
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let [start, mut x, mut y, end] = [5, 0, 0, 0].map(|value| rig.their_buffer(value));
    let step = rig.module.kernel("scale_add").unwrap();
    let (mut graph, grid) = (rig.agent.graph(), Grid::blocks(1, N as _));
    graph
        .launch(&step, grid, (&x, &mut y, 3u32, 1u32, N))
        .unwrap();
    // The plan has to see that this is the same memory.
    let same = rig.wrap(y.address(), N);
    graph
        .launch(&step, grid, (&same, &mut x, 7u32, 1u32, N))
        .unwrap();
    let plan = graph.compile().unwrap();
    assert!(plan.graphviz().to_string().contains("->"));

    let gate = rig.hold_their_stream();
    rig.their_step(start.address(), x.address(), 2);
    stream.before(&mut queue).unwrap();
    // SAFETY: the kernel keeps to its buffers.
    let done = unsafe { queue.run(&plan) }.unwrap();
    stream.after(done).unwrap();
    rig.their_step(x.address(), end.address(), 10);
    rig.assert_their_stream_waits();
    assert!(!done.poll().unwrap());

    drop(gate);
    rig.synchronize();
    let expected = (((5 * 2 + 1) * 3 + 1) * 7 + 1) * 10 + 1;
    assert_eq!(end.to_vec().unwrap(), [expected; N as usize]);
}

/// A signal that was armed again too soon would stall this, or let a step run early.
#[test]
#[ignore = "needs HIP or CUDA"]
fn many_turns_stay_in_order_while_the_host_runs_ahead() {
    let rig = Rig::new();
    // Their kernel writes a buffer of our own.
    let (mut x, y) = (
        rig.their_buffer(0),
        rig.agent.buffer::<u32>(N as _).unwrap(),
    );
    let (mut queue, mut expected) = (rig.agent.queue().unwrap(), 0u32);
    // The second takes over the first one's signals.
    for _ in 0..2 {
        let (mut stream, mut gate) = (rig.stream(), Some(rig.hold_their_stream()));
        for turn in 0..100 {
            gate.take_if(|_| turn == 50);
            rig.their_step(x.address(), y.address(), 3);
            stream.before(&mut queue).unwrap();
            let done = rig.launch(&mut queue, "scale_add", N, (&y, &mut x, 5u32, turn, N));
            stream.after(done).unwrap();
            expected = expected.wrapping_mul(15).wrapping_add(5 + turn);
        }
        drop(stream);
        rig.synchronize();
        assert_eq!(x.to_vec().unwrap(), [expected; N as usize]);
    }
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn their_stream_waits_for_a_launch_or_a_copy_even_after_the_drop() {
    let rig = Rig::new();
    let (mut queue, mut copies) = (rig.queue(), rig.agent.copy_queue().unwrap());
    let [mut x, y] = [0, 0].map(|value| rig.their_buffer(value));

    let (mut stream, gate) = (rig.stream(), rig.hold(&mut queue));
    let filled = rig.launch(&mut queue, "fill", N, (&mut x, 4u32, N));
    stream.after(filled).unwrap();
    rig.their_step(x.address(), y.address(), 2);
    drop(stream);
    rig.assert_their_stream_waits();
    drop(gate);
    rig.synchronize();
    assert_eq!(y.to_vec().unwrap(), [9; N as usize]);

    let mut stream = rig.stream();
    stream.after(filled).unwrap();
    stream.after(copies.fill(&mut x, 6).unwrap()).unwrap();
    rig.their_step(x.address(), y.address(), 2);
    rig.synchronize();
    assert_eq!(y.to_vec().unwrap(), [13; N as usize]);
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn their_stream_does_not_wait_for_later_work() {
    let rig = Rig::new();
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let (first, second) = (rig.hold(&mut queue), rig.launch(&mut queue, "empty", 1, ()));
    let _later = rig.hold(&mut queue);
    thread::sleep(MOMENT);
    stream.after(second).unwrap();
    drop(first);
    rig.synchronize();
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn other_agents_and_resident_queues_are_refused() {
    let rig = Rig::new();
    let (mut stream, cpu) = (rig.stream(), Agent::open(AgentKind::Cpu).unwrap());
    let refused = stream.before(cpu.queue().unwrap());
    assert!(matches!(refused, Err(Error::OtherAgent)), "{refused:?}");
    // SAFETY: the CPU agent does not look at it.
    let refused = unsafe { cpu.stream(rig.theirs.stream()) };
    assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");

    if rig.agent.kind() == AgentKind::Cuda {
        let mut queue = rig.agent.queue_builder().resident(true).build().unwrap();
        let done = queue.barrier().unwrap();
        done.wait().unwrap();
        for refused in [stream.before(&mut queue).map(drop), stream.after(done)] {
            let message = refused.unwrap_err().to_string();
            assert!(message.contains("use a default queue"), "{message}");
        }
    }
}
