//! Judging a run against one that was saved.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{AgentLabel, FORMAT_VERSION, QueueKind, Report, Row, table, units};
use crate::input::{self, Limit};

/// Room for thousands of rows.
const LIMIT: Limit = Limit {
    bytes: 64 << 20,
    reason: "the limit for a saved result",
};

/// The figure by which rows without a rate are compared.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Statistic {
    P50,
    P99,
    #[value(name = "p99.9")]
    P999,
}

/// A saved run, fit to be compared by `statistic`.
#[derive(Debug)]
pub(crate) struct Baseline {
    saved: Saved,
    statistic: Statistic,
}

/// What says that a document is ours.
#[derive(Deserialize)]
struct Origin {
    tool: Option<Small>,
    format_version: Option<Small>,
}

/// The keys of a saved run that matter here. The others are passed over, and take no memory.
#[derive(Debug, Deserialize)]
struct Saved {
    command: String,
    agent: Option<AgentLabel>,
    queue: Option<QueueKind>,
    machine: Small,
    #[serde(default)]
    settings: Small,
    #[serde(default)]
    kernel_options: Small,
    #[serde(default)]
    rows: Vec<SavedRow>,
}

#[derive(Debug, Deserialize)]
struct SavedRow {
    name: String,
    #[serde(default)]
    peer: bool,
    per_second: Option<f64>,
    p50_ns: Option<f64>,
    p99_ns: Option<f64>,
    p999_ns: Option<f64>,
}

/// Any JSON that is short. A [`Value`] can take forty times the memory of its text.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct Small(Value);

impl TryFrom<Box<RawValue>> for Small {
    type Error = anyhow::Error;

    fn try_from(text: Box<RawValue>) -> Result<Self> {
        ensure!(text.get().len() <= 1 << 20, "a value is over 1 MiB");
        Ok(Self(serde_json::from_str(text.get())?))
    }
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

impl Report {
    pub(crate) fn compare_with(&mut self, baseline: Baseline) {
        self.baseline = Some(baseline);
    }

    /// Refuses a baseline that is unfit for a run of the rows `names`. Call it before measuring,
    /// once the agent and the settings are in the report.
    pub(crate) fn check_baseline<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let Some(Baseline { saved, .. }) = &self.baseline else {
            return Ok(());
        };
        let names = HashSet::<_>::from_iter(names);
        let check = || {
            saved.check_comparable(self)?;
            let is_shared = |row: &SavedRow| names.contains(&*row.name);
            ensure!(
                saved.rows.iter().any(is_shared),
                "its rows, such as {}, are not in this run",
                saved.rows[0].name
            );
            Ok(())
        };
        check().context("cannot compare with the baseline")
    }

    /// Adds the comparison with the baseline, if there is one. The report fails for each row that
    /// is missing or is more than `threshold` percent slower.
    pub(crate) fn judge(&mut self, threshold: f64) {
        if let Some(baseline) = self.baseline.take()
            && let Err(error) = baseline.judge(self, threshold)
        {
            self.fail(format!("cannot compare with the baseline: {error}"));
        }
    }
}

impl Baseline {
    /// Reads a saved run of `command`.
    pub(crate) fn load(path: &Path, command: &str, statistic: Statistic) -> Result<Self> {
        Self::parse(&input::map(path, LIMIT)?, command, statistic)
            .with_context(|| format!("cannot use {} as a baseline", path.display()))
    }

    fn parse(bytes: &[u8], command: &str, statistic: Statistic) -> Result<Self> {
        const NOT_OURS: &str = "it is not the JSON that `aqlbench --json` prints";
        let start = input::start_of_text(bytes);
        ensure!(
            !start.trim().is_empty(),
            "it is empty; a shell's `>` empties a file at once, so use --save to replace a baseline"
        );
        ensure!(start.trim_start().starts_with('{'), NOT_OURS);
        let text = input::text(bytes);
        let origin: Origin = serde_json::from_str(&text).context(NOT_OURS)?;
        ensure!(
            origin.tool.is_some_and(|tool| tool.0 == "aqlbench"),
            "it is JSON, but aqlbench did not write it"
        );
        let Small(version) = origin.format_version.unwrap_or_default();
        ensure!(
            version.as_f64() == Some(FORMAT_VERSION as f64),
            "its format_version is {version} and this aqlbench reads {FORMAT_VERSION}; save it anew"
        );
        let saved: Saved = serde_json::from_str(&text).context("it is damaged")?;
        ensure!(
            saved.command == command,
            "it is from `{}`, not `{command}`",
            saved.command
        );
        ensure!(!saved.rows.is_empty(), "it has no rows");
        for row in &saved.rows {
            row.figure(row.per_second.is_some(), statistic)?;
        }
        Ok(Self { saved, statistic })
    }

