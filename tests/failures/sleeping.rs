//! What waiting and idling cost, and waits that the driver or the firmware lets down.

use crate::rig::{BRIEF, Rig, block_on, machine};
use aql::Completion;
use kfd_sim::{Inside, Interface};
use std::{fs, thread};

/// Has `wait` wait for a kernel that is already running, and ends only once a thread has slept.
fn outlast_a_sleep(sim: Inside, rig: &Rig, wait: fn(Completion) -> aql::Result<()>) {
    let (mut queue, flag) = (rig.queue(), rig.agent.signal(0).unwrap());
    let value = flag.address().get() + 8;
    let started = sim.report().dispatches;
    let done = rig.launch(&mut queue, "spin_until", (value, u32::MAX));
    let sleeps = || sim.report().calls.get("WAIT_EVENTS").copied().unwrap_or(0);
    while sim.report().dispatches == started {
        thread::yield_now();
    }
    let before = sleeps();
    thread::scope(|scope| {
        scope.spawn(|| wait(done.unwrap()).unwrap());
        while sleeps() < before + 4 {
            thread::sleep(BRIEF / 10);
        }
        flag.set(1).unwrap();
    });
}

#[test]
fn waits_end_even_if_firmware_misses_the_request_for_an_interrupt() {
    for interface in Interface::ALL {
        let outcome = machine().interface(interface).early_mailbox().test(|sim| {
            let rig = Rig::new();
            outlast_a_sleep(sim, &rig, Completion::wait);
            outlast_a_sleep(sim, &rig, block_on);
        });
        outcome.assert_clean();
    }
}

#[test]
fn waits_survive_a_driver_that_refuses_to_sleep() {
    let outcome = machine().test(|sim| {
        let rig = Rig::new();
        for errno in [libc::ENOMEM, libc::EINVAL, libc::EINTR] {
            (1..4).for_each(|nth| sim.fail_named("WAIT_EVENTS", nth, errno));
            outlast_a_sleep(sim, &rig, Completion::wait);
        }
        assert_eq!(sim.report().failed_calls.len(), 9);
    });
    outcome.assert_clean();
}

#[test]
fn an_idle_agent_has_no_thread_and_makes_no_call() {
    let outcome = machine().test(|sim| {
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let rig = Rig::new();
        let mut queue = rig.queue();
        rig.launch(&mut queue, "empty", ()).unwrap().wait().unwrap();
        let busy = sim.report();
        thread::sleep(BRIEF);
        assert_eq!((threads(), busy.queues), (before, 1));
        assert_eq!(sim.report().calls, busy.calls);
    });
    outcome.assert_clean();
}
