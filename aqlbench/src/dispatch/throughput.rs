//! `aqlbench throughput`: dispatches a second, with the ring kept as full as the producers can.

use std::time::{Duration, Instant};

use anyhow::Result;
use aql::Submit;

use super::bench::{Quota, RING_SLOTS, Timed};
use super::producer::Producer;
use super::sweep::Axis;
use super::{Bench, Point, Shared};
use crate::measure::{Distribution, interrupt};
use crate::options::{Global, Usage};
use crate::report::{Report, Row};

pub(crate) const TITLE: &str = "Sustained rate, and a producer's time for each dispatch";

/// Dispatches between two readings of the clock, unless one batch has more.
const SLICE: u64 = 256;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) shared: Shared,
}

pub(crate) fn run(
    Options { shared }: &Options,
    global: &Global,
    report: &mut Report,
) -> Result<()> {
    use Axis::{Barrier, Batch, Fence, Idle, Producers, Until, Wait};
    if shared
        .axes
        .sweep
        .iter()
        .any(|axis| matches!(axis, Idle | Until))
    {
        Err(Usage("only `latency` can sweep idle and until".into()))?;
    }
    let points = shared
        .axes
        .points("throughput", &[Batch, Producers, Wait, Fence, Barrier]);
    shared.run(global, report, TITLE, points, measure)
}

pub(crate) fn measure(bench: &Bench<'_>, name: String, point: Point) -> Result<Row> {
    let outcome = bench.measure(point, FullRing(point))?;
    let rate = outcome.dispatches as f64 / outcome.elapsed().as_secs_f64();
    Ok(outcome.row(name, point).per_second(rate))
}

/// Submits as fast as the ring allows, and times slices of that.
struct FullRing(Point);

impl Timed for FullRing {
    fn run(
        &self,
        producer: &mut Producer<'_, impl Submit>,
        quota: Quota,
        times: &mut Distribution,
    ) -> Result<()> {
        let (point, origin) = (self.0, Instant::now());
        let (mut start, mut left) = (origin, most_submissions(quota, point));
        while left > 0 {
            interrupt::check()?;
            let submissions = left.min(SLICE.div_ceil(point.batch));
            for _ in 0..submissions {
                producer.submit()?;
            }
            let end = Instant::now();
            times.record(end - start, submissions * point.batch);
            start = end;
            left = if end - origin < quota.time {
                left - submissions
            } else {
                0
            };
        }
        Ok(producer.wait_idle()?)
    }
}

/// Submitting takes next to no time until the ring is full, so the clock alone would queue up far
/// more of a slow kernel than can run in the time given.
fn most_submissions(quota: Quota, point: Point) -> u64 {
    let to_drain = quota
        .round_trip
        .mul_f64(f64::from(RING_SLOTS) / point.batch as f64);
    if to_drain > quota.time.max(Duration::from_secs(1)) {
        quota.time.div_duration_f64(quota.round_trip) as u64 + 1
    } else {
        quota.submissions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slow_kernel_is_rationed() {
        let most = |micros| {
            let (time, round_trip) = (Duration::from_secs(1), Duration::from_micros(micros));
            most_submissions(
                Quota {
                    submissions: u64::MAX,
                    time,
                    round_trip,
                },
                Point::default(),
            )
        };
        assert_eq!([10, 300_000, 5_000_000].map(most), [u64::MAX, 4, 1]);
    }
}