    fn judge(&self, report: &mut Report, threshold: f64) -> Result<()> {
        let (then, statistic) = (&self.saved, self.statistic);
        let mut changes = Vec::new();
        for saved in &then.rows {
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
        let notes = then.notes(report);
        notes.iter().for_each(|note| report.text(note));
        report.json(json!({ "baseline": { "threshold_percent": threshold, "rows": changes, "notes": notes } }));
        Ok(())
    }
}

impl Saved {
    /// The differences from this run that may explain a change, but do not forbid comparing.
    fn notes(&self, report: &Report) -> Vec<String> {
        let (cpu, mut notes) = (&self.machine.0["cpu"], Vec::new());
        if *cpu != json!(report.machine.cpu) {
            notes.push(format!("The baseline is from another CPU: {cpu}."));
        }
        if let (None, Some(now)) = (self.queue, report.queue) {
            notes.push(format!(
                "The baseline is from when all queues were resident, and this run used a {now} one; \
                 --queue chooses."
            ));
        }
        let options = report.keys.get("kernel_options").and_then(Value::as_object);
        match (options, &self.kernel_options.0) {
            (None, _) => {}
            (Some(_), Value::Null) => {
                notes.push("The baseline does not record its --arg values.".into())
            }
            (Some(now), then) => {
                let changed = now.iter().filter(|&(key, now)| !is_same(&then[key], now));
                notes.extend(changed.map(|(key, now)| {
                    let (flag, then) = (key.replace('_', "-"), &then[key]);
                    format!("The baseline has --{flag} {then}, and this run {now}.")
                }));
            }
        }
        notes
    }

    fn check_comparable(&self, report: &Report) -> Result<()> {
        if let (Some(then), Some(now)) = (&self.agent, &report.agent) {
            let same = then.kind == now.kind && then.target == now.target;
            ensure!(same, "it ran on {then}, and this run on {now}");
        }
        if let Some((then, now)) = self.queue.zip(report.queue) {
            ensure!(
                then == now,
                "it used a {then} queue, and this run a {now} one"
            );
        }
        for (key, now) in &report.settings {
            // A run that lacks a setting has none of the rows that depend on it.
            let then = self.settings.0.get(key).unwrap_or(now);
            ensure!(
                is_same(then, now),
                "it has {key} = {then}, and this run {now}"
            );
        }
        Ok(())
    }
}

/// Reformatting may have turned 1000.0 into 1000.
fn is_same(then: &Value, now: &Value) -> bool {
    then == now || then.as_f64().is_some_and(|then| now.as_f64() == Some(then))
}

impl SavedRow {
    /// The key and the value by which this row is compared.
    fn figure(&self, is_rate: bool, statistic: Statistic) -> Result<(&'static str, f64)> {
        let (key, figure) = match statistic {
            _ if is_rate => (Change::RATE, self.per_second),
            Statistic::P50 => ("p50_ns", self.p50_ns),
            Statistic::P99 => ("p99_ns", self.p99_ns),
            Statistic::P999 => ("p999_ns", self.p999_ns),
        };
        let figure = figure.filter(|&figure| figure > 0.0);
        Ok((
            key,
            figure.with_context(|| format!("{key} of {} is not a positive number", self.name))?,
        ))
    }
}

impl Change {
    const RATE: &str = "per_second";

    fn new(saved: &SavedRow, row: &Row, statistic: Statistic, threshold: f64) -> Result<Self> {
        let (key, before) = saved.figure(row.per_second.is_some(), statistic)?;
        let now = row.per_second.unwrap_or(match statistic {
            Statistic::P50 => row.summary.p50_ns,
            Statistic::P99 => row.summary.p99_ns,
            Statistic::P999 => row.summary.p999_ns,
        });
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
        now.compare_with(Baseline::parse(saved.as_bytes(), "latency", Statistic::P50).unwrap());
        now.judge(10.0);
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
