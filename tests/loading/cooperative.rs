//! Launches whose workgroups wait for each other.

use crate::rig::{assert_says, compile, compile_for, load, run, simulated};
use aql::{Agent, AgentKind, Grid, Launch, Null};
use kfd_sim::{Gpu, Sim};

fn together(workgroups: usize, size: usize) -> Launch {
    Launch::new(Grid::blocks(workgroups, size)).cooperative(true)
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn each_launch_has_its_own_record_in_a_batch_too() {
    simulated(|_| {
        let (agent, module) = load(&compile("meet.hip -DWORDS=2"));
        let (meet, mut queue, mut batch) = (
            module.kernel("meet").unwrap(),
            agent.queue().unwrap(),
            agent.batch(),
        );
        queue.prepare(&meet).unwrap();
        let mut outs = [3, 40, 7, 5].map(|count| agent.buffer::<u32>(count).unwrap());
        for out in &mut outs[1..] {
            batch.push(&meet, together(out.len(), 128), (out,)).unwrap();
        }
        // SAFETY: the kernel writes an element for each workgroup.
        unsafe {
            queue
                .launch(&meet, together(3, 64), (&mut outs[0],))
                .unwrap();
            (0..2).for_each(|_| queue.submit(&batch).unwrap().wait().unwrap());
        }
        for out in outs {
            assert!(
                out.to_vec()
                    .unwrap()
                    .into_iter()
                    .eq((out.len() as u32..).take(out.len()))
            );
        }
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn what_cannot_run_at_once_is_refused() {
    simulated(|_| {
        let (agent, module) = load(&compile("meet.hip -DWORDS=2"));
        let (meet, mut out) = (
            module.kernel("meet").unwrap(),
            agent.buffer::<u32>(33).unwrap(),
        );
        let mut launch = |launch| run(&agent, &meet, launch, (&mut out,));
        assert_says(
            launch(together(609, 1024)),
            &["holds 608 of these workgroups, not 609"],
        );
        assert_says(
            launch(together(305, 64).group_memory(40_000)),
            &["holds 304"],
        );
        assert_says(
            launch(Launch::new(Grid::linear(100, 64)).cooperative(true)),
            &["round the grid up"],
        );
        assert_says(
            meet.packet(together(1, 64), (Null,), &mut [0; 512]),
            &["raw packet"],
        );

        // The scratch has room for one such workgroup on each of 32 engines.
        let (mut queue, mut batch) = (
            agent
                .queue_builder()
                .scratch_budget(32 * 16 * 1024)
                .build()
                .unwrap(),
            agent.batch(),
        );
        queue.prepare(&meet).unwrap();
        batch.push(&meet, together(33, 1024), (&mut out,)).unwrap();
        // SAFETY: the kernel writes an element for each workgroup.
        unsafe {
            assert_says(queue.submit(&batch), &["scratch_budget"]);
            assert_says(
                queue.launch(&meet, together(33, 1024), (&mut out,)),
                &["scratch_budget"],
            );
            queue
                .launch(&meet, together(32, 1024), (&mut out,))
                .unwrap();
        }
        assert!(out.to_vec().unwrap().into_iter().eq((32..64).chain([0])));
    });
}

/// The compiler states how many waves of a kernel a SIMD holds.
#[test]
#[ignore = "needs clang-22 and lld-22"]
fn residency_is_the_compilers_occupancy() {
    for gpu in Gpu::ALL {
        let outcome = Sim::new(gpu).test(|_| {
            let agent = Agent::open(AgentKind::Amd).unwrap();
            let (simds, lanes) = if agent.target().starts_with("gfx9") {
                (4, 64)
            } else {
                (2, 32)
            };
            for last in [10, 70, 100, 130, 255] {
                let line = format!("registers.cl -DLAST=\"v{last}\"");
                let listing =
                    String::from_utf8(compile_for(agent.target(), &format!("{line} -S"))).unwrap();
                let stated = listing
                    .lines()
                    .find_map(|line| line.strip_prefix("; Occupancy: "));
                let waves: u32 = stated.unwrap().parse().unwrap();
                let kernel = load(&compile_for(agent.target(), &line))
                    .1
                    .kernel("hungry")
                    .unwrap();
                let fit = kernel.max_cooperative_workgroups(lanes, 0);
                assert_eq!(fit, waves * simds * agent.compute_units(), "up to v{last}");
            }
        });
        outcome.assert_clean();
    }
}

#[test]
fn other_agents_refuse() {
    let agent = Agent::open(AgentKind::Cpu).unwrap();
    let empty = agent
        .load(&aql_kernels::program())
        .unwrap()
        .kernel("empty")
        .unwrap();
    assert_says(
        run(&agent, &empty, together(2, 1), ()),
        &["cannot be cooperative", "only GPUs"],
    );
}
