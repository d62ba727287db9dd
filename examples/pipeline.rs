//! A whole job: streams a file through a device whose buffers are much smaller than it.
//!
//! ```text
//! cargo run --release --example pipeline -- [AGENT] [SIZE] [lockstep]      such as: cuda 1G
//! ```
//!
//! The file, which the program makes up, holds rows of 64 numbers. Each tile of rows is uploaded,
//! goes through two dependent kernels, `y = x × weights + x`, and is downloaded. The three stages
//! have a queue each, and tiles use two sets of buffers in turn, so one tile is uploaded while the
//! last is computed and the one before it downloaded. The host only queues commands: it touches no
//! data and makes no system call. With `lockstep` it waits after every stage instead, which shows
//! what ordering on the device saves.

use aql::{
    Agent, AgentKind, Buffer, Completion, CopyQueue, Grid, HostBuffer, Imported, Kernel, Queue,
    Selector, Slice, Wait,
};
use aql_syscalls::Threads;
use memmap2::{MmapMut, MmapOptions};
use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

/// At this width the kernels take about as long on a large GPU as a copy over its bus.
const WIDTH: usize = 64;
const ROW_BYTES: usize = WIDTH * size_of::<f32>();
/// A file is cut into this many tiles, or more if they would be larger than the limit.
const TILES: usize = 32;
const MAX_TILE_BYTES: usize = 8 << 20;
const TIMED_RUNS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Schedule {
    /// A tile is uploaded only when the one before it has been downloaded.
    Serial,
    /// A stage waits only for its buffers.
    Overlapped,
}

struct Pipeline {
    upload: CopyQueue,
    compute: Queue,
    download: CopyQueue,
    matmul: Kernel,
    add: Kernel,
    weights: Buffer<f32>,
    product: Buffer<f32>,
    /// Two sets of a tile's input and output.
    sets: [[Buffer<f32>; 2]; 2],
    lockstep: bool,
}

impl Pipeline {
    fn new(agent: &Agent, weights: &[f32], tile_rows: usize, lockstep: bool) -> aql::Result<Self> {
        let module = agent.load(&aql_kernels::program())?;
        // When a long file fills a ring, the host spins until there is room.
        let options = agent.queue_builder().wait_when_full(true).wait(Wait::Spin);
        let tile = || agent.buffer(tile_rows * WIDTH);
        // A first command shows that an engine works before a whole job depends on it.
        let copy_queue = || {
            let mut queue = options.build_copy()?;
            queue.barrier()?.wait().map(|()| queue)
        };
        Ok(Self {
            upload: copy_queue()?,
            compute: options.build()?,
            download: copy_queue()?,
            matmul: module.kernel("matmul")?,
            add: module.kernel("vector_add")?,
            weights: agent.buffer_from(weights)?,
            product: tile()?,
            sets: [[tile()?, tile()?], [tile()?, tile()?]],
            lockstep,
        })
    }

