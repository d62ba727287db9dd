//! A runtime in a process of its own, so that it starts and runs as it would alone.
//!
//! The worker is this program again. It answers its start, and then each line that it reads, with
//! one line of JSON; it exits when its input closes.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Child, Command, Stdio};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aql::Agent;
use aql_codeobj::{Reader, Target};
use aql_kfd::Kfd;
use aql_syscalls::Threads;
use clap::ValueEnum;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::burst::{BURST, DispatchPath, burst};
use super::contender::{Contender, fill_turn};
use super::hip::{Hip, HipWorkload};
use super::rocr::{Producers, Rocr};
use super::submit::Ours;
use crate::decode::{self, Size};
use crate::measure::interrupt;
use crate::options::Global;
use crate::workload::{self, Runner, Runtime as _, Turn};

const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Runtime {
    Aql,
    Rocr,
    RocrSingle,
    Hip,
}

impl Runtime {
    /// At 1,000 commands with no wait, HIP wakes a thread through the driver. That call can take
    /// milliseconds on a simulator, which is no fault of HIP's, so its bursts stop short.
    fn burst(self) -> usize {
        if self == Self::Hip { 900 } else { BURST }
    }

    pub(super) fn name(self) -> String {
        self.to_possible_value()
            .expect("none is skipped")
            .get_name()
            .into()
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    runtime: Runtime,
    /// The GPU's topology node
    node: u32,
    /// Its gfx_target_version
    target: u32,
    /// Only count the syscalls up to the first finished kernel
    #[arg(long)]
    start_up: bool,
    /// Decode through HIP with a model of this size, instead of making bursts
    #[arg(long)]
    decode: Option<Size>,
    #[arg(long, requires = "decode")]
    fused: bool,
}

fn ordinal(global: &Global) -> u32 {
    global.agent.and_then(aql::Selector::ordinal).unwrap_or(0)
}

impl Options {
    /// The GPU's code object in `bundle`.
    fn code(&self, bundle: &'static [u8]) -> Result<&'static [u8]> {
        let target = Target::from_kfd(self.target, false, false).context("unknown GPU")?;
        Ok(Reader::new(bundle).select(target)?.leak()[0].as_bytes())
    }

    fn start(&self, global: &Global) -> Result<Box<dyn DispatchPath>> {
        let code = || self.code(aql_kernels::AMDGPU);
        let mut path: Box<dyn DispatchPath> = match self.runtime {
            Runtime::Aql => Box::new(Ours::exclusive(&global.open_unreported()?, global)?),
            Runtime::Rocr => Box::new(Rocr::start(self.node, code()?, Producers::Many)?),
            Runtime::RocrSingle => Box::new(Rocr::start(self.node, code()?, Producers::One)?),
            Runtime::Hip => Box::new(Hip::start(ordinal(global), code()?)?),
        };
        burst(&mut *path, 1)?;
        Ok(path)
    }

    /// Gives what takes a turn, as a graph or not.
    fn start_decoding(
        &self,
        size: Size,
        global: &Global,
    ) -> Result<impl FnMut(bool) -> Result<Turn>> {
        let work = Rc::new(decode::workload(size.shape(), self.fused));
        let hip = HipWorkload::start(ordinal(global), self.code(workload::AMDGPU)?, &work)?;
        let mut runner = Runner::new(hip, &work)?;
        let launches = runner.record(HipWorkload::launches)?;
        let graph = runner.record(HipWorkload::graph)?;
        Ok(move |as_graph| runner.turn(if as_graph { &graph } else { &launches }))
    }

    /// The calling thread's, so that a device simulated in the process adds as few as may be.
    fn count_start_up(&self, global: &Global) -> Result<u64> {
        let start = |_: &_| self.start(global).map(std::mem::forget);
        let (started, counted) = aql_syscalls::count(Threads::Caller, start)?;
        started.map(|()| counted.syscalls().total())
    }
}

fn answer(value: Result<impl Serialize>) -> Result<()> {
    let line = json!(value.map_err(|error| format!("{error:#}")));
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Answers a start, and then each line with what the started thing makes of it.
fn serve<S, T: Serialize>(
    started: Result<S>,
    mut each: impl FnMut(&mut S, &str) -> Result<T>,
) -> Result<()> {
    let mut started = match started {
        Ok(started) => started,
        Err(error) => return answer(Err::<(), _>(error)),
    };
    answer(libraries())?;
    let mut lines = io::stdin().lines().map_while(Result::ok);
    lines.try_for_each(|line| answer(each(&mut started, &line)))
}

/// The worker's side.
pub(crate) fn run(options: &Options, global: &Global) -> Result<()> {
    if options.start_up {
        answer(options.count_start_up(global))?;
    } else if let Some(size) = options.decode {
        let started = options.start_decoding(size, global);
        serve(started, |turn, as_graph| turn(as_graph.parse()?))?;
    } else {
        let count = options.runtime.burst();
        serve(options.start(global), |path, _| burst(&mut **path, count))?;
    }
    process::exit(0)
}

/// The files that the search path gave.
fn libraries() -> Result<Vec<String>> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let is_amds =
        |line: &&str| line.contains("/libhsa-runtime64.") || line.contains("/libamdhip64.");
    let mut paths: Vec<_> = maps
        .lines()
        .filter(is_amds)
        .filter_map(|line| Some(line[line.find('/')?..].into()))
        .collect();
    paths.dedup();
    Ok(paths)
}

/// The parent's side.
struct Worker {
    child: Child,
    lines: Receiver<String>,
    timeout: Duration,
}

impl Worker {
    fn spawn(runtime: Runtime, agent: &Agent, global: &Global, more: &[&str]) -> Result<Self> {
        let node =
            &Kfd::open()?.topology().gpus()[agent.selector().ordinal().unwrap_or(0) as usize];
        let target = node.property("gfx_target_version").unwrap_or(0);
        let mut child = Command::new(env::current_exe()?)
            .args(["compare-worker", "--agent", &agent.selector().to_string()])
            .args([runtime.name(), node.index().to_string(), target.to_string()])
            .args(more)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self {
            child,
            lines,
            timeout: global.timeout,
        })
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let start = Instant::now();
        loop {
            interrupt::check()?;
            ensure!(
                start.elapsed() < self.timeout,
                "no answer in {:?}",
                self.timeout
            );
            match self
                .lines
                .recv_timeout(POLL)
                .map(|line| serde_json::from_str::<Result<T, String>>(&line))
            {
                Ok(Ok(answer)) => return answer.map_err(|error| anyhow!(error)),
                // The runtime may print lines of its own.
                Ok(Err(_)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("its process ended with {}", self.child.wait()?)
                }
            }
        }
    }

