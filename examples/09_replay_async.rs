//! Lesson 9: replay and async, on a small neural network.
//!
//! A network is the same few launches again and again. A `Batch` checks them and builds their
//! packets once. To replay it is to copy those packets into the ring and ring the doorbell once, and
//! only the last one signals. Each replay takes its own copy of the arguments, so the next request
//! can be pointed at other buffers while this one is still running.
//!
//! A completion is a `Future`, so a server need not spend a thread on each request. One thread
//! sleeps on the device's interrupt for all of them, and wakes the tasks whose work is done.

use aql::{Agent, Buffer, Grid, Launch, Scope};
use std::error::Error;

/// How many values go into the first layer, and how many come out of each.
const WIDTHS: [usize; 4] = [8, 32, 16, 4];

/// `y = max(weights × x + bias, 0)`, with its parameters on the host and on the device.
struct Layer {
    host: [Vec<f32>; 2],
    device: [Buffer<f32>; 2],
}

impl Layer {
    fn new(agent: &Agent, inputs: usize, outputs: usize) -> aql::Result<Self> {
        let host = [numbers(inputs, inputs * outputs), numbers(outputs, outputs)];
        let device = [agent.buffer_from(&host[0])?, agent.buffer_from(&host[1])?];
        Ok(Self { host, device })
    }

    fn grid(&self) -> Grid {
        Grid::linear(self.host[1].len(), 64)
    }

    /// The arguments of the kernel `dense`.
    fn arguments<'a>(&'a self, x: &'a Buffer<f32>, y: &'a mut Buffer<f32>) -> impl aql::Arguments {
        let ([weights, bias], inputs, outputs) = (&self.device, x.len() as u32, y.len() as u32);
        (weights, bias, x, y, inputs, outputs, 1_u32)
    }

    fn on_host(&self, x: &[f32]) -> Vec<f32> {
        let [weights, bias] = &self.host;
        let neuron = |(row, &bias): (&[f32], &f32)| {
            row.iter()
                .zip(x)
                .fold(bias, |sum, (w, x)| sum + w * x)
                .max(0.0)
        };
        weights.chunks(x.len()).zip(bias).map(neuron).collect()
    }
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    // Any executor will do.
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(serve())
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let agent = Agent::best()?;
    let dense = agent.load(&aql_kernels::program())?.kernel("dense")?;
    let mut queue = agent.queue()?;
    let layer = |n: usize| Layer::new(&agent, WIDTHS[n], WIDTHS[n + 1]);
    let layers = [layer(0)?, layer(1)?, layer(2)?];
    let mut values = WIDTHS
        .map(|width| agent.buffer::<f32>(width))
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;

    println!("On {agent}, one layer at a time:");
    let mut expected = numbers(0, WIDTHS[0]);
    values[0].write(0, &expected)?;
    // The host has no need to see what one layer hands the next, so the batch skips those fences.
    let (mut batch, mut steps) = (agent.batch(), Vec::new());
    for (n, layer) in layers.iter().enumerate() {
        let [x, y] = values.get_disjoint_mut([n, n + 1])?;
        // SAFETY: the kernel stays within buffers of the sizes that it is told, and writes only `y`.
        let done = unsafe { queue.launch(&dense, layer.grid(), layer.arguments(x, y)) }?;
        done.await?;
        expected = layer.on_host(&expected);
        assert_eq!(y.to_vec()?, expected);
        println!(
            "  layer {n}: {:2} values to {:2}, beginning {:?}",
            x.len(),
            y.len(),
            &expected[..4]
        );

        let relaxed = Launch::new(layer.grid()).fences(Scope::Agent);
        steps.push(batch.push(&dense, relaxed, layer.arguments(x, y))?);
    }

    println!("\nRecorded as {batch:?}, and replayed with one doorbell for each request:");
    let mut tasks = Vec::new();
    for request in 0..4 {
        let input = numbers(request, WIDTHS[0]);
        let (x, mut y) = (agent.buffer_from(&input)?, agent.buffer(WIDTHS[3])?);
        batch.set_arguments(steps[0], layers[0].arguments(&x, &mut values[1]))?;
        batch.set_arguments(steps[2], layers[2].arguments(&values[2], &mut y))?;
        // SAFETY: as above. Dropping `x` early is harmless: its memory outlives the replay.
        let done = unsafe { queue.submit(&batch) }?;

        let expected = layers.iter().fold(input, |x, layer| layer.on_host(&x));
        tasks.push(tokio::spawn(async move {
            done.await?;
            assert_eq!(y.to_vec()?, expected);
            Ok::<_, aql::Error>(expected)
        }));
    }
    for (request, task) in tasks.into_iter().enumerate() {
        println!("  request {request}: {:?}", task.await??);
    }
    println!("\nEvery layer and every answer equals the host's, bit for bit.");
    Ok(())
}

/// Made-up numbers from -1 to 1.
fn numbers(seed: usize, len: usize) -> Vec<f32> {
    (0..len)
        .map(|i| ((i * i + 5 * i + 3 * seed) % 17) as f32 / 8.0 - 1.0)
        .collect()
}
