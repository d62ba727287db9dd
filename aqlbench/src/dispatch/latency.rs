//! `aqlbench latency`: from just before a submit until the host knows that the work is done.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use aql::Submit;
use serde_json::json;

use super::bench::{Quota, Timed};
use super::producer::Producer;
use super::sweep::{Axis, Until};
use super::{Bench, Point, Shared};
use crate::measure::Distribution;
use crate::measure::clock::Pace;
use crate::options::{Global, Usage, duration};
use crate::report::{Report, Row, warn};

pub(crate) const TITLE: &str = "Round trip, from submit to completion";

/// How long a row may go on after its `--duration`.
const OVERRUN: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Start round trips on a timetable, and time each from when it was due
    #[arg(long, value_name = "PER_SECOND", value_parser = rate, conflicts_with = "idle")]
    rate: Option<f64>,
    /// Leave the agent alone for this long before each round trip [default: 0]
    #[arg(long, value_name = "TIME,...", value_delimiter = ',', value_parser = duration)]
    idle: Vec<Duration>,
    /// Which packet of a batch stops the clock [default: last]
    #[arg(long, value_delimiter = ',')]
    until: Vec<Until>,
    #[command(flatten)]
    pub(crate) shared: Shared,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.01..=1e9).contains(rate));
    rate.ok_or("use a number from 0.01 to 1e9")
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    use Axis::{Barrier, Batch, Fence, Idle, Producers, Wait};
    let Options {
        rate,
        idle,
        until,
        shared,
    } = options;
    if let Some((&idle, time)) = idle.iter().max().zip(shared.duration)
        && idle > time + OVERRUN
    {
        let [idle, time] = [idle, time].map(humantime::format_duration);
        Err(Usage(format!(
            "one sample with --idle {idle} would outlast --duration {time}; raise that, or give --dispatches"
        )))?;
    }
    let mut axes = shared.axes.clone();
    (axes.idle, axes.until) = (idle.clone(), until.clone());
    let mut all = vec![Batch, Producers, Wait, Fence, Barrier, Axis::Until];
    let title = match rate {
        Some(_) if axes.sweep.contains(&Idle) => {
            Err(Usage("--rate leaves no idle time to sweep".into()))?
        }
        Some(rate) => format!("Round trip at {rate} a second, from when it was due to completion"),
        None => {
            all.push(Idle);
            TITLE.into()
        }
    };
    report.settings(json!({ "rate": rate }));
    let measure = |bench: &Bench<'_>, name, point| measure(bench, name, point, *rate);
    shared.run(
        global,
        report,
        &title,
        axes.points("latency", &all),
        measure,
    )
}

pub(crate) fn measure(
    bench: &Bench<'_>,
    name: String,
    point: Point,
    rate: Option<f64>,
) -> Result<Row> {
    let pace = match rate {
        Some(rate) => Pace::Every(Duration::from_secs_f64(point.producers as f64 / rate)),
        None if point.idle.is_zero() => Pace::BackToBack,
        None => Pace::Idle(point.idle),
    };
    let unstarted = &AtomicU64::new(0);
    let row = bench
        .measure(point, RoundTrips { pace, unstarted })?
        .row(name, point);
    let unstarted = unstarted.load(Ordering::Relaxed);
    if unstarted > 0 {
        warn(format_args!(
            "{} fell behind --rate, and was stopped with {unstarted} samples still due; \
             its times leave those out, and they would have been the longest",
            row.name
        ));
    }
    Ok(row.with(json!({ "unstarted": unstarted })))
}

/// Times one round trip after another, and at least one.
struct RoundTrips<'a> {
    pace: Pace,
    /// Counts the samples of a timetable that were due, and were given up.
    unstarted: &'a AtomicU64,
}

impl Timed for RoundTrips<'_> {
    fn run(
        &self,
        producer: &mut Producer<'_, impl Submit>,
        quota: Quota,
        times: &mut Distribution,
    ) -> Result<()> {
        let origin = Instant::now();
        for index in 0..quota.submissions {
            let start = self.pace.start(origin, index)?;
            let submitted = producer.submit()?;
            producer.wait_for_first(submitted)?;
            let took = start.elapsed();
            times.record(took, 1);
            submitted.wait()?;

            let (taken, elapsed) = (index + 1, start - origin + took);
            let left = self.pace.samples_left(taken, elapsed, quota.time);
            if left == 0 || elapsed > quota.time.saturating_add(OVERRUN) {
                self.unstarted.fetch_add(left, Ordering::Relaxed);
                break;
            }
        }
        Ok(())
    }
}
