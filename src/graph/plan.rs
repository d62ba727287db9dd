//! A compiled graph, and changes to it.

use super::graphviz::Graphviz;
use super::lowered::{COPIED, Lowered};
use super::record::Graph;
use crate::error::Result;
use crate::launch::{
    Argument, Blocks, Grid, Kernel, Launch, Needs, Recorded, Step, part_of, with_kernarg,
};
use crate::runtime::{AgentId, Label, Resource, Touches, Use};
use aql_packets::{DeviceAddress, KernelDispatch, Packet};
use std::fmt;
use std::ops::Range;

/// A compiled [`Graph`], which [`Queue::run`](crate::Queue::run) runs as often as you like.
///
/// Its steps are sorted into *phases*. Those of one phase may overlap, and each phase starts when the
/// one before has finished.
///
/// A plan owns what it points at: its kernels and buffers stay alive until it lets go of them, and
/// after that for as long as a run needs them. Changing or dropping it never alters a run in flight.
///
/// It borrows none of them, so threads must take turns by themselves. Work that another thread submits
/// during a call of `run` may overlap that run, even another run of the same plan. If the two conflict,
/// make the calls under one mutex.
pub struct Plan {
    graph: Graph,
    /// An error only if a change needed planning again, and that failed.
    lowered: Result<Lowered>,
}

impl Graph {
    /// Works out the order and the fences, and puts the arguments where the device reads them.
    ///
    /// This is set-up, in time close to linear in the steps. On NVIDIA it also compiles each kernel that
    /// is new to graphs, which waits for running kernels as a load does.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::Error::OutOfMemory), or [`Setup`](crate::Error::Setup) if the driver
    /// refuses for another reason.
    pub fn compile(mut self) -> Result<Plan> {
        Ok(Plan {
            lowered: Ok(Lowered::new(&mut self)?),
            graph: self,
        })
    }
}

impl Plan {
    /// Replaces one argument of `step`, for runs from now on. `index` counts the arguments as they were
    /// recorded, from 0.
    ///
    /// It takes constant time and makes no syscall if the argument is one of these:
    ///
    /// - a value, unless it gives the step a [bare address](Graph#steps-that-run-alone);
    /// - a range within one that the step was planned with. To move a slice about in a buffer, record
    ///   all that it will cover as an [`Indirect`](crate::Indirect) argument too, a mutable one if the
    ///   step writes it;
    /// - a buffer that no other argument of any step uses, or that all only read.
    ///
    /// If only the plan still held the old buffer, freeing that costs what any other drop does.
    ///
    /// Any other change could alter the order, so the graph is [compiled](Graph::compile) again. A step
    /// that has had a bare address runs alone until the next time that happens. So if a pointer in a
    /// value and its `Indirect` range are to change, one after the other, use
    /// [`assume_declared`](Graph::assume_declared).
    ///
    /// # Errors
    ///
    /// After these the plan is as it was:
    ///
    /// - [`Launch`](crate::Error::Launch) if the argument does not fit the kernel.
    /// - [`OutOfRange`](crate::Error::OutOfRange) if the step has no such argument.
    /// - [`Invalid`](crate::Error::Invalid) if the step is another graph's, or the argument is of
    ///   another kind than the one it replaces.
    ///
    /// If compiling fails, every run gives that error until a later change succeeds.
    pub fn set_argument(
        &mut self,
        step: Step,
        index: usize,
        argument: impl Argument,
    ) -> Result<()> {
        let at = self.graph.index(step)?;
        let (node, mut pattern) = (&mut self.graph.nodes[at], [0; 4]);
        let part = match node.transfer {
            Some(transfer) => transfer.argument(node, index, part_of(&argument), &mut pattern)?,
            None => part_of(&argument),
        };
        let keeps_order = node.set_argument(index, part, &mut self.graph.held)?;
        self.update(at, keeps_order)
    }

    /// Replaces the grid of `step`, in constant time, for runs from now on. It fails as
    /// [`set_argument`](Self::set_argument) does.
    pub fn set_grid(&mut self, step: Step, grid: Grid) -> Result<()> {
        self.set_launch(step, |mut launch| {
            launch.grid = grid;
            launch
        })
    }

