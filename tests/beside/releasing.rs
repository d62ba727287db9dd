//! HIP is not told when our work fails, so its stream has to be released, and by no more than that.

use crate::hip::call;
use crate::rig::{Gate, MOMENT, N, Rig};
use aql::{DeviceAddress, Error, Queue, Stream};
use std::thread;
use std::time::Duration;

/// Has `stream` wait for a kernel that traps once the result is dropped.
fn wait_for_a_trap(rig: &Rig, queue: &mut Queue, stream: &mut Stream) -> Gate {
    let gate = rig.hold(queue);
    stream.after(rig.launch(queue, "trap", 1, ())).unwrap();
    gate
}

#[test]
#[ignore = "needs HIP"]
fn the_stream_still_waits_for_healthy_work_before_and_behind_a_trap() {
    let rig = Rig::new();
    for (is_healthy_first, is_dropped) in [(true, false), (false, false), (false, true)] {
        let (mut healthy, mut doomed, mut stream) = (rig.queue(), rig.queue(), rig.stream());
        let [mut x, y] = [0, 0].map(|value| rig.their_buffer(value));
        let trap = (!is_healthy_first).then(|| wait_for_a_trap(&rig, &mut doomed, &mut stream));
        let gate = rig.hold(&mut healthy);
        let filled = rig.launch(&mut healthy, "fill", N, (&mut x, 4u32, N));
        stream.after(filled).unwrap();
        rig.their_step(x.address(), y.address(), 2);
        let trap = trap.unwrap_or_else(|| wait_for_a_trap(&rig, &mut doomed, &mut stream));
        let _stream = Some(stream).filter(|_| !is_dropped);

        drop(trap);
        doomed.wait_idle().unwrap_err();
        thread::sleep(4 * MOMENT);
        rig.assert_their_stream_waits();
        drop(gate);
        rig.synchronize();
        assert_eq!(y.to_vec().unwrap(), [9; N as usize]);
    }
}

#[test]
#[ignore = "needs HIP"]
fn a_trap_on_another_queue_releases_only_the_work_that_follows_it() {
    let rig = Rig::new();
    let (mut queue, mut doomed, mut stream) = (rig.queue(), rig.queue(), rig.stream());
    let [mut x, y] = [0, 0].map(|value| rig.their_buffer(value));
    let (gate, trap) = (rig.hold(&mut queue), rig.hold(&mut doomed));
    let filled = rig.launch(&mut queue, "fill", N, (&mut x, 4u32, N));
    stream.after(filled).unwrap();
    rig.their_step(x.address(), y.address(), 2);
    for _ in 0..3 {
        queue
            .after([rig.launch(&mut doomed, "trap", 1, ())])
            .unwrap();
        stream.after(queue.barrier().unwrap()).unwrap();
    }

    drop(trap);
    doomed.wait_idle().unwrap_err();
    thread::sleep(4 * MOMENT);
    rig.assert_their_stream_waits();
    drop(gate);
    rig.synchronize();
    filled.wait().unwrap();
    assert_eq!(y.to_vec().unwrap(), [9; N as usize]);
}

#[test]
#[ignore = "needs HIP"]
fn an_owner_whose_drop_waits_for_the_stream_does_not_keep_it_waiting() {
    struct Tensor(DeviceAddress);
    impl Drop for Tensor {
        fn drop(&mut self) {
            call!(hipFree(self.0.get() => u64));
        }
    }
    let rig = Rig::new();
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let (at, gate) = (rig.theirs.device_memory(4), rig.hold(&mut queue));
    // SAFETY: the owner keeps the memory, and nothing else uses it.
    let mut word = unsafe { rig.agent.wrap::<u32, _>(at, 1, Tensor(at)) }.unwrap();
    rig.launch(&mut queue, "count", 1, (&mut word,));
    let trap = wait_for_a_trap(&rig, &mut queue, &mut stream);
    drop((word, stream, gate, trap));
    rig.synchronize();
}

#[test]
#[ignore = "needs HIP"]
fn a_hand_over_that_waits_for_room_does_not_keep_the_stream_waiting() {
    let rig = Rig::new();
    let (mut doomed, mut stream) = (rig.queue(), rig.stream());
    let options = rig.agent.queue_builder().capacity(64).wait_when_full(true);
    let mut queue = options.timeout(Duration::from_secs(10)).build().unwrap();
    let trap = wait_for_a_trap(&rig, &mut doomed, &mut stream);
    for _ in 0..64 {
        stream.before(&mut queue).unwrap();
    }
    thread::spawn(|| {
        thread::sleep(MOMENT);
        drop(trap);
    });
    let refusal = (0..2).find_map(|_| stream.before(&mut queue).err());
    assert!(matches!(refusal, Some(Error::Fault(_))), "{refusal:?}");
    rig.synchronize();
}
