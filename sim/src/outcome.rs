//! How a run went.

use std::path::Path;
use std::process::ExitStatus;
use std::{fmt, fs, io};

use kfd_sim_protocol::{CONFIG_FILE, Config, LOG_FILE, Record};

use crate::{Finding, Node, Report, Rule, Severity, Trace};

/// How a run went.
#[derive(Clone, Debug)]
#[must_use = "a run that broke a rule fails only when its outcome is checked"]
#[non_exhaustive]
pub struct Outcome {
    /// How the command ended.
    pub status: ExitStatus,
    /// What it printed, if that was captured.
    pub stdout: String,
    /// Likewise.
    pub stderr: String,
    /// The machine's GPUs.
    pub gpus: Vec<Node>,
    /// The rules that were broken, in order.
    pub findings: Vec<Finding>,
    /// A report for each process that used a device node and called `exit`, in that order.
    pub reports: Vec<Report>,
    /// What happened, if [`Sim::trace`](crate::Sim::trace) was on.
    pub trace: Vec<Trace>,
}

impl Outcome {
    pub(crate) fn read(directory: &Path, status: ExitStatus) -> io::Result<Self> {
        let text = |name| {
            String::from_utf8_lossy(&fs::read(directory.join(name)).unwrap_or_default())
                .into_owned()
        };
        let Config { gpus, .. } = serde_json::from_str(&text(CONFIG_FILE))?;
        let (mut findings, mut reports, mut trace) = (Vec::new(), Vec::new(), Vec::new());
        for line in fs::read_to_string(directory.join(LOG_FILE))?.lines() {
            match serde_json::from_str(line)? {
                Record::Finding(finding) => findings.push(finding),
                Record::Report(report) => reports.push(report),
                Record::Trace(step) => trace.push(step),
            }
        }
        Ok(Self {
            status,
            stdout: text("stdout"),
            stderr: text("stderr"),
            gpus,
            findings,
            reports,
            trace,
        })
    }

    /// The findings that fail the run.
    pub fn violations(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.severity == Severity::Violation)
    }

    /// Whether `rule` was broken to that effect.
    pub fn found(&self, rule: Rule, severity: Severity) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.rule == rule && finding.severity == severity)
    }

    /// Whether the command succeeded with no violation. Refusals and faults are the program's to handle.
    pub fn passed(&self) -> bool {
        self.status.success() && self.violations().next().is_none()
    }

    /// Panics, showing the run's output, unless it [`passed`](Self::passed).
    #[track_caller]
    pub fn assert_clean(&self) -> &Self {
        assert!(self.passed(), "{self}");
        self
    }

    /// The report of the last process to exit. Panics if no process used the simulator.
    #[track_caller]
    pub fn report(&self) -> &Report {
        let Some(report) = self.reports.last() else {
            panic!("nothing used the simulator: {self}")
        };
        report
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets: Vec<_> = self.gpus.iter().map(|gpu| gpu.target).collect();
        writeln!(f, "{} on {targets:?}", self.status)?;
        self.violations()
            .try_for_each(|violation| writeln!(f, "{violation}"))?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
