//! Small kernels that each lean on one thing that CUDA allows. All are right on a default queue and
//! in a graph, in every form. On a resident queue each is right or refused, at its own size and as one workgroup.

use crate::rig::Compiled;
use aql::{
    Agent, AgentKind, ArgumentList, Buffer, Error, Grid, Kernel, Launch, LaunchProblem, Result,
};
use std::thread;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Case {
    file: &'static str,
    options: &'static str,
    blocks: usize,
    threads: usize,
    /// Word `i` of the output.
    answer: fn(u32) -> u32,
    /// How many words there are for each block, if not one for each thread.
    words: Option<usize>,
    shared: u32,
    launches: u32,
    /// The blocks of the same kernel on a second queue meanwhile.
    beside: Option<usize>,
    /// Whether one block of it must run on a resident queue.
    resident: bool,
}

const fn case(file: &'static str, blocks: usize, threads: usize, answer: fn(u32) -> u32) -> Case {
    Case {
        file,
        options: "",
        blocks,
        threads,
        answer,
        words: None,
        shared: 0,
        launches: 1,
        beside: None,
        resident: false,
    }
}

const CONTROL: Case = case("control.cu", 2000, 128, |i| {
    if i % 128 >= 96 {
        7
    } else {
        i / 128 * 128 + 95 - i % 128
    }
});

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { resident: true, ..CONTROL },
    Case { options: "-G", ..CONTROL },
    case("shuffle_after_return.cu", 1, 128, |i| if i < 100 { i / 32 * 32 + 1 } else { 0 }),
    case("syncwarp_after_return.cu", 4000, 128, |i| if i % 32 < 20 { i ^ 1 } else { 0 }),
    case("shuffle_short_block.cu", 2000, 48, |i| i ^ 1),
    case("reserved_shared.cu", 2000, 128, |i| i / 128),
    Case { shared: 9216, ..case("wgmma_swizzle.cu", 1, 128, |_| 8) },
    Case { shared: 4096, resident: true, ..case("shared_base_1024.cu", 1, 128, |_| 1) },
    case("grid_constant.cu", 1, 32, |_| 1),
    Case { shared: 1024, ..case("asm_shadows_shared.cu", 1, 32, |_| 129) },
    case("cp_async_at_exit.cu", 8000, 128, |_| 1),
    Case { words: Some(1), resident: true, ..case("partial_workgroup.cu", 3907, 256, |i| if i < 3906 { 256 } else { 64 }) },
    Case { words: Some(1), resident: true, ..case("workgroup_cut_to_grid.cu", 1, 256, |_| 100) },
    Case { launches: 2, ..case("grid_id.cu", 1, 1, |_| 1) },
    Case { launches: 50, resident: true, ..case("look_back.cu", 4000, 128, |_| 50) },
    Case { launches: 200, beside: Some(100), ..case("look_back.cu", 4000, 128, |_| 200) },
    Case { resident: true, ..case("all_blocks_meet.cu", 15, 32, |_| 1) },
    case("all_blocks_meet.cu", 16, 32, |_| 1),
    case("all_blocks_meet.cu", 264, 1024, |_| 1),
    case("syncthreads_or.cu", 4, 128, |_| 10),
    Case { resident: true, ..case("innocent_neighbour.cu", 4, 128, |_| 1) },
    case("cluster.cu", 4, 128, |i| i / 128 % 2),
    Case { shared: 102_400, ..case("big_shared.cu", 4, 128, |i| i ^ 1) },
    case("exit_in_function.cu", 4, 128, |i| i + 1),
    Case { resident: true, ..case("launch_bounds.cu", 1, 64, |_| 1) },
    case("recursion.cu", 4, 128, |_| 987),
    case("many_registers.cu", 1056, 128, |_| 1),
    case("wgmma_wide.cu", 4, 128, |_| 1024),
    case("named_barriers.cu", 4, 128, |i| i ^ 32),
    case("old_shuffle.ptx", 1, 32, |i| i ^ 1),
    Case { resident: true, ..case("loc_on_a_line.ptx", 1, 32, |_| 2) },
];

fn arguments<'a>(
    kernel: &Kernel,
    out: &'a mut Buffer<u32>,
    scratch: &'a mut Buffer<u32>,
) -> ArgumentList<'a> {
    let mut arguments = ArgumentList::new();
    arguments.buffer(out).buffer(scratch);
    for parameter in &kernel.parameters()[2..] {
        arguments.bytes(&vec![0; parameter.size as usize]);
    }
    arguments
}

