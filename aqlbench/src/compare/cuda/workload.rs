//! Workloads through CUDA, in memory of its own.

use std::collections::BTreeSet;
use std::slice;

use anyhow::{Result, ensure};
use aql::Agent;
use aql_cuda::driver::Handle;

use super::native::{Call, Edges, Native, PAGE_WORDS};
use crate::workload::{Allocation, Argument, PTX, Runtime, Step, Tensor, Workload};

pub(crate) struct Cuda {
    native: Native,
    allocations: Vec<Allocation>,
    addresses: Vec<u64>,
}

pub(crate) enum Recording {
    Launches(Vec<Call>),
    Graph(Handle),
}

impl Cuda {
    pub(crate) fn new(agent: &Agent, workload: &Workload) -> Result<Self> {
        let native = Native::new(agent, PTX)?;
        let allocate = |&Allocation { words, is_on_host }| {
            if !is_on_host {
                return native.device_words(words, 0);
            }
            ensure!(words <= PAGE_WORDS, "a host tensor is larger than a page");
            Ok(native.host_page()? as u64)
        };
        Ok(Self {
            addresses: (workload.allocations.iter().map(allocate)).collect::<Result<_>>()?,
            allocations: workload.allocations.clone(),
            native,
        })
    }

    /// A line of kernels, each of which lets the next one start at once.
    pub(crate) fn dependent_launch_graph(&mut self, steps: &[Step]) -> Result<Recording> {
        let calls = self.calls(self.native.load_with_dependent_launch(PTX)?, steps)?;
        let graph = self.native.graph(&calls, Edges::Programmatic);
        graph.map(Recording::Graph)
    }

    /// A graph with only the edges that the tensors call for.
    pub(crate) fn wide_graph(&mut self, steps: &[Step]) -> Result<Recording> {
        let (calls, after) = (self.calls(self.native.module, steps)?, dependencies(steps));
        let graph = self.native.graph(&calls, Edges::Listed(&after));
        graph.map(Recording::Graph)
    }

    fn calls(&self, module: Handle, steps: &[Step]) -> Result<Vec<Call>> {
        let driver = self.native.context.enter()?;
        let value = |argument: &Argument| match *argument {
            Argument::Read(tensor) | Argument::Write(tensor) => tensor.address(&self.addresses),
            Argument::Value(value) => value.into(),
        };
        let call = |step: &Step| {
            // SAFETY: the module is this context's.
            let function = unsafe { driver.function(module, &step.kernel) }?;
            let values = Vec::from_iter(step.arguments.iter().map(value));
            Ok(Call::new(function, step.groups, step.threads, &values).shared(step.group_memory))
        };
        steps.iter().map(call).collect()
    }
}

impl Runtime for Cuda {
    type Recording = Recording;

    fn launches(&mut self, steps: &[Step]) -> Result<Recording> {
        (self.calls(self.native.module, steps)).map(Recording::Launches)
    }

    fn graph(&mut self, steps: &[Step]) -> Result<Recording> {
        let calls = self.calls(self.native.module, steps)?;
        self.native.graph(&calls, Edges::Line).map(Recording::Graph)
    }

    fn run(&mut self, recording: &Recording) -> Result<()> {
        let (native, driver) = (&self.native, self.native.context.enter()?);
        // SAFETY: each step's kernel keeps to its tensors, which live as long as the context.
        unsafe {
            match recording {
                Recording::Launches(calls) => {
                    (calls.iter()).try_for_each(|call| native.launch(&driver, call))?;
                }
                Recording::Graph(graph) => driver.cuGraphLaunch(*graph, native.stream)?,
            }
        }
        native.synchronize(&driver)
    }

    fn read(&mut self, tensor: Tensor) -> Result<Vec<u32>> {
        let address = tensor.address(&self.addresses);
        if !self.allocations[tensor.allocation].is_on_host {
            return self.native.read(address, tensor.words);
        }
        // SAFETY: the tensor is within its page, and no kernel is running.
        Ok(unsafe { slice::from_raw_parts(address as *const u32, tensor.words) }.into())
    }
}

fn conflict(a: &Argument, b: &Argument) -> bool {
    use Argument::{Read, Write};
    let ((Write(a), Read(b) | Write(b)) | (Read(a), Write(b))) = (a, b) else {
        return false;
    };
    a.allocation == b.allocation && a.start < b.start + b.words && b.start < a.start + a.words
}

/// The steps that each must follow, without those that it follows through others.
fn dependencies(steps: &[Step]) -> Vec<Vec<usize>> {
    let mut ancestors = Vec::<BTreeSet<usize>>::new();
    let direct = |(index, step): (usize, &Step)| {
        let (mut all, mut direct) = (BTreeSet::new(), Vec::new());
        for earlier in (0..index).rev() {
            let conflicts = |a| steps[earlier].arguments.iter().any(|b| conflict(a, b));
            if step.arguments.iter().any(conflicts) && all.insert(earlier) {
                all.extend(&ancestors[earlier]);
                direct.push(earlier);
            }
        }
        ancestors.push(all);
        direct
    };
    steps.iter().enumerate().map(direct).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::large;

    #[test]
    fn a_wide_graph_has_the_edges_that_it_needs_and_no_more() {
        let after = dependencies(&large::workload(large::WITHIN_L2).steps[..6]);
        assert_eq!(after, [&[][..], &[], &[1, 0], &[2], &[2], &[4, 3]]);
    }
}
