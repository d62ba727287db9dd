//! The same steps through HIP, as a stream and as a graph, and through a plan. No AMD GPU has timed
//! them, so this compares what decides their time.

use aql::{Agent, AgentKind, Buffer, Grid, Result};
use kfd_sim::{Demand, Fence, Gpu, Inside, Rule, Sim};

use crate::Client;

/// As in hip_steps.c.
const BUFFERS: usize = 6;
const ITEMS: usize = 1024;

/// Letters are buffers, which start as ones. `a=2` is a fill, `a=b` a copy and `a=b+c` a launch.
const SHAPES: [(&str, &str); 5] = [
    ("one launch", "c=a+b"),
    ("chain", "b=a+a c=b+a d=c+b e=d+c f=e+d a=f+e"),
    ("fork and join", "b=a+a c=b+a d=b+b e=b+f a=c+d f=a+e"),
    ("wide end", "b=a+a c=b+a d=b+b e=a+b"),
    ("copies and fills", "a=2 b=3 c=a+b d=c e=c+c f=d+e a=f b=4"),
];

/// What `measure` in hip_steps.c does, for each shape.
fn run_plans(sim: Inside) -> Result<()> {
    let agent = Agent::open(AgentKind::Amd)?;
    let add = agent.load(&aql_kernels::program())?.kernel("vector_add")?;
    let mut queue = agent.queue()?;
    for (_, steps) in SHAPES {
        let ones = (0..BUFFERS).map(|_| agent.buffer_from(&[1_f32; ITEMS]));
        let (mut buffers, mut graph) = (ones.collect::<Result<Vec<Buffer<f32>>>>()?, agent.graph());
        for step in steps.split(' ').map(str::as_bytes) {
            let (before, rest) = buffers.split_at_mut(usize::from(step[0] - b'a'));
            let (to, after) = rest.split_first_mut().unwrap();
            let from = |letter: u8| match letter.checked_sub(step[0] + 1) {
                Some(beyond) => &after[usize::from(beyond)],
                None => &before[usize::from(letter - b'a')],
            };
            match step[2..] {
                [digit @ b'0'..=b'9'] => graph.fill(to, f32::from(digit - b'0')),
                [source] => graph.copy(to, from(source)),
                _ => {
                    let arguments = (from(step[2]), from(step[4]), to, ITEMS as u32);
                    graph.launch(&add, Grid::linear(ITEMS, 256), arguments)
                }
            }?;
        }
        let plan = graph.compile()?;
        // SAFETY: the kernel keeps to the first `ITEMS` of each buffer, and writes only the third.
        let mut run = || unsafe { queue.run(&plan) }?.wait();
        run()?;
        sim.stretch(run)?;
        for buffer in &buffers {
            print!("{} ", buffer.to_vec()?[ITEMS - 1]);
        }
        println!();
    }
    Ok(())
}

type Cost = (&'static str, fn(&Demand) -> bool);

const COSTS: [Cost; 8] = [
    ("packets", |_| true),
    ("barrier bits", |it| it.barrier_bit),
    ("signals", |it| it.signal),
    ("acquires", |it| it.acquire > Fence::None),
    ("releases", |it| it.release > Fence::None),
    ("system acquires", |it| it.acquire == Fence::System),
    ("system releases", |it| it.release == Fence::System),
    ("kernels with arguments on the host", |it| {
        it.arguments_in_vram == Some(false)
    }),
];

fn costs(packets: &[Demand]) -> [usize; COSTS.len()] {
    COSTS.map(|(_, counts)| packets.iter().filter(|&it| counts(it)).count())
}

#[test]
#[ignore = "needs HIP 6.3.3 and clang-22"]
fn a_plan_asks_no_more_of_the_gpu_than_hip_does() {
    // ROCr loads code with a copy kernel, which the simulator cannot run on later GPUs.
    let machines = [Gpu::Gfx90a, Gpu::Gfx942].map(|gpu| {
        let sim = Sim::new(gpu).trace();
        (gpu, sim.test(|sim| run_plans(sim).unwrap()), sim)
    });
    let (client, mut losses) = (Client::build("hip_steps.c", "libamdhip64.so.6"), Vec::new());
    println!("Counts of {:?}", COSTS.map(|(name, _)| name));
    for (gpu, ours, sim) in machines {
        let (kernels, steps) = (client.kernels_for(gpu), SHAPES.map(|(_, steps)| steps));
        // HIP launches its copy kernel in larger workgroups than it compiled it for.
        let hip = client.run(
            &sim.waive(Rule::Packet),
            &[&[&*kernels], &steps[..]].concat(),
        );
        let mut waived = hip.findings.iter().filter(|it| it.rule == Rule::Packet);
        assert!(
            waived.all(|it| it.detail.starts_with("__amd_rocclr_")),
            "{hip}"
        );
        let twice = ours.stdout.lines().flat_map(|line| [line; 2]);
        assert!(twice.eq(hip.stdout.lines()), "{ours}\n{hip}");
        let (ours, hip) = (ours.assert_clean().stretches(), hip.stretches());
        assert_eq!([ours.len(), hip.len()], [SHAPES.len(), 2 * SHAPES.len()]);
        for (((shape, steps), ours), hip) in SHAPES.iter().zip(&ours).zip(hip.chunks(2)) {
            let kernels = ours.iter().filter(|it| it.arguments_in_vram.is_some());
            assert_eq!(kernels.count(), steps.split(' ').count());
            let [plan, stream, graph] = [ours, &hip[0], &hip[1]].map(|packets| costs(packets));
            println!("{gpu}, {shape}: plan {plan:?}, stream {stream:?}, hipGraph {graph:?}");
            for (at, (cost, _)) in COSTS.iter().enumerate() {
                if plan[at] > stream[at].min(graph[at]) {
                    losses.push(format!("{gpu}, {shape}: more {cost}"));
                }
            }
        }
    }
    assert!(losses.is_empty(), "{losses:#?}");
}
