//! Kernels as clang compiles them from HIP and OpenCL, on a simulated gfx942.

mod grids;
mod names;
mod rig;
mod variables;
