//! The NVIDIA agent on a stand-in for the driver. Each test has a process of its own.

mod failures;
mod itself;
mod resources;
