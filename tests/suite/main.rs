//! The end-to-end tests.

mod kernels;
mod rig;
mod simulated;