    /// Replaces the [group memory](Launch::group_memory) of `step`, as [`set_grid`](Self::set_grid)
    /// does its grid.
    pub fn set_group_memory(&mut self, step: Step, bytes: u32) -> Result<()> {
        self.set_launch(step, |launch| launch.group_memory(bytes))
    }

    /// The plan in Graphviz's language, for `dot -Tsvg`. Steps are numbered as recorded, and each phase
    /// is a row. For each range of a step, an edge comes from the last step that it must wait for, and
    /// says why.
    pub fn graphviz(&self) -> impl fmt::Display {
        Graphviz {
            nodes: &self.graph.nodes,
            places: self.lowered.as_ref().map_or(&[], |it| &it.places),
        }
    }

    fn set_launch(&mut self, step: Step, change: impl FnOnce(Launch) -> Launch) -> Result<()> {
        let at = self.graph.index(step)?;
        let node = &mut self.graph.nodes[at];
        node.set_launch(change(node.launch))?;
        self.graph.needs = self.graph.needs.max(node.kernel.needs_for(node.launch));
        self.update(at, true)
    }

    /// Follows a change to the step at `index`.
    fn update(&mut self, index: usize, keeps_order: bool) -> Result<()> {
        let node = &self.graph.nodes[index];
        match &mut self.lowered {
            Ok(lowered) if lowered.places[index].is_alone => lowered.update(index, node),
            Ok(lowered) if keeps_order && node.alone().is_none() => lowered.update(index, node),
            _ => self.lowered = Lowered::new(&mut self.graph),
        }
        self.lowered.as_ref().map(drop).map_err(Clone::clone)
    }

    fn kernel_at(&self, position: usize) -> (&Kernel, &[u8]) {
        let lowered = self.lowered.as_ref().expect("it gave its packets");
        let node = &self.graph.nodes[lowered.order[position]];
        (&node.kernel, &node.block)
    }

    /// Puts the arguments of the step at `position` in the `nth` of `blocks`. Few steps need this, and
    /// inlined it would slow the loop over all the rest.
    ///
    /// # Safety
    ///
    /// As for [`Blocks::put`].
    #[cold]
    #[inline(never)]
    unsafe fn copy_arguments(
        &self,
        position: usize,
        blocks: &impl Blocks,
        nth: usize,
    ) -> DeviceAddress {
        let (kernel, arguments) = self.kernel_at(position);
        // SAFETY: the caller's promise.
        unsafe { blocks.put(nth, arguments, kernel) }
    }
}

impl Touches for Plan {
    fn try_for_each<E>(
        &self,
        mut each: impl FnMut(&Resource, Use) -> Result<(), E>,
    ) -> Result<(), E> {
        self.graph.held.try_for_each(&mut each)?;
        let mut own = self.lowered.iter().map(Lowered::own_use);
        own.try_for_each(|(resource, how)| each(resource, how))
    }
}

impl Recorded for Plan {
    fn agent(&self) -> AgentId {
        self.graph.agent.id()
    }

    fn needs(&self) -> Needs {
        self.graph.needs
    }

    fn exact_scratch_waves(&self) -> u32 {
        let nodes = self.graph.nodes.iter();
        nodes.fold(0, |most, it| most.max(it.kernel.scratch_waves(it.launch)))
    }

    fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.graph.nodes.iter().map(|node| &node.kernel)
    }

    fn packets(&self, is_resident: bool, is_profiling: bool) -> Result<&[KernelDispatch]> {
        let lowered = self.lowered.as_ref().map_err(Clone::clone)?;
        lowered.packets(is_resident, is_profiling)
    }

    fn label(&self, position: usize) -> Label {
        self.kernel_at(position).0.label()
    }

    fn places_many(&self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn place(
        &self,
        packets: &[KernelDispatch],
        part: Range<usize>,
        blocks: impl Blocks,
    ) -> impl Iterator<Item = Packet> {
        let first = part.start;
        packets[part].iter().enumerate().map(move |(nth, packet)| {
            with_kernarg(packet, |kernarg| match kernarg {
                // SAFETY: each packet has a block, which its kernel's arguments fit.
                COPIED => unsafe { self.copy_arguments(first + nth, &blocks, nth) },
                written => written,
            })
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.graph).finish()
    }
}
