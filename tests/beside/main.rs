//! One process with HIP or CUDA in it as well.
//!
//! `turns`, `wrapping` and `faults` need the runtime that goes with `AQL_TEST_AGENT`, `amd` or `cuda`,
//! and `guest` and `releasing` need HIP. Run them one at a time, and each of `faults` in a process of
//! its own. With `AQL_TEST_FIRST` set, the agent is opened before HIP starts.
//!
//! `simulated` runs them beside the HIP in `ROCR_PREFIX`, and `stand_in` on a stand-in for CUDA.

#[cfg(feature = "cuda")]
mod capturing;
#[cfg(feature = "cuda")]
mod cuda;
mod faults;
mod guest;
mod hip;
mod releasing;
mod rig;
mod simulated;
#[cfg(feature = "cuda")]
mod stand_in;
mod turns;
mod wrapping;
