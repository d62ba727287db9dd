//! Work of many steps, described once as data so that every runtime does exactly the same.

mod cpu;
mod ours;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::cpu::noise;
pub(crate) use self::ours::Ours;
use crate::measure::interrupt;

/// The kernels of `kernels/workloads.c`, compiled.
pub(crate) static AMDGPU: &[u8] = include_bytes!("../../kernels/workloads.bundle");
pub(crate) static PTX: &str = include_str!("../../kernels/workloads.ptx");

/// One of a workload's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allocation {
    pub(crate) words: usize,
    pub(crate) is_on_host: bool,
}

/// A range of an [`Allocation`], in 32-bit words.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tensor {
    pub(crate) allocation: usize,
    pub(crate) start: usize,
    pub(crate) words: usize,
}

impl Tensor {
    pub(crate) fn part(self, start: usize, words: usize) -> Self {
        assert!(start + words <= self.words, "a part is outside its tensor");
        Self {
            start: self.start + start,
            words,
            ..self
        }
    }

    /// Where it starts, given where each allocation does.
    pub(crate) fn address(self, allocations: &[u64]) -> u64 {
        allocations[self.allocation] + 4 * self.start as u64
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Read(Tensor),
    /// The kernel may read it too.
    Write(Tensor),
    Value(u32),
}

/// A size as an argument.
pub(crate) fn count(size: usize) -> Argument {
    Argument::Value(size.try_into().expect("the kernels count in 32 bits"))
}

/// A launch. Whoever makes one vouches that its kernel keeps to its tensors, which are each in
/// another allocation.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) kernel: String,
    pub(crate) groups: u32,
    pub(crate) threads: u32,
    pub(crate) group_memory: u32,
    pub(crate) arguments: Vec<Argument>,
}

impl Step {
    pub(crate) fn new(kernel: &str, groups: usize, threads: usize, arguments: &[Argument]) -> Self {
        Self {
            kernel: kernel.into(),
            groups: groups as u32,
            threads: threads as u32,
            group_memory: 0,
            arguments: arguments.into(),
        }
    }

    /// A kernel with a work-item for each of `items`, whose last argument is that count.
    pub(crate) fn for_each(kernel: &str, items: usize, arguments: &[Argument]) -> Self {
        let arguments = [arguments, &[count(items)]].concat();
        Self::new(kernel, items.div_ceil(256), 256, &arguments)
    }

    pub(crate) fn fill(tensor: Tensor, value: u32) -> Self {
        let arguments = [Argument::Write(tensor), Argument::Value(value)];
        Self::for_each("fill", tensor.words, &arguments)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Workload {
    pub(crate) allocations: Vec<Allocation>,
    /// These run once.
    pub(crate) set_up: Vec<Step>,
    /// These start each turn, and leave nothing of the last turn's results.
    pub(crate) reset: Vec<Step>,
    /// These are timed, `passes` times in a turn.
    pub(crate) steps: Vec<Step>,
    pub(crate) passes: usize,
    pub(crate) results: Vec<Tensor>,
}

impl Workload {
    pub(crate) fn on_device(&mut self, words: usize) -> Tensor {
        self.allocate(words, false)
    }

    pub(crate) fn on_host(&mut self, words: usize) -> Tensor {
        self.allocate(words, true)
    }

    fn allocate(&mut self, words: usize, is_on_host: bool) -> Tensor {
        self.allocations.push(Allocation { words, is_on_host });
        Tensor {
            allocation: self.allocations.len() - 1,
            start: 0,
            words,
        }
    }
}

/// This library or a peer, with the kernels loaded and a workload's memory allocated.
pub(crate) trait Runtime {
    /// Steps that are ready to run.
    type Recording;

    fn launches(&mut self, steps: &[Step]) -> Result<Self::Recording>;

    fn graph(&mut self, steps: &[Step]) -> Result<Self::Recording>;

    /// Submits the steps, and spins until they have finished.
    fn run(&mut self, recording: &Self::Recording) -> Result<()>;

    fn read(&mut self, tensor: Tensor) -> Result<Vec<u32>>;
}

/// The time of each pass, and then the contents of [`Workload::results`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) times: Vec<Duration>,
    pub(crate) results: Vec<Vec<u32>>,
}

/// A runtime in which a workload has been set up.
pub(crate) struct Runner<R: Runtime> {
    reset: R::Recording,
    runtime: R,
    workload: Rc<Workload>,
}

impl<R: Runtime> Runner<R> {
    pub(crate) fn new(mut runtime: R, workload: &Rc<Workload>) -> Result<Self> {
        let set_up = runtime.launches(&workload.set_up)?;
        runtime.run(&set_up)?;
        Ok(Self {
            reset: runtime.launches(&workload.reset)?,
            runtime,
            workload: workload.clone(),
        })
    }

    /// The timed steps, recorded in some `way` such as [`Runtime::graph`].
    pub(crate) fn record(&mut self, way: Way<R>) -> Result<R::Recording> {
        way(&mut self.runtime, &self.workload.steps)
    }

    pub(crate) fn turn(&mut self, recording: &R::Recording) -> Result<Turn> {
        self.runtime.run(&self.reset)?;
        let pass = |_| {
            interrupt::check()?;
            let start = Instant::now();
            self.runtime.run(recording)?;
            Ok(start.elapsed())
        };
        let times = (0..self.workload.passes).map(pass).collect::<Result<_>>()?;
        let results = (self.workload.results.iter()).map(|&tensor| self.runtime.read(tensor));
        Ok(Turn {
            times,
            results: results.collect::<Result<_>>()?,
        })
    }
}

/// A way to record steps.
pub(crate) type Way<R> = fn(&mut R, &[Step]) -> Result<<R as Runtime>::Recording>;
