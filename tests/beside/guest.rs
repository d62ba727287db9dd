//! What is particular to being ROCr's guest.

use crate::hip::call;
use crate::rig::{N, Rig};
use aql::{DeviceAddress, Error, Grid, Wait};
use aql_syscalls::forbid;

#[test]
#[ignore = "needs HIP"]
fn launches_and_plans_between_hand_overs_make_no_syscall() {
    let rig = Rig::new();
    let options = rig.agent.queue_builder().wait(Wait::Spin);
    let (mut queue, mut stream) = (options.build().unwrap(), rig.stream());
    let (mut counter, count) = (rig.their_buffer(0), rig.module.kernel("count").unwrap());
    let mut graph = rig.agent.graph();
    graph.launch(&count, Grid::SINGLE, (&mut counter,)).unwrap();
    let plan = graph.compile().unwrap();
    stream.before(&mut queue).unwrap();
    // SAFETY: the kernel keeps to its word.
    let launch = |_| unsafe {
        queue.launch(&count, Grid::SINGLE, (&mut counter,)).unwrap();
        queue.run(&plan).unwrap()
    };
    let done = forbid(|| (0..250).map(launch).last()).unwrap();
    stream.after(done.unwrap()).unwrap();
    rig.synchronize();
    assert_eq!(counter.to_vec().unwrap()[0], 500);
}

#[test]
#[ignore = "needs HIP"]
fn hip_works_after_the_agent_is_dropped() {
    let rig = Rig::new();
    let at = rig.theirs.pinned_memory(4 * N as usize);
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let done = rig.launch(&mut queue, "fill", N, (&mut rig.wrap(at, N), 2u32, N));
    stream.after(done).unwrap();
    let theirs = { rig }.theirs;
    drop((queue, stream));

    theirs.launch("scale_add", N, &[at.get(), at.get(), 3, 1, N.into()]);
    call!(hipDeviceSynchronize());
    // SAFETY: the memory is the host's, and idle.
    assert_eq!(unsafe { at.as_ptr::<u32>().read() }, 7);
}

/// ROCr keeps no record of it where the driver has shared virtual memory.
#[test]
#[ignore = "needs HIP"]
fn memory_that_hip_has_registered_is_wrapped_or_else_imported() {
    let (rig, words) = (Rig::new(), vec![5u32; 3000].leak());
    let start = words.as_mut_ptr();
    call!(hipHostRegister(start => *mut u32, 12_000 => usize, 0 => u32));
    let at = DeviceAddress::from_ptr(start).offset(8000);
    // SAFETY: the memory is never freed, and is used by one side at a time.
    let _imported = unsafe { rig.agent.wrap::<u32, _>(at, 1, ()) }.map_err(|refused| unsafe {
        assert!(refused.to_string().contains("import"), "{refused}");
        rig.agent.import_borrowed(words).unwrap()
    });
    let mut word = rig.wrap(at, 1);
    rig.launch(&mut rig.queue(), "count", 3, (&mut word,));
    assert_eq!(word.to_vec().unwrap(), [8]);
    assert_eq!(words[1999..2002], [5, 8, 5]);
}

#[test]
#[ignore = "needs HIP"]
fn a_stream_that_is_capturing_is_refused() {
    let rig = Rig::new();
    let (mut queue, mut stream) = (rig.queue(), rig.stream());
    let (raw, mut graph) = (rig.theirs.stream() as usize, 0);
    call!(hipStreamBeginCapture(raw => usize, 2 => u32));
    let done = queue.barrier().unwrap();
    for refused in [stream.before(&mut queue).map(drop), stream.after(done)] {
        assert!(refused.unwrap_err().to_string().contains("capturing"));
    }
    call!(hipStreamEndCapture(raw => usize, &mut graph => *mut usize));
    stream.before(&mut queue).unwrap().wait().unwrap();
}

/// Otherwise HIP's queue would fill, and its next call wait for ever.
#[test]
#[ignore = "needs HIP"]
fn a_hand_over_to_a_full_queue_gives_hip_nothing() {
    let rig = Rig::new();
    let mut queue = rig.agent.queue_builder().capacity(64).build().unwrap();
    let (mut stream, gate) = (rig.stream(), rig.hold_their_stream());
    let attempts = (0..40_000).map(|_| stream.before(&mut queue));
    let full = attempts.filter(|attempt| matches!(attempt, Err(Error::Full)));
    assert_eq!(full.count(), 40_000 - 64);
    drop(gate);
    queue.wait_idle().unwrap();
}

#[test]
#[ignore = "needs HIP"]
fn hand_overs_and_streams_use_their_signals_again() {
    let rig = Rig::new();
    let mut queue = rig.queue();
    // HIP numbers its allocations.
    let allocations = || {
        let (at, mut id) = (rig.theirs.pinned_memory(4).get(), 0);
        call!(hipPointerGetAttribute(&mut id => *mut u64, 7 => u32, at => u64));
        id
    };
    let mut take_turns = |streams, turns| {
        for _ in 0..streams {
            let mut stream = rig.stream();
            for _ in 0..turns {
                let passed = stream.before(&mut queue).unwrap();
                stream.after(passed).unwrap();
                passed.wait().unwrap();
            }
            rig.synchronize();
            drop(stream);
            rig.synchronize();
        }
        allocations()
    };
    let warm = take_turns(2, 100);
    // Without that, these would take 31 pages and 20.
    assert!(take_turns(1, 1000) - warm < 5);
    assert!(take_turns(20, 1) - warm < 10);
}
