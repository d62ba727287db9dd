//! `aqlbench compare`: this library beside every peer found, interleaved in one run.
//!
//! A row is a [`Contender`]. To add some, give them to [`Field::enter`] in [`run`], and their ratios
//! to `targets::goals`.

mod burst;
mod contender;
mod cuda;
mod foreign;
mod handoff;
mod hip;
mod large;
mod launches;
mod rings;
mod rocr;
mod submit;
mod targets;
pub(crate) mod worker;
mod workloads;

use std::cell::{Cell, RefCell};

use anyhow::Result;
use aql::{Agent, AgentKind};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use self::contender::{Contender, interleave};
use self::launches::Launches;
use self::targets::Figures;
use self::worker::Runtime;
use crate::decode::Size;
use crate::measure::{interrupt, pin};
use crate::options::{Global, Usage};
use crate::report::{QueueKind, Report, Row, warn};

/// The kinds of row, in the order shown, and what their times are.
const SECTIONS: &[(&str, &str)] = &[
    (
        "submit/",
        "Host cost of one dispatch, doorbell included, over a burst into an empty ring",
    ),
    ("roundtrip/", "From submitting to seeing the result"),
    ("idle/", "The same for the first launch after 20 ms of none"),
    (
        "stream/",
        "Time for each of many that do not depend on one another",
    ),
    (
        "chain/",
        "Time for each of many that fill the agent and depend on the one before",
    ),
    ("decode/", "Time for each token of a language model"),
    ("decode-fused/", "The same with fused kernels"),
    ("decode-1b/", "Time for each token of a model of 1B weights"),
    ("large/", "Time for 36 kernels on tensors of 4 to 256 MiB"),
    ("large-l2/", "Time for 36 kernels on tensors of 1 to 6 MiB"),
    (
        "handover/",
        "Time for two dependent kernels, with a hand-over from a CUDA stream and one back",
    ),
    (
        "kernels/",
        "Time for each of many vector adds of 12 MiB, in order",
    ),
    (
        "bandwidth/",
        "Time to add two vectors of 1 GiB in device memory",
    ),
    ("copy/", "Time to copy 256 MiB within device memory"),
    (
        "load/",
        "Time to load the built-in PTX and find its kernels, with 200 modules loaded",
    ),
    ("shared/", "Time for each packet from 1 to 8 threads to one"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Measure only the rows whose names start with one of these, such as submit or stream/r
    #[arg(long, value_name = "PREFIX,...", value_delimiter = ',')]
    only: Vec<String>,
    /// How many turns each row gets, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    rounds: usize,
    /// The model of the decode/ and decode-fused/ rows [default: tiny on the CPU, else 135m]
    #[arg(long)]
    shape: Option<Size>,
}

/// Who takes part, and who could not.
struct Field<'a> {
    only: &'a [String],
    contenders: Vec<Contender<'a>>,
    absent: Vec<(String, String)>,
}

impl<'a> Field<'a> {
    /// Whether any row whose name starts with `start` may be wanted.
    fn wants(&self, start: &str) -> bool {
        self.only.is_empty()
            || self
                .only
                .iter()
                .any(|only| only.starts_with(start) || start.starts_with(only))
    }

