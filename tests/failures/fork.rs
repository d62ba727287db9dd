//! A forked child can neither use nor harm what its parent made.

use crate::rig::{ONE, Rig, block_on, machine};
use aql::packets::Barrier;
use aql::{Error, Trace};
use std::panic::{self, AssertUnwindSafe};

/// Runs `child` in a forked process, on its copy of `things`, and returns the parent's.
fn fork<T>(things: T, child: impl FnOnce(T)) -> T {
    // SAFETY: the other threads hold no lock that the child needs, and it never returns.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            let panicked = panic::catch_unwind(AssertUnwindSafe(|| child(things))).is_err();
            libc::_exit(panicked.into());
        }
        let mut status = -1;
        assert_eq!(libc::waitpid(pid, &mut status, 0), pid);
        assert_eq!(status, 0, "the child's wait status");
    }
    things
}

#[test]
fn a_child_is_told_so_and_its_drops_leave_the_parent_alone() {
    let outcome = machine().test(|sim| {
        let rig = Rig::new();
        let (mut queue, unused) = (rig.builder().profiling(true).build().unwrap(), rig.queue());
        let copies = rig.agent.copy_queue().unwrap();
        let (signal, pool) = (rig.agent.signal(1), rig.agent.pool(64, 2));
        let mut out = rig.agent.import(vec![0u32]).unwrap();
        let host = rig.agent.host_buffer::<u32>(1).unwrap();
        let mut batch = rig.agent.batch();
        batch.push(&rig.kernel("empty"), ONE, ()).unwrap();
        sim.pause();
        let done = rig.launch(&mut queue, "fill", (&mut out, 7u32, 1u32));
        let done = done.unwrap();

        let memory = (out, host, signal.unwrap(), pool.unwrap());
        let things = (rig, [queue, unused], copies, batch, memory);
        let things = fork(things, |things| {
            let (mut rig, [mut queue, mut unused], mut copies, batch, memory) = things;
            let (out, mut host, signal, mut pool) = memory;
            let results = [
                rig.agent.queue().map(drop),
                rig.agent.buffer::<u8>(1).map(drop),
                rig.agent.signal(0).map(drop),
                rig.agent.load(&aql_kernels::program()).map(drop),
                rig.module.write_global("accumulator", 0, &[0u32]),
                rig.launch(&mut queue, "empty", ()).map(drop),
                // SAFETY: the kernel does nothing.
                unsafe { queue.submit(&batch) }.map(drop),
                // SAFETY: the packet points at nothing.
                unsafe { queue.submit_packet(Barrier::DRAIN) }.map(drop),
                queue.ring().map(drop),
                queue.wait_for(&signal),
                queue.wait_idle(),
                unused.prepare(&rig.kernel("empty")),
                unused.after([done]),
                copies.fill(&mut host, 1).map(drop),
                done.wait(),
                done.poll().map(drop),
                block_on(done),
                Trace::new().collect(done),
                host.view().map(drop),
                host.write(0, &[1]),
                pool.take::<u8>(1).map(drop),
                signal.set(0),
                out.into_inner().map(drop).map_err(Error::from),
            ];
            for (call, result) in results.iter().enumerate() {
                assert!(matches!(result, Err(Error::Forked)), "{call}: {result:?}");
            }
            assert!(!format!("{queue:?} {copies:?} {signal:?} {host:?}").is_empty());
        });
        let (rig, .., (out, ..)) = &things;
        sim.resume();
        assert_eq!(out.to_vec().unwrap(), [7]);
        rig.assert_works();
    });
    outcome.assert_clean();
}

#[test]
fn a_child_opens_the_gpu_anew() {
    let outcome = machine().test(|_| {
        let rig = Rig::new();
        rig.assert_works();
        let (_queue, rig) = fork((rig.queue(), rig), |inherited| {
            let own = Rig::new();
            let mut queue = own.queue();
            // The child's memory may now lie where the parent's was.
            drop(inherited);
            queue.wait_idle().unwrap();
            own.assert_works();
        });
        rig.assert_works();
    });
    outcome.assert_clean();
}
