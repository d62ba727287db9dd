//! Checked launches from start to finish: one at a time, in a stream, and in a chain.

use std::cell::{Cell, RefCell};
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aql::{Agent, Buffer, Grid, Kernel, Launch, Queue, Scope, Wait};
use serde_json::json;

use super::contender::{Contender, fill_turn, timed};
use super::submit::{Add, BoardBuffer};
use crate::dispatch::verify_count;
use crate::measure::Distribution;
use crate::options::Global;

const STREAM: u64 = 2000;
pub(super) const CHAIN: u64 = 1000;
/// An agent that would take longer than this over a chain gets a shorter one.
const LONGEST_CHAIN: Duration = Duration::from_millis(50);
/// Each step of a chain is `x * MULTIPLIER + 1`.
pub(super) const MULTIPLIER: u32 = 0x9E37_79B1;
pub(super) const WORKGROUP: usize = 64;

/// One queue and what its launches work on.
pub(super) struct Launches {
    queue: Queue,
    empty: Kernel,
    count: Kernel,
    scale_add: Kernel,
    add: Add,
    sums: BoardBuffer,
    counter: Buffer<u32>,
    counted: u64,
    /// A chain goes back and forth between these, which hold `value` between chains.
    links: [Buffer<u32>; 2],
    value: u32,
}

impl Launches {
    pub(super) fn new(agent: &Agent, global: &Global) -> Result<Self> {
        let module = agent.load(&aql_kernels::program())?;
        let link = || agent.buffer(agent.compute_units() as usize * WORKGROUP);
        Ok(Self {
            queue: global
                .queue(agent)
                .wait(Wait::Spin)
                .wait_when_full(true)
                .build()?,
            empty: module.kernel("empty")?,
            count: module.kernel("count")?,
            scale_add: module.kernel("scale_add")?,
            add: Add::new(agent, &module)?,
            sums: BoardBuffer::new(agent)?,
            counter: agent.buffer(1)?,
            counted: 0,
            links: [link()?, link()?],
            value: 0,
        })
    }

    /// An empty kernel leaves no trace but its completion, so one that does follows the turn.
    fn round_trips(&mut self, times: &mut Distribution) -> Result<()> {
        // SAFETY: the kernel does nothing.
        let mut launch = || unsafe { self.queue.launch(&self.empty, Grid::SINGLE, ()) };
        fill_turn(times, 1, || timed(|| Ok(launch()?.wait()?)))?;
        self.stream(1).map(drop)
    }

    fn round_trip_with_arguments(&mut self) -> Result<Duration> {
        let elapsed = timed(|| {
            let arguments = self.add.arguments(&mut self.sums, 0)?;
            // SAFETY: one work-item adds the first element of each range.
            Ok(unsafe { self.queue.launch(&self.add.kernel, Grid::SINGLE, arguments) }?.wait()?)
        })?;
        self.sums.board().check(1).map(|()| elapsed)
    }

    /// Kernels of one workgroup that may overlap. The last waits for the rest and shows their counts.
    fn stream(&mut self, length: u64) -> Result<Duration> {
        let independent = Launch::new(Grid::SINGLE)
            .barrier(false)
            .fences(Scope::Agent);
        // SAFETY: the kernel adds atomically to its one word.
        let mut launch =
            |launch| unsafe { self.queue.launch(&self.count, launch, (&mut self.counter,)) };
        let elapsed = timed(|| {
            (1..length).try_for_each(|_| launch(independent).map(drop))?;
            Ok(launch(Grid::SINGLE.into())?.wait()?)
        })?;
        self.counted += length;
        verify_count(self.counter.to_vec()?[0], self.counted).map(|()| elapsed)
    }

    /// An even number of steps, each with a workgroup for every compute unit and reading the last.
    fn chain(&mut self, steps: u64) -> Result<Duration> {
        let [x, y] = &mut self.links;
        let (items, grid) = (x.len() as u32, Grid::linear(x.len(), WORKGROUP));
        let step = Launch::new(grid).fences(Scope::Agent);
        let elapsed = timed(|| {
            for _ in 0..steps / 2 {
                // SAFETY: the kernel reads one buffer and writes the other, within `items`.
                unsafe {
                    self.queue.launch(
                        &self.scale_add,
                        step,
                        (&*x, &mut *y, MULTIPLIER, 1u32, items),
                    )?;
                    self.queue.launch(
                        &self.scale_add,
                        step,
                        (&*y, &mut *x, MULTIPLIER, 1u32, items),
                    )?;
                }
            }
            Ok(self.queue.wait_idle()?)
        })?;
        self.value = after_steps(self.value, steps);
        ensure!(
            x.to_vec()?.iter().all(|&value| value == self.value),
            "the chain's result is wrong"
        );
        Ok(elapsed)
    }
}

/// What a chain makes of `value`.
pub(super) fn after_steps(value: u32, steps: u64) -> u32 {
    (0..steps).fold(value, |value, _| {
        value.wrapping_mul(MULTIPLIER).wrapping_add(1)
    })
}

/// The process's resident memory, in pages.
fn resident() -> Result<u64> {
    let text = fs::read_to_string("/proc/self/statm").context("cannot read /proc/self/statm")?;
    Ok(text.split(' ').nth(1).unwrap_or_default().parse()?)
}

/// `memory` gets the resident size after a stream, and after ten times as long a one that follows.
pub(super) fn contenders<'a>(
    launches: &'a RefCell<Launches>,
    memory: &'a Cell<Option<[u64; 2]>>,
) -> [Contender<'a>; 4] {
    let get = || launches.borrow_mut();
    let longer = move |times: &mut Distribution| {
        get().stream(STREAM)?;
        let before = resident()?;
        let elapsed = get().stream(10 * STREAM)?;
        memory.set(Some([before, resident()?]));
        times.record(elapsed, 10 * STREAM);
        Ok(())
    };
    [
        Contender::ours("roundtrip/aql", move |times| get().round_trips(times)),
        Contender::ours("roundtrip/aql-add", move |times| {
            fill_turn(times, 1, || get().round_trip_with_arguments())
        }),
        Contender::ours("stream/aql", move |times| {
            fill_turn(times, STREAM, || get().stream(STREAM))
        }),
        Contender::ours("stream/aql-10x", longer),
    ]
}

pub(super) fn chain(launches: &RefCell<Launches>) -> Result<Contender<'_>> {
    let run = |steps| launches.borrow_mut().chain(steps);
    let mut steps = 2;
    // The better of two, so that one stall does not cut the chain short.
    while steps < CHAIN && 2 * run(steps)?.min(run(steps)?) < LONGEST_CHAIN {
        steps = CHAIN.min(2 * steps);
    }
    let turn = move |times: &mut _| fill_turn(times, steps, || run(steps));
    Ok(Contender::ours("chain/aql", turn).with(json!({ "steps": steps })))
}
