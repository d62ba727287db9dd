//! What the simulator's launcher and its preloaded library tell each other.
//!
//! They share a directory, named by [`DIRECTORY_VARIABLE`]. The launcher puts a [`Config`] and the
//! simulated part of the file system there; every simulated process appends [`Record`]s to a log.

mod config;
mod node;
mod record;

pub use config::{Config, Failure, Interface, Processor, Request, Trouble};
pub use node::{Node, SaveArea};
pub use record::{Finding, Place, QueueArgs, Record, Report, Rule, Severity, Trace, Usage};

/// The environment variable that names the run's directory.
pub const DIRECTORY_VARIABLE: &str = "KFD_SIM_DIR";
/// The file in it that holds the [`Config`], as JSON.
pub const CONFIG_FILE: &str = "config.json";
/// The file in it that holds one [`Record`] a line, as JSON.
pub const LOG_FILE: &str = "log.jsonl";
/// The folder in it that stands for `/` in simulated paths.
pub const ROOT: &str = "root";
/// Where the driver publishes its topology.
pub const TOPOLOGY: &str = "/sys/devices/virtual/kfd/kfd/topology";

/// The major device number of a render node.
pub const DRM_MAJOR: u32 = 226;
