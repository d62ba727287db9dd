//! What every test starts from.

use aql::{Agent, Kernel, Module, Queue, Selector};
use std::env;

/// The agent under test, with the test kernels loaded.
pub(crate) struct Rig {
    pub(crate) agent: Agent,
    pub(crate) module: Module,
}

/// Opens the agent that `AQL_TEST_AGENT` names.
pub(crate) fn open() -> Agent {
    let name = env::var("AQL_TEST_AGENT").unwrap_or_else(|_| "cpu".into());
    let opened = name.parse::<Selector>().and_then(Agent::open);
    opened.unwrap_or_else(|error| panic!("AQL_TEST_AGENT={name}: {error}"))
}

impl Rig {
    pub(crate) fn new() -> Self {
        let agent = open();
        let module = agent.load(&aql_kernels::program()).unwrap();
        Self { agent, module }
    }

    pub(crate) fn kernel(&self, name: &str) -> Kernel {
        self.module.kernel(name).unwrap()
    }

    pub(crate) fn queue(&self) -> Queue {
        self.agent.queue().unwrap()
    }
}
