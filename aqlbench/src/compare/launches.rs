//! Checked launches from start to finish: one at a time, in a stream, and in a chain.

use std::cell::{Cell, RefCell};
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aql::{Agent, Buffer, Grid, Kernel, Launch, Plan, Queue, Scope, Wait};
use serde_json::json;

use super::contender::{Contender, fill_idle_turn, fill_turn, timed};
use super::submit::{Add, OperandsBuffer};
use crate::dispatch::verify_count;
use crate::measure::Distribution;
use crate::options::Global;
use crate::report::QueueKind;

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
    sums: OperandsBuffer,
    counter: Buffer<u32>,
    counted: u64,
    /// A chain goes back and forth between these, which hold `value` between chains.
    links: [Buffer<u32>; 2],
    value: u32,
}

impl Launches {
    pub(super) fn new(agent: &Agent, global: &Global, kind: QueueKind) -> Result<Self> {
        let module = agent.load(&aql_kernels::program())?;
        let link = || agent.buffer(agent.compute_units() as usize * WORKGROUP);
        let mut launches = Self {
            queue: global
                .queue_of(agent, kind)
                .wait(Wait::Spin)
                .wait_when_full(true)
                .build()?,
            empty: module.kernel("empty")?,
            count: module.kernel("count")?,
            scale_add: module.kernel("scale_add")?,
            add: Add::new(agent, &module)?,
            sums: OperandsBuffer::new(agent)?,
            counter: agent.buffer(1)?,
            counted: 0,
            links: [link()?, link()?],
            value: 0,
        };
        for kernel in [&launches.empty, &launches.count, &launches.add.kernel] {
            launches.queue.prepare(kernel)?;
        }
        Ok(launches)
    }

    fn round_trip(&mut self) -> Result<Duration> {
        // SAFETY: the kernel does nothing.
        timed(|| Ok(unsafe { self.queue.launch(&self.empty, Grid::SINGLE, ()) }?.wait()?))
    }

    /// An empty kernel leaves no trace but its completion, so one that does follows the turn.
    fn round_trips(&mut self, times: &mut Distribution) -> Result<()> {
        fill_turn(times, 1, || self.round_trip())?;
        self.stream(1).map(drop)
    }

    fn round_trip_with_arguments(&mut self) -> Result<Duration> {
        let elapsed = timed(|| {
            let arguments = self.add.arguments(&mut self.sums, 0)?;
            // SAFETY: one work-item adds the first element of each range.
            Ok(unsafe { self.queue.launch(&self.add.kernel, Grid::SINGLE, arguments) }?.wait()?)
        })?;
        self.sums.operands().check(1).map(|()| elapsed)
    }

    /// Kernels of one workgroup that may overlap. The last waits for the rest and shows their counts.
    fn stream(&mut self, length: u64) -> Result<Duration> {
        self.counts(length, false)
    }

    /// The same, but each is `ordered` after the one before if that is asked for.
    fn counts(&mut self, length: u64, ordered: bool) -> Result<Duration> {
        let each = Launch::new(Grid::SINGLE)
            .barrier(ordered)
            .fences(Scope::Agent);
        // SAFETY: the kernel adds atomically to its one word.
        let mut launch =
            |launch| unsafe { self.queue.launch(&self.count, launch, (&mut self.counter,)) };
        let elapsed = timed(|| {
            (1..length).try_for_each(|_| launch(each).map(drop))?;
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
        self.check_chain(steps).map(|()| elapsed)
    }

    /// The same steps as a graph.
    fn plan_chain(&mut self, steps: u64) -> Result<Plan> {
        let ([x, y], mut graph) = (&mut self.links, self.queue.agent().graph());
        let (items, grid) = (x.len() as u32, Grid::linear(x.len(), WORKGROUP));
        for _ in 0..steps / 2 {
            graph.launch(
                &self.scale_add,
                grid,
                (&*x, &mut *y, MULTIPLIER, 1u32, items),
            )?;
            graph.launch(
                &self.scale_add,
                grid,
                (&*y, &mut *x, MULTIPLIER, 1u32, items),
            )?;
        }
        Ok(graph.compile()?)
    }

    fn run_chain(&mut self, plan: &Plan, steps: u64) -> Result<Duration> {
        // SAFETY: each step reads one link and writes the other, within their length.
        let elapsed = timed(|| Ok(unsafe { self.queue.run(plan) }?.wait()?))?;
        self.check_chain(steps).map(|()| elapsed)
    }

    fn check_chain(&mut self, steps: u64) -> Result<()> {
        self.value = after_steps(self.value, steps);
        let found = self.links[0].to_vec()?;
        let is_right = found.iter().all(|&value| value == self.value);
        ensure!(is_right, "the chain's result is wrong");
        Ok(())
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

pub(super) fn after_idling<'a>(name: &str, launches: &'a RefCell<Launches>) -> Contender<'a> {
    Contender::ours(name, |times| {
        fill_idle_turn(times, || launches.borrow_mut().round_trip())?;
        launches.borrow_mut().stream(1).map(drop)
    })
}

/// The rows of an NVIDIA GPU that set its two kinds of queue beside CUDA's streams, which keep order.
pub(super) fn on_both_kinds<'a>(
    chosen: &'a RefCell<Launches>,
    default: &'a RefCell<Launches>,
) -> [Contender<'a>; 4] {
    let in_order = |name, launches: &'a RefCell<Launches>| {
        Contender::ours(name, |times| {
            fill_turn(times, STREAM, || launches.borrow_mut().counts(STREAM, true))
        })
    };
    [
        Contender::ours("roundtrip/aql-default", |times| {
            default.borrow_mut().round_trips(times)
        }),
        after_idling("idle/aql-default", default),
        in_order("stream/aql-ordered", chosen),
        in_order("stream/aql-default", default),
    ]
}

pub(super) fn chains(launches: &RefCell<Launches>) -> Result<[Contender<'_>; 2]> {
    let run = |steps| launches.borrow_mut().chain(steps);
    let mut steps = 2;
    // The better of two, so that one stall does not cut the chain short.
    while steps < CHAIN && 2 * run(steps)?.min(run(steps)?) < LONGEST_CHAIN {
        steps = CHAIN.min(2 * steps);
    }
    let plan = launches.borrow_mut().plan_chain(steps)?;
    let run_plan = move || launches.borrow_mut().run_chain(&plan, steps);
    let rows = [
        Contender::ours("chain/aql", move |times| {
            fill_turn(times, steps, || run(steps))
        }),
        Contender::ours("chain/aql-graph", move |times| {
            fill_turn(times, steps, &run_plan)
        }),
    ];
    Ok(rows.map(|row| row.with(json!({ "steps": steps }))))
}
