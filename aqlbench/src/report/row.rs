//! One measured thing. Tables, JSON, baselines and plots are all made from rows.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{table, units};
use crate::measure::{BINS_PER_DECADE, Bin, Distribution, Summary};

/// A named distribution of times: an element of `rows` in the JSON.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    #[serde(flatten)]
    details: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) per_second: Option<f64>,
    #[serde(flatten)]
    pub(crate) summary: Summary,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) peer: bool,
    pub(super) histogram: Vec<Bin>,
}

impl Row {
    pub(crate) fn new(name: impl Into<String>, times: &Distribution) -> Self {
        Self {
            name: name.into(),
            details: Map::new(),
            per_second: None,
            summary: times.summary(),
            peer: false,
            histogram: times.bins(),
        }
    }

    /// Adds the sustained rate, by which a baseline then judges this row.
    pub(crate) fn per_second(self, rate: f64) -> Self {
        Self {
            per_second: Some(rate),
            ..self
        }
    }

    /// Says whether this measures someone else's code, which cannot fail a baseline.
    pub(crate) fn peer(self, peer: bool) -> Self {
        Self { peer, ..self }
    }

    /// Adds the keys of an object to this row's JSON.
    pub(crate) fn with(mut self, details: Value) -> Self {
        self.details.extend(super::keys(details));
        self
    }

    /// Its JSON without its name and histogram, to stand at the top level of a report.
    pub(crate) fn figures(&self) -> Value {
        let mut keys = super::keys(serde_json::json!(self));
        keys.retain(|key, _| key != "name" && key != "histogram");
        keys.into()
    }

    /// The distribution as bars, one line for each range of times.
    pub(crate) fn histogram(&self) -> String {
        const MOST_LINES: usize = 16;
        const WIDTH: u64 = 40;
        let merged = self
            .histogram
            .len()
            .div_ceil(MOST_LINES)
            .clamp(1, BINS_PER_DECADE as usize);
        let lines = self.histogram.chunks(merged);
        let count = |bins: &[Bin]| bins.iter().map(|bin| bin.count).sum::<u64>();
        let most = lines.clone().map(count).max().unwrap_or(1);
        let line = |bins: &[Bin]| {
            let bar = match (count(bins), count(bins) * WIDTH / most) {
                (0, _) => String::new(),
                (_, 0) => "▏".into(),
                (_, width) => "█".repeat(width as usize),
            };
            [units::time(bins[0].from_ns), count(bins).to_string(), bar]
        };
        table(&[">from", ">samples", ""], lines.map(line))
    }
}

/// The percentiles of `rows`, and their rates if any has one.
pub(super) fn tabulate(rows: &[Row]) -> String {
    let mut header = vec!["", ">samples", ">min", ">p50", ">p99", ">p99.9", ">max"];
    if rows.iter().any(|row| row.per_second.is_some()) {
        header.push(">rate");
    }
    let cells = |row: &Row| {
        let s = row.summary;
        let times = [s.min_ns, s.p50_ns, s.p99_ns, s.p999_ns, s.max_ns].map(units::time);
        let start = [row.name.clone(), s.samples.to_string()];
        start
            .into_iter()
            .chain(times)
            .chain(row.per_second.map(units::rate))
            .collect::<Vec<_>>()
    };
    table(&header, rows.iter().map(cells))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_outlier_shows_in_the_histogram() {
        let times = Distribution::of_nanoseconds([105; 1000].into_iter().chain([130]));
        let text = Row::new("", &times).histogram();
        let lines: Vec<_> = text.lines().skip(1).collect();
        let full = format!("100 ns     1000  {}", "█".repeat(40));
        assert_eq!(lines, [&full, "112 ns        0", "126 ns        1  ▏"]);
    }
}
