//! `aqlbench` with no command: a short tour that shows whether, and how fast, dispatch works here.

use std::time::Duration;

use anyhow::{Result, bail};
use aql::{Agent, Grid};
use serde_json::json;

use crate::dispatch::{Bench, Length, Point, WaitMode, latency, throughput};
use crate::measure::pin;
use crate::options::Global;
use crate::report::{QueueKind, Report};
use crate::syscalls;

/// Not a multiple of the workgroup size, so that the last workgroup is partial.
const ELEMENTS: usize = 10_000;

/// The time for each measurement.
const EACH: Duration = Duration::from_millis(500);

pub(crate) fn run(global: &Global, report: &mut Report) -> Result<()> {
    // This goes first, so that it sees what a process pays to open a device for the first time.
    let options = syscalls::Options {
        dispatches: 10_000,
        time: Some(EACH),
        wait: WaitMode::Spin,
    };
    let census = syscalls::count(&options, global, report);

    let agent = global.open(report)?;
    report.check_baseline(["latency", "throughput", "throughput/batch=16"])?;
    vector_add(&agent, global)?;
    report.text(format!("Vector add of {ELEMENTS} elements: verified."));
    report.json(json!({ "vector_add": { "elements": ELEMENTS, "verified": true } }));

    let mut bench = Bench::new(&agent, global, Length::Time(EACH))?;
    bench.pin(vec![pin::current()?])?;
    let single = Point::default();
    let round_trip = latency::measure(&bench, "latency".into(), single, None)?;
    report.rows(latency::TITLE, vec![round_trip]);
    let streams = [
        ("throughput", single),
        (
            "throughput/batch=16",
            Point {
                batch: 16,
                ..single
            },
        ),
    ];
    let streams = streams.map(|(name, point)| throughput::measure(&bench, name.into(), point));
    report.rows(
        throughput::TITLE,
        streams.into_iter().collect::<Result<_>>()?,
    );

    match census {
        Ok(census) => census.show(report),
        // Some sandboxes offer no seccomp, which says nothing against dispatch.
        Err(error) if matches!(error.downcast_ref(), Some(aql_syscalls::Error::Filter(_))) => {
            report.text(format!("Syscalls were not counted: {error}"));
            report.json(json!({ "phases": null }));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn vector_add(agent: &Agent, global: &Global) -> Result<()> {
    let xs: Vec<f32> = (0..ELEMENTS).map(|i| i as f32 + 1.0).collect();
    let ys: Vec<f32> = xs.iter().map(|x| x.sqrt()).collect();
    let add = agent.load(&aql_kernels::program())?.kernel("vector_add")?;
    let (a, b) = (agent.host_buffer_from(&xs)?, agent.host_buffer_from(&ys)?);
    let mut sum = agent.host_buffer::<f32>(ELEMENTS)?;
    let mut queue = global.queue_of(agent, QueueKind::Default).build()?;
    let arguments = (&a, &b, &mut sum, ELEMENTS as u32);
    // SAFETY: the kernel keeps to the first `ELEMENTS` of each buffer, and writes only `sum`.
    unsafe { queue.launch(&add, Grid::linear(ELEMENTS, 256), arguments) }?.wait()?;

    let sum = sum.view()?;
    if let Some(i) = (0..ELEMENTS).find(|&i| sum[i] != xs[i] + ys[i]) {
        bail!(
            "vector add is wrong at element {i}: {} + {} gave {}",
            xs[i],
            ys[i],
            sum[i]
        );
    }
    Ok(())
}
