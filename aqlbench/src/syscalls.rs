//! `aqlbench syscalls`: where the kernel is entered, from opening an agent to closing it.

use std::time::{Duration, Instant};

use anyhow::Result;
use aql::{Completion, Error, Grid, Queue};
use aql_syscalls::{Counts, Phase, Probe, Threads, allocations};
use serde_json::{Map, Value, json};

use crate::dispatch::{WaitMode, dispatch_count, verify_count};
use crate::measure::interrupt;
use crate::options::Global;
use crate::report::{Report, table};

/// The size of each of the two buffers that the `allocate` phase makes, in `u32`s: 4 MiB.
const BUFFER_LEN: usize = 1 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How many checked launches to make
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = dispatch_count())]
    pub(crate) dispatches: u64,
    /// How to wait for them
    #[arg(long, default_value = "spin")]
    pub(crate) wait: WaitMode,
    /// Stops early once this has passed.
    #[arg(skip)]
    pub(crate) time: Option<Duration>,
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    let census = count(options, global, report);
    report.warn_of_passed_over();
    census?.show(report);
    Ok(())
}

/// What one agent's life took.
#[derive(Debug)]
pub(crate) struct Census {
    dispatches: u64,
    allocations: u64,
    counted: aql_syscalls::Report,
}

pub(crate) fn count(options: &Options, global: &Global, report: &mut Report) -> Result<Census> {
    let (totals, counted) = aql_syscalls::count(Threads::Caller, |probe| {
        live(probe, options, global, report)
    })?;
    totals.map(|(dispatches, allocations)| Census {
        dispatches,
        allocations,
        counted,
    })
}

/// Goes through every phase. Returns the dispatches made, and the heap allocations they took.
fn live(
    probe: &Probe,
    options: &Options,
    global: &Global,
    report: &mut Report,
) -> Result<(u64, u64)> {
    probe.phase("open");
    let agent = global.open_quietly(report)?;
    probe.phase("allocate");
    let mut counter = agent.buffer::<u32>(BUFFER_LEN)?;
    let _host = agent.host_buffer::<u32>(BUFFER_LEN)?;
    probe.phase("load");
    let kernel = agent.load(&aql_kernels::program())?.kernel("count")?;
    probe.phase("queue");
    let mut queue = global.queue(&agent).wait(options.wait.into()).build()?;
    queue.prepare(&kernel)?;

    // SAFETY: one work-item of `count` adds to the first word of its buffer.
    let launch =
        |queue: &mut Queue| unsafe { queue.launch(&kernel, Grid::SINGLE, (&mut counter,)) };
    let (dispatched, allocated) = allocations(|| dispatch(probe, &mut queue, options, launch))?;
    let dispatched = dispatched?;

    probe.phase("close");
    let mut counted = [0];
    counter.read(0, &mut counted)?;
    verify_count(counted[0], dispatched)?;
    Ok((dispatched, allocated))
}

/// Submits and waits by turns, so that the two stay apart, and returns the dispatches made. Each
/// turn is twice the last, up to a full ring, so that a slow device overruns the time but little.
fn dispatch(
    probe: &Probe,
    queue: &mut Queue,
    options: &Options,
    mut launch: impl FnMut(&mut Queue) -> aql::Result<Completion>,
) -> Result<u64> {
    let (start, mut made) = (Instant::now(), 0);
    while made < options.dispatches
        && (made == 0 || options.time.is_none_or(|time| start.elapsed() < time))
    {
        interrupt::check()?;
        probe.phase("submit");
        let mut last = None;
        let goal = options.dispatches.min(2 * made + 1);
        while made < goal {
            match launch(queue) {
                Err(Error::Full) => break,
                launched => last = Some(launched?),
            }
            made += 1;
        }
        probe.phase("wait");
        last.map_or_else(|| queue.wait_idle(), Completion::wait)?;
    }
    Ok(made)
}

impl Census {
    pub(crate) fn show(&self, report: &mut Report) {
        let Self {
            dispatches,
            allocations,
            counted,
        } = self;
        let cells = |phase: &Phase| {
            let (own, others) = (phase.syscalls(), phase.elsewhere());
            let totals = [own, others].map(|counts| counts.total().to_string());
            let names = if own.total() > 0 {
                own.to_string()
            } else {
                String::new()
            };
            [phase.name().to_owned()]
                .into_iter()
                .chain(totals)
                .chain([names])
                .collect::<Vec<_>>()
        };
        let header = ["phase", ">syscalls", ">other threads", "by name"];
        report.text(format!(
            "Syscalls of the submitting thread over {dispatches} dispatches, counted by the kernel\n\
             {}\nHeap allocations while submitting and waiting: {allocations}",
            table(&header, counted.phases().iter().map(cells)),
        ));
        let phases: Value = counted.phases().iter().map(phase_json).collect();
        report.json(
            json!({ "dispatches": dispatches, "allocations": allocations, "phases": phases }),
        );

        let submitting = counted["submit"].syscalls();
        if submitting.total() > 0 {
            report.fail(format!("submitting made syscalls: {submitting}"));
        }
    }
}

fn phase_json(phase: &Phase) -> Value {
    let by_name = |counts: &Counts| -> Map<_, _> {
        counts
            .iter()
            .map(|(call, count)| (call.to_string(), count.into()))
            .collect()
    };
    let (own, others) = (phase.syscalls(), phase.elsewhere());
    json!({
        "name": phase.name(),
        "syscalls": own.total(),
        "by_name": by_name(own),
        "other_threads": { "syscalls": others.total(), "by_name": by_name(others) },
    })
}
