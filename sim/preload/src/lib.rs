//! The simulator itself: a library that `kfd-sim` preloads under a program.
//!
//! `interpose` takes over the C library's entry points and passes on whatever does not concern a
//! simulated path or descriptor. `driver` answers as amdkfd would, and `gpu` is the thread that
//! plays the packet processors and copy engines. One lock, in `process`, covers both.

#[macro_use]
mod log;

mod driver;
mod files;
mod gpu;
mod host;
mod interpose;
mod process;
