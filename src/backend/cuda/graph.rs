//! Plans on an NVIDIA GPU.

use super::error::setup;
use crate::backend::{DeviceGraph, GraphBuilder, GraphStep};
use crate::error::Result;
use aql_cuda::{Device, Graph, Step};
use aql_packets::KernelDispatch;

pub(super) struct Builder {
    pub(super) device: Device,
    pub(super) steps: Vec<Step>,
}

fn convert(step: GraphStep<'_>) -> Step {
    let reads = step.reads.map(|read| (read.addresses, read.is_constant));
    Step::new(step.packet, step.arguments, reads)
}

impl GraphBuilder for Builder {
    fn push(&mut self, step: GraphStep<'_>) {
        self.steps.push(convert(step));
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn DeviceGraph>> {
        Ok(Box::new(self.device.graph(self.steps).map_err(setup)?))
    }
}

impl DeviceGraph for Graph {
    fn packet(&self) -> KernelDispatch {
        self.packet()
    }

    fn timed_packet(&self, position: usize) -> KernelDispatch {
        self.timed_packet(position)
    }

    fn change(&self, position: usize, step: GraphStep<'_>, is_idle: bool) {
        self.change(position, convert(step), is_idle);
    }
}
