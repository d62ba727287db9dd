//! Moving the launch-bound part of a CUDA program, and leaving the rest.
//!
//! A small recurrent network: cuBLAS multiplies the state by a matrix, and a row of tiny kernels then
//! finishes the step. cuBLAS, its memory and its stream stay as they were, here through `cudarc`. Only
//! the tiny kernels move, to a graph. The two take turns on the GPU, and the host waits once, at the end.
//!
//! It needs an NVIDIA GPU and cuBLAS: `cargo run --release --features cuda --example beside_cublas`.

use aql::{Agent, AgentKind, DeviceAddress, Grid, Selector};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_T;
use cudarc::cublas::{CudaBlas, Gemv, GemvConfig};
use cudarc::driver::{CudaContext, CudaSlice, DevicePtr};
use std::error::Error;
use std::time::Instant;

const N: usize = 64;
const STEPS: u32 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let agent = Agent::open(Selector::nth(AgentKind::Cuda, 0))?;

    // Their side. Each row of the matrix picks the next element, so that every sum is exact.
    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = CudaBlas::new(stream.clone())?;
    let matrix = Vec::from_iter((0..N * N).map(|at| f32::from(at % N == (at / N + 1) % N)));
    let bias = Vec::from_iter((0..N).map(|i| (i * i % 7) as f32));
    let matrix = stream.clone_htod(&matrix)?;
    let state = stream.alloc_zeros::<f32>(N)?;
    let mut product = stream.alloc_zeros::<f32>(N)?;
    let multiply = GemvConfig {
        trans: CUBLAS_OP_T,
        m: N as i32,
        n: N as i32,
        alpha: 1.0,
        lda: N as i32,
        incx: 1,
        beta: 0.0,
        incy: 1,
    };

    // Our side: their stream and two of their arrays, beside buffers of our own.
    let address = |array: &CudaSlice<f32>| DeviceAddress::new(array.device_ptr(&stream).0);
    // SAFETY: the stream and the arrays outlive these and their work, and the two sides take turns.
    let (mut turns, mut our_state, our_product) = unsafe {
        (
            agent.stream(stream.cu_stream().cast())?,
            agent.wrap::<f32, _>(address(&state), N, ())?,
            agent.wrap::<f32, _>(address(&product), N, ())?,
        )
    };
    let (our_bias, mut sum) = (agent.buffer_from(&bias)?, agent.buffer::<f32>(N)?);
    let add = agent.load(&aql_kernels::program())?.kernel("vector_add")?;
    let (mut graph, grid, n) = (agent.graph(), Grid::blocks(1, N), N as u32);
    graph.launch(&add, grid, (&our_product, &our_bias, &mut sum, n))?;
    graph.launch(&add, grid, (&sum, &our_bias, &mut our_state, n))?;
    let (plan, mut queue) = (graph.compile()?, agent.queue()?);

    let mut start = Instant::now();
    for step in 0..=STEPS {
        // SAFETY: the sizes are those of the arrays.
        unsafe { blas.gemv(multiply, &matrix, &state, &mut product) }?;
        turns.before(&mut queue)?;
        // SAFETY: each buffer has `n` elements.
        let done = unsafe { queue.run(&plan) }?;
        turns.after(done)?;
        if step == 0 {
            // cuBLAS has just loaded its kernels.
            start = Instant::now();
        }
    }
    let result = stream.clone_dtoh(&state)?;
    stream.synchronize()?;
    let each = start.elapsed() / STEPS;
    queue.wait_idle()?;

    let step =
        |state: Vec<f32>, _| Vec::from_iter((0..N).map(|i| state[(i + 1) % N] + 2.0 * bias[i]));
    assert_eq!(result, (0..=STEPS).fold(vec![0.0; N], step));
    println!("{STEPS} steps on {agent}, of {each:.1?} each, and the result is exact");
    Ok(())
}
