//! An interpreter for the PTX that plain integer and `f32` kernels compile to.

pub(crate) mod code;
mod decode;
pub(crate) mod parse;
pub(crate) mod run;
mod thread;
