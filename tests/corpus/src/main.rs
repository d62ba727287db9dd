//! Other people's CUDA code, run through `aql` on an NVIDIA GPU. `run.sh` does every step.

mod beside;
mod case;
mod check;
mod time;

use std::env;
use std::path::PathBuf;

use anyhow::{Result, bail};
use aql::{Agent, AgentKind};

const USAGE: &str = "usage:
  cuda-corpus check FOLDER...    each gathered case must give plain CUDA's bytes
  cuda-corpus time FOLDER...     each case's time in a stream, over plain CUDA's
  cuda-corpus beside COMMAND...  cuBLAS's times, and those of beside.py, with a queue open";

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [command, rest @ ..] = &arguments[..] else {
        bail!(USAGE);
    };
    let run = match command.to_str() {
        _ if rest.is_empty() => bail!(USAGE),
        Some("check") => check::run,
        Some("time") => time::run,
        Some("beside") => beside::run,
        _ => bail!(USAGE),
    };
    run(&Agent::open(AgentKind::Cuda)?, rest)
}
