//! Tests for whatever serves /dev/kfd: a GPU, an emulator or the simulator.

use crate::rig::*;
use aql_kfd::{CopyJob, ErrorKind, Fault, MemoryKind, Priority, QueueOptions};
use aql_packets::{Barrier, Packet, sdma};
use aql_queue::Producer;
use std::ptr::NonNull;
use std::thread;
use std::time::Duration;

#[test]
#[ignore = "needs an AMD GPU"]
fn every_thread_gets_the_same_gpu() {
    for opening in [(); 4].map(|()| thread::spawn(gpu)) {
        assert!(std::ptr::eq(opening.join().unwrap(), gpu()));
    }
}

#[test]
#[ignore = "needs an AMD GPU"]
fn queues_of_each_priority_wrap_and_grow_scratch() {
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let options = QueueOptions::new().capacity(64).priority(priority);
        let (queue, (done, address)) = (gpu().queue(&options).unwrap(), signal());
        for private_size in [0, 16, 100] {
            // SAFETY: the queue is idle.
            unsafe { queue.grow_scratch(private_size) }.unwrap();
            assert!(queue.private_size() >= private_size);
            // SAFETY: the earlier producer is gone, and the packets touch only the signal.
            let mut producer = unsafe { Producer::new(queue.ring()) };
            done.set(1);
            let mut packets = [Packet::from(Barrier::NOTHING); 30];
            packets[28] = queue.invalidation();
            packets[29] = Packet::from(Barrier::DRAIN).with_completion(address);
            producer.submit_batch(&packets).unwrap();
            queue.wait(done, PATIENCE).unwrap();
        }
        // SAFETY: nothing more is submitted.
        unsafe { queue.stop() }.unwrap();
    }
}

#[test]
#[ignore = "needs an AMD GPU"]
fn a_held_queue_times_out_and_then_wakes_every_sleeper() {
    let queue = gpu().queue(&QueueOptions::new()).unwrap();
    let ((gate, gate_address), (done, address)) = (signal(), signal());
    let mut held = Barrier::DRAIN;
    (held.dependencies[0], held.completion) = (gate_address, address);
    // SAFETY: this is the only producer, and the packet touches only the signals.
    unsafe { Producer::new(queue.ring()) }.submit(held).unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| queue.wait(done, PATIENCE).unwrap());
        }
        let early = queue.wait(done, Duration::from_millis(20));
        gate.set(0);
        assert_eq!(early.unwrap_err().kind(), ErrorKind::Timeout);
    });
}

#[test]
#[ignore = "needs an AMD GPU"]
fn memory_is_zeroed_and_takes_ranged_writes() {
    let (size, offset) = (1_200_001, 77);
    for kind in [MemoryKind::Host, MemoryKind::Device, MemoryKind::Code] {
        let mut memory = gpu().allocate(kind, size).unwrap();
        let bytes = pattern(size - offset - 3);
        memory.write(offset, &bytes).unwrap();
        assert!(
            contents(&memory) == [&[0; 77], &bytes[..], &[0; 3]].concat(),
            "{kind}"
        );
        let outside = memory.write(size - 1, &[0; 2]).unwrap_err();
        assert_eq!(outside.kind(), ErrorKind::InvalidInput);
        memory.release().unwrap();
    }
}