impl Case {
    /// Runs `grids`, each on a queue of its own, and says whether every answer is right.
    fn run(&self, agent: &Agent, kernel: &Kernel, resident: bool, grids: &[Grid]) -> Result<bool> {
        let options = agent.queue_builder().resident(resident).timeout(TIMEOUT);
        let mut runs = Vec::new();
        for &grid in grids {
            let [out, scratch] = self.buffers(agent, grid.items()[0].div_ceil(self.threads))?;
            let mut queue = options.build()?;
            queue.prepare(kernel)?;
            runs.push((queue, out, scratch, grid));
        }
        for _ in 0..self.launches {
            for (queue, out, scratch, grid) in &mut runs {
                let arguments = arguments(kernel, out, scratch);
                // SAFETY: each case keeps to buffers of these sizes.
                unsafe {
                    queue.launch(
                        kernel,
                        Launch::new(*grid).group_memory(self.shared),
                        &arguments,
                    )
                }?;
            }
        }
        (runs.iter()).try_fold(true, |right, (_, out, ..)| Ok(right && self.is_right(out)?))
    }

    /// Runs it twice in one graph, the second time beside the first wherever it can be.
    fn run_in_a_graph(&self, agent: &Agent, kernel: &Kernel) -> Result<bool> {
        let (mut graph, mut outputs) = (agent.graph(), Vec::new());
        let launch = Launch::new(Grid::blocks(self.blocks, self.threads)).group_memory(self.shared);
        for _ in 0..2 {
            let [mut out, mut scratch] = self.buffers(agent, self.blocks)?;
            for _ in 0..self.launches {
                graph.launch(kernel, launch, arguments(kernel, &mut out, &mut scratch))?;
            }
            outputs.push(out);
        }
        // SAFETY: each case keeps to buffers of these sizes.
        unsafe { agent.queue()?.run(&graph.compile()?) }?.wait_timeout(TIMEOUT)?;
        Ok(self.is_right(&outputs[0])? && self.is_right(&outputs[1])?)
    }

    /// Its output and its scratch.
    fn buffers(&self, agent: &Agent, blocks: usize) -> Result<[Buffer<u32>; 2]> {
        let out = agent.buffer(blocks * self.words.unwrap_or(self.threads))?;
        Ok([out, agent.buffer(4 * blocks * self.threads + 256)?])
    }

    fn is_right(&self, out: &Buffer<u32>) -> Result<bool> {
        Ok((0..)
            .zip(out.to_vec()?)
            .all(|(i, word)| word == (self.answer)(i)))
    }

    /// What goes wrong with this case, in words.
    fn failures(&self, agent: &Agent, compiled: &Compiled) -> Result<Vec<String>> {
        let grid = |blocks| Grid::blocks(blocks, self.threads);
        let (own, mut failures) = (
            Vec::from_iter([self.blocks].into_iter().chain(self.beside).map(grid)),
            Vec::new(),
        );
        for (form, program) in compiled.forms() {
            let kernel = agent.load(&program)?.kernel("k")?;
            let mut expect = |what: &str, outcome: Result<bool>, may_be_refused: bool| match outcome
            {
                Ok(true) => {}
                Err(Error::Launch { problem, .. })
                    if may_be_refused && problem != LaunchProblem::Unprepared => {}
                outcome => failures.push(format!(
                    "{} {} as {form}, {what}: {outcome:?}",
                    self.file, self.options
                )),
            };
            expect("default", self.run(agent, &kernel, false, &own), false);
            expect("graph", self.run_in_a_graph(agent, &kernel), false);
            expect("resident", self.run(agent, &kernel, true, &own), true);
            expect(
                "one resident block",
                self.run(agent, &kernel, true, &[grid(1)]),
                !self.resident || form != "PTX",
            );
            if self.words.is_some() {
                let ragged = [Grid::linear(self.blocks * self.threads - 192, self.threads)];
                expect(
                    "ragged",
                    self.run(agent, &kernel, false, &ragged).map(|_| false),
                    true,
                );
            }
            if self.file == "launch_bounds.cu" {
                expect(
                    "beyond its bounds",
                    self.run(agent, &kernel, false, &[Grid::blocks(1, 128)])
                        .map(|_| false),
                    true,
                );
            }
        }
        Ok(failures)
    }
}

#[test]
#[ignore = "needs a Hopper GPU of 132 multiprocessors, and nvcc"]
fn every_case_is_right_or_on_a_resident_queue_refused() -> Result<()> {
    let compiled: Vec<_> = thread::scope(|scope| {
        let compilers = Vec::from_iter(
            CASES
                .iter()
                .map(|case| scope.spawn(|| Compiled::new(case.file, case.options))),
        );
        compilers
            .into_iter()
            .map(|compiler| compiler.join().unwrap())
            .collect()
    });
    let (agent, mut failures) = (Agent::open(AgentKind::Cuda)?, Vec::new());
    for (case, compiled) in CASES.iter().zip(&compiled) {
        failures.extend(
            case.failures(&agent, compiled)
                .unwrap_or_else(|error| vec![format!("{}: {error}", case.file)]),
        );
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}
