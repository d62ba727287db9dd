//! A planned graph as a queue submits it.

use super::node::Node;
use super::planner;
use super::record::Graph;
use crate::backend::{DeviceGraph, GraphBuilder, GraphStep, Read};
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::kinds::MemoryKind;
use crate::runtime::{Agent, Handle, Resource, Use};
use aql_packets::{DeviceAddress, KernelDispatch};
use aql_queue::Access;
use std::sync::Arc;

/// In place of a packet's `kernarg`: each run takes its own copy of the arguments.
pub(super) const COPIED: DeviceAddress = DeviceAddress::new(u64::MAX);

/// Each step's arguments start on a cache line.
const BLOCK_ALIGN: usize = 64;

pub(super) struct Lowered {
    /// The index of each step, in the order in which they start.
    pub(super) order: Vec<usize>,
    /// By the index of the step.
    pub(super) places: Vec<Place>,
    /// One for each step, in order.
    packets: Vec<KernelDispatch>,
    /// Keeps what the packets point to for as long as a run needs it.
    own: Handle,
    form: Form,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) phase: usize,
    /// Whether it was planned to run alone.
    pub(super) is_alone: bool,
    /// Its place in [`Lowered::order`].
    position: usize,
    begins_phase: bool,
}

enum Form {
    /// The packets are the steps. Each one's arguments were written once, at this address.
    Packets(Vec<DeviceAddress>),
    /// One packet runs the back end's graph. Those of the steps are for profiling queues.
    Device(Arc<dyn DeviceGraph>, KernelDispatch),
}

impl Lowered {
    /// Plans `graph` for the buffers that it has now.
    pub(super) fn new(graph: &mut Graph) -> Result<Self> {
        let (agent, nodes) = (&graph.agent, &mut graph.nodes);
        agent.free_finished();
        let places = place(nodes);
        let mut order = vec![0; nodes.len()];
        (places.iter().enumerate()).for_each(|(index, place)| order[place.position] = index);
        let steps = order
            .iter()
            .map(|&at| (&nodes[at], places[at].begins_phase));
        let (packets, own, form) = match agent.backend()?.graph_builder() {
            Some(builder) if !nodes.is_empty() => as_device_graph(agent, builder, steps)?,
            _ => as_packets(agent, steps)?,
        };
        Ok(Self {
            order,
            places,
            packets,
            own,
            form,
        })
    }

    /// Has later runs take `node`, which has changed but keeps its place.
    pub(super) fn update(&mut self, index: usize, node: &Node) {
        let (place, is_idle) = (self.places[index], !self.own.is_busy());
        let packet = node.packet(place.begins_phase);
        match &mut self.form {
            Form::Packets(blocks) => {
                let block = blocks[place.position];
                // SAFETY: the block lies in our memory, no run is using it, and `&mut self` keeps out
                // new ones.
                let write = || unsafe { self.own.memory().write(block, &node.block) }.is_ok();
                let is_written = is_idle && !node.depends_on_place() && write();
                let kernarg = if is_written { block } else { COPIED };
                self.packets[place.position] = KernelDispatch { kernarg, ..packet };
            }
            Form::Device(graph, run) => {
                with_step(node, packet, |step| {
                    graph.change(place.position, step, is_idle)
                });
                (*run, self.packets[0]) = (graph.packet(), graph.timed_packet(0));
            }
        }
    }

    pub(super) fn packets(
        &self,
        is_resident: bool,
        is_profiling: bool,
    ) -> Result<&[KernelDispatch]> {
        match &self.form {
            Form::Device(..) if is_resident => Err(Error::Invalid(
                "a resident NVIDIA queue cannot run a plan; run it on a default queue",
            )),
            Form::Device(_, run) if !is_profiling => Ok(std::slice::from_ref(run)),
            _ => Ok(&self.packets),
        }
    }

    /// What a run does to the plan's own resource. As a write, it keeps runs from overlapping; as a
    /// whole one, it does not mind that an earlier run never finished.
    pub(super) fn own_use(&self) -> (&Resource, Use) {
        match self.form {
            Form::Packets(_) => (&self.own, Use::Read),
            Form::Device(..) => (&self.own, Use::Overwrite),
        }
    }
}

