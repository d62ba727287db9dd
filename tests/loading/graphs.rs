//! Steps of a graph whose arguments cannot be written once for every run.

use crate::rig::{compile, load, simulated};
use aql::{Grid, Launch};
use kfd_sim::{Gpu, Sim};

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn cooperative_steps_run_alone_with_a_new_record_each_time() {
    simulated(|_| {
        let (agent, module) = load(&compile("meet.hip -DWORDS=2"));
        let (meet, mut graph) = (module.kernel("meet").unwrap(), agent.graph());
        let mut outs = [3, 7].map(|count| agent.buffer::<u32>(count).unwrap());
        for out in &mut outs {
            let launch = Launch::new(Grid::blocks(out.len(), 64)).cooperative(true);
            graph.launch(&meet, launch, (out,)).unwrap();
        }
        let plan = graph.compile().unwrap();
        assert_eq!(plan.graphviz().to_string().matches("subgraph").count(), 2);
        for on_device in [false, true] {
            let mut queue = agent
                .queue_builder()
                .device_arguments(on_device)
                .build()
                .unwrap();
            queue.prepare(&meet).unwrap();
            for _ in 0..2 {
                outs[1].write(0, &[0; 7]).unwrap();
                // SAFETY: the kernel writes an element for each workgroup.
                unsafe { queue.run(&plan) }.unwrap();
                assert_eq!(outs[0].to_vec().unwrap(), Vec::from_iter(3..6));
                assert_eq!(outs[1].to_vec().unwrap(), Vec::from_iter(7..14));
            }
        }
    });
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn only_a_step_that_needs_its_place_has_its_arguments_copied() {
    let outcome = Sim::new(Gpu::Gfx942).trace().test(|sim| {
        let (agent, module) = load(&compile("places.hip"));
        let [pointer, record] =
            ["queue_pointer", "grid_record"].map(|name| module.kernel(name).unwrap());
        let mut outs = [(); 3].map(|()| agent.buffer_from(&[1_u64; 2]).unwrap());
        let (mut graph, plain) = (agent.graph(), Launch::new(Grid::SINGLE));
        graph.launch(&pointer, plain, (&mut outs[0],)).unwrap();
        graph.launch(&record, plain, (&mut outs[1],)).unwrap();
        graph
            .launch(&record, plain.cooperative(true), (&mut outs[2],))
            .unwrap();
        let plan = graph.compile().unwrap();
        let options = |on_device| agent.queue_builder().device_arguments(on_device);
        for queue in &mut [false, true].map(|on_device| options(on_device).build().unwrap()) {
            // SAFETY: each kernel writes at most two elements.
            sim.stretch(|| unsafe { queue.run(&plan) }.unwrap().wait().unwrap());
            let [pointers, plain, cooperative] = outs.each_ref().map(|out| out.to_vec().unwrap());
            assert_eq!(
                pointers[0], pointers[1],
                "the hidden argument, and the firmware's register"
            );
            assert!(plain[0] == 0 && cooperative[0] > 1);
        }
    });
    let stretches = outcome.assert_clean().stretches();
    let places = stretches
        .iter()
        .flatten()
        .filter_map(|it| it.arguments_in_vram);
    assert_eq!(
        Vec::from_iter(places),
        [false, true, false, true, true, true]
    );
}
