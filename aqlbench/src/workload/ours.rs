//! Workloads through this library. It learns which slices each step reads and writes, and no more.

use std::rc::Rc;

use anyhow::{Context, Result};
use aql::{
    Agent, ArgumentList, Buffer, Grid, Kernel, Launch, MemoryKind, Module, Plan, Program, Queue,
    QueueBuilder, Wait,
};

use super::{AMDGPU, Allocation, Argument, PTX, Runner, Runtime, Step, Tensor, Workload, cpu};

pub(crate) struct Ours {
    queue: Queue,
    module: Module,
    buffers: Vec<Buffer<u32>>,
}

pub(crate) enum Recording {
    Launches(Vec<(Kernel, Step)>),
    Plan(Box<Plan>),
}

impl Recording {
    pub(crate) fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Launches(_) => None,
            Self::Plan(plan) => Some(plan),
        }
    }
}

impl Ours {
    pub(crate) fn start(
        agent: &Agent,
        queue: QueueBuilder,
        workload: &Rc<Workload>,
    ) -> Result<Runner<Self>> {
        let allocate = |&Allocation { words, is_on_host }| match is_on_host {
            true => agent.buffer_in(MemoryKind::Host, words),
            false => agent.buffer(words),
        };
        let ours = Self {
            buffers: (workload.allocations.iter().map(allocate)).collect::<Result<_, _>>()?,
            module: agent.load(&cpu::add_to(Program::new().amdgpu(AMDGPU).ptx(PTX)))?,
            queue: queue.wait(Wait::Spin).wait_when_full(true).build()?,
        };
        Runner::new(ours, workload)
    }
}

fn launch_of(step: &Step) -> Launch {
    let grid = Grid::blocks(step.groups as usize, step.threads as usize);
    Launch::new(grid).group_memory(step.group_memory)
}

fn arguments_of<'b>(step: &Step, buffers: &'b mut [Buffer<u32>]) -> Result<ArgumentList<'b>> {
    let mut unused: Vec<_> = buffers.iter_mut().map(Some).collect();
    let mut borrow = |tensor: Tensor| {
        let buffer = unused[tensor.allocation].take();
        let range = tensor.start..tensor.start + tensor.words;
        anyhow::Ok((buffer.context("a step names one buffer twice")?, range))
    };
    let mut list = ArgumentList::new();
    for &argument in &step.arguments {
        match argument {
            Argument::Read(tensor) => {
                let (buffer, range) = borrow(tensor)?;
                list.buffer(buffer.slice(range)?)
            }
            Argument::Write(tensor) => {
                let (buffer, range) = borrow(tensor)?;
                list.buffer(buffer.slice_mut(range)?)
            }
            Argument::Value(value) => list.value(value),
        };
    }
    Ok(list)
}

impl Runtime for Ours {
    type Recording = Recording;

    fn launches(&mut self, steps: &[Step]) -> Result<Recording> {
        let prepare = |step: &Step| {
            let kernel = self.module.kernel(&step.kernel)?;
            self.queue.prepare(&kernel)?;
            Ok((kernel, step.clone()))
        };
        let launches = steps.iter().map(prepare).collect::<Result<_>>()?;
        Ok(Recording::Launches(launches))
    }

    fn graph(&mut self, steps: &[Step]) -> Result<Recording> {
        let mut graph = self.queue.agent().graph();
        for step in steps {
            let arguments = arguments_of(step, &mut self.buffers)?;
            let kernel = self.module.kernel(&step.kernel)?;
            graph.launch(&kernel, launch_of(step), &arguments)?;
        }
        Ok(Recording::Plan(graph.compile()?.into()))
    }

    fn run(&mut self, recording: &Recording) -> Result<()> {
        let mut last = None;
        match recording {
            Recording::Launches(launches) => {
                for (kernel, step) in launches {
                    let arguments = arguments_of(step, &mut self.buffers)?;
                    // SAFETY: a step's kernel keeps to its tensors.
                    last = Some(unsafe { self.queue.launch(kernel, launch_of(step), &arguments) }?);
                }
            }
            // SAFETY: each step's kernel keeps to its tensors.
            Recording::Plan(plan) => last = Some(unsafe { self.queue.run(plan) }?),
        }
        Ok(last.map_or(Ok(()), aql::Completion::wait)?)
    }

    fn read(&mut self, tensor: Tensor) -> Result<Vec<u32>> {
        let mut words = vec![0; tensor.words];
        self.buffers[tensor.allocation].read(tensor.start, &mut words)?;
        Ok(words)
    }
}
