//! The options that every command shares.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use anyhow::Result;
use aql::{Agent, AgentKind, QueueBuilder, Selector};
use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::report::{QueueKind, Report, Statistic};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// cpu, amd[:N] or cuda[:N] [default: the best present]
    #[arg(long, global = true)]
    pub(crate) agent: Option<Selector>,
    /// The kind of queue on an NVIDIA GPU [default: resident for the built-in small kernels, else default]
    #[arg(long, global = true, value_name = "KIND")]
    queue: Option<QueueKind>,
    /// Print one JSON document instead of tables
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Give up on a device that takes longer than this over one wait
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub(crate) timeout: Duration,
    /// Draw the measured distributions
    #[arg(long, global = true, value_name = "FILE.svg", value_parser = PathBufValueParser::new().try_map(svg_path))]
    pub(crate) plot: Option<PathBuf>,
    /// Also write the JSON document to this file, which may be the baseline
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) save: Option<PathBuf>,
    /// Compare with a run from --save or --json, and exit with 1 if this one is slower
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) baseline: Option<PathBuf>,
    /// How much slower than the baseline a row may be
    #[arg(long, global = true, value_name = "PERCENT", default_value = "10")]
    #[arg(requires = "baseline", value_parser = percent)]
    pub(crate) threshold: f64,
    /// Which time to compare with the baseline; rates are compared as rates
    #[arg(long, global = true, default_value = "p50", requires = "baseline")]
    pub(crate) statistic: Statistic,
}

impl Global {
    /// Opens the agent asked for, or the best. It names that in `report`, and says on stderr why any
    /// better one was passed over.
    pub(crate) fn open(&self, report: &mut Report) -> Result<Agent> {
        let agent = self.open_quietly(report)?;
        report.warn_of_passed_over();
        Ok(agent)
    }

    /// Like [`open`](Self::open), for when a write to stderr would count.
    pub(crate) fn open_quietly(&self, report: &mut Report) -> Result<Agent> {
        let agent = self.open_unreported()?;
        report.agent(&agent);
        report.queue(&agent, self.own_queue_kind());
        if self.json && agent.kind() == AgentKind::Amd {
            // What kernels print would spoil the document.
            agent.print_to(io::stderr())?;
        }
        Ok(agent)
    }

    pub(crate) fn open_unreported(&self) -> aql::Result<Agent> {
        self.agent.map_or_else(Agent::best, Agent::open)
    }

    /// The kind of queue for the small kernels that ship with this program.
    pub(crate) fn own_queue_kind(&self) -> QueueKind {
        self.queue.unwrap_or(QueueKind::Resident)
    }

    /// The kind of queue for a kernel that the user names.
    pub(crate) fn user_queue_kind(&self) -> QueueKind {
        self.queue.unwrap_or(QueueKind::Default)
    }

    /// The options of a queue for this program's small kernels.
    pub(crate) fn queue(&self, agent: &Agent) -> QueueBuilder {
        self.queue_of(agent, self.own_queue_kind())
    }

    /// The options of a queue whose waits keep to `--timeout`.
    pub(crate) fn queue_of(&self, agent: &Agent, kind: QueueKind) -> QueueBuilder {
        let is_resident = kind == QueueKind::Resident && agent.kind() == AgentKind::Cuda;
        agent
            .queue_builder()
            .timeout(self.timeout)
            .resident(is_resident)
    }
}

/// A mistake in the command line that clap cannot see. It makes the exit code 2.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A time with its unit, such as `250us` or `2s`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(time) if time <= WEEK => Ok(time),
        Ok(_) => Err("the most is a week".into()),
        Err(error) => Err(error.to_string()),
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|n| (0.0..f64::INFINITY).contains(n))
        .ok_or("use a percentage of 0 or more")
}

/// Insisting on the extension keeps `--plot` from overwriting a saved result by mistake.
fn svg_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    let name = path.to_string_lossy().to_ascii_lowercase();
    name.ends_with(".svg")
        .then_some(path)
        .ok_or("plots are SVG, so the name must end in .svg")
}
