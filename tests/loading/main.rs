//! Kernels as clang compiles them from HIP and OpenCL, on a simulated gfx942.

mod cooperative;
mod graphs;
mod grids;
mod library;
mod names;
mod printing;
mod private;
mod rig;
mod variables;
