//! What a launch is made of, and the checks that it passes before it reaches a queue.

mod arguments;
mod batch;
mod grid;
mod held;
mod kernel;
mod recorded;

pub use arguments::{Argument, ArgumentList, Arguments, Indirect, Null, Packed};
pub(crate) use arguments::{LaunchResources, Part, Value, for_each, part_of};
pub use batch::Batch;
pub use grid::{Grid, Launch};
pub(crate) use held::{HeldResources, Hold};
pub use kernel::Kernel;
pub(crate) use kernel::Needs;
pub use recorded::Step;
pub(crate) use recorded::{Blocks, Recorded, Recording, with_kernarg};
