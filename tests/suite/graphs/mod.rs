//! Graphs and their plans.

mod changes;
mod order;
mod random;
mod running;
mod stale;
mod transfers;

use crate::rig::{Rig, over};
use aql::{
    AgentKind, Arguments, Completion, Graph, Launch, Plan, Queue, QueueBuilder, Result, Slice,
    SliceMut, Step,
};

impl Rig {
    /// The options of a small queue that runs plans, as no resident NVIDIA queue does.
    pub(crate) fn plan_options(&self) -> QueueBuilder {
        self.options().resident(false)
    }

    fn plan_queue(&self) -> Queue {
        self.plan_options().build().unwrap()
    }

    /// Records a test kernel that uses no global and no bare address. Only the CPU agent cannot tell.
    pub(crate) fn record(
        &self,
        graph: &mut Graph,
        name: &str,
        launch: impl Into<Launch>,
        arguments: impl Arguments,
    ) -> Result<Step> {
        let step = graph.launch(&self.module.kernel(name)?, launch, arguments)?;
        if self.agent.kind() == AgentKind::Cpu {
            graph.assume_declared(step)?;
        }
        Ok(step)
    }

    /// Records what [`Rig::step`] launches.
    fn record_step<'b>(
        &self,
        graph: &mut Graph,
        from: impl Into<Slice<'b, u32>>,
        to: impl Into<SliceMut<'b, u32>>,
    ) -> Result<Step> {
        let (from, to) = (from.into(), to.into());
        let n = to.len();
        self.record(
            graph,
            "scale_add",
            over(n),
            (from, to, 3u32, 1u32, n as u32),
        )
    }
}

/// Runs a plan of test kernels, whose descriptions the arguments must fit.
fn run(queue: &mut Queue, plan: &Plan) -> Result<Completion> {
    // SAFETY: the test kernels do what their descriptions say.
    unsafe { queue.run(plan) }
}

/// The steps of each phase, by their numbers, as the plan prints them.
fn phases(plan: &Plan) -> Vec<Vec<usize>> {
    let text = plan.graphviz().to_string();
    let steps = |phase: &str| {
        let labelled = phase
            .lines()
            .filter_map(|line| line.trim().split_once(" ["));
        (labelled.filter_map(|(step, _)| step.parse().ok())).collect()
    };
    text.split("subgraph").skip(1).map(steps).collect()
}
