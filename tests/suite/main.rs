//! The end-to-end tests. They run on the agent that `AQL_TEST_AGENT` names: `cpu`, which is the
//! default, `amd[:N]` or `cuda[:N]`. If that agent is missing they fail. With `AQL_TEST_RESIDENT` set,
//! most of their queues are resident ones. With `AQL_TEST_ROCR` set, the agent is ROCr's guest.
//!
//! A runner for a limited agent chooses modules by what they need:
//!
//! | Modules | Need |
//! |---|---|
//! | `packets`, `waiting` | barrier packets and the empty kernel |
//! | `kernels`, `launches`, `bad_input`, `batches`, `device_arguments`, `graphs`, `queues`, `tracking` | kernels that compute |
//! | `syscalls` | those, and seccomp. `AQL_TEST_LAUNCHES` lowers its million launches |
//! | `closing`, `independence`, `random`, `data_path` | those, a copy engine and host import. `data_path::simulated` brings its own machines |
//! | `faults` | a device that reports faults. Each test has a process of its own |
//! | `host` | a device that takes none of the host's time. Each test has a process of its own |
//! | `amd` | gfx90a, gfx942 or gfx1100. Ignored by default |
//! | `cpu` | nothing: it always opens the CPU agent |
//! | `simulated` | nothing: it runs the other modules on the simulator |
//! | `stand_in` | the feature `cuda`: it runs the other modules on a stand-in for NVIDIA's driver |

mod amd;
mod bad_input;
mod batches;
mod closing;
mod cpu;
mod data_path;
mod device_arguments;
mod faults;
mod graphs;
mod host;
mod independence;
mod kernels;
mod launches;
mod packets;
mod queues;
mod random;
mod rig;
mod simulated;
#[cfg(feature = "cuda")]
mod stand_in;
mod syscalls;
mod tracking;
mod waiting;
