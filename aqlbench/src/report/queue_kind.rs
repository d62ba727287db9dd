//! The two kinds of queue on an NVIDIA GPU.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Which packet processor serves a queue on an NVIDIA GPU. Other agents have only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum QueueKind {
    /// A host thread launches each kernel through the driver
    Default,
    /// A block that stays on the GPU runs small launches of simple kernels
    Resident,
}

impl fmt::Display for QueueKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Resident => "resident",
        })
    }
}
