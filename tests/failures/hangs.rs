//! A hang is a timeout, and nothing that the GPU may still touch is freed.

use crate::rig::{BRIEF, NEVER, Rig, block_on, machine};
use aql::{Error, FaultKind, Wait};
use kfd_sim::{Interface, Trouble};
use std::sync::Arc;

#[test]
fn a_hung_kernel_is_a_timeout_and_may_yet_finish() {
    for interface in Interface::ALL {
        let outcome = machine().interface(interface).test(|sim| {
            let rig = Rig::new();
            let builder = rig.builder().timeout(BRIEF).wait_when_full(true);
            let mut queue = builder.build().unwrap();
            let mut out = rig.agent.host_buffer::<u32>(1).unwrap();
            sim.inject(Trouble::Hang);
            let done = rig.launch(&mut queue, "fill", (&mut out, 5u32, 1u32));
            let done = done.unwrap();
            assert!(!done.poll().unwrap());
            for result in [
                done.wait(),
                done.wait_with(Wait::Spin),
                block_on(done),
                out.to_vec().map(drop),
                queue.wait_idle(),
                queue.prepare(&rig.kernel("scratch")),
                (0..=queue.capacity()).try_for_each(|_| queue.barrier().map(drop)),
            ] {
                assert!(matches!(result, Err(Error::Timeout(BRIEF))), "{result:?}");
            }
            sim.resume();
            done.wait_timeout(NEVER).unwrap();
            assert_eq!(out.to_vec().unwrap(), [5]);
        });
        outcome.assert_clean();
    }
}

#[test]
fn dropping_a_hung_queue_stops_it_and_frees_everything() {
    let outcome = machine().test(|sim| {
        let rig = Rig::new();
        drop(rig.queue());
        let before = sim.report().live();
        let mut queue = rig.builder().timeout(BRIEF).build().unwrap();
        let mut out = rig.agent.host_buffer::<u32>(1).unwrap();
        sim.inject(Trouble::Hang);
        let done = rig.launch(&mut queue, "fill", (&mut out, 5u32, 1u32));
        drop((out, queue));
        assert_eq!(sim.report().live(), before);
        assert_abandoned(done.unwrap().wait());
        sim.resume();
        rig.assert_works();
    });
    outcome.assert_clean();
}

#[test]
fn a_queue_that_waits_for_abandoned_work_is_not_revived_by_a_new_one() {
    let outcome = machine().test(|sim| {
        let rig = Rig::new();
        let (mut hung, mut waiting) = (rig.builder().timeout(BRIEF).build().unwrap(), rig.queue());
        sim.pause();
        waiting.after([hung.barrier().unwrap()]).unwrap();
        drop(hung);
        let mut replacement = rig.queue();
        let ordered = waiting.after([replacement.barrier().unwrap()]);
        sim.resume();
        assert_abandoned(ordered.and_then(|()| waiting.wait_idle()));
        replacement.wait_idle().unwrap();
    });
    outcome.assert_clean();
}

#[track_caller]
fn assert_abandoned(result: aql::Result<()>) {
    assert!(matches!(result, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Abandoned));
}

/// Memory that shows, by its token's count, whether it has been freed.
struct Watched(Vec<u32>, #[expect(dead_code, reason = "counted")] Arc<()>);

impl AsMut<[u32]> for Watched {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

#[test]
fn a_queue_that_cannot_be_stopped_keeps_all_that_it_could_reach() {
    let outcome = machine().test(|sim| {
        let (rig, token) = (Rig::new(), Arc::new(()));
        let mut queue = rig.builder().timeout(BRIEF).build().unwrap();
        let kernel = "scratch";
        while matches!(queue.prepare(&rig.kernel(kernel)), Err(Error::Timeout(_))) {}
        let mut device = rig.agent.buffer::<u32>(1).unwrap();
        let mut lent = rig.agent.import(Watched(vec![0], token.clone())).unwrap();
        sim.pause();
        rig.launch(&mut queue, kernel, (&mut device, 1u32)).unwrap();
        let last = rig.launch(&mut queue, kernel, (&mut lent, 1u32)).unwrap();

        let before = sim.report();
        sim.fail_named("DESTROY_QUEUE", 1, libc::EINVAL);
        drop((queue, device, lent, rig));
        assert_eq!(sim.report().live(), before.live());
        assert_eq!(Arc::strong_count(&token), 2);

        // The work runs after all, and the simulator checks every access that it makes.
        sim.resume();
        while last.wait().is_err() {
            std::thread::sleep(BRIEF);
        }
    });
    outcome.assert_clean();
}