    fn ask<T: DeserializeOwned>(&mut self, line: &str) -> Result<T> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"), "{line}")?;
        self.answer()
    }
}

impl Drop for Worker {
    /// The driver destroys the queues of a process, however it ends.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The `submit/` row of `runtime`. An error says why it is absent.
pub(super) fn contender<'a>(
    runtime: Runtime,
    agent: &Agent,
    global: &Global,
) -> Result<Contender<'a>> {
    let mut worker = Worker::spawn(runtime, agent, global, &[])?;
    let libraries: Vec<String> = worker.answer()?;
    let turn = move |times: &mut _| fill_turn(times, runtime.burst() as u64, || worker.ask(""));
    Ok(Contender::peer(format!("submit/{}", runtime.name()), turn)
        .with(json!({ "libraries": libraries })))
}

/// HIP, with a model ready.
pub(super) struct Decoder(Worker);

impl Decoder {
    pub(super) fn start(
        agent: &Agent,
        global: &Global,
        size: Size,
        is_fused: bool,
    ) -> Result<Self> {
        let options = ["--decode", &size.name(), "--fused"];
        let options = &options[..2 + usize::from(is_fused)];
        let mut worker = Worker::spawn(Runtime::Hip, agent, global, options)?;
        worker.answer::<Vec<String>>().map(|_| Self(worker))
    }

    pub(super) fn turn(&mut self, as_graph: bool) -> Result<Turn> {
        self.0.ask(&as_graph.to_string())
    }
}

/// The syscalls from the start of a process to its first finished kernel.
pub(super) fn start_up_syscalls(runtime: Runtime, agent: &Agent, global: &Global) -> Result<u64> {
    let own: u64 = Worker::spawn(runtime, agent, global, &["--start-up"])?.answer()?;
    // A process cannot count what came before `main`, so that is counted in one that does no more.
    let bare = |_: &_| Command::new(env::current_exe()?).arg("--version").output();
    let (output, counted) = aql_syscalls::count(Threads::Caller, bare)?;
    output?;
    Ok(own
        + counted
            .phases()
            .iter()
            .map(|phase| phase.elsewhere().total())
            .sum::<u64>())
}
