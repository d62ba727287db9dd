//! Graphs: ordinary launches, whose order and fences are worked out from what each reads and writes.
//!
//! A [`Graph`] records steps. The `planner` sorts them into phases, `lowered` turns those into what a
//! queue submits, and a [`Plan`] keeps the two in step as arguments change.

mod graphviz;
mod lowered;
mod node;
mod plan;
mod planner;
mod record;
mod transfer;

pub use plan::Plan;
pub use record::Graph;
