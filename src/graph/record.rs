//! Recording a graph.

use super::node::Node;
use super::transfer::Transfers;
use crate::error::{Error, Result};
use crate::launch::{Arguments, HeldResources, Kernel, Launch, Needs, Recording, Step};
use crate::runtime::Agent;
use std::fmt;

/// The most steps in a graph. Each takes some hundreds of bytes.
const MOST_STEPS: usize = 1 << 24;

/// Launches, copies and fills, recorded in order, to be [compiled](Self::compile) and run many times.
///
/// A run gives the result of running the steps one after another. But each step says what it reads
/// (`&`) and writes (`&mut`), so those that do not conflict can overlap, and the rest get the least
/// fence that will do. Conflicts are by byte range, so slices of one buffer are independent. Memory
/// that is imported twice counts as different memory, so pass slices of one import.
///
/// ```
/// # use aql::{Agent, Grid};
/// # let agent = Agent::best()?;
/// let scale_add = agent.load(&aql_kernels::program())?.kernel("scale_add")?;
/// let (mut x, mut y) = (agent.buffer::<u32>(2)?, agent.buffer::<u32>(4)?);
/// let grid = Grid::blocks(1, 64);
///
/// let mut graph = agent.graph();
/// graph.fill(&mut x, 7)?;
/// graph.launch(&scale_add, grid, (&x, y.slice_mut(..2)?, 2u32, 0u32, 2u32))?;
/// let second = graph.launch(&scale_add, grid, (&x, y.slice_mut(2..)?, 3u32, 0u32, 2u32))?;
/// let mut plan = graph.compile()?;
///
/// let mut queue = agent.queue()?;
/// // Each launch reads two elements of `x`, and writes the two of its slice.
/// unsafe { queue.run(&plan) }?;
/// assert_eq!(y.to_vec()?, [14, 14, 21, 21]);
///
/// plan.set_argument(second, 2, 10u32)?;
/// unsafe { queue.run(&plan) }?;
/// assert_eq!(y.to_vec()?, [14, 14, 70, 70]);
/// # Ok::<(), aql::Error>(())
/// ```
///
/// # Steps that run alone
///
/// A step that may touch more than its arguments declare is ordered against every other, unless you
/// [say otherwise](Self::assume_declared):
///
/// - One with a *bare address*: eight aligned bytes of a value, from 2³² to 2⁴⁸, that lie in none of its
///   [`Indirect`](crate::Indirect) ranges. Two small integers in a struct can look like one.
/// - One whose kernel may use its module's globals, or print. On AMD GPUs that is any kernel with a
///   call or a table; on NVIDIA, any from a cubin; and on the CPU, any of a module that has a global.
///
/// A [cooperative](Launch::cooperative) launch always runs alone. Pointers that are kept *in a buffer*
/// cannot be seen, so name what they point to as `Indirect`.
pub struct Graph {
    pub(super) agent: Agent,
    recording: Recording,
    pub(super) nodes: Vec<Node>,
    pub(super) held: HeldResources,
    pub(super) needs: Needs,
    /// Loaded with the first copy or fill.
    pub(super) transfers: Option<Transfers>,
}

impl Agent {
    /// An empty graph for this agent's queues.
    pub fn graph(&self) -> Graph {
        Graph {
            agent: self.clone(),
            recording: Recording::new(),
            nodes: Vec::new(),
            held: HeldResources::default(),
            needs: Needs::default(),
            transfers: None,
        }
    }
}

impl Graph {
    /// Checks a launch and records it. Nothing runs yet. The launch's own
    /// [barrier](Launch::barrier) and [fences](Launch::fences) are not used.
    ///
    /// # Errors
    ///
    /// [`Error::Launch`] if the arguments or the grid do not fit the kernel, and [`Error::Invalid`]
    /// after 2²⁴ steps.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Step> {
        let (index, launch) = (self.nodes.len(), launch.into());
        if index == MOST_STEPS {
            return Err(Error::Invalid("a graph has at most 16,777,216 steps"));
        }
        let node = Node::new(self.agent.id(), kernel, launch, &arguments, &mut self.held)?;
        self.needs = self.needs.max(kernel.needs_for(launch));
        self.nodes.push(node);
        Ok(self.recording.step(index))
    }

    /// Says that no other step conflicts with `step` over anything but the buffers among their
    /// arguments, so that it need not [run alone](Self#steps-that-run-alone). It becomes part of what
    /// the caller of [`run`](crate::Queue::run) vouches for.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the step is another graph's.
    pub fn assume_declared(&mut self, step: Step) -> Result<()> {
        let index = self.index(step)?;
        self.nodes[index].is_declared = true;
        Ok(())
    }

    pub(super) fn index(&self, step: Step) -> Result<usize> {
        (self.recording.index(step)).ok_or(Error::Invalid("the step is of another graph"))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Graph ")?;
        let names = self.nodes.iter().map(|node| node.kernel.name());
        f.debug_list().entries(names).finish()
    }
}
