//! What a launch is made of, and the checks that it passes before it reaches a queue.

mod arguments;
mod batch;
mod grid;
mod hidden;
mod kernel;

pub(crate) use arguments::for_each;
pub use arguments::{Argument, ArgumentList, Arguments, Indirect, Null, Packed};

pub use batch::{Batch, Step};
pub use grid::{Grid, Launch};
pub(crate) use hidden::Hidden;
pub use kernel::{Kernel, Parameter};
pub(crate) use kernel::{KernelSpec, Needs};