    /// Queues every tile. The buffers' own records put each step after those that it depends on.
    fn submit(
        &mut self,
        input: Slice<f32>,
        output: &mut HostBuffer<f32>,
        schedule: Schedule,
    ) -> aql::Result<Completion> {
        let (tile, lockstep) = (self.product.len(), self.lockstep);
        let pace = |stage: Completion| if lockstep { stage.wait() } else { Ok(()) };
        for (number, start) in (0..input.len()).step_by(tile).enumerate() {
            let [x, y] = &mut self.sets[number % 2];
            let len = tile.min(input.len() - start);
            let (rows, width) = (len / WIDTH, WIDTH as u32);

            let from = input.slice(start..start + len)?;
            pace(self.upload.copy(x.slice_mut(..len)?, from)?)?;
            // SAFETY: both kernels stay within the first `len` elements of each tile and within the
            // weights, and write only the buffer passed by `&mut`.
            unsafe {
                let blocks = Grid::new([256 * WIDTH / 16, rows.div_ceil(16)], [256, 1]);
                let arguments = (
                    &*x,
                    &self.weights,
                    &mut self.product,
                    rows as u32,
                    width,
                    width,
                );
                self.compute.launch(&self.matmul, blocks, arguments)?;
                let arguments = (&self.product, &*x, &mut *y, len as u32);
                let items = Grid::linear(len, 256);
                pace(self.compute.launch(&self.add, items, arguments)?)?;
            }
            let downloaded = self
                .download
                .copy(output.slice_mut(start..start + len)?, y.slice(..len)?)?;
            pace(downloaded)?;
            if schedule == Schedule::Serial {
                self.upload.after([downloaded])?;
            }
        }
        self.download.barrier()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let agent = match arguments.next() {
        Some(name) => Agent::open(name.parse::<Selector>()?)?,
        None => Agent::best()?,
    };
    let default = if agent.kind() == AgentKind::Cpu {
        "16M"
    } else {
        "256M"
    };
    let bytes = parse_size(arguments.next().as_deref().unwrap_or(default));
    match (bytes, arguments.next().as_deref()) {
        (Some(bytes), mode @ (None | Some("lockstep"))) => run(&agent, bytes, mode.is_some()),
        _ => {
            Err("usage: pipeline [AGENT] [SIZE] [lockstep], with a size such as 512K or 1G".into())
        }
    }
}

pub(crate) fn run(agent: &Agent, bytes: usize, lockstep: bool) -> Result<(), Box<dyn Error>> {
    let rows = bytes.div_ceil(ROW_BYTES);
    let tile_rows = rows.div_ceil(TILES).min(MAX_TILE_BYTES / ROW_BYTES);
    let (tiles, tile_bytes) = (rows.div_ceil(tile_rows), tile_rows * ROW_BYTES);
    println!(
        "{agent}: {} bytes in {tiles} tiles of {tile_bytes}",
        rows * ROW_BYTES
    );

    let file = import(agent, &make_file(rows)?)?;
    let (input, weights) = (
        file.slice(..)?.cast()?,
        Vec::from_iter((0..WIDTH * WIDTH).map(number)),
    );
    let expected = on_host(bytemuck::cast_slice(&file.view()?), &weights);
    let mut output = agent.host_buffer(input.len())?;
    let mut pipeline = Pipeline::new(agent, &weights, tile_rows, lockstep)?;

    let mut best = [Duration::MAX; 2];
    for _ in 0..TIMED_RUNS {
        for (schedule, best) in [Schedule::Serial, Schedule::Overlapped]
            .into_iter()
            .zip(&mut best)
        {
            let started = Instant::now();
            pipeline
                .submit(input, &mut output, schedule)?
                .wait_with(Wait::Sleep)?;
            *best = started.elapsed().min(*best);
            check_and_clear(&mut output, &expected)?;
        }
    }
    for (name, time) in ["serial", "overlapped"].into_iter().zip(best) {
        let rate = bytes as f64 / time.as_secs_f64() / 1e9;
        println!("{name:11}{time:10.2?}{rate:9.3} GB/s each way, best of {TIMED_RUNS}");
    }
    println!("speed-up   {:9.2}x", best[0].div_duration_f64(best[1]));
    println!("every run equals the host's result");

    // Counting slows system calls down, so it has a run of its own.
    let overlapped = |_: &_| pipeline.submit(input, &mut output, Schedule::Overlapped);
    let (done, report) = aql_syscalls::count(Threads::Caller, overlapped)?;
    done?.wait_with(Wait::Sleep)?;
    check_and_clear(&mut output, &expected)?;
    println!(
        "system calls to submit {tiles} tiles: {}",
        report.syscalls()
    );
    assert_eq!(report.syscalls().total(), 0);
    Ok(())
}

/// Lets the copy engine read the file straight from the page cache, if the driver will.
fn import(agent: &Agent, file: &File) -> Result<Buffer<u8, Imported<MmapMut>>, Box<dyn Error>> {
    // SAFETY: the file has no name, so nobody else can change it.
    let (shared, private) =
        unsafe { (MmapMut::map_mut(file)?, MmapOptions::new().map_copy(file)?) };
    Ok(agent.import(shared).or_else(|refused| {
        println!("using a private copy of the file's pages, because: {refused}");
        agent.import(private)
    })?)
}

fn make_file(rows: usize) -> io::Result<File> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    (0..rows * WIDTH).try_for_each(|i| file.write_all(&number(i).to_le_bytes()))?;
    Ok(file.into_inner()?)
}

/// Small whole numbers in no short cycle, so that sums are exact and no two tiles are alike.
fn number(i: usize) -> f32 {
    ((i as u64)
        .wrapping_mul(i as u64 + 1)
        .wrapping_mul(0x9E37_79B9_7F4A_7C15)
        >> 60) as f32
        - 8.0
}

fn on_host(input: &[f32], weights: &[f32]) -> Vec<f32> {
    let mut output = input.to_vec();
    for (x, y) in input.chunks(WIDTH).zip(output.chunks_mut(WIDTH)) {
        for (x, weights) in x.iter().zip(weights.chunks(WIDTH)) {
            y.iter_mut()
                .zip(weights)
                .for_each(|(y, weight)| *y += x * weight);
        }
    }
    output
}

/// Spoils the output afterwards, so that no run can pass on an earlier one's results.
fn check_and_clear(output: &mut HostBuffer<f32>, expected: &[f32]) -> aql::Result<()> {
    let mut output = output.view_mut()?;
    assert!(*output == *expected, "the device and the host disagree");
    output.fill(f32::NAN);
    Ok(())
}

fn parse_size(text: &str) -> Option<usize> {
    let mut units = [("K", 10), ("M", 20), ("G", 30), ("", 0)].into_iter();
    let (digits, shift) =
        units.find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    digits
        .parse::<usize>()
        .ok()?
        .checked_mul(1 << shift)
        .filter(|&bytes| bytes != 0)
}
