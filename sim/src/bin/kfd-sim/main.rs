//! `kfd-sim`: runs a command on a simulated AMD GPU.

mod library;
mod signals;

use std::error::Error;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use kfd_sim::{Interface, Processor, Sim, Trouble};
use lexopt::prelude::*;

const USAGE: &str = "\
Runs a command on a simulated AMD GPU and driver.

Usage: kfd-sim (--gpu NAME... | --topology DIR) [OPTIONS] -- COMMAND...

The machine:
  --gpu NAME              gfx90a, gfx942, gfx950, gfx1030, gfx1100, gfx1151 or gfx1201; repeat for more
  --topology DIR          a captured sysfs tree: the folder holding nodes/
  --interface VERSION     6.1, 6.12 (the default) or current
  --small-bar             VRAM is out of the CPU's reach
  --no-atomics            PCIe carries no atomics
  --seed N                seeds overlap, lag and spurious wake-ups
  --calm                  has none of them
  --early-mailbox         firmware reads a mailbox as the kernel starts, not as it ends
  --narrow-acquires       firmware takes a system-scope acquire for an agent-scope one
  --claim-minor N         GET_VERSION reports interface 1.N
  --processor MODE        execute (the default), check (runs no kernel) or drain (checks nothing)

Trouble:
  --hide N                hides the Nth GPU, from 0, as a container does
  --remove PATH           removes a simulated path, such as /dev/kfd
  --open-error PATH:ERRNO fails every open of a simulated path; ERRNO is a number
  --fail [NAME:]N:ERRNO   fails the Nth call to a device node, or the Nth of that name
  --trouble N:KIND        at the Nth dispatch: reset, hang, page-fault or queue-error
  --owned                 another runtime has opened the GPUs first
  --queue-limit N, --event-limit N, --vram BYTES

The result:
  --waive RULE            lets violations of a rule pass
  --report FILE           writes findings and reports there, as JSON
  --trace FILE            writes a trace there, one JSON value a line

Signals are passed on to the command.
Exits with the command's status, or with 125 if the command succeeded but violated a rule.";

const VIOLATION: u8 = 125;
const BAD_USAGE: u8 = 2;
const CANNOT_RUN: u8 = 127;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Options {
    sim: Sim,
    command: Command,
    report: Option<PathBuf>,
    trace: Option<PathBuf>,
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let names = || {
        choices
            .iter()
            .map(|choice| choice.0)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let found = choices.iter().find(|choice| choice.0 == text);
    Ok(found
        .ok_or_else(|| format!("{text:?} is not one of {}", names()))?
        .1)
}

fn split(text: &str) -> Result<(&str, &str)> {
    Ok(text
        .rsplit_once(':')
        .ok_or_else(|| format!("{text:?} lacks a colon"))?)
}

/// Applies an option that has a value.
fn apply(sim: Sim, option: &str, value: &str) -> Result<Sim> {
    use {Interface::*, Processor::*, Trouble::*};
    Ok(match option {
        "gpu" => sim.gpu(value.parse()?),
        "topology" => sim.topology(value),
        "interface" => sim.interface(choose(
            value,
            &[("6.1", Linux6_1), ("6.12", Linux6_12), ("current", Current)],
        )?),
        "processor" => sim.processor(choose(
            value,
            &[("execute", Execute), ("check", Check), ("drain", Drain)],
        )?),
        "claim-minor" => sim.claim_minor(value.parse()?),
        "seed" => sim.seed(value.parse()?),
        "hide" => sim.hide(value.parse()?),
        "remove" => sim.remove(value),
        "queue-limit" => sim.queue_limit(value.parse()?),
        "event-limit" => sim.event_limit(value.parse()?),
        "vram" => sim.vram(value.parse()?),
        "waive" => sim.waive(serde_json::from_value(value.into())?),
        "open-error" => {
            let (path, errno) = split(value)?;
            sim.open_error(path, errno.parse()?)
        }
        "fail" => {
            let (call, errno) = split(value)?;
            match call.split_once(':') {
                Some((name, nth)) => sim.fail_named(name, nth.parse()?, errno.parse()?),
                None => sim.fail(call.parse()?, errno.parse()?),
            }
        }
        "trouble" => {
            let (nth, kind) = split(value)?;
            let kinds = [
                ("reset", Reset),
                ("hang", Hang),
                ("page-fault", PageFault(0x1000)),
                ("queue-error", QueueError(20)),
            ];
            sim.trouble(nth.parse()?, choose(kind, &kinds)?)
        }
        _ => return Err("no such option".into()),
    })
}

/// Gives `None` if help was asked for.
fn parse() -> Result<Option<Options>> {
    let mut parser = lexopt::Parser::from_env();
    let (mut sim, mut report, mut trace, mut has_gpu) = (Sim::default(), None, None, false);
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(None),
            Long("small-bar") => sim = sim.small_bar(),
            Long("no-atomics") => sim = sim.no_atomics(),
            Long("calm") => sim = sim.calm(),
            Long("early-mailbox") => sim = sim.early_mailbox(),
            Long("narrow-acquires") => sim = sim.narrow_acquires(),
            Long("owned") => sim = sim.owned(),
            Long("report") => report = Some(parser.value()?.into()),
            Long("trace") => (trace, sim) = (Some(parser.value()?.into()), sim.trace()),
            Long(option) => {
                let option = option.to_owned();
                let value = parser.value()?.string()?;
                has_gpu |= option == "gpu" || option == "topology";
                sim =
                    apply(sim, &option, &value).map_err(|error| format!("--{option}: {error}"))?;
            }
            Value(_) if !has_gpu => return Err("give --gpu or --topology".into()),
            Value(program) => {
                let mut command = Command::new(program);
                command.args(parser.raw_args()?);
                return Ok(Some(Options {
                    sim,
                    command,
                    report,
                    trace,
                }));
            }
            Short(_) => return Err(argument.unexpected().into()),
        }
    }
    Err("give a command to run".into())
}

fn run(
    Options {
        sim,
        mut command,
        report,
        trace,
    }: Options,
) -> Result<u8> {
    let outcome = sim
        .launch(
            &mut command,
            Some(library::bytes()),
            signals::run_passing_on,
        )
        .map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let write = |path: PathBuf, text: String| {
        std::fs::write(&path, text).map_err(|error| format!("{}: {error}", path.display()))
    };
    if let Some(path) = report {
        write(
            path,
            format!(
                "{:#}\n",
                serde_json::json!({ "findings": outcome.findings, "reports": outcome.reports })
            ),
        )?;
    }
    if let Some(path) = trace {
        write(
            path,
            outcome
                .trace
                .iter()
                .map(|step| serde_json::json!(step).to_string() + "\n")
                .collect(),
        )?;
    }
    if let Some(first) = outcome.violations().next() {
        eprintln!("kfd-sim: the run failed, first with {first}");
    }
    Ok(match outcome.status.code() {
        Some(0) if !outcome.passed() => VIOLATION,
        Some(code) => code as u8,
        None => 128 + outcome.status.signal().unwrap_or(0) as u8,
    })
}

fn main() -> ExitCode {
    let (status, error) = match parse().map(|options| options.map(run)) {
        Ok(Some(Ok(status))) => return status.into(),
        Ok(None) => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        Ok(Some(Err(error))) => (CANNOT_RUN, error.to_string()),
        Err(error) => (BAD_USAGE, format!("{error}; try --help")),
    };
    eprintln!("kfd-sim: {error}");
    status.into()
}
