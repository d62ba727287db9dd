//! What a launch is made of, and the checks that it passes before it reaches a queue.

mod arguments;
mod batch;
mod grid;
mod kernel;

pub(crate) use arguments::for_each;
pub use arguments::{Argument, ArgumentList, Arguments, Indirect, Null, Packed};

pub use batch::{Batch, Step};
pub use grid::{Grid, Launch};
pub use kernel::Kernel;
pub(crate) use kernel::Needs;
