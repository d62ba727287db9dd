//! What a launch is made of, and the checks that it passes before it reaches a queue.

mod arguments;
mod batch;
mod grid;
mod held;
mod kernel;

pub(crate) use arguments::LaunchResources;
pub use arguments::{Argument, ArgumentList, Arguments, Indirect, Null, Packed};
pub use batch::{Batch, Step};
pub use grid::{Grid, Launch};
pub use kernel::Kernel;
pub(crate) use kernel::Needs;
