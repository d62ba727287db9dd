//! A runtime in a process of its own, so that it starts and runs as it would alone.
//!
//! The worker is this program again. It answers its start, and then each line that it reads, with
//! one line of JSON; it exits when its input closes.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Child, Command, Stdio};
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
use super::hip::Hip;
use super::rocr::{Producers, Rocr};
use super::submit::Ours;
use crate::measure::interrupt;
use crate::options::Global;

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
}

impl Options {
    fn start(&self, global: &Global) -> Result<Box<dyn DispatchPath>> {
        let code = || -> Result<&'static [u8]> {
            let target = Target::from_kfd(self.target, false, false).context("unknown GPU")?;
            Ok(Reader::new(aql_kernels::AMDGPU).select(target)?.leak()[0].as_bytes())
        };
        let ordinal = global.agent.and_then(aql::Selector::ordinal).unwrap_or(0);
        let mut path: Box<dyn DispatchPath> = match self.runtime {
            Runtime::Aql => Box::new(Ours::exclusive(&global.open_unreported()?, global)?),
            Runtime::Rocr => Box::new(Rocr::start(self.node, code()?, Producers::Many)?),
            Runtime::RocrSingle => Box::new(Rocr::start(self.node, code()?, Producers::One)?),
            Runtime::Hip => Box::new(Hip::start(ordinal, code()?)?),
        };
        burst(&mut *path, 1)?;
        Ok(path)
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

/// The worker's side.
pub(crate) fn run(options: &Options, global: &Global) -> Result<()> {
    if options.start_up {
        answer(options.count_start_up(global))?;
    } else {
        match options.start(global) {
            Ok(mut path) => {
                answer(libraries())?;
                for _ in io::stdin().lines().map_while(Result::ok) {
                    answer(burst(&mut *path, options.runtime.burst()))?;
                }
            }
            Err(error) => answer(Err::<(), _>(error))?,
        }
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

    fn burst(&mut self) -> Result<Duration> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"))?;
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
    let turn = move |times: &mut _| fill_turn(times, runtime.burst() as u64, || worker.burst());
    Ok(Contender::peer(format!("submit/{}", runtime.name()), turn)
        .with(json!({ "libraries": libraries })))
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
