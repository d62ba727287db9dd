//! Measures GPU dispatch through AQL user-mode queues. The manual is `docs/aqlbench.md`.
//!
//! A subcommand is a module with clap `Options` and a `run` that fills in a [`Report`]. To add one,
//! give it a variant of [`Command`] and an arm in [`execute`].

mod compare;
mod decode;
mod devices;
mod dispatch;
mod doctor;
mod input;
mod inspect;
mod launch;
mod measure;
mod options;
mod output;
mod overview;
mod report;
mod run;
mod syscalls;
mod workload;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use aql_syscalls::CountingAllocator;
use clap::{CommandFactory, FromArgMatches};

use crate::dispatch::{latency, throughput};
use crate::measure::interrupt;
use crate::options::{Global, Usage};
use crate::report::{Baseline, Report};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new(std::alloc::System);

/// Measures GPU dispatch through AQL user-mode queues.
///
/// With no command: a verified vector add, then latency, throughput and syscalls in each phase.
/// Exits with 0, with 1 for a failure or a regression, and with 2 for wrong usage.
#[derive(Debug, clap::Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the agents and what they can do
    Devices(devices::Options),
    /// Say why a GPU is not usable, or test it and print a report for a bug
    Doctor(doctor::Options),
    /// List the targets and kernels in AMD GPU code or PTX
    Inspect(inspect::Options),
    /// Run a kernel once
    Run(run::Options),
    /// Measure the distribution of round trips
    Latency(latency::Options),
    /// Measure the sustained rate of dispatches
    Throughput(throughput::Options),
    /// Count syscalls by name, from opening the agent to closing it
    Syscalls(syscalls::Options),
    /// Decode tokens with a small language model, check its logits and time each token
    Decode(decode::Options),
    /// Measure this library beside every peer found
    Compare(compare::Options),
    #[command(hide = true)]
    CompareWorker(compare::worker::Options),
}

impl Command {
    /// The files that it is given, to read or to write.
    fn files(&self) -> Vec<&Path> {
        match self {
            Self::Inspect(options) => vec![&options.file],
            Self::Run(options) => options.kernel.files().collect(),
            Self::Latency(options) => options.shared.kernel.files().collect(),
            Self::Throughput(options) => options.shared.kernel.files().collect(),
            Self::Decode(options) => Vec::from_iter(options.graphviz.as_deref()),
            _ => Vec::new(),
        }
    }

    /// Whether its report has rows, which `--baseline` and `--plot` work on.
    fn measures(&self) -> bool {
        matches!(
            self,
            Self::Latency(_) | Self::Throughput(_) | Self::Decode(_) | Self::Compare(_)
        )
    }
}

fn execute(Cli { command, global }: &Cli, report: &mut Report) -> Result<()> {
    match command {
        None => overview::run(global, report),
        Some(Command::Devices(options)) => devices::run(options, global, report),
        Some(Command::Doctor(options)) => doctor::run(options, global, report),
        Some(Command::Inspect(options)) => inspect::run(options, report),
        Some(Command::Run(options)) => run::run(options, global, report),
        Some(Command::Latency(options)) => latency::run(options, global, report),
        Some(Command::Throughput(options)) => throughput::run(options, global, report),
        Some(Command::Syscalls(options)) => syscalls::run(options, global, report),
        Some(Command::Decode(options)) => decode::run(options, global, report),
        Some(Command::Compare(options)) => compare::run(options, global, report),
        Some(Command::CompareWorker(options)) => compare::worker::run(options, global),
    }
}

/// Runs the command called `name` and delivers its report.
fn deliver(cli: &Cli, name: &str) -> Result<Report> {
    let global = &cli.global;
    let wants_rows = global.baseline.is_some() || global.plot.is_some();
    if wants_rows && !cli.command.as_ref().is_none_or(Command::measures) {
        Err(Usage(format!(
            "`{name}` times nothing, so it takes no --baseline or --plot"
        )))?;
    }
    // A kernel's result may replace its input, and a saved run its baseline. Nothing else may.
    let named = Vec::from_iter(cli.command.iter().flat_map(Command::files));
    let (plot, save_to) = (global.plot.as_deref(), global.save.as_deref());
    output::check(plot.into_iter().chain(save_to), named)?;
    output::check(plot, global.baseline.as_deref())?;
    let mut report = Report::new(name);
    if let Some(path) = &global.baseline {
        report.compare_with(Baseline::load(path, name, global.statistic)?);
    }
    interrupt::install()?;

    execute(cli, &mut report)?;
    // `run` has replaced its files by now, and must say so.
    if !matches!(cli.command, Some(Command::Run(_))) {
        interrupt::check()?;
    }
    report.judge(global.threshold);
    save(&mut report, &global.plot, Report::to_svg);
    save(&mut report, &global.save, |it| {
        format!("{:#}\n", it.to_json())
    });

    let output = if global.json {
        format!("{:#}", report.to_json())
    } else {
        report.to_text()
    };
    match writeln!(io::stdout(), "{output}") {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(report),
        written => written.map(|()| report).context("cannot write the report"),
    }
}

/// Writes one form of the report, if it is wanted. A failure leaves the report to be printed.
fn save(report: &mut Report, path: &Option<PathBuf>, form: impl Fn(&Report) -> String) {
    let file = path.as_deref().map(|path| Ok((path, form(report).into())));
    if let Err(error) = output::write(file) {
        report.fail(format!("{error:#}"));
    }
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (code, errors) = match deliver(&cli, matches.subcommand_name().unwrap_or("overview")) {
        Ok(report) => (
            u8::from(!report.failures().is_empty()),
            report.failures().to_vec(),
        ),
        Err(_) if interrupt::requested() => (interrupt::EXIT_CODE, vec!["interrupted".into()]),
        Err(error) => (
            if error.is::<Usage>() { 2 } else { 1 },
            vec![format!("{error:#}")],
        ),
    };
    for error in errors {
        let _ = writeln!(io::stderr(), "error: {}", launch::in_terms_of_flags(&error));
    }
    code.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }
}
