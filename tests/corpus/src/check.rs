//! Every case gives plain CUDA's bytes on a default queue, and in a graph. On a resident one it may be refused.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use aql::{Agent, Error, Grid, Kernel, LaunchProblem};

use crate::case::{self, Case, Modules};

/// Long enough for other processes to be checking their cases on the same GPU.
const TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) fn run(agent: &Agent, folders: &[PathBuf]) -> Result<()> {
    let (cases, mut modules) = (case::read_all(folders)?, Modules::default());
    let copy = agent.load(&aql_kernels::program())?.kernel("scale_add")?;
    let (mut right, mut resident, mut refused) = (0, 0, 0);
    for case in &cases {
        let kernel = modules.kernel(agent, case);
        let outcome = kernel.and_then(|kernel| {
            after_its_inputs(agent, case, &kernel, &copy)?;
            twice_in_a_graph(agent, case, &kernel).map_err(|error| error.context("graph"))?;
            right += 1;
            on_a_resident_queue(agent, case, &kernel).map_err(|error| error.context("resident"))
        });
        match outcome {
            Ok(Resident::Right) => resident += 1,
            Ok(Resident::Refused) => refused += 1,
            Err(error) => println!("{}: FAILED: {error:#}", case.name()),
        }
    }
    println!(
        "{}: {right} of {} right on a default queue and in a graph; resident: {resident} right, {refused} refused",
        folders[0].display(),
        cases.len()
    );
    ensure!(resident + refused == cases.len(), "some cases failed");
    Ok(())
}

/// The inputs are written by the launches just before, so a kernel that starts early is wrong.
fn after_its_inputs(agent: &Agent, case: &Case, kernel: &Kernel, copy: &Kernel) -> Result<()> {
    let inputs = case.inputs(agent)?;
    let zeroed = inputs.iter().map(|input| agent.buffer::<u32>(input.len()));
    let mut buffers = zeroed.collect::<Result<Vec<_>, _>>()?;
    let mut batch = agent.batch();
    // Kernels tend to read their first buffer first, so that one is written last.
    for (input, buffer) in inputs.iter().zip(&mut buffers).rev() {
        let arguments = (input, buffer, 1u32, 0u32, input.len() as u32);
        batch.push(copy, Grid::linear(input.len(), 256), arguments)?;
    }
    batch.push(kernel, case.launch(), case.arguments(&mut buffers))?;
    let mut queue = agent.queue_builder().timeout(TIMEOUT).build()?;
    queue.prepare(kernel)?;
    // SAFETY: the copies keep to their lengths, and plain CUDA ran the kernel on these inputs.
    unsafe { queue.submit(&batch) }?.wait()?;
    case.verify(&buffers)
}

/// The second launch is independent of the first, so it runs beside it wherever it can.
fn twice_in_a_graph(agent: &Agent, case: &Case, kernel: &Kernel) -> Result<()> {
    let (inputs, mut graph) = (case.inputs(agent)?, agent.graph());
    let mut record = || {
        let zeroed = inputs.iter().map(|input| agent.buffer::<u32>(input.len()));
        let mut buffers = zeroed.collect::<Result<Vec<_>, _>>()?;
        for (input, buffer) in inputs.iter().zip(&mut buffers).rev() {
            graph.copy(buffer, input)?;
        }
        graph.launch(kernel, case.launch(), case.arguments(&mut buffers))?;
        anyhow::Ok(buffers)
    };
    let outputs = [record()?, record()?];
    let mut queue = agent.queue_builder().timeout(TIMEOUT).build()?;
    queue.prepare(kernel)?;
    // SAFETY: plain CUDA ran the kernel on these inputs.
    unsafe { queue.run(&graph.compile()?) }?.wait()?;
    outputs.iter().try_for_each(|buffers| case.verify(buffers))
}

enum Resident {
    Right,
    Refused,
}

fn on_a_resident_queue(agent: &Agent, case: &Case, kernel: &Kernel) -> Result<Resident> {
    let mut buffers = case.inputs(agent)?;
    let options = agent.queue_builder().resident(true).timeout(TIMEOUT);
    let mut queue = options.build()?;
    let launched = queue.prepare(kernel).and_then(|()| {
        // SAFETY: plain CUDA ran the kernel on these inputs.
        unsafe { queue.launch(kernel, case.launch(), case.arguments(&mut buffers)) }
    });
    match launched {
        Err(Error::Launch {
            problem: LaunchProblem::NeedsDefaultQueue { .. },
            ..
        }) => Ok(Resident::Refused),
        launched => {
            launched?.wait()?;
            case.verify(&buffers).map(|()| Resident::Right)
        }
    }
}
