//! What a step's process tells its supervisor.

use std::fmt;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A line from a step's process. Each is written at once, so that it survives the process.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    IoctlStarted(String),
    /// With its errno, or 0.
    IoctlEnded(i32),
    Fact(String, Value),
    Verdict(Status, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Passed,
    /// The library works, but not as well as it expects to.
    Warning,
    Skipped,
    Failed,
    Hung,
    Crashed,
}

impl Status {
    pub(super) fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Hung | Self::Crashed)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{self:?}");
        f.pad(&match self.is_bad() {
            true => name.to_uppercase(),
            false => name.to_lowercase(),
        })
    }
}

pub(super) fn send(message: Message) {
    // With the supervisor gone there is nobody to tell.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(message));
}
