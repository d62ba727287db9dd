//! The very packets that a plan submits, and where their arguments are.

use aql::{
    Agent, Buffer, Grid, Kernel, Launch, MemoryKind, Plan, Queue, Result, Scope, Selector, Step,
    Trace,
};
use kfd_sim::{Gpu, Inside, Processor, Sim};

/// Checks the packets of each stretch of `body`. No kernel runs, so that every GPU can take part.
#[track_caller]
fn assert_packets(sim: Sim, body: fn(Inside), expected: &[&[impl AsRef<str>]]) {
    let outcome = sim.processor(Processor::Check).trace().test(body);
    let stretches = outcome.assert_clean().stretches();
    assert_eq!(stretches.len(), expected.len());
    for (found, expected) in stretches.iter().zip(expected) {
        let found = Vec::from_iter(found.iter().map(ToString::to_string));
        assert_eq!(found, Vec::from_iter(expected.iter().map(AsRef::as_ref)));
    }
}

struct Rig {
    agent: Agent,
    scale: Kernel,
    buffers: [Buffer<u32>; 4],
}

impl Rig {
    fn new() -> Self {
        let (agent, module) = crate::open();
        Self {
            scale: module.kernel("scale_add").unwrap(),
            buffers: [(); 4].map(|()| agent.buffer(1).unwrap()),
            agent,
        }
    }

    /// A launch for each pair of buffers, which reads the first and writes the second.
    fn plan(&mut self, pairs: &[[usize; 2]]) -> (Plan, Vec<Step>) {
        let mut graph = self.agent.graph();
        let steps = pairs.iter().map(|&pair| {
            let [x, y] = self.buffers.get_disjoint_mut(pair).unwrap();
            graph.launch(&self.scale, Grid::SINGLE, (&*x, y, 3u32, 1u32, 1u32))
        });
        let steps = steps.collect::<Result<_>>().unwrap();
        (graph.compile().unwrap(), steps)
    }
}

/// Runs `plan` once for the queue to drop stale code, and then as a stretch.
fn measure(sim: Inside, queue: &mut Queue, plan: &Plan) {
    // SAFETY: no kernel runs.
    let mut run = || unsafe { queue.run(plan) }.unwrap().wait().unwrap();
    run();
    sim.stretch(run);
}

const CHAIN: &[[usize; 2]] = &[[0, 1], [1, 2], [2, 3]];

#[test]
fn only_the_first_step_of_a_phase_has_the_barrier_bit_and_only_the_end_a_signal() {
    let body = |sim| {
        let mut rig = Rig::new();
        let mut queue = rig.agent.queue().unwrap();
        for pairs in [CHAIN, &[[0, 1], [1, 2], [1, 3], [2, 1], [3, 0]]] {
            measure(sim, &mut queue, &rig.plan(pairs).0);
        }
    };
    for (sim, place, inner) in [
        (Sim::new(Gpu::Gfx942), "vram", "Agent"),
        (Sim::new(Gpu::Gfx90a).small_bar(), "host", "Agent"),
        (Sim::new(Gpu::Gfx1100), "vram", "Agent"),
        (Sim::new(Gpu::Gfx1201), "vram", "System"),
    ] {
        let first = format!("kernel({place}) barrier System/Agent");
        let begins = format!("kernel({place}) barrier {inner}/Agent");
        let beside = format!("kernel({place}) {inner}/Agent");
        let last = format!("kernel({place}) barrier {inner}/System signal");
        let closing = "other barrier None/System signal".to_owned();
        let wide = [&first, &begins, &beside, &begins, &beside, &closing];
        assert_packets(sim, body, &[&[&first, &begins, &last], &wide]);
    }
}

#[test]
fn only_steps_that_touch_the_hosts_or_a_peers_memory_fence_against_the_system() {
    let body = |sim| {
        let peer = Agent::open("amd:1".parse::<Selector>().unwrap()).unwrap();
        let mut rig = Rig::new();
        let shared = peer.buffer(1).unwrap();
        shared.share_with(&rig.agent).unwrap();
        let mut queue = rig.agent.queue().unwrap();
        for remote in [rig.agent.buffer_in(MemoryKind::Host, 1).unwrap(), shared] {
            rig.buffers[3] = remote;
            let (plan, _) = rig.plan(&[[0, 1], [1, 3], [3, 2], [2, 1], [1, 0]]);
            measure(sim, &mut queue, &plan);
        }
    };
    let expected = [
        "kernel(vram) barrier System/Agent",
        "kernel(vram) barrier System/System",
        "kernel(vram) barrier System/System",
        "kernel(vram) barrier Agent/Agent",
        "kernel(vram) barrier Agent/System signal",
    ];
    assert_packets(
        Sim::new(Gpu::Gfx942).gpu(Gpu::Gfx942),
        body,
        &[&expected[..]; 2],
    );
}

