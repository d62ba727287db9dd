//! Their memory as our buffers.

use crate::rig::{MOMENT, N, Rig};
use aql::{Buffer, DeviceAddress, Grid, MemoryKind};
use std::sync::Arc;
use std::thread;

const BYTES: usize = 4 * N as usize;

#[test]
#[ignore = "needs HIP or CUDA"]
fn device_and_pinned_memory_is_read_and_written_in_place() {
    let rig = Rig::new();
    let theirs = &rig.theirs;
    for at in [theirs.device_memory(BYTES), theirs.pinned_memory(BYTES)] {
        theirs.launch("fill", N, &[at.get(), 3, N.into()]);
        rig.synchronize();
        let mut middle = rig.wrap(at.offset(8), 3);
        middle.write(0, &[4]).unwrap();
        let last = middle.slice_mut(2..).unwrap();
        rig.launch(&mut rig.queue(), "count", 2, (last,));
        assert_eq!(rig.wrap(at, 6).to_vec().unwrap(), [3, 3, 4, 3, 5, 3]);
    }
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn a_bad_pointer_or_length_is_refused_and_the_owner_given_back() {
    let rig = Rig::new();
    let (at, unpinned) = (rig.theirs.device_memory(1 << 16), [0u32; 4]);
    let own = rig.agent.buffer::<u32>(4).unwrap();
    let refusal = |at, len| {
        // SAFETY: no buffer results.
        let refused = unsafe { rig.agent.wrap::<u32, _>(at, len, "owner") }.unwrap_err();
        let message = refused.to_string();
        assert_eq!(refused.into_inner(), "owner");
        message
    };
    for (at, len, says) in [
        (at.offset(4), 1 << 14, "4..65540 is not within 0..65536"),
        (at, usize::MAX, "is not within 0..65536"),
        (own.address(), 5, "0..20 is not within 0..16"),
        (at.offset(2), 1, "not aligned"),
        (DeviceAddress::NULL, 1, "allocated or pinned"),
        (DeviceAddress::from_ptr(&unpinned), 4, "allocated or pinned"),
    ] {
        let message = refusal(at, len);
        assert!(message.contains(says), "{message}");
    }
    assert_eq!(rig.wrap(at, 1 << 14).len(), 1 << 14);
    assert!(rig.wrap(DeviceAddress::NULL, 0).is_empty());
}

/// The first buffer may be gone by the time the second is made.
#[test]
#[ignore = "needs HIP or CUDA"]
fn buffers_over_the_same_bytes_see_each_others_uses() {
    let rig = Rig::new();
    let (mut writer, mut reader) = (rig.queue(), rig.queue());
    let mut pool = rig.agent.pool(BYTES, 2).unwrap();
    let blocks: [Buffer<u32>; 2] = [(); 2].map(|()| pool.take(N as _).unwrap());
    let (own, mut out) = (
        rig.agent.buffer::<u32>(N as _).unwrap(),
        rig.their_buffer(0),
    );
    let theirs = rig.theirs.device_memory(BYTES);
    for (at, value) in [(theirs, 7u32), (own.address(), 8), (blocks[1].address(), 9)] {
        let gate = rig.hold(&mut writer);
        rig.launch(&mut writer, "fill", N, (&mut rig.wrap(at, N), value, N));
        let tail = rig.wrap(at.offset(4), N - 1);
        assert!(tail.is_busy() && !blocks[0].is_busy());
        assert_eq!(own.is_busy(), at == own.address());
        let copied = rig.launch(
            &mut reader,
            "scale_add",
            1,
            (&tail, &mut out, 1u32, 0u32, 1u32),
        );
        thread::sleep(MOMENT);
        assert!(!copied.poll().unwrap());
        drop(gate);
        assert_eq!(out.to_vec().unwrap()[0], value);
    }
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn each_owner_lasts_as_long_as_its_buffer_its_batches_and_their_work() {
    let rig = Rig::new();
    let (mut queue, lasting) = (rig.queue(), rig.their_buffer(0));
    let (owner, count) = (Arc::new(()), rig.module.kernel("count").unwrap());
    let kept = || {
        rig.agent.budget(MemoryKind::Device).unwrap();
        Arc::strong_count(&owner) - 1
    };
    let mut batch = rig.agent.batch();
    for offset in [0, 4] {
        let at = lasting.address().offset(offset);
        // SAFETY: the memory is never freed, and `lasting` is not used meanwhile.
        let mut word = unsafe { rig.agent.wrap::<u32, _>(at, 1, owner.clone()) }.unwrap();
        batch.push(&count, Grid::SINGLE, (&mut word,)).unwrap();
    }
    assert_eq!(kept(), 2);

    let gate = rig.hold(&mut queue);
    // SAFETY: the kernel keeps to its word.
    let done = unsafe { queue.submit(&batch) }.unwrap();
    drop(batch);
    assert_eq!(kept(), 2);
    drop(gate);
    done.wait().unwrap();
    assert_eq!(kept(), 0);
    assert_eq!(lasting.to_vec().unwrap()[..3], [1, 1, 0]);
}

#[test]
#[ignore = "needs HIP or CUDA"]
fn a_plan_lets_go_of_the_owner_of_an_argument_that_is_replaced() {
    let rig = Rig::new();
    let (memory, owners) = (rig.their_buffer(0), [Arc::new(()), Arc::new(())]);
    let word = |n: usize| {
        let at = memory.address().offset(4 * n as u64);
        // SAFETY: the memory is never freed, and nothing else uses it meanwhile.
        unsafe { rig.agent.wrap::<u32, _>(at, 1, owners[n].clone()) }.unwrap()
    };
    let (mut graph, count) = (rig.agent.graph(), rig.module.kernel("count").unwrap());
    let step = graph.launch(&count, Grid::SINGLE, (&mut word(0),)).unwrap();
    let mut plan = graph.compile().unwrap();
    assert_eq!(owners.each_ref().map(Arc::strong_count), [2, 1]);
    plan.set_argument(step, 0, &mut word(1)).unwrap();
    assert_eq!(owners.each_ref().map(Arc::strong_count), [1, 2]);
    // SAFETY: the kernel keeps to its word.
    unsafe { rig.queue().run(&plan) }.unwrap();
    assert_eq!(memory.to_vec().unwrap()[..2], [0, 1]);
}
