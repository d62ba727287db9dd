//! The tests that take either runtime, on a stand-in for NVIDIA's driver.

use aql::{Agent, AgentKind, Error, Grid};
use cuda_stand_in::StandIn;
use std::env;
use std::process::Command;

fn passes(names: &[&str]) {
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(["--ignored", "--test-threads=1"]).args(names);
    StandIn::install().assert_passes(tests.env("AQL_TEST_AGENT", "cuda"));
}

#[test]
fn memory_and_streams_are_shared() {
    passes(&["turns::", "wrapping::"]);
}

#[test]
fn no_fault_leaves_their_stream_waiting() {
    for name in ["faults::a_trap", "faults::an_abandoned", "faults::a_page"] {
        passes(&[name]);
    }
}

#[test]
fn the_first_kernel_after_a_hand_over_does_not_start_early_and_events_are_used_again()
-> Result<(), Error> {
    cuda_stand_in::test(|driver| {
        let rig = crate::rig::Rig::on(Agent::open(AgentKind::Cuda)?);
        assert_eq!(rig.agent.pci_bus_id().unwrap(), "0000:3b:00.0");
        let (mut queue, mut stream) = (rig.queue(), rig.stream());
        let empty = rig.module.kernel("empty")?;
        for _ in 0..20 {
            stream.before(&mut queue)?;
            for _ in 0..3 {
                // SAFETY: the kernel does nothing.
                unsafe { queue.launch(&empty, Grid::SINGLE, ()) }?;
            }
            queue.wait_idle()?;
        }
        assert_eq!(driver.calls("early launch"), 20 * 2);
        assert!(driver.held("events") < 10);
        drop(queue);
        assert_eq!(driver.held("events"), 0);
        Ok(())
    })
}
