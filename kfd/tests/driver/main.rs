//! The crate alone, against a driver. On a machine with an AMD GPU, add `-- --ignored`.

mod gpu;
mod rig;
mod simulated;
mod traps;