    fn wants_row(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| name.starts_with(only))
    }

    fn enter(&mut self, contenders: impl IntoIterator<Item = Contender<'a>>) {
        for contender in contenders {
            if self.wants_row(contender.name()) {
                self.contenders.push(contender);
            }
        }
    }

    /// The prefixes given to `--only` that chose nothing, measured or absent.
    fn unmatched(&self, syscalls: &[(String, u64)]) -> Vec<&'a String> {
        let names: Vec<_> = (self.contenders.iter().map(|it| it.name().to_owned()))
            .chain(self.absent.iter().map(|(name, _)| name.clone()))
            .chain(syscalls.iter().map(|(it, _)| format!("syscalls/{it}")))
            .collect();
        let chose_nothing = |only: &&String| !names.iter().any(|name| name.starts_with(*only));
        self.only.iter().filter(chose_nothing).collect()
    }

    /// Starts a peer if `name` is wanted. If that fails, the report says why it is absent.
    fn try_peer<T>(&mut self, name: &str, start: impl FnOnce() -> Result<T>) -> Option<T> {
        let started = self.wants(name).then(start)?;
        self.or_absent([name], started)
    }

    /// What has `started`. If it has not, the report says why each of `names` is absent.
    fn or_absent<'n, T>(
        &mut self,
        names: impl IntoIterator<Item = &'n str>,
        started: Result<T>,
    ) -> Option<T> {
        let explain = |error| {
            let reason = |name: &str| (name.into(), format!("{error:#}"));
            self.absent.extend(names.into_iter().map(reason));
        };
        started.map_err(explain).ok()
    }
}

/// Work of ours may be too large for a small card or a simulator, and is then only absent. Any other
/// failure to start it is the run's.
fn unless_broken<T>(started: Result<T>) -> Result<Result<T>> {
    use aql::Error::{OutOfMemory, Timeout};
    match started {
        Err(error) if !matches!(error.downcast_ref(), Some(OutOfMemory { .. } | Timeout(_))) => {
            Err(error)
        }
        started => Ok(started),
    }
}

pub(crate) fn run(options: &Options, global: &Global, report: &mut Report) -> Result<()> {
    let agent = global.open(report)?;
    let on_nvidia = agent.kind() == AgentKind::Cuda;
    let launches_on = |kind| Launches::new(&agent, global, kind).map(RefCell::new);
    let (launches, memory) = (launches_on(global.own_queue_kind())?, Cell::new(None));
    let on_default_queue = on_nvidia
        .then(|| launches_on(QueueKind::Default))
        .transpose()?;
    let mut field = Field {
        only: &options.only,
        contenders: Vec::new(),
        absent: Vec::new(),
    };
    if field.wants("submit/") {
        field.enter(submit::contenders(&agent, global)?);
    }
    field.enter(launches::contenders(&launches, &memory));
    field.enter([launches::after_idling("idle/aql", &launches)]);
    if field.wants("chain/aql") {
        let launches = on_default_queue.as_ref().unwrap_or(&launches);
        field.enter(launches::chains(launches)?);
    }
    if let Some(on_default_queue) = &on_default_queue {
        field.enter(launches::on_both_kinds(&launches, on_default_queue));
        cuda::enter(&mut field, &agent, global)?;
    }
    let size = options.shape.unwrap_or(Size::usual(&agent));
    workloads::enter(&mut field, &agent, global, size)?;
    // An NVIDIA GPU's floor is a ping-pong with the GPU, not with another core.
    field.enter(handoff::contenders(!on_nvidia));
    field.enter(rings::contenders());
    let syscalls = enter_amd_peers(&mut field, &agent, global);
    interrupt::check()?;

    let unmatched = field.unmatched(&syscalls);
    if !unmatched.is_empty() && unmatched.len() == options.only.len() {
        Err(Usage("--only matches no row".into()))?;
    }
    for prefix in unmatched {
        warn(format_args!("--only {prefix} matches no row on this agent"));
    }
    let Field {
        contenders, absent, ..
    } = field;
    let has_shape = |name: &str| workloads::MODELS.iter().any(|(it, _)| name.starts_with(it));
    let has_model = contenders.iter().map(Contender::name).any(has_shape);
    if has_model {
        report.settings(json!({ "shape": size.name() }));
    }
    report.check_baseline(contenders.iter().map(Contender::name))?;
    let rows = interleave(contenders, options.rounds)?;
    let mut figures: Figures = rows
        .iter()
        .map(|row| (row.name.clone(), cost(row)))
        .collect();
    figures.extend(
        rows.iter()
            .map(|row| (format!("{} p99", row.name), row.summary.p99_ns)),
    );
    figures.extend(
        syscalls
            .iter()
            .map(|(runtime, count)| (format!("syscalls/{runtime}"), *count as f64)),
    );
    for (name, pages) in ["memory/aql", "memory/aql-10x"]
        .into_iter()
        .zip(memory.get().into_iter().flatten())
    {
        figures.insert(name.into(), pages as f64);
    }
    let targets = targets::judge(agent.kind(), global.own_queue_kind(), &figures);

    show_rows(report, &rows)?;
    if has_model {
        report.text(format!(
            "The model of decode/ and decode-fused/ is {}.",
            size.name()
        ));
    }
    if !syscalls.is_empty() {
        let counts: Vec<_> = syscalls
            .iter()
            .map(|(runtime, count)| format!("{runtime} {count}"))
            .collect();
        report.text(format!(
            "Syscalls from process start to the first finished kernel: {}",
            counts.join(", ")
        ));
    }
    if !targets.is_empty() {
        report.text(format!("Targets\n{}", targets::tabulate(&targets)));
    }
    if !absent.is_empty() {
        let lines: String = absent
            .iter()
            .map(|(name, reason)| format!("\n{name}: {reason}"))
            .collect();
        report.text(format!("Absent{lines}"));
    }
    report.json(json!({
        "rounds": options.rounds,
        "start_up_syscalls": serde_json::Map::from_iter(syscalls.into_iter().map(|(runtime, count)| (runtime, count.into()))),
        "targets": targets,
        "absent": Vec::from_iter(absent.iter().map(|(name, reason)| json!({ "name": name, "reason": reason }))),
    }));
    Ok(())
}

