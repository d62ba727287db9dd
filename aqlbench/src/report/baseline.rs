//! Judging a run against one that was saved with `--json`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{AgentLabel, FORMAT_VERSION, Report, Row, table, units};

/// Far more than any sweep writes, and little enough to read by mistake.
const MOST_BYTES: u64 = 64 << 20;

/// The figure by which rows without a rate are compared.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Statistic {
    P50,
    P99,
    #[value(name = "p99.9")]
    P999,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Baseline {
    command: String,
    agent: Option<AgentLabel>,
    machine: Value,
    #[serde(default)]
    settings: Map<String, Value>,
    #[serde(default)]
    rows: Vec<SavedRow>,
}

#[derive(Debug, Deserialize)]
struct SavedRow {
    name: String,
    #[serde(default)]
    peer: bool,
    #[serde(flatten)]
    figures: Map<String, Value>,
}

/// One row, then and now.
#[derive(Debug, Serialize)]
struct Change {
    name: String,
    key: &'static str,
    before: f64,
    now: f64,
    /// How much longer the same work takes; negative if it has become quicker.
    slower_percent: f64,
    regressed: bool,
}

impl Baseline {
    /// Reads a saved run of `command`.
    pub(crate) fn load(path: &Path, command: &str) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
            ensure!(
                (bytes.len() as u64) < MOST_BYTES,
                "it is too large to be a saved result"
            );
            Self::parse(&bytes, command)
        };
        read().with_context(|| format!("cannot use {} as a baseline", path.display()))
    }

    fn parse(bytes: &[u8], command: &str) -> Result<Self> {
        // A byte order mark, as editors and PowerShell write, overrides the encoding.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!text.trim().is_empty(), "it is empty");
        let document: Value = serde_json::from_str(&text)
            .context("it is not the JSON that `aqlbench --json` prints")?;
        ensure!(
            document["tool"] == "aqlbench",
            "it is JSON, but aqlbench did not write it"
        );
        let version = &document["format_version"];
        ensure!(
            version.as_f64() == Some(FORMAT_VERSION as f64),
            "its format_version is {version} and this aqlbench reads {FORMAT_VERSION}; save it anew"
        );
        let saved: Self = serde_json::from_value(document).context("it is damaged")?;
        ensure!(
            saved.command == command,
            "it is from `{}`, not `{command}`",
            saved.command
        );
        ensure!(!saved.rows.is_empty(), "it has no rows");
        Ok(saved)
    }

    /// Adds the comparison to `report`, and fails it for each row that is missing or is more than
    /// `threshold` percent slower.
    pub(crate) fn judge(&self, report: &mut Report, statistic: Statistic, threshold: f64) {
        if let Err(error) = self.try_judge(report, statistic, threshold) {
            report.fail(format!("cannot compare with the baseline: {error}"));
        }
    }

    fn try_judge(&self, report: &mut Report, statistic: Statistic, threshold: f64) -> Result<()> {
        self.check_comparable(report)?;
        let mut changes = Vec::new();
        for saved in &self.rows {
            match report.rows.iter().find(|row| row.name == saved.name) {
                Some(row) => changes.push(Change::new(saved, row, statistic, threshold)?),
                None if saved.peer => {}
                None => report.fail(format!(
                    "{} is in the baseline but not in this run",
                    saved.name
                )),
            }
        }
        ensure!(!changes.is_empty(), "it shares no row with this run");
        for change in changes.iter().filter(|change| change.regressed) {
            let Change {
                name,
                slower_percent,
                ..
            } = change;
            report.fail(format!(
                "{name} is {slower_percent:.1}% slower than the baseline"
            ));
        }
        let header = ["", "figure", ">baseline", ">now", ">time taken", ""];
        let changed = table(&header, changes.iter().map(Change::cells));
        report.text(format!(
            "Against the baseline, allowing {threshold}%\n{changed}"
        ));
        if self.machine["cpu"] != json!(report.machine.cpu) {
            report.text(format!(
                "The baseline is from another CPU: {}.",
                self.machine["cpu"]
            ));
        }
        report.json(json!({ "baseline": { "threshold_percent": threshold, "rows": changes } }));
        Ok(())
    }

    fn check_comparable(&self, report: &Report) -> Result<()> {
        if let (Some(then), Some(now)) = (&self.agent, &report.agent) {
            let same = then.kind == now.kind && then.target == now.target;
            ensure!(same, "it ran on {then}, and this run on {now}");
        }
        for (key, now) in &report.settings {
            let then = self.settings.get(key).unwrap_or(&Value::Null);
            // Reformatting may have turned 1000.0 into 1000.
            let same = then == now || then.as_f64().is_some_and(|then| now.as_f64() == Some(then));
            ensure!(same, "it has {key} = {then}, and this run {now}");
        }
        Ok(())
    }
}

