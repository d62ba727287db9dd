//! `aqlbench doctor`: why a GPU is not usable, or else a self-test and a report for a bug.
//!
//! This process never opens the driver. Each step runs in a process of its own, so that one which
//! hangs, crashes or kills the GPU still leaves a report.

mod assumptions;
mod facts;
mod fences;
mod message;
mod nvidia;
mod patient;
mod services;
mod steps;
mod supervise;

use std::time::Duration;

use anyhow::Result;
use aql::{AgentKind, Selector};
use serde_json::{Value, json};

use crate::options::{Global, Usage, duration};
use crate::report::{Report, table};
use message::Status;
use patient::Patient;
use steps::Grade;
use supervise::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Also provoke a trap and a page fault. The kernel logs them, and may reset the GPU
    #[arg(long)]
    faults: bool,
    /// Fail a step if one of its waits takes longer than this, or than --timeout
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = duration)]
    patience: Duration,
    /// Kill a step that takes longer than this
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration)]
    deadline: Duration,
    /// Be the process of one step
    #[arg(long, hide = true)]
    step: Option<String>,
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    let patient = |selector: Selector| Patient {
        selector,
        timeout: options.patience.min(global.timeout),
    };
    let mut gpu = global.agent.unwrap_or(AgentKind::Amd.into());
    if gpu.kind() == AgentKind::Cpu {
        Err(Usage(
            "`doctor` examines GPUs; use --agent amd[:N] or cuda[:N]".into(),
        ))?;
    }
    if let Some(step) = &options.step {
        steps::perform(&patient(gpu), step);
    }

    let mut outcomes = examine(&patient(gpu), options)?;
    if global.agent.is_none() && is_diagnosed(&outcomes, "no_gpu") {
        let nvidia = examine(&patient(AgentKind::Cuda.into()), options)?;
        if !is_diagnosed(&nvidia, nvidia::NO_DRIVER) {
            (gpu, outcomes) = (AgentKind::Cuda.into(), nvidia);
        }
    }
    for step in outcomes.iter().filter(|step| step.status.is_bad()) {
        report.fail(format!("{}: {}", step.name, step.detail));
    }
    show(gpu.kind(), &outcomes, report);
    Ok(())
}

fn examine(patient: &Patient, options: &Options) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    let mut obstacle = None;
    for step in steps::of(patient) {
        let outcome = match (obstacle, step.grade) {
            (Some(failed), _) => Outcome::skipped(step.name, format!("needs `{failed}`")),
            (_, Grade::Risky) if !options.faults => Outcome::skipped(step.name, "needs --faults"),
            _ => supervise::run(step.name, patient, options.deadline)?,
        };
        if outcome.status.is_bad() {
            obstacle = (step.grade == Grade::Foundation).then_some(step.name);
        }
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

/// Whether the first step ended with this diagnosis.
fn is_diagnosed(outcomes: &[Outcome], code: &str) -> bool {
    (outcomes[0].facts.get("diagnosis")).is_some_and(|diagnosis| diagnosis["code"] == code)
}

fn show(kind: AgentKind, outcomes: &[Outcome], report: &mut Report) {
    let system = facts::system();
    report.text(format!("[system]\n{}", facts::indented(&system)));
    report.json(json!({ "system": system }));
    for (key, value) in outcomes.iter().flat_map(|outcome| &outcome.facts) {
        if key != "diagnosis" {
            report.text(format!("[{key}]\n{}", facts::indented(value)));
        }
        report.json(json!({ key: value }));
    }

    let ran = outcomes
        .iter()
        .filter(|step| step.status != Status::Skipped);
    if ran.count() > 2 {
        let row = |step: &Outcome| {
            [
                step.name.into(),
                step.status.to_string(),
                step.detail.clone(),
            ]
        };
        report.text(table(&["step", "result", ""], outcomes.iter().map(row)));
    }
    let bad: Vec<_> = outcomes
        .iter()
        .filter(|step| step.status.is_bad())
        .collect();
    for step in &bad {
        report.text(step.evidence());
    }

    let drivers = if kind == AgentKind::Cuda {
        "nvrm|xid"
    } else {
        "amdgpu|kfd"
    };
    let diagnosed = outcomes.iter().find_map(|step| step.facts.get("diagnosis"));
    let diagnosis = diagnosed.cloned().unwrap_or_else(|| match bad.len() {
        0 => json!({ "code": "healthy", "cause": "every step that ran has passed" }),
        _ => json!({
            "code": "self_test_failed",
            "cause": format!("`{}` is the first step that went wrong", bad[0].name),
            "cure": format!("file a bug with this report and the output of `sudo dmesg | grep -iE '{drivers}'`"),
        }),
    });
    let line = |(title, key)| {
        Some(format!(
            "{title}{}",
            diagnosis.get(key).and_then(Value::as_str)?
        ))
    };
    let lines = [("Diagnosis: ", "cause"), ("Cure:      ", "cure")].into_iter();
    report.text(lines.filter_map(line).collect::<Vec<_>>().join("\n"));
    report.json(json!({ "steps": outcomes, "diagnosis": diagnosis }));
}
