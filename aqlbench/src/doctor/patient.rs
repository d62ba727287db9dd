//! The process of one step, and what the steps share.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aql::{Agent, AgentKind, Feature, Kernel, QueueBuilder, Selector, Support};
use aql_kfd::{Gpu, Kfd};
use serde_json::Value;

use super::message::{Message, Status, send};

/// What a step that did not fail has to say.
pub(super) type Verdict = Result<(Status, String)>;

pub(super) fn passed(detail: impl Into<String>) -> Verdict {
    Ok((Status::Passed, detail.into()))
}

/// The GPU under examination.
pub(super) struct Patient {
    pub(super) selector: Selector,
    pub(super) timeout: Duration,
}

impl Patient {
    pub(super) fn open(&self) -> Result<Agent> {
        Ok(Agent::open(self.selector)?)
    }

    pub(super) fn queue(&self, agent: &Agent) -> QueueBuilder {
        agent.queue_builder().timeout(self.timeout)
    }

    /// Runs `step` if the GPU has `feature`.
    pub(super) fn with(&self, feature: Feature, step: impl FnOnce(&Agent) -> Verdict) -> Verdict {
        let agent = self.open()?;
        match agent.support(feature) {
            Support::Yes => step(&agent),
            Support::No(reason) => Ok((Status::Skipped, reason.to_string())),
        }
    }
}

pub(super) fn kernel(agent: &Agent, name: &str) -> Result<Kernel> {
    Ok(agent.load(&aql_kernels::program())?.kernel(name)?)
}

/// The same GPU, as the driver's crate has it.
pub(super) fn gpu(agent: &Agent) -> Result<&'static Gpu> {
    let (kfd, ordinal) = (Kfd::open()?, agent.selector().ordinal().unwrap_or(0));
    Ok(kfd.gpu(&kfd.topology().gpus()[ordinal as usize])?)
}

/// Why a kernel's trap would not be reported, if it would not.
pub(super) fn lacks_traps(agent: &Agent) -> Result<Option<&'static str>> {
    match agent.kind() {
        AgentKind::Amd => Ok(gpu(agent)?.lacks(aql_kfd::Feature::Traps)),
        _ => Ok(None),
    }
}

/// Fails at the first element that is not what `expected` says.
pub(super) fn verify(found: &[u32], expected: impl Fn(u32) -> u32) -> Result<()> {
    (0..).zip(found).try_for_each(|(index, &found)| {
        let expected = expected(index);
        ensure!(
            found == expected,
            "element {index} is {found:#x}, not {expected:#x}"
        );
        Ok(())
    })
}

/// Runs a part of a step, whose name is then reported whether it fails, hangs or crashes.
pub(super) fn stage(name: &str, part: impl FnOnce() -> Result<()>) -> Result<()> {
    send(Message::Verdict(Status::Failed, format!("began {name}")));
    part().with_context(|| name.to_owned())
}

pub(super) fn tell(key: &str, value: Value) {
    send(Message::Fact(key.into(), value));
}
