//! `aqlbench latency` and `aqlbench throughput`, and what the two share.

mod bench;
pub(crate) mod latency;
mod producer;
mod sweep;
pub(crate) mod throughput;

use std::time::Duration;

use anyhow::{Result, bail};
use aql::{Feature, Support};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

pub(crate) use bench::{Bench, Length, verify_count};
pub(crate) use sweep::{Point, WaitMode};

use self::sweep::Switch;
use crate::launch::KernelOptions;
use crate::measure::{pin, progress};
use crate::options::{Global, duration};
use crate::report::{Report, Row};

#[derive(Debug, clap::Args)]
pub(crate) struct Shared {
    /// Make this many dispatches for each row, rounded up to whole batches
    #[arg(long, value_name = "N", value_parser = dispatch_count())]
    dispatches: Option<u64>,
    /// Or measure each row for this long [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "dispatches")]
    duration: Option<Duration>,
    /// Dispatch for this long before measuring each row
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    warmup: Duration,
    /// Pin the producers to these CPUs, in turn [default: a lone producer, where it starts]
    #[arg(long, value_name = "CPU,...", value_delimiter = ',')]
    pin: Vec<usize>,
    /// Pin nothing
    #[arg(long, conflicts_with = "pin")]
    no_pin: bool,
    #[command(flatten)]
    axes: sweep::Axes,
    #[command(
        flatten,
        next_help_heading = "Your own kernel, instead of one that counts its runs"
    )]
    pub(crate) kernel: KernelOptions,
}

/// Parses a number of dispatches.
pub(crate) fn dispatch_count() -> RangedU64ValueParser {
    (1..=1_000_000_000_000).into()
}

impl Shared {
    /// Measures a row at each of `points`, and reports them under `title`.
    fn run(
        &self,
        global: &Global,
        report: &mut Report,
        title: &str,
        points: Vec<(String, Point)>,
        measure: impl Fn(&Bench<'_>, String, Point) -> Result<Row>,
    ) -> Result<()> {
        let agent = global.open(report)?;
        if (points.iter()).any(|(_, point)| point.device_arguments == Switch::On)
            && let Support::No(reason) = agent.support(Feature::VisibleDeviceMemory)
        {
            bail!("arguments cannot be in device memory: {reason}");
        }
        let time = Length::Time(self.duration.unwrap_or(Duration::from_secs(1)));
        let length = self.dispatches.map_or(time, Length::Dispatches);
        let mut bench = Bench::new(&agent, global, length)?;
        bench.user = self.kernel.load(&agent)?;
        report.queue(&agent, bench.queue_kind());
        bench.warmup = self.warmup;
        let alone = points.iter().all(|(_, point)| point.producers == 1);
        let pinned = if self.pin.is_empty() && alone && !self.no_pin {
            vec![pin::current()?]
        } else {
            self.pin.clone()
        };
        bench.pin(pinned.clone())?;

        report.settings(json!({ "kernel": self.kernel.to_json() }));
        report.json(json!({ "kernel_options": self.kernel.options_json() }));
        report.check_baseline(points.iter().map(|(name, _)| &**name))?;

        let bar = progress(points.len());
        let rows = bar.wrap_iter(points.into_iter()).map(|(name, point)| {
            bar.set_message(name.clone());
            measure(&bench, name, point)
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;

        let histogram = (rows.len() == 1).then(|| rows[0].histogram());
        report.json(json!({ "warmup_ns": self.warmup.as_nanos() as u64, "pin": pinned }));
        report.json(rows[0].figures());
        report.rows(title, rows);
        histogram
            .into_iter()
            .for_each(|histogram| report.text(histogram));
        report.text(match bench.user {
            None => "Verified: the kernel counted every dispatch.",
            Some(_) => "Verified: every dispatch completed, and a kernel queued behind them ran.",
        });
        Ok(())
    }
}