#[test]
fn arguments_that_change_in_flight_go_with_each_run_until_they_change_when_idle() {
    let body = |sim: Inside| {
        let mut rig = Rig::new();
        let (mut plan, steps) = rig.plan(CHAIN);
        let mut queue = rig.agent.queue().unwrap();
        sim.pause();
        // SAFETY: no kernel runs.
        unsafe { queue.run(&plan) }.unwrap();
        plan.set_argument(steps[1], 2, 5u32).unwrap();
        sim.resume();
        measure(sim, &mut queue, &plan);
        let options = rig.agent.queue_builder().device_arguments(true);
        measure(sim, &mut options.build().unwrap(), &plan);
        plan.set_argument(steps[1], 2, 7u32).unwrap();
        measure(sim, &mut queue, &plan);
    };
    let [copied, in_vram] = ["host", "vram"].map(|place| {
        [
            "kernel(vram) barrier System/Agent".to_owned(),
            format!("kernel({place}) barrier Agent/Agent"),
            "kernel(vram) barrier Agent/System signal".to_owned(),
        ]
    });
    assert_packets(Sim::new(Gpu::Gfx942), body, &[&copied, &in_vram, &in_vram]);
}

#[test]
fn device_arguments_widen_only_the_first_acquire_of_a_submission() {
    let body = |sim: Inside| {
        let Rig {
            agent,
            scale,
            buffers: [x, mut y, ..],
        } = Rig::new();
        let launch = Launch::new(Grid::SINGLE).fences(Scope::Agent);
        let mut queue = agent
            .queue_builder()
            .device_arguments(true)
            .build()
            .unwrap();
        let mut batch = agent.batch();
        for _ in 0..2 {
            batch
                .push(&scale, launch, (&x, &mut y, 3u32, 1u32, 1u32))
                .unwrap();
        }
        queue.prepare(&scale).unwrap();
        queue.wait_idle().unwrap();
        // SAFETY: no kernel runs.
        sim.stretch(|| unsafe {
            queue
                .launch(&scale, launch, (&x, &mut y, 3u32, 1u32, 1u32))
                .unwrap();
            queue.submit(&batch).unwrap().wait().unwrap();
        });
    };
    let expected = [
        "kernel(vram) barrier System/Agent signal",
        "kernel(vram) barrier System/Agent",
        "kernel(vram) barrier Agent/System signal",
    ];
    assert_packets(Sim::new(Gpu::Gfx942), body, &[&expected]);
}

#[test]
fn a_grid_that_needs_too_much_scratch_is_refused_only_until_it_is_changed_back() {
    let outcome = Sim::new(Gpu::Gfx942).test(|_| {
        let (agent, module) = crate::open();
        let (scratch, mut graph) = (module.kernel("scratch").unwrap(), agent.graph());
        let mut out = agent.buffer::<u32>(1).unwrap();
        let step = (graph.launch(&scratch, Grid::SINGLE, (&mut out, 1u32))).unwrap();
        let mut plan = graph.compile().unwrap();
        let mut queue = agent.queue_builder().scratch_budget(0).build().unwrap();
        queue.prepare(&scratch).unwrap();
        let mut run = |grid| {
            plan.set_grid(step, grid)?;
            // SAFETY: the kernel writes the one element.
            unsafe { queue.run(&plan) }?.wait()
        };
        let refusal = run(Grid::blocks(1, 256)).unwrap_err().to_string();
        assert!(refusal.contains("scratch_budget"), "{refusal}");
        run(Grid::SINGLE).unwrap();
        assert_eq!(out.to_vec().unwrap()[0], 9);
    });
    outcome.assert_clean();
}

#[test]
fn a_trace_shows_that_independent_steps_overlap() {
    let body = |_| {
        let mut rig = Rig::new();
        let (plan, _) = rig.plan(&[[0, 1], [0, 2], [0, 3]]);
        let mut queue = rig.agent.queue_builder().profiling(true).build().unwrap();
        let overlaps = |_| {
            let mut trace = Trace::new();
            // SAFETY: each kernel keeps to one element.
            trace.collect(unsafe { queue.run(&plan) }.unwrap()).unwrap();
            trace.spans()[1].start < trace.spans()[0].end
        };
        assert!((0..50).any(overlaps));
    };
    Sim::new(Gpu::Gfx942).test(body).assert_clean();
}
