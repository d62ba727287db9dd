//! Kernels from the toolchains that people use, through `aqlbench run` with no option but their
//! shape. `.ci/checks/toolchains` installs those and runs this.
//!
//! | Variable | Gives |
//! |---|---|
//! | `AQL_TEST_TOOLCHAINS` | the folder that `.ci/toolchains` prints |
//! | `AQL_TEST_TARGET` | the GPU; the default is gfx942 |
//! | `AQL_TEST_EMULATOR` | a command that provides that GPU, in place of the simulator |
//! | `AQL_TEST_ROCRAND` | rocRAND 5.7 for that GPU, in place of Debian 12's library |

mod hip;
mod opencl;
mod rig;
mod rocrand;
mod triton;
