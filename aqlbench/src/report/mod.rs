//! What a command found, and the forms in which it is shown.
//!
//! A command fills in a [`Report`] and prints nothing. Its [`Row`]s give it a table, JSON,
//! `--baseline` and `--plot`; anything else it adds as a paragraph and as JSON keys.

mod baseline;
mod machine;
mod plot;
mod queue_kind;
mod row;
mod table;
pub(crate) mod units;

use std::fmt;
use std::io::{self, Write};

pub(crate) use baseline::{Baseline, Statistic};
use machine::Machine;
pub(crate) use queue_kind::QueueKind;
pub(crate) use row::Row;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
pub(crate) use table::table;

/// Goes up when a JSON key is removed or changes its meaning. New keys leave it alone.
const FORMAT_VERSION: u64 = 1;

/// The agent that a report is about.
#[derive(Debug, Serialize, Deserialize)]
struct AgentLabel {
    kind: String,
    selector: String,
    name: String,
    target: String,
}

impl fmt::Display for AgentLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.selector, self.name, self.target)
    }
}

#[derive(Debug)]
pub(crate) struct Report {
    command: String,
    machine: Machine,
    agent: Option<AgentLabel>,
    queue: Option<QueueKind>,
    settings: Map<String, Value>,
    keys: Map<String, Value>,
    rows: Vec<Row>,
    paragraphs: Vec<String>,
    failures: Vec<String>,
    baseline: Option<Baseline>,
    /// Why each better agent was not taken, until the user has been told.
    passed_over: Vec<String>,
}

impl Report {
    pub(crate) fn new(command: &str) -> Self {
        Self {
            command: command.into(),
            machine: Machine::describe(),
            agent: None,
            queue: None,
            settings: Map::new(),
            keys: Map::new(),
            rows: Vec::new(),
            paragraphs: Vec::new(),
            failures: Vec::new(),
            baseline: None,
            passed_over: Vec::new(),
        }
    }

    /// Names the agent that the command ran on.
    pub(crate) fn agent(&mut self, agent: &aql::Agent) {
        self.agent = Some(AgentLabel {
            kind: agent.kind().to_string(),
            selector: agent.selector().to_string(),
            name: agent.name().into(),
            target: agent.target().into(),
        });
        let explain = |why| format!("using {}, as there is {why}", agent.selector());
        self.passed_over = agent.passed_over().iter().map(explain).collect();
    }

    pub(crate) fn warn_of_passed_over(&mut self) {
        self.passed_over.drain(..).for_each(warn);
    }

    /// Names the kind of queue that the command used, if `agent` has more than one.
    pub(crate) fn queue(&mut self, agent: &aql::Agent, kind: QueueKind) {
        self.queue = (agent.kind() == aql::AgentKind::Cuda).then_some(kind);
    }

    /// Records options that a baseline must share for a comparison to mean anything.
    pub(crate) fn settings(&mut self, object: Value) {
        self.settings.extend(keys(object));
    }

    /// Adds a paragraph or a [`table`] for people.
    pub(crate) fn text(&mut self, paragraph: impl Into<String>) {
        self.paragraphs.push(paragraph.into());
    }

    /// Adds the keys of an object to the top level of the JSON.
    pub(crate) fn json(&mut self, object: Value) {
        self.keys.extend(keys(object));
    }

    /// Adds measurements, shown to people as one table under `title`.
    pub(crate) fn rows(&mut self, title: &str, rows: Vec<Row>) {
        self.text(format!("{title}\n{}", row::tabulate(&rows)));
        self.rows.extend(rows);
    }

    /// Makes the exit code 1. The report is still printed, and `reason` after it.
    pub(crate) fn fail(&mut self, reason: impl Into<String>) {
        self.failures.push(reason.into());
    }

    pub(crate) fn failures(&self) -> &[String] {
        &self.failures
    }

    pub(crate) fn to_text(&self) -> String {
        let heading = Some(self.heading().join("\n")).filter(|heading| !heading.is_empty());
        heading
            .iter()
            .chain(&self.paragraphs)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut document = json!({
            "tool": "aqlbench",
            "version": env!("CARGO_PKG_VERSION"),
            "format_version": FORMAT_VERSION,
            "command": self.command,
            "machine": self.machine,
        });
        if let Some(agent) = &self.agent {
            document["agent"] = json!(agent);
        }
        if let Some(queue) = self.queue {
            document["queue"] = json!(queue);
        }
        for (key, value) in &self.keys {
            document[key] = value.clone();
        }
        if !self.rows.is_empty() {
            document["settings"] = json!(self.settings);
            document["rows"] = json!(self.rows);
        }
        document["failures"] = json!(self.failures);
        document
    }

    /// Where the results come from.
    fn heading(&self) -> Vec<String> {
        let agent = self.agent.iter().map(|agent| format!("Agent: {agent}"));
        let queue = self.queue.map(|queue| format!("Queue: {queue}"));
        let mut lines: Vec<_> = agent.chain(queue).collect();
        if !self.rows.is_empty() {
            lines.push(format!("Host:  {}", self.machine));
            lines.extend(
                self.machine
                    .caveats()
                    .map(|caveat| format!("Note:  {caveat}")),
            );
        }
        lines
    }
}

/// The keys of what `json!({ .. })` made.
pub(crate) fn keys(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(keys) => keys,
        other => unreachable!("{other} is not a JSON object"),
    }
}

/// Tells the user something now, outside the report.
pub(crate) fn warn(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "warning: {message}");
}
