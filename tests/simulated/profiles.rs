//! Set-up and packets on every profile and driver, whether or not it can run the kernels.

use aql::packets::{Header, PacketType};
use aql::{Error, Grid, Launch, LaunchProblem, Scope};
use kfd_sim::{Gpu, Inside, Interface, Place, Processor, Sim, Trace};

const DEVICE_BYTES: usize = 3 << 20;

/// Scratch, group memory, hidden arguments and copies. A second round leaves nothing more alive.
fn exercise(sim: Inside) {
    let once = || {
        let (agent, module) = crate::open();
        let mut queue = agent.queue().unwrap();
        let [scratch, hidden, reduce] =
            ["scratch", "hidden", "reduce_dynamic"].map(|name| module.kernel(name).unwrap());
        let values: Vec<u32> = (0..DEVICE_BYTES as u32 / 4).collect();
        let (input, mut output) = (
            agent.buffer_from(&values).unwrap(),
            agent.buffer::<u32>(256).unwrap(),
        );
        queue.prepare(&scratch).unwrap();
        // SAFETY: the simulator completes these without running them.
        unsafe {
            queue
                .launch(&scratch, Grid::linear(200, 64), (&mut output, 200u32))
                .unwrap();
            queue
                .launch(&hidden, Grid::new([70, 9, 5], [8, 4, 2]), (&mut output,))
                .unwrap();
            let launch = Launch::new(Grid::linear(1000, 96)).group_memory(4 * 96);
            queue
                .launch(&reduce, launch, (&input, &mut output, 1000u32))
                .unwrap()
                .wait()
                .unwrap();
        }
        let mut copied = agent.host_buffer::<u32>(values.len()).unwrap();
        agent
            .copy_queue()
            .unwrap()
            .copy(&mut copied, &input)
            .unwrap()
            .wait()
            .unwrap();
        assert!(copied.to_vec().unwrap() == values);
    };
    once();
    let kept = sim.report().live();
    once();
    assert_eq!(sim.report().live(), kept);
}

#[track_caller]
fn assert_accepted(sim: Sim) {
    let outcome = sim.processor(Processor::Check).test(exercise);
    let report = outcome.assert_clean().report();
    assert_eq!(report.dispatches, 6);
    assert!(report.usage(Place::Vram).bytes >= 2 * DEVICE_BYTES as u64);
    assert!(outcome.findings.is_empty(), "{outcome}");
}

#[test]
fn every_gpu_under_every_driver() {
    for gpu in Gpu::ALL {
        for interface in Interface::ALL {
            assert_accepted(Sim::new(gpu).interface(interface));
        }
    }
}

#[test]
fn every_gpu_with_a_small_bar_and_no_atomics() {
    for gpu in Gpu::ALL {
        assert_accepted(Sim::new(gpu).small_bar().no_atomics());
    }
}

#[test]
fn only_gfx12_limits_the_workgroups_along_y_and_z() {
    for gpu in [Gpu::Gfx1100, Gpu::Gfx1201] {
        let outcome = Sim::new(gpu).test(|_| {
            let (agent, module) = crate::open();
            let (mut queue, empty) = (agent.queue().unwrap(), module.kernel("empty").unwrap());
            // SAFETY: the kernel does nothing.
            let mut launch =
                |items| unsafe { queue.launch(&empty, Grid::new(items, [1, 2, 4]), ()) };
            launch([1 << 20, 2 * 65535, 4 * 65535]).unwrap();
            for items in [[1, 2 * 65535 + 1, 4], [1, 2, 4 * 65535 + 1]] {
                let problem = launch(items).err().map(|error| match error {
                    Error::Launch { problem, .. } => problem,
                    other => panic!("{other}"),
                });
                let expected = (agent.target() == "gfx1201").then_some(LaunchProblem::Grid);
                assert_eq!(problem, expected);
            }
        });
        outcome.assert_clean();
    }
}

#[test]
fn a_launch_acquires_enough_to_see_its_arguments() {
    for (gpu, least) in [(Gpu::Gfx1100, Scope::Agent), (Gpu::Gfx1201, Scope::System)] {
        let outcome = Sim::new(gpu).trace().test(|_| {
            let (agent, module) = crate::open();
            let (mut queue, empty) = (agent.queue().unwrap(), module.kernel("empty").unwrap());
            for scope in [Scope::None, Scope::Agent, Scope::System] {
                let launch = Launch::new(Grid::SINGLE).acquire(scope);
                // SAFETY: the kernel does nothing.
                unsafe { queue.launch(&empty, launch, ()) }.unwrap();
            }
        });
        let headers = (outcome.assert_clean().trace.iter()).filter_map(|step| match step {
            Trace::Packet { words, .. } => Some(Header::from_bits(words[0] as u16)),
            _ => None,
        });
        let launches = headers.filter(|h| h.packet_type() == Some(PacketType::KernelDispatch));
        let acquires: Vec<_> = launches.map(Header::acquire).collect();
        assert_eq!(acquires, [least, least, Scope::System]);
    }
}

#[test]
fn a_reset_ends_the_wait() {
    for interface in [Interface::Linux6_12, Interface::Current] {
        let outcome = Sim::new(Gpu::Gfx942).interface(interface).test(|sim| {
            let agent = aql::Agent::open(aql::AgentKind::Amd).unwrap();
            let mut queue = agent.queue().unwrap();
            sim.inject(kfd_sim::Trouble::Reset);
            let ended = queue.barrier().and_then(|barrier| barrier.wait());
            assert!(matches!(ended, Err(aql::Error::Fault(_))), "{ended:?}");
        });
        outcome.assert_clean();
    }
}
