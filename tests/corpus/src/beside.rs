//! What an open queue costs cuBLAS in this process, and PyTorch in another.

use std::ffi::c_void;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Context as _, Result, ensure};
use aql::{Agent, Buffer, Grid, Kernel};
use aql_cuda::driver::Handle;
use aql_cuda::{Context, Current};
use libloading::Library;

/// The sides of the square bf16 products, here and in beside.py.
const SIZES: [i32; 2] = [8192, 128];
/// How long each is repeated for, likewise.
const SPELL: Duration = Duration::from_millis(150);
const ROUNDS: usize = 9;
const LAUNCH_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Neighbour {
    None,
    /// A default queue that makes 20 launches a second.
    Default,
    /// The same on a resident queue, whose block leaves between launches.
    Resident,
    /// A resident queue whose block is told to stay.
    ResidentStaying,
}

const NEIGHBOURS: [Neighbour; 4] = [
    Neighbour::None,
    Neighbour::Default,
    Neighbour::Resident,
    Neighbour::ResidentStaying,
];

pub(crate) fn run(agent: &Agent, command: &[PathBuf]) -> Result<()> {
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut requests = child.stdin.take().expect("it is piped");
    let mut answers = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let mut pytorch = move |size: i32| -> Result<f64> {
        writeln!(requests, "{size} {}", SPELL.as_secs_f64())?;
        Ok(answers
            .next()
            .context("the other process ended")??
            .parse()?)
    };
    let context = Context::new(0)?;
    let cublas = Cublas::new(agent, context.enter()?)?;
    let empty = agent.load(&aql_kernels::program())?.kernel("empty")?;
    for size in SIZES {
        let name = format!("cuBLAS {size}, this process");
        compare(&name, &empty, agent, || cublas.seconds_each(size))?;
        let name = format!("PyTorch {size}, another process");
        compare(&name, &empty, agent, || pytorch(size))?;
    }
    drop(pytorch);
    ensure!(child.wait()?.success(), "the other process failed");
    Ok(())
}

/// Prints the median of `measure` with no queue, and how each neighbour multiplies it.
fn compare(
    name: &str,
    empty: &Kernel,
    agent: &Agent,
    mut measure: impl FnMut() -> Result<f64>,
) -> Result<()> {
    // This loads the library's kernels, which would wait for a block that stays.
    measure()?;
    let mut times = NEIGHBOURS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        // In a new order each round, since a GPU is faster after a turn that let it cool.
        for turn in 0..NEIGHBOURS.len() {
            let which = turn ^ (round % NEIGHBOURS.len());
            times[which].push(beside(NEIGHBOURS[which], agent, empty, &mut measure)?);
        }
    }
    let medians = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    print!("{name}: {:.1?} alone", Duration::from_secs_f64(medians[0]));
    for (neighbour, median) in NEIGHBOURS.iter().zip(medians).skip(1) {
        print!("; {neighbour:?} {:.3}", median / medians[0]);
    }
    println!();
    Ok(())
}

fn beside(
    neighbour: Neighbour,
    agent: &Agent,
    empty: &Kernel,
    measure: impl FnOnce() -> Result<f64>,
) -> Result<f64> {
    let stay = match neighbour {
        Neighbour::None => return measure(),
        Neighbour::Default | Neighbour::Resident => Duration::from_millis(1),
        Neighbour::ResidentStaying => 2 * LAUNCH_EVERY,
    };
    agent.set_idle_timeout(stay)?;
    let options = agent.queue_builder();
    let mut queue = options.resident(neighbour != Neighbour::Default).build()?;
    queue.prepare(empty)?;
    // SAFETY: the kernel does nothing.
    let mut launch = move || unsafe { queue.launch(empty, Grid::SINGLE, ()) }?.wait();
    launch()?;
    let (measuring, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let launcher = scope.spawn(move || {
            while ended.recv_timeout(LAUNCH_EVERY) == Err(RecvTimeoutError::Timeout) {
                launch()?;
            }
            anyhow::Ok(())
        });
        let seconds = measure();
        drop(measuring);
        launcher.join().expect("it does not panic")?;
        seconds
    })
}

/// A pointer to a matrix, its type and its leading dimension follow each other three times.
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    *mut c_void, i32, i32, i32, i32, i32, *const f32,
    u64, i32, i32, u64, i32, i32, *const f32, u64, i32, i32, i32, i32,
) -> i32;

struct Cublas<'c> {
    driver: Current<'c>,
    stream: Handle,
    handle: *mut c_void,
    gemm: GemmEx,
    factor: Buffer<u16>,
    product: Buffer<u16>,
    _library: Library,
}

impl<'c> Cublas<'c> {
    fn new(agent: &Agent, driver: Current<'c>) -> Result<Self> {
        // Values of either sign from 0.5 to 2. Zeros would run faster than real data.
        let noise = |i: u32| (i.wrapping_mul(0x9E37_79B1) >> 16) as u16 & 0x80FF | 0x3F00;
        let values: Vec<_> = (0..SIZES[0].pow(2) as u32).map(noise).collect();
        let (stream, mut handle) = (driver.stream()?, ptr::null_mut());
        // SAFETY: the signatures are those of cublas_api.h, and the library outlives the pointers.
        unsafe {
            let library = Library::new("libcublas.so.13")?;
            let create: unsafe extern "C" fn(*mut *mut c_void) -> i32 =
                *library.get(b"cublasCreate_v2")?;
            let set_stream: unsafe extern "C" fn(*mut c_void, Handle) -> i32 =
                *library.get(b"cublasSetStream_v2")?;
            let started = create(&mut handle) == 0 && set_stream(handle, stream) == 0;
            ensure!(started, "cuBLAS did not start");
            Ok(Self {
                driver,
                stream,
                handle,
                gemm: *library.get(b"cublasGemmEx")?,
                factor: agent.buffer_from(&values)?,
                product: agent.buffer(values.len())?,
                _library: library,
            })
        }
    }

    /// The mean time of a product and the wait for it, so that every stall counts.
    fn seconds_each(&self, n: i32) -> Result<f64> {
        const BF16: i32 = 14;
        const COMPUTE_F32: i32 = 68;
        const ANY_ALGORITHM: i32 = -1;
        let [a, c] = [&self.factor, &self.product].map(|buffer| buffer.address().get());
        let (start, mut products) = (Instant::now(), 0.0);
        while start.elapsed() < SPELL {
            // SAFETY: each buffer holds the largest matrix, and nothing else uses them.
            unsafe {
                #[rustfmt::skip]
                let status = (self.gemm)(
                    self.handle, 0, 0, n, n, n, &1.0, a, BF16, n, a, BF16, n, &0.0, c, BF16, n,
                    COMPUTE_F32, ANY_ALGORITHM,
                );
                ensure!(status == 0, "cublasGemmEx failed with status {status}");
                self.driver.cuStreamSynchronize(self.stream)?;
            }
            products += 1.0;
        }
        Ok(start.elapsed().as_secs_f64() / products)
    }
}
