//! The AMD back end on the simulator, whose rules come from the Linux driver's source.

mod needed_fences;
mod plans;
mod profiles;
mod services;
mod syscalls;

use aql::{Agent, AgentKind, Module};

/// The simulated GPU, with the test kernels loaded.
fn open() -> (Agent, Module) {
    let agent = Agent::open(AgentKind::Amd).unwrap();
    let module = agent.load(&aql_kernels::program()).unwrap();
    (agent, module)
}