impl Change {
    const RATE: &str = "per_second";

    fn new(saved: &SavedRow, row: &Row, statistic: Statistic, threshold: f64) -> Result<Self> {
        let (key, now) = match (row.per_second, statistic) {
            (Some(rate), _) => (Self::RATE, rate),
            (None, Statistic::P50) => ("p50_ns", row.summary.p50_ns),
            (None, Statistic::P99) => ("p99_ns", row.summary.p99_ns),
            (None, Statistic::P999) => ("p999_ns", row.summary.p999_ns),
        };
        let figure = saved.figures.get(key).unwrap_or(&Value::Null);
        let Some(before) = figure.as_f64().filter(|&before| before > 0.0) else {
            bail!("{key} of {} is {figure}, not a positive number", saved.name);
        };
        let ratio = if key == Self::RATE {
            before / now
        } else {
            now / before
        };
        let slower_percent = (ratio - 1.0) * 100.0;
        let regressed = !row.peer && slower_percent > threshold;
        Ok(Self {
            name: row.name.clone(),
            key,
            before,
            now,
            slower_percent,
            regressed,
        })
    }

    fn cells(&self) -> [String; 6] {
        let show = if self.key == Self::RATE {
            units::rate
        } else {
            units::time
        };
        [
            self.name.clone(),
            self.key.into(),
            show(self.before),
            show(self.now),
            format!("{:+.1}%", self.slower_percent),
            if self.regressed { "REGRESSED" } else { "" }.into(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Distribution;

    fn row(name: &str, ns: u64) -> Row {
        Row::new(name, &Distribution::of_nanoseconds([ns]))
    }

    fn report(rows: &[Row]) -> Report {
        let mut report = Report::new("latency");
        report.rows("", rows.to_vec());
        report
    }

    fn failures(then: &[Row], now: &[Row]) -> Vec<String> {
        let saved = report(then).to_json().to_string();
        let mut now = report(now);
        Baseline::parse(saved.as_bytes(), "latency")
            .unwrap()
            .judge(&mut now, Statistic::P50, 10.0);
        now.failures
    }

    #[test]
    fn only_slowing_past_the_threshold_fails() {
        let then = [row("a", 100), row("b", 100), row("c", 100)];
        let now = [row("c", 125), row("b", 109), row("a", 10), row("new", 1)];
        assert_eq!(
            failures(&then, &now),
            ["c is 25.0% slower than the baseline"]
        );
    }

    #[test]
    fn a_lower_rate_is_slower() {
        let at = |rate| [row("a", 100).per_second(rate)];
        assert_eq!(
            failures(&at(100.0), &at(50.0)),
            ["a is 100.0% slower than the baseline"]
        );
        assert!(failures(&at(50.0), &at(100.0)).is_empty());
    }

    #[test]
    fn a_missing_row_fails_and_a_peer_never_does() {
        let then = [
            row("a", 1),
            row("slowed", 1).peer(true),
            row("gone", 1).peer(true),
        ];
        let now = [row("slowed", 9).peer(true)];
        assert_eq!(
            failures(&then, &now),
            ["a is in the baseline but not in this run"]
        );
    }
}
