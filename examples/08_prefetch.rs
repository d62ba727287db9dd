//! Lesson 8: fetching the next tile while this one computes.
//!
//! A GPU has *copy engines* beside its compute units. They too are fed through a ring and a
//! doorbell, so a copy makes no system call either, and it runs while kernels do.
//!
//! To prefetch, give the tiles two places to land and use them in turn. Nothing else changes: the
//! kernel for a tile waits for its upload, and an upload waits for the last kernel that read its
//! landing place, both by the barriers of lesson 6. With one place the two must alternate; with two,
//! the copy engine is free to run a tile ahead.
//!
//! (`Buffer::prefetch` is another thing: it asks the driver to migrate pages, and blocks.)

use aql::{Agent, Grid, Trace};

const TILES: usize = 6;
const TILE: usize = 1 << 18;
const COLUMNS: usize = 72;

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::best()?;
    println!("When each tile was uploaded and summed, by the clock of {agent}.");
    let (one, two) = (sum_tiles(&agent, 1)?, sum_tiles(&agent, 2)?);
    draw("One landing place", &one);
    draw("Two landing places", &two);
    println!("\nWith one place the rows must take turns. With two they are free to overlap, which");
    println!("on the CPU agent takes a spare core for each. Every sum agrees with the host's.");
    println!("`Trace::write_chrome_json` saves such a picture for Perfetto.");
    Ok(())
}

fn sum_tiles(agent: &Agent, places: usize) -> aql::Result<Trace> {
    let reduce = agent.load(&aql_kernels::program())?.kernel("reduce")?;
    let data: Vec<u32> = (0..(TILES * TILE) as u32).collect();
    let input = agent.host_buffer_from(&data)?;
    let mut sums = agent.host_buffer::<u32>(data.len() / 64)?;
    let landing: Result<Vec<_>, _> = (0..places)
        .map(|_| agent.buffer_from(&data[..TILE]))
        .collect();
    let mut landing = landing?;
    let options = agent.queue_builder().profiling(true);
    let (mut uploads, mut kernels) = (options.build_copy()?, options.build()?);

    // The host never waits in this loop. It queues everything, and the device sorts out the order.
    for tile in 0..TILES {
        let (place, range) = (&mut landing[tile % places], tile * TILE..(tile + 1) * TILE);
        uploads.copy(&mut *place, input.slice(range.clone())?)?;
        let arguments = (
            &*place,
            sums.slice_mut(range.start / 64..range.end / 64)?,
            TILE as u32,
        );
        // SAFETY: the kernel reads one tile, and writes a sum for each workgroup of 64.
        unsafe { kernels.launch(&reduce, Grid::linear(TILE, 64), arguments) }?;
    }

    let mut trace = Trace::new();
    trace.collect(uploads.barrier()?)?;
    trace.collect(kernels.barrier()?)?;
    assert!(
        sums.to_vec()?
            .into_iter()
            .eq(data.chunks(64).map(|group| group.iter().sum::<u32>()))
    );
    Ok(trace)
}

/// Draws each queue as a row, with time running to the right and each tile as its number.
fn draw(title: &str, trace: &Trace) {
    let spans = trace.spans();
    assert_eq!(spans.len(), 2 * TILES);
    let (start, end) = (spans[0].start, spans[spans.len() - 1].end);
    assert!(start < end);
    let column = |time: std::time::Instant| {
        ((time - start).div_duration_f64(end - start) * COLUMNS as f64) as usize
    };
    println!("\n{title}: {:.2?}", end - start);
    for (name, spans) in ["upload", "kernel"].into_iter().zip(spans.chunks(TILES)) {
        let mut row = ['·'; COLUMNS];
        for (span, digit) in spans.iter().zip('0'..) {
            let first = column(span.start).min(COLUMNS - 1);
            row[first..column(span.end).clamp(first + 1, COLUMNS)].fill(digit);
        }
        println!("  {name} {}", String::from_iter(row));
    }
}
