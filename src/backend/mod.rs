//! What the library asks of a kind of agent.
//!
//! These traits are for set-up, sleeping and copies. A back end hands over a ring and
//! from there on has no part in a launch.

mod agent;
mod amd;
mod code;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod graph;
pub(crate) mod hidden;
mod host;
mod memory;
mod queue;
mod residency;
mod ring_copier;
mod stream;

pub(crate) use agent::{AgentFunction, Backend, Clock, Description, EventAge};
pub(crate) use amd::start_rocr;
pub(crate) use aql_kfd::Epoch;
#[cfg(feature = "cuda")]
pub(crate) use code::LaunchRules;
pub(crate) use code::{Code, Global, Image, KernelCopy, KernelSpec, Workgroups};
pub(crate) use graph::{DeviceGraph, GraphBuilder, GraphStep, Read};
pub(crate) use hidden::Hidden;
pub(crate) use memory::{Foreign, Memory, host_start};
pub(crate) use queue::{Command, Copier, Dispatcher, Engine, QueueSpec};
pub(crate) use residency::{Cooperation, Engines, Residency};
pub(crate) use stream::{RawStream, SignalStream, StreamLink};

use crate::error::{Cause, Error, Result};
use crate::kinds::{AgentKind, Selector};

/// The fewest slots that every back end's ring can have.
pub(crate) const SMALLEST_RING: usize = 64;

/// Opens an agent. The error of one that is absent or unusable becomes `Error::NoAgent`.
pub(crate) fn open(wanted: Selector) -> Result<Box<dyn Backend>, Cause> {
    match wanted.kind() {
        AgentKind::Amd => amd::open(wanted.ordinal()),
        #[cfg(feature = "cuda")]
        AgentKind::Cuda => cuda::open(wanted),
        #[cfg(not(feature = "cuda"))]
        AgentKind::Cuda => Err(Cause::new("aql was built without its `cuda` feature")),
        AgentKind::Cpu => cpu::open(wanted),
    }
}

/// The agents of `kind` to try, the best first. Without a choice it is the kind alone, whose error
/// says why there is none.
pub(crate) fn by_preference(kind: AgentKind) -> Vec<Selector> {
    let mut ordinals: Vec<_> = (0..count(kind)).collect();
    if ordinals.len() < 2 {
        return vec![kind.into()];
    }
    ordinals.sort_by_key(|&ordinal| kind == AgentKind::Amd && amd::is_integrated(ordinal));
    let selectors = ordinals.into_iter().map(|n| Selector::nth(kind, n));
    selectors.collect()
}

/// Whether `error` says that an agent which this process has used is dead.
pub(crate) fn has_died(error: &Error) -> bool {
    matches!(error, Error::NoAgent { cause, .. } if amd::has_died(cause))
}

/// How many agents of `kind` are visible, found without opening any.
pub(crate) fn count(kind: AgentKind) -> u32 {
    match kind {
        AgentKind::Amd => amd::count(),
        #[cfg(feature = "cuda")]
        AgentKind::Cuda => cuda::count(),
        #[cfg(not(feature = "cuda"))]
        AgentKind::Cuda => 0,
        AgentKind::Cpu => 1,
    }
}
