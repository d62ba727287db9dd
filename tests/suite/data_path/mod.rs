//! The data path around a dispatch: memory, copies, dependencies, replay, futures and timestamps.

mod capabilities;
mod copies;
mod dependencies;
mod futures;
mod globals;
mod import;
mod memory;
mod replay;
mod rig;
mod simulated;
mod timestamps;
