//! A stand-in for `libcuda.so.1`, on which the NVIDIA agent is tested without a GPU.
//!
//! A program finds it through `LD_LIBRARY_PATH`, and shares no definition with it. Each stream is a
//! thread that interprets PTX. It copies the driver's habits that a correct client must allow for:
//!
//! - Freeing memory outside a pool, unregistering it in the primary context, and loading or unloading
//!   code, wait for every stream. A kernel is loaded at its first launch, unless `cuFuncLoad` came
//!   first. With `CUDA_LAUNCH_BLOCKING` set, a launch waits for its kernel.
//! - So does enlarging the stacks, which a launch does if they are too small for it.
//! - A launch blocks while its stream holds 1,024 others.
//! - An access outside live memory is a fault, and a fault ends all work in the process.
//! - New memory holds rubbish, and a pool keeps freed memory until a synchronisation.
//!
//! A dead handle, or an instruction that it does not know, aborts the process with a message.
//!
//! It says nothing about speed, caches or machine code. Blocks run one after another, and the
//! kernels of a stream never overlap.

mod driver;
mod harness;
mod memory;
mod ptx;
mod status;
mod stream;

pub use harness::{Control, StandIn, test};
