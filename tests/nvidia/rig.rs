//! What the tests have in common.

use aql::packets::KernelDispatch;
use aql::{
    Agent, AgentKind, Completion, Grid, Module, Program, Queue, QueueBuilder, Result, Signal,
};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, path, thread};

pub(crate) const ONE: Grid = Grid::SINGLE;

/// The agent, with the test kernels.
pub(crate) fn open() -> Result<(Agent, Module)> {
    let agent = Agent::open(AgentKind::Cuda)?;
    let module = agent.load(&Program::new().ptx(aql_kernels::PTX))?;
    Ok((agent, module))
}

/// `cuda/tests/language.cu` as clang compiled it, or as another compiler did.
pub(crate) fn language(agent: &Agent) -> Result<Module> {
    let other = env::var("AQL_TEST_LANGUAGE_PTX").map(|path| fs::read_to_string(path).unwrap());
    let ptx = other
        .as_deref()
        .unwrap_or(include_str!("../../cuda/tests/language.ptx"));
    agent.load(&Program::new().ptx(ptx))
}

/// The options of a default queue, and of a resident one.
pub(crate) fn both_kinds(agent: &Agent) -> [QueueBuilder; 2] {
    [false, true].map(|resident| {
        agent
            .queue_builder()
            .resident(resident)
            .wait_when_full(true)
    })
}

/// Compiles these kernels into the block, for all of the agent's resident queues.
pub(crate) fn prepare(agent: &Agent, module: &Module, names: &[&str]) -> Result<()> {
    let mut queue = agent.queue_builder().resident(true).build()?;
    (names.iter()).try_for_each(|name| queue.prepare(&module.kernel(name)?))
}

/// The agent, with the test kernels, of which resident queues can launch these.
pub(crate) fn open_with(names: &[&str]) -> Result<(Agent, Module)> {
    let (agent, module) = open()?;
    prepare(&agent, &module, names)?;
    Ok((agent, module))
}

/// Launches `early_return` of [`language`] in these sizes and numbers of workgroups, and checks it.
pub(crate) fn assert_early_returns(queue: &mut Queue, shapes: &[(usize, usize)]) -> Result<()> {
    let kernel = language(queue.agent())?.kernel("early_return")?;
    queue.prepare(&kernel)?;
    for &(size, groups) in shapes {
        let mut out = queue.agent().buffer::<u32>(groups)?;
        // SAFETY: there is an element for each workgroup.
        unsafe { queue.launch(&kernel, Grid::blocks(groups, size), (&mut out,)) }?;
        let sum = |group| {
            (0..size)
                .step_by(2)
                .map(|item| (group + item) as u32)
                .sum::<u32>()
        };
        assert!(out.to_vec()?.into_iter().eq((0..groups).map(sum)), "{size}");
    }
    Ok(())
}

/// A raw dispatch of one work-item, with no arguments yet.
pub(crate) fn dispatch(module: &Module, name: &str) -> Result<KernelDispatch> {
    Ok(KernelDispatch {
        kernel_object: module.kernel(name)?.object(),
        ..KernelDispatch::default()
    })
}

/// A kernel that runs until this is dropped, or for some tens of seconds.
pub(crate) struct LongKernel {
    flag: Signal,
    pub(crate) running: Completion,
}

impl LongKernel {
    pub(crate) fn start(module: &Module, queue: &mut Queue) -> Result<Self> {
        Self::start_on(ONE, module, queue)
    }

    pub(crate) fn start_on(grid: Grid, module: &Module, queue: &mut Queue) -> Result<Self> {
        let (spin, flag) = (module.kernel("spin_until")?, queue.agent().signal(0)?);
        queue.prepare(&spin)?;
        // SAFETY: the kernel reads the low half of the signal's value, which outlives it.
        let running =
            unsafe { queue.launch(&spin, grid, (flag.address().offset(8), 20_000_000_u32)) }?;
        thread::sleep(Duration::from_millis(20));
        Ok(Self { flag, running })
    }

    #[track_caller]
    pub(crate) fn assert_running(&self) {
        assert!(
            !self.running.poll().unwrap(),
            "something waited for the running kernel"
        );
    }
}

impl Drop for LongKernel {
    fn drop(&mut self) {
        let _ = self.flag.set(1).and_then(|()| self.running.wait());
    }
}

/// One file of cases/, in each form that NVIDIA GPUs take.
pub(crate) struct Compiled {
    ptx: String,
    binaries: Vec<Vec<u8>>,
}

impl Compiled {
    /// Runs nvcc, unless the file is PTX. `AQL_TEST_CASES` may say where the folder has moved.
    pub(crate) fn new(file: &str, options: &str) -> Self {
        let here = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvidia/cases");
        let cases = path::absolute(env::var("AQL_TEST_CASES").unwrap_or(here.into()));
        let source = cases.unwrap().join(file);
        let Some(stem) = file.strip_suffix(".cu") else {
            return Self {
                ptx: fs::read_to_string(source).unwrap(),
                binaries: Vec::new(),
            };
        };
        let (folder, mut nvcc) = (tempfile::tempdir().unwrap(), Command::new("nvcc"));
        nvcc.args([
            "-std=c++17",
            "-fatbin",
            "--keep",
            "-gencode=arch=compute_90a,code=sm_90a",
        ]);
        nvcc.args(options.split_whitespace())
            .arg(source)
            .current_dir(&folder);
        assert!(nvcc.status().expect("nvcc is needed").success(), "{file}");
        let kept = |ending: &str| {
            let paths = fs::read_dir(&folder)
                .unwrap()
                .map(|entry| entry.unwrap().path());
            let mut paths =
                paths.filter(|path| path.extension().is_some_and(|found| found == ending));
            fs::read(
                paths
                    .next()
                    .unwrap_or_else(|| panic!("nvcc kept no {stem}.{ending}")),
            )
            .unwrap()
        };
        Self {
            ptx: String::from_utf8(kept("ptx")).unwrap(),
            binaries: vec![kept("cubin"), kept("fatbin")],
        }
    }

    pub(crate) fn cubin(&self) -> &[u8] {
        &self.binaries[0]
    }

    /// The PTX, and then any cubin and fatbin.
    pub(crate) fn forms(&self) -> impl Iterator<Item = (&'static str, Program<'_>)> {
        let binaries = self
            .binaries
            .iter()
            .map(|bytes| Program::new().cubin(bytes));
        ["PTX", "cubin", "fatbin"]
            .into_iter()
            .zip([Program::new().ptx(&self.ptx)].into_iter().chain(binaries))
    }
}
