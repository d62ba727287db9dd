//! What the AMD path does when things go wrong, through the public API, on the simulator.
//!
//! Each case runs in a process of its own, and fails if it breaks one of the simulator's rules.

mod choosing;
mod faults;
mod fork;
mod hangs;
mod lifetimes;
mod limits;
mod refusals;
mod rig;
mod sleeping;