#[test]
#[ignore = "needs an AMD GPU"]
fn bad_sizes_are_errors() {
    let huge = gpu().allocate(MemoryKind::Device, usize::MAX).unwrap_err();
    assert!(
        matches!(
            huge.kind(),
            ErrorKind::OutOfMemory {
                requested: u64::MAX,
                ..
            }
        ),
        "{huge}"
    );
    let options = QueueOptions::new();
    for options in [
        options.capacity(32),
        options.capacity(100),
        options.scratch(u32::MAX),
    ] {
        assert_eq!(
            gpu().queue(&options).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
#[ignore = "needs an AMD GPU"]
fn copies_and_fills_pass_the_command_limit() {
    let size = sdma::MAX_BYTES as usize + 100;
    let [mut from, to] =
        [MemoryKind::Host, MemoryKind::Device].map(|kind| gpu().allocate(kind, size).unwrap());
    let mut expected = pattern(size);
    from.write(0, &expected).unwrap();
    run([
        CopyJob::copy(to.address(), from.address(), size as u64),
        CopyJob::fill(to.address().offset(1), [7; 4], 1),
        CopyJob::fill(to.address().offset(6), [1, 2, 3, 4], 9),
    ]);
    expected[1] = 7;
    expected[6..15].copy_from_slice(&[3, 4, 1, 2, 3, 4, 1, 2, 3]);
    assert!(contents(&to) == expected);
}

#[test]
#[ignore = "needs an AMD GPU"]
fn the_copy_ring_wraps() {
    let mut memory = gpu().allocate(MemoryKind::Host, 200).unwrap();
    let (bytes, start) = (pattern(100), memory.address());
    memory.write(0, &bytes).unwrap();
    // Waits that are already over make each job 48 kB long, and all of them over two rings.
    let (passed, address) = signal();
    passed.set(0);
    let after = [address; 2000];
    run((0..100).map(|at| CopyJob::copy(start.offset(100 + at), start.offset(at), 1).after(&after)));
    assert_eq!(contents(&memory), bytes.repeat(2));
}

#[test]
#[ignore = "needs an AMD GPU"]
fn a_copy_waits_for_its_signal_and_is_timed() {
    let ((gate, gate_address), (done, address)) = (signal(), signal());
    let memory = gpu().allocate(MemoryKind::Host, 4).unwrap();
    let (queue, after) = (gpu().copy_queue().unwrap(), [gate_address]);
    let job = CopyJob::fill(memory.address(), [9; 4], 4).after(&after);
    // SAFETY: the memory and the signals outlive the queue.
    unsafe { queue.submit(&job.completing(address).timed()) }.unwrap();
    assert!(queue.wait(done, Duration::from_millis(20)).is_err());
    assert_eq!(contents(&memory), [0; 4]);

    let before = gpu().clock().unwrap().ticks;
    gate.set(0);
    queue.wait(done, PATIENCE).unwrap();
    assert_eq!(contents(&memory), [9; 4]);
    let [start, end] = done.timestamps();
    assert!([before, start, end, gpu().clock().unwrap().ticks].is_sorted());
}

#[test]
#[ignore = "needs an AMD GPU"]
fn an_import_is_written_in_place() {
    let mut bytes = vec![0_u8; 10_000];
    // SAFETY: the vector is left alone until the import is released.
    let import = unsafe { gpu().import(NonNull::from(&mut bytes[3..9_000])) }.unwrap();
    run([CopyJob::fill(
        import.address(),
        [5; 4],
        import.size() as u64,
    )]);
    import.release().unwrap();
    assert!(bytes == [&[0; 3][..], &[5; 8_997], &[0; 1_000]].concat());
}

#[test]
#[ignore = "needs an AMD GPU"]
fn a_forked_child_is_refused_and_harms_nothing() {
    let mut memory = gpu().allocate(MemoryKind::Host, 1).unwrap();
    memory.write(0, &[42]).unwrap();
    let queue = gpu().queue(&QueueOptions::new()).unwrap();
    let mut status = -1;
    // SAFETY: the child takes no lock but the allocator's, which glibc keeps usable.
    unsafe {
        let child = nix::libc::fork();
        if child == 0 {
            let write = memory.write(0, &[0]).map_err(|error| error.kind());
            let refused = write == Err(ErrorKind::Fault(Fault::Forked))
                && queue.fault() == Some(Fault::Forked);
            drop((memory, queue));
            nix::libc::_exit((!refused).into());
        }
        nix::libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(
        (status, contents(&memory), queue.fault()),
        (0, vec![42], None)
    );
}
