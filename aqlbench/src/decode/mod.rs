//! `aqlbench decode`: batch-1 decode of a Llama-style model with seeded weights.

mod model;
mod reference;
mod shape;

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use aql::{Agent, AgentKind};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

pub(crate) use self::model::workload;
pub(crate) use self::reference::check;
pub(crate) use self::shape::Size;
use crate::measure::Distribution;
use crate::options::{Global, Usage};
use crate::output;
use crate::report::{QueueKind, Report, Row};
use crate::workload::{Ours, Runner, Runtime, Workload};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The model's size [default: tiny on the CPU, else 135m]
    #[arg(long)]
    shape: Option<Size>,
    /// How many tokens to decode [default: 3, 128 or 32, by the shape]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=512))]
    tokens: Option<usize>,
    /// Use 5 kernels for each layer instead of 14
    #[arg(long)]
    fused: bool,
    /// Launch each kernel by itself instead of running a graph
    #[arg(long)]
    launches: bool,
    /// Write the graph's plan to this file, for Graphviz
    #[arg(long, value_name = "FILE", conflicts_with = "launches")]
    pub(crate) graphviz: Option<PathBuf>,
}

/// Sets up a model whose size the user can choose.
pub(crate) fn start(agent: &Agent, global: &Global, work: &Rc<Workload>) -> Result<Runner<Ours>> {
    let queue = global.queue_of(agent, QueueKind::Default);
    Ours::start(agent, queue, work).context("cannot set up the model, whose size --shape chooses")
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    const ROW: &str = "decode";
    output::check(options.graphviz.as_deref(), global.baseline.as_deref())?;
    let agent = global.open(report)?;
    if agent.kind() == AgentKind::Cuda && global.user_queue_kind() == QueueKind::Resident {
        Err(Usage(
            "a resident queue cannot run the model; leave out --queue".into(),
        ))?;
    }
    report.queue(&agent, QueueKind::Default);
    let size = options.shape.unwrap_or(Size::usual(&agent));
    let mut shape = size.shape();
    shape.tokens = options.tokens.unwrap_or(shape.tokens);
    report.settings(json!({
        "shape": size.name(),
        "tokens": shape.tokens,
        "fused": options.fused,
        "launches": options.launches,
    }));
    report.check_baseline([ROW])?;

    let work = Rc::new(workload(shape, options.fused));
    let mut runner = start(&agent, global, &work)?;
    let (way, recording) = match options.launches {
        true => ("plain launches", runner.record(Ours::launches)?),
        false => ("a graph", runner.record(Ours::graph)?),
    };
    // Before the run, so that the plan behind a wrong result can be seen.
    let drawing = options.graphviz.as_deref().zip(recording.plan());
    output::write(drawing.map(|(path, plan)| Ok((path, plan.graphviz().to_string().into()))))?;
    let turn = runner.turn(&recording)?;
    let error = check(&shape, &turn.results)?;

    let (mut times, steps) = (Distribution::default(), work.steps.len());
    turn.times.iter().for_each(|&time| times.record(time, 1));
    let title = format!(
        "Time for each token of the {} model: {steps} kernels, as {way}",
        size.name()
    );
    report.rows(&title, vec![Row::new(ROW, &times)]);
    report.text(format!(
        "The last token's logits are within {:.4}% of the host's.",
        100.0 * error
    ));
    report.json(json!({ "steps": steps, "chosen": turn.results[1], "logit_error": error }));
    Ok(())
}
