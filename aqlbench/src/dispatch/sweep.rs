//! The ways to dispatch that can be varied, and the rows that a command line asks for.

use std::slice;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WaitMode {
    Spin,
    Sleep,
}

impl From<WaitMode> for aql::Wait {
    fn from(mode: WaitMode) -> Self {
        match mode {
            WaitMode::Spin => Self::Spin,
            WaitMode::Sleep => Self::Sleep,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Fence {
    System,
    Agent,
    None,
}

impl From<Fence> for aql::Scope {
    fn from(fence: Fence) -> Self {
        match fence {
            Fence::System => Self::System,
            Fence::Agent => Self::Agent,
            Fence::None => Self::None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Switch {
    On,
    Off,
}

/// Which packet of a batch stops the clock.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Until {
    Last,
    First,
}

/// One way to dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Point {
    pub(crate) batch: u64,
    pub(crate) producers: u64,
    pub(crate) wait: WaitMode,
    pub(crate) fence: Fence,
    pub(crate) barrier: Switch,
    pub(crate) device_arguments: Switch,
    #[serde(serialize_with = "as_text")]
    pub(crate) idle: Duration,
    pub(crate) until: Until,
}

fn as_text<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*time))
}

impl Default for Point {
    fn default() -> Self {
        Self {
            batch: 1,
            producers: 1,
            wait: WaitMode::Spin,
            fence: Fence::System,
            barrier: Switch::On,
            device_arguments: Switch::Off,
            idle: Duration::ZERO,
            until: Until::Last,
        }
    }
}

impl Point {
    /// `command`, then whatever is not the default: `latency/batch=16/wait=sleep`.
    fn name(self, command: &str) -> String {
        let (values, defaults) = (json!(self), json!(Self::default()));
        let values = values.as_object().into_iter().flatten();
        let changed = values.filter(|&(key, value)| defaults[key] != *value);
        changed.fold(command.to_owned(), |name, (key, value)| match value {
            Value::String(text) => format!("{name}/{key}={}", text.replace(' ', "")),
            number => format!("{name}/{key}={number}"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Axis {
    Batch,
    Producers,
    Wait,
    Fence,
    Barrier,
    DeviceArguments,
    Idle,
    Until,
    All,
}

/// Values for each field of a [`Point`]. An empty list stands for the default.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Ways to dispatch (lists give a row for each combination)")]
pub(super) struct Axes {
    /// Dispatches behind each doorbell [default: 1]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(65_536))]
    batch: Vec<u64>,
    /// Threads that share the queue [default: 1]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(256))]
    producers: Vec<u64>,
    /// How to wait [default: spin]
    #[arg(long, value_delimiter = ',')]
    wait: Vec<WaitMode>,
    /// The scope of each dispatch's acquire and release fences [default: system]
    #[arg(long, value_delimiter = ',')]
    fence: Vec<Fence>,
    /// Whether each dispatch waits for the one before [default: on]
    #[arg(long, value_delimiter = ',')]
    barrier: Vec<Switch>,
    /// Whether arguments are in the device's memory. `--sweep all` leaves this out [default: off]
    #[arg(long, value_delimiter = ',')]
    device_arguments: Vec<Switch>,
    /// Vary these one at a time, over their usual values
    #[arg(long, value_name = "AXIS,...", value_delimiter = ',')]
    pub(super) sweep: Vec<Axis>,
    #[arg(skip)]
    pub(super) idle: Vec<Duration>,
    #[arg(skip)]
    pub(super) until: Vec<Until>,
}

fn up_to(most: u64) -> RangedU64ValueParser {
    (1..=most).into()
}

impl Axes {
    /// Every point asked for, once, with its row's name. `all` is what [`Axis::All`] stands for.
    pub(super) fn points(&self, command: &str, all: &[Axis]) -> Vec<(String, Point)> {
        let swept = self.sweep.iter().flat_map(|axis| match axis {
            Axis::All => all,
            _ => slice::from_ref(axis),
        });
        let asked = match self.sweep[..] {
            [] => self.product(),
            _ => swept.flat_map(|&axis| self.along(axis).product()).collect(),
        };
        let first_time = |&(at, point): &(usize, &Point)| !asked[..at].contains(point);
        let points = asked.iter().enumerate().filter(first_time);
        points
            .map(|(_, &point)| (point.name(command), point))
            .collect()
    }

    /// These axes, with the usual values along `axis` unless the user gave some.
    fn along(&self, axis: Axis) -> Self {
        fn fill<T: Clone>(given: &mut Vec<T>, usual: &[T]) {
            if given.is_empty() {
                given.extend_from_slice(usual);
            }
        }
        let mut axes = self.clone();
        match axis {
            Axis::Batch => fill(&mut axes.batch, &[1, 4, 16, 64, 256]),
            Axis::Producers => fill(&mut axes.producers, &[1, 2, 4, 8]),
            Axis::Wait => fill(&mut axes.wait, WaitMode::value_variants()),
            Axis::Fence => fill(&mut axes.fence, Fence::value_variants()),
            Axis::Barrier => fill(&mut axes.barrier, Switch::value_variants()),
            Axis::DeviceArguments => fill(&mut axes.device_arguments, &[Switch::Off, Switch::On]),
            Axis::Idle => {
                fill(
                    &mut axes.idle,
                    &[0, 100, 1_000, 10_000, 100_000].map(Duration::from_micros),
                );
            }
            Axis::Until => {
                fill(&mut axes.batch, &[16, 256]);
                fill(&mut axes.until, Until::value_variants());
            }
            Axis::All => {}
        }
        axes
    }

    fn product(&self) -> Vec<Point> {
        fn cross<T: Copy>(points: &mut Vec<Point>, values: &[T], set: fn(Point, T) -> Point) {
            if !values.is_empty() {
                let each = |&point| values.iter().map(move |&value| set(point, value));
                *points = points.iter().flat_map(each).collect();
            }
        }
        let mut points = vec![Point::default()];
        cross(&mut points, &self.batch, |rest, batch| Point {
            batch,
            ..rest
        });
        cross(&mut points, &self.producers, |rest, producers| Point {
            producers,
            ..rest
        });
        cross(&mut points, &self.wait, |rest, wait| Point { wait, ..rest });
        cross(&mut points, &self.fence, |rest, fence| Point {
            fence,
            ..rest
        });
        cross(&mut points, &self.barrier, |rest, barrier| Point {
            barrier,
            ..rest
        });
        cross(
            &mut points,
            &self.device_arguments,
            |rest, device_arguments| Point {
                device_arguments,
                ..rest
            },
        );
        cross(&mut points, &self.idle, |rest, idle| Point { idle, ..rest });
        cross(&mut points, &self.until, |rest, until| Point {
            until,
            ..rest
        });
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(axes: &Axes) -> Vec<String> {
        let points = axes.points("x", &[Axis::Wait, Axis::Barrier]);
        points.into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn lists_multiply() {
        let idle = vec![Duration::ZERO, Duration::from_micros(1_500)];
        let axes = Axes {
            batch: vec![1, 8, 8],
            idle,
            ..Axes::default()
        };
        assert_eq!(
            names(&axes),
            [
                "x",
                "x/idle=1ms500us",
                "x/batch=8",
                "x/batch=8/idle=1ms500us"
            ]
        );
    }

    #[test]
    fn sweeps_vary_one_axis_at_a_time() {
        let axes = Axes {
            batch: vec![8],
            sweep: vec![Axis::All, Axis::DeviceArguments, Axis::Wait],
            ..Axes::default()
        };
        assert_eq!(
            names(&axes),
            [
                "x/batch=8",
                "x/batch=8/wait=sleep",
                "x/batch=8/barrier=off",
                "x/batch=8/device_arguments=on"
            ]
        );
    }
}