/// Asks the planner, and notes in each buffer's range what it was planned for.
fn place(nodes: &mut [Node]) -> Vec<Place> {
    let footprints: Vec<_> = nodes.iter().map(Node::footprint).collect();
    let placements = planner::plan(&footprints);
    for (node, placement) in nodes.iter_mut().zip(&placements) {
        for (argument, &is_constant) in node.arguments.iter_mut().zip(&placement.is_constant) {
            if let Some(buffer) = &mut argument.buffer {
                (buffer.planned, buffer.is_constant) =
                    (buffer.touch.addresses.clone(), is_constant);
            }
        }
    }
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_by_key(|&index| placements[index].phase);
    let (mut places, mut last_phase) = (vec![Place::default(); nodes.len()], None);
    for (position, index) in order.into_iter().enumerate() {
        let phase = placements[index].phase;
        places[index] = Place {
            phase,
            is_alone: footprints[index].is_alone,
            position,
            begins_phase: last_phase.replace(phase) != Some(phase),
        };
    }
    places
}

fn as_packets<'n>(
    agent: &Agent,
    steps: impl Iterator<Item = (&'n Node, bool)> + Clone,
) -> Result<(Vec<KernelDispatch>, Handle, Form)> {
    let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
    for (node, _) in steps.clone() {
        let align = node.kernel.argument_align().max(BLOCK_ALIGN);
        bytes.resize(bytes.len().next_multiple_of(align), 0);
        offsets.push(bytes.len() as u64);
        bytes.extend_from_slice(&node.block);
    }
    // A kernel may load the whole of its last line.
    bytes.resize((bytes.len() + 1).next_multiple_of(BLOCK_ALIGN), 0);
    let memory = (agent.backend_with(Feature::VisibleDeviceMemory))
        .and_then(|_| agent.allocate(bytes.len(), MemoryKind::VisibleDevice))
        .or_else(|_| agent.allocate(bytes.len(), MemoryKind::Host))?;
    // SAFETY: the memory is new and this large.
    unsafe { memory.write(memory.address(), &bytes) }?;

    let blocks = Vec::from_iter(offsets.into_iter().map(|at| memory.address().offset(at)));
    let packets = steps.zip(&blocks).map(|((node, begins_phase), &block)| {
        let kernarg = if node.depends_on_place() {
            COPIED
        } else {
            block
        };
        KernelDispatch {
            kernarg,
            ..node.packet(begins_phase)
        }
    });
    Ok((
        packets.collect(),
        Handle::new(agent, memory),
        Form::Packets(blocks),
    ))
}

fn as_device_graph<'n>(
    agent: &Agent,
    mut builder: Box<dyn GraphBuilder>,
    steps: impl ExactSizeIterator<Item = (&'n Node, bool)>,
) -> Result<(Vec<KernelDispatch>, Handle, Form)> {
    let positions = 0..steps.len();
    for (node, begins_phase) in steps {
        with_step(node, node.packet(begins_phase), |step| builder.push(step));
    }
    let graph: Arc<dyn DeviceGraph> = builder.finish()?.into();
    let packets = positions.map(|position| graph.timed_packet(position));
    let (own, run) = (Handle::for_graph(agent, graph.clone()), graph.packet());
    Ok((packets.collect(), own, Form::Device(graph, run)))
}

/// Calls `then` with `node` as a back end takes it.
fn with_step<T>(node: &Node, packet: KernelDispatch, then: impl FnOnce(GraphStep<'_>) -> T) -> T {
    let local = node.buffers().filter(|it| !it.is_remote);
    let reads = local.filter(|it| it.touch.access == Access::Read);
    then(GraphStep {
        packet,
        arguments: &node.block,
        reads: &mut reads.map(|it| Read {
            addresses: it.touch.addresses.clone(),
            is_constant: it.is_constant,
        }),
    })
}