/// Enters ROCr and HIP, and counts the syscalls with which we and ROCr start.
fn enter_amd_peers(field: &mut Field, agent: &Agent, global: &Global) -> Vec<(String, u64)> {
    let on_amd = || {
        anyhow::ensure!(
            agent.kind() == AgentKind::Amd,
            "the agent is not an AMD GPU"
        );
        Ok(())
    };
    for runtime in [Runtime::Rocr, Runtime::RocrSingle, Runtime::Hip] {
        let start = || on_amd().and_then(|()| worker::contender(runtime, agent, global));
        let contender = field.try_peer(&format!("submit/{}", runtime.name()), start);
        field.enter(contender);
    }
    let counted = [Runtime::Aql, Runtime::Rocr]
        .into_iter()
        .filter(|_| on_amd().is_ok())
        .filter_map(|runtime| {
            let count = || worker::start_up_syscalls(runtime, agent, global);
            Some((
                runtime.name(),
                field.try_peer(&format!("syscalls/{}", runtime.name()), count)?,
            ))
        });
    counted.collect()
}

/// The median, except where the total rate is the point and stalls must count.
fn cost(row: &Row) -> f64 {
    if row.name.starts_with("shared/") {
        row.summary.mean_ns
    } else {
        row.summary.p50_ns
    }
}

fn show_rows(report: &mut Report, rows: &[Row]) -> Result<()> {
    for &(start, title) in SECTIONS {
        let section = rows
            .iter()
            .filter(|row| row.name.starts_with(start))
            .cloned();
        let has_rate = matches!(start, "stream/" | "shared/");
        let with_rate = |row: Row| match row.summary.mean_ns {
            mean if has_rate => row.per_second(1e9 / mean),
            _ => row,
        };
        let section: Vec<_> = section.map(with_rate).collect();
        if !section.is_empty() {
            report.rows(title, section);
        }
    }
    let is_stalled = |row: &Row| row.name == "roundtrip/floor" && row.summary.p50_ns > 20_000.0;
    if rows.iter().any(is_stalled) {
        report
            .text("The floor is far too slow: the machine is busy, and these figures mean little.");
    }
    let cpus = pin::allowed()?.len();
    if rows.iter().any(|row| row.name.starts_with("shared/")) && cpus <= rings::PRODUCERS[3] {
        report.text(format!(
            "With {cpus} CPUs, rows of {cpus} or more producers mostly measure the scheduler."
        ));
    }
    Ok(())
}
