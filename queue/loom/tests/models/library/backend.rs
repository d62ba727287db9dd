//! In place of src/backend/mod.rs: the real traits, and one agent, whose device is a model.

#[path = "../../../../../src/backend/agent.rs"]
mod agent;
#[path = "../../../../../src/backend/code.rs"]
mod code;
#[path = "../../../../../src/backend/graph.rs"]
mod graph;
#[path = "../../../../../src/backend/memory.rs"]
mod memory;
#[path = "../../../../../src/backend/queue.rs"]
mod queue;
#[path = "../../../../../src/backend/hidden.rs"]
mod real_hidden;
#[path = "../../../../../src/backend/residency.rs"]
mod residency;
#[path = "../../../../../src/backend/stream.rs"]
mod stream;

pub(crate) use {agent::*, code::*, graph::*, memory::*, queue::*, residency::*, stream::*};

use crate::error::{Cause, Error};
use crate::kinds::{AgentKind, Selector};

/// Small rings wrap within what loom can explore.
pub(crate) const SMALLEST_RING: usize = 1;

pub(crate) fn open(_wanted: Selector) -> Result<Box<dyn Backend>, Cause> {
    Ok(Box::new(crate::library::agent::ModelAgent::new()))
}

pub(crate) fn by_preference(kind: AgentKind) -> Vec<Selector> {
    vec![kind.into()]
}

pub(crate) fn start_rocr() -> Result<(), Error> {
    unreachable!("no model has another runtime")
}

pub(crate) fn has_died(_error: &Error) -> bool {
    false
}

pub(crate) fn count(_kind: AgentKind) -> u32 {
    0
}

/// No model forks.
#[derive(Clone, Copy)]
pub(crate) struct Epoch;

impl Epoch {
    pub(crate) fn watch() -> std::io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn is_inherited(self) -> bool {
        false
    }
}

/// Loom cannot see plain stores. But the library shows every argument block that it writes to the
/// kernel's hidden arguments, and these tell loom of it.
pub(crate) mod hidden {
    pub(crate) use super::real_hidden::*;
    use aql_packets::DeviceAddress;

    #[derive(Debug, Default)]
    pub(crate) struct Hidden(super::real_hidden::Hidden);

    impl Hidden {
        pub(crate) fn place(&self, _block: &mut [u8], at: DeviceAddress, _queue: DeviceAddress) {
            crate::library::memory::shadow(at).write(at.get());
        }

        /// So that a batch shows each step's block.
        pub(crate) fn depends_on_place(&self, _is_cooperative: bool) -> bool {
            true
        }
    }

    impl std::ops::Deref for Hidden {
        type Target = super::real_hidden::Hidden;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}
